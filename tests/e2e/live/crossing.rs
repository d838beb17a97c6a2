//! What crosses, when it does, and what waits or is mounted.

use serde_json::{Value, json};

use super::{Desk, prepared};
use crate::git::{own, project};
use crate::support::{Editor, Host, assert_holds, read, wait_until};

/// Lists the host's paths that the project's machine has mounted, each with whether it can write.
fn binds(host: &Host) -> Vec<(String, bool)> {
    let machine = &host.containers()[0];
    let mounts = host.docker(&["inspect", "--format={{json .Mounts}}", machine]);
    let mounts = mounts.json();
    let all = mounts.as_array().unwrap().iter();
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
    let mut desk = Desk::at(host);
    let binds = binds(&desk.host);
    assert!(
        binds.iter().all(|(_, is_writable)| !is_writable),
        "{binds:?}"
    );

    desk.begin_turn();
    assert_eq!(desk.agent("cat .env; ls -d logs"), "KEY=1\nlogs");
    desk.agent("echo agent > top.txt; mkdir empty; ln -s top.txt link; chmod +x sub/inner.txt");
    let look = "cat link; ls -d empty; test -x sub/inner.txt";
    assert_eq!(desk.person(look), "agent\nempty");
    desk.agent("git commit -qam second; rm link; rmdir empty");
    let look = "git log -1 --format=%s; git status --short; ls";
    assert_eq!(
        desk.person(look),
        "second\n?? .gitignore\nlogs\nsub\ntop.txt"
    );

    // An editor saves by a rename, and a formatter rewrites what the agent has written.
    desk.person("echo person > .new && mv .new top.txt; mv sub moved");
    desk.agent_comes_to_see(
        "cat top.txt moved/inner.txt; ls",
        "person\ninner\nlogs\nmoved\ntop.txt",
    );
    desk.agent("echo 'ugly  code' > moved/code");
    desk.person("sed -i 's/  / /' moved/code");
    desk.agent_comes_to_see("cat moved/code", "ugly code");
    desk.end_turn();
    desk.assert_converged();
}

#[test]
fn a_watcher_on_either_side_hears_of_the_others_edits_with_no_turn_open() {
    let mut desk = Desk::at(prepared("true"));
    let server =
        "require('fs').watch('sub', () => require('fs').copyFileSync('sub/inner.txt', 'built'))";
    let start = format!(
        "const server = require('child_process').spawn(process.execPath, \
         ['-e', {} + '; console.log(1)'], {{ cwd: session.cwd }});
         await new Promise((resolve) => server.stdout.once('data', resolve))",
        json!(server)
    );
    desk.editor.eval(&desk.session, &start);
    desk.person("echo reloaded > sub/inner.txt");
    wait_until("the build has come out", || {
        desk.person("cat built 2>&1 || true") == "reloaded"
    });
    let log = desk.host.run(&["log", "mine"]).ok();
    assert_holds(log, &["background 2", "added built"]);
}

#[test]
fn what_the_host_would_run_unasked_waits_for_a_yes() {
    let link = "ln -s sub/inner.txt .bashrc; git add .; git commit -qm link";
    let mut desk = Desk::at(prepared(link));
    let plant = "mkdir .vscode; for name in .vscode/tasks.json .mcp.json .envrc package.json; \
        do echo x > $name; done; ln -s /etc out; echo x > .bashrc";
    desk.agent(plant);
    assert_eq!(desk.person("git status --short"), "?? package.json");
    let question = json!(desk.editor.calls("session/request_permission"));
    assert_holds(question, &["runs unasked", ".envrc", "tasks.json"]);
    assert_holds(
        desk.said(),
        &["wait in the workspace", "may run later: `package.json`"],
    );

    // What was declined is not asked about again, and the command line takes it.
    desk.editor.heard.clear();
    desk.editor.allow_everything();
    desk.agent("echo x > .zshrc");
    assert_eq!(
        desk.person("git status --short"),
        "?? .zshrc\n?? package.json"
    );
    assert_eq!(desk.undo(), "removed .zshrc\n");
    let stat = desk.host.run(&["diff", "mine", "--stat"]).ok();
    assert_holds(stat, &[".mcp.json", "points outside"]);
    desk.host.run(&["apply", "mine", ".envrc"]).ok();
    let unwanted = ["discard", "mine", ".vscode", ".mcp.json", "out", "sub"];
    desk.host.run(&unwanted).ok();
    assert_eq!(read(desk.host.project.join(".envrc")), "x\n");
    desk.assert_converged();
}

