//! What crosses, when it does, and what waits or is mounted.

use serde_json::{Value, json};

use super::{LiveFolder, prepared};
use crate::git::{as_person, project};
use crate::support::{Editor, Host, assert_holds, elements, read, wait_until};

/// Lists the host's paths that the project's machine has mounted, each with whether it can write.
fn binds(host: &Host) -> Vec<(String, bool)> {
    let machine = &host.containers()[0];
    let mounts = host.docker(&["inspect", "--format={{json .Mounts}}", machine]);
    let mounts = mounts.json();
    let all = elements(&mounts);
    let describe = |mount: &Value| {
        let source = mount["Source"].as_str().unwrap().to_owned();
        (source, mount["RW"] == true)
    };
    let binds = all.filter(|mount| mount["Type"] == "bind");
    binds.map(describe).collect()
}

#[test]
fn edits_and_commits_are_there_when_the_tool_call_ends_and_no_mount_is_writable() {
    let mut host = prepared("echo .env > .gitignore; echo KEY=1 > .env; mkdir logs");
    host.become_ordinary_user();
    let mut live = LiveFolder::open(host);
    let binds = binds(&live.host);
    assert!(
        binds.iter().all(|(_, is_writable)| !is_writable),
        "{binds:?}"
    );

    live.begin_turn();
    assert_eq!(live.agent("cat .env; ls -d logs"), "KEY=1\nlogs");
    live.agent("echo agent > top.txt; mkdir empty; ln -s top.txt link; chmod +x sub/inner.txt");
    let inspect = "cat link; ls -d empty; test -x sub/inner.txt";
    assert_eq!(live.person(inspect), "agent\nempty");
    live.agent("git commit -qam second; rm link; rmdir empty");
    let inspect = "git log -1 --format=%s; git status --short; ls";
    assert_eq!(
        live.person(inspect),
        "second\n?? .gitignore\nlogs\nsub\ntop.txt"
    );

    // An editor saves by a rename, and a formatter rewrites what the agent has written.
    live.person("echo person > .new && mv .new top.txt; mv sub moved");
    live.agent_comes_to_see(
        "cat top.txt moved/inner.txt; ls",
        "person\ninner\nlogs\nmoved\ntop.txt",
    );
    live.agent("echo 'ugly  code' > moved/code");
    live.person("sed -i 's/  / /' moved/code");
    live.agent_comes_to_see("cat moved/code", "ugly code");
    live.end_turn();
    live.assert_converged();
}

#[test]
fn a_watcher_on_either_side_hears_of_the_others_edits_with_no_turn_open() {
    let mut live = LiveFolder::open(prepared("true"));
    let server =
        "require('fs').watch('sub', () => require('fs').copyFileSync('sub/inner.txt', 'built'))";
    let start = format!(
        "const server = require('child_process').spawn(process.execPath, \
         ['-e', {} + '; console.log(1)'], {{ cwd: session.cwd }});
         await new Promise((resolve) => server.stdout.once('data', resolve))",
        json!(server)
    );
    live.editor.eval(&live.session, &start);
    live.person("echo reloaded > sub/inner.txt");
    wait_until("the build has come out", || {
        live.person("cat built 2>&1 || true") == "reloaded"
    });
    let log = live.host.run(&["log", "mine"]).ok();
    assert_holds(log, &["background 2", "added built"]);
}

#[test]
fn what_the_host_would_run_unasked_waits_for_a_yes() {
    let link = "ln -s sub/inner.txt .bashrc; git add .; git commit -qm link";
    let mut live = LiveFolder::open(prepared(link));
    let plant = "mkdir .vscode; for name in .vscode/tasks.json .mcp.json .envrc package.json; \
        do echo x > $name; done; ln -s /etc out; echo x > .bashrc";
    live.agent(plant);
    assert_eq!(live.person("git status --short"), "?? package.json");
    let question = json!(live.editor.questions());
    assert_holds(question, &["runs unasked", ".envrc", "tasks.json"]);
    assert_holds(
        live.said(),
        &["wait in the workspace", "may run later: `package.json`"],
    );

    // What was declined is not asked about again, and the command line takes it.
    live.editor.heard.clear();
    live.editor.allow_everything();
    live.agent("echo x > .zshrc");
    assert_eq!(
        live.person("git status --short"),
        "?? .zshrc\n?? package.json"
    );
    assert_eq!(live.undo(), "removed .zshrc\n");
    let stat = live.host.run(&["diff", "mine", "--stat"]).ok();
    assert_holds(stat, &[".mcp.json", "points outside"]);
    live.host.run(&["apply", "mine", ".envrc"]).ok();
    let unwanted = ["discard", "mine", ".vscode", ".mcp.json", "out", "sub"];
    live.host.run(&unwanted).ok();
    assert_eq!(read(live.host.project.join(".envrc")), "x\n");
    live.assert_converged();
}