#[test]
fn a_conflict_leaves_the_persons_version_and_both_are_told() {
    let mut desk = Desk::at(prepared("true"));
    desk.begin_turn();
    // Nothing crosses while the file is open, so both change the same line.
    desk.agent(
        "(exec 3>>top.txt; until test -e go; do sleep 0.05; done) >/dev/null 2>&1 & sleep 0.2",
    );
    desk.agent("echo agent > top.txt");
    desk.person("echo person > top.txt; touch go");
    desk.agent_comes_to_see("ls go; sleep 0.2", "go");
    desk.end_turn();
    assert_holds(desk.said(), &["both changed `top.txt`"]);
    assert_eq!(desk.person("cat top.txt"), "person");
    let told = desk.editor.eval(&desk.session, "return prompt.at(-1).text");
    assert_holds(told, &["same places", "top.txt"]);

    let marked = desk.host.run(&["apply", "mine", "--markers"]);
    marked.fails_with(&["top.txt"]);
    assert_holds(desk.agent("cat top.txt"), &["person\n=======\nagent"]);
    desk.assert_converged();
}

#[test]
fn installed_dependencies_go_in_once_and_the_agents_never_come_out() {
    let setup =
        "mkdir -p node_modules/left node_modules/.bin; echo host > node_modules/left/index.js
        ln -s ../left/index.js node_modules/.bin/left";
    let mut desk = Desk::at(prepared(setup));
    assert_eq!(desk.agent("cat node_modules/.bin/left"), "host");
    let install = "rm -rf node_modules && mkdir -p node_modules/right target && \
        touch node_modules/right/index.js target/CACHEDIR.TAG";
    assert_eq!(desk.agent(install), "");
    assert_eq!(desk.person("ls node_modules"), "left");
    desk.editor.close().ok();
    assert_eq!(desk.host.sh("ls node_modules"), "right");
}

#[test]
fn bulk_is_mounted_read_only_and_the_source_beside_it_can_be_undone() {
    let setup = "mkdir -p data/set; truncate -s 17G huge; \
        for part in 1 2 3; do truncate -s 700M data/set/$part; done; \
        echo notes > data/README; head -c 33M /dev/zero > large";
    let mut host = prepared(setup);
    host.become_ordinary_user();
    let mut desk = Desk::at(host);
    assert_eq!(
        desk.agent("ls data/set | wc -l; stat -c %s huge"),
        "3\n18253611008"
    );
    assert_holds(
        desk.said(),
        &["read-only for the agent: `data/set`, `huge`"],
    );
    assert_holds(desk.agent("touch data/set/4"), &["Read-only"]);
    assert_eq!(desk.agent("rm large; echo more >> data/README"), "");
    assert_eq!(desk.undo(), "restored data/README\nrestored large\n");

    desk.editor.close().ok();
    own(&desk.host, "rm -r huge data/set");
    assert_eq!(
        desk.host.sh("ls . data"),
        ".:\ndata\nlarge\nsub\ntop.txt\n\ndata:\nREADME"
    );
    assert_eq!(own(&desk.host, "ls"), "data\nlarge\nsub\ntop.txt");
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
    let mut desk = Desk::at(prepared(hooks));
    let commit = "git commit -qam agent >/dev/null 2>&1 || echo refused";
    let forbidden = format!("echo forbidden > top.txt; {commit}");
    assert_eq!(desk.agent(&forbidden), "refused");
    assert_holds(desk.said(), &["`pre-push` (needs `/no/such/ruby`)"]);
    let told = desk.editor.eval(&desk.session, "return prompt.at(-1).text");
    assert_holds(told, &["pre-push", "cannot start"]);

    // A hook manager keeps its hooks in the work tree.
    desk.person(
        "mkdir -p .husky/_; mv .git/hooks/pre-commit .husky/_; git config core.hooksPath .husky/_",
    );
    assert_eq!(desk.agent(commit), "refused");
    assert_eq!(desk.agent(&format!("echo fine > top.txt; {commit}")), "");
    assert_eq!(desk.person("git log --format=%s"), "agent\nfirst");
}

#[test]
fn a_repository_that_either_side_begins_reaches_the_other() {
    let mut desk = Desk::at(prepared("rm -rf .git"));
    let begin = "git init -qb trunk; git add .; git -c user.name=A -c user.email=a@example.test \
        commit -qm begun";
    assert_eq!(desk.agent(begin), "");
    let look = "git status -sb; git log --format=%s";
    assert_eq!(desk.person(look), "## trunk\nbegun", "{}", desk.said());

    desk.person("git init -qb main lib; git -C lib commit -qm library --allow-empty");
    assert_eq!(desk.agent("git -C lib log --format=%s"), "library");
    desk.person("rm -rf lib");
    assert_eq!(desk.agent("ls"), "sub\ntop.txt");
}