#[test]
fn a_conflict_leaves_the_persons_version_and_both_are_told() {
    let mut live = LiveFolder::open(prepared("true"));
    live.begin_turn();
    // Nothing crosses while the file is open, so both change the same line.
    live.agent(
        "(exec 3>>top.txt; touch /tmp/open; until test -e go; do sleep 0.05; done
            exec 3>&-; rm /tmp/open) >/dev/null 2>&1 &",
    );
    live.agent_comes_to_see("ls /tmp/open", "/tmp/open");
    live.agent("echo agent > top.txt");
    live.person("echo person > top.txt; touch go");
    live.agent_comes_to_see("test -e /tmp/open || echo closed", "closed");
    live.end_turn();
    assert_holds(live.said(), &["both changed `top.txt`"]);
    assert_eq!(live.person("cat top.txt"), "person");
    let told = live.editor.eval(&live.session, "return prompt.at(-1).text");
    assert_holds(told, &["same places", "top.txt"]);

    let marked = live.host.run(&["apply", "mine", "--markers"]);
    marked.fails_with(&["top.txt"]);
    assert_holds(live.agent("cat top.txt"), &["person\n=======\nagent"]);
    live.assert_converged();
}

#[test]
fn installed_dependencies_go_in_once_and_the_agents_never_come_out() {
    let setup =
        "mkdir -p node_modules/left node_modules/.bin; echo host > node_modules/left/index.js
        ln -s ../left/index.js node_modules/.bin/left";
    let mut live = LiveFolder::open(prepared(setup));
    assert_eq!(live.agent("cat node_modules/.bin/left"), "host");
    let install = "rm -rf node_modules && mkdir -p node_modules/right target && \
        touch node_modules/right/index.js target/CACHEDIR.TAG";
    assert_eq!(live.agent(install), "");
    assert_eq!(live.person("ls node_modules"), "left");
    live.editor.close().ok();
    assert_eq!(live.host.sh("ls node_modules"), "right");
}

#[test]
fn bulk_is_mounted_read_only_and_the_source_beside_it_can_be_undone() {
    let setup = "mkdir -p data/set; truncate -s 17G huge; \
        for part in 1 2 3; do truncate -s 700M data/set/$part; done; \
        echo notes > data/README; head -c 33M /dev/zero > large";
    let mut host = prepared(setup);
    host.become_ordinary_user();
    let mut live = LiveFolder::open(host);
    assert_eq!(
        live.agent("ls data/set | wc -l; stat -c %s huge"),
        "3\n18253611008"
    );
    assert_holds(
        live.said(),
        &["read-only for the agent: `data/set`, `huge`"],
    );
    assert_holds(live.agent("touch data/set/4"), &["Read-only"]);
    assert_eq!(live.agent("rm large; echo more >> data/README"), "");
    assert_eq!(live.undo(), "restored data/README\nrestored large\n");

    live.editor.close().ok();
    as_person(&live.host, "rm -r huge data/set");
    assert_eq!(
        live.host.sh("ls . data"),
        ".:\ndata\nlarge\nsub\ntop.txt\n\ndata:\nREADME"
    );
    assert_eq!(as_person(&live.host, "ls"), "data\nlarge\nsub\ntop.txt");
}

#[test]
fn a_named_mount_is_writable_unless_it_would_show_a_hidden_path() {
    let host = project(&json!({ "machine": { "mount": ["out/shared"] } }), &[]);
    assert_eq!(host.sh("echo made > out/shared/a; echo beside > out/b"), "");
    assert_eq!(host.run(&["undo", "mine"]).ok(), "removed out/b\n");
    assert_eq!(read(host.project.join("out/shared/a")), "made\n");

    host.scripted_agent(&json!({ "machine": { "mount": ["out"], "hide": ["out/key"] } }));
    let mut editor: Editor = host.up(&["mine"]);
    let refused = editor.try_open(&json!({ "cwd": host.project, "mcpServers": [] }));
    assert_holds(refused.unwrap_err(), &["cannot mount out", "hidden"]);
}

#[test]
fn the_persons_hooks_judge_the_agents_commits_and_one_that_cannot_start_is_named() {
    let hooks = r"cd .git/hooks
        printf '#!/bin/sh\n! git diff --cached | grep forbidden\n' > pre-commit
        printf '#!/no/such/ruby\n' > pre-push; chmod +x pre-*";
    let mut live = LiveFolder::open(prepared(hooks));
    let commit = "git commit -qam agent >/dev/null 2>&1 || echo refused";
    let forbidden = format!("echo forbidden > top.txt; {commit}");
    assert_eq!(live.agent(&forbidden), "refused");
    assert_holds(live.said(), &["`pre-push` (needs `/no/such/ruby`)"]);
    let told = live.editor.eval(&live.session, "return prompt.at(-1).text");
    assert_holds(told, &["pre-push", "cannot start"]);

    // A hook manager keeps its hooks in the work tree.
    live.person(
        "mkdir -p .husky/_; mv .git/hooks/pre-commit .husky/_; git config core.hooksPath .husky/_",
    );
    assert_eq!(live.agent(commit), "refused");
    assert_eq!(live.agent(&format!("echo fine > top.txt; {commit}")), "");
    assert_eq!(live.person("git log --format=%s"), "agent\nfirst");
}

#[test]
fn a_repository_that_either_side_begins_reaches_the_other() {
    let mut live = LiveFolder::open(prepared("rm -rf .git"));
    let begin = "git init -qb trunk; git add .; git -c user.name=A -c user.email=a@example.test \
        commit -qm begun";
    assert_eq!(live.agent(begin), "");
    let inspect = "git status -sb; git log --format=%s";
    assert_eq!(live.person(inspect), "## trunk\nbegun", "{}", live.said());

    live.person("git init -qb main lib; git -C lib commit -qm library --allow-empty");
    assert_eq!(live.agent("git -C lib log --format=%s"), "library");
    live.person("rm -rf lib");
    assert_eq!(live.agent("ls"), "sub\ntop.txt");
}
