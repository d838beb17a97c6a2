//! Whose each change is, what an undo takes back, and what the person's git does in mid-turn.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::{LiveFolder, prepared};
use crate::git::as_person;
use crate::support::{Run, assert_holds, read, wait_until, write};

#[test]
fn undo_restores_what_git_clean_took_and_what_a_checkout_overwrote() {
    let setup =
        "printf '.env\\ndev.db\\n' > .git/info/exclude; echo KEY > .env; echo rows > dev.db";
    let mut live = LiveFolder::open(prepared(setup));
    live.agent("git clean -fdxq");
    let log = live.host.run(&["log", "mine"]).ok();
    assert_holds(log, &["2 files changed", "deleted .env", "deleted dev.db"]);
    assert_eq!(live.undo(), "restored .env\nrestored dev.db\n");

    live.begin_turn();
    live.person("echo mine > top.txt; echo note > note");
    live.agent_comes_to_see("cat top.txt note", "mine\nnote");
    live.agent("git checkout -q -- .; mkdir -p new/deep; echo made > new/deep/made");
    live.end_turn();
    assert_eq!(live.undo(), "removed new/deep/made\nrestored top.txt\n");
    assert_eq!(live.agent("cat top.txt note .env"), "mine\nnote\nKEY");
    assert_eq!(live.agent("ls -d */"), "sub/");
    assert_eq!(live.person("ls -d */"), "sub/");
}

#[test]
fn undo_brings_back_the_branch_that_a_turn_has_reset() {
    let setup = "for n in 1 2 3; do echo $n > top.txt; git commit -qam $n; done";
    let mut live = LiveFolder::open(prepared(setup));
    live.agent("git reset -q --hard HEAD~3");
    assert_eq!(live.undo(), "restored top.txt\nmoved back branch main\n");
    let inspect = "git status --short; git log -1 --format=%s";
    assert_eq!(live.person(inspect), "3");
    assert_eq!(live.agent(inspect), "3");
}

#[test]
fn of_two_threads_and_another_agent_at_once_each_undo_takes_its_own_work() {
    let host = prepared("true");
    let configs = host.home.join("agents");
    let record = read(configs.join("mine.json")).replace("mine", "other");
    write(configs.join("other.json"), record);
    let mut other = host.up(&["other"]);
    let of_other = other.open(&host.project);
    let mut live = LiveFolder::open(host);
    let first = live.session.clone();
    let second = live.editor.open(&live.host.project);

    live.begin_turn();
    let first_turn = live.turn;
    live.session.clone_from(&second);
    live.begin_turn();
    live.agent("touch of-second");
    let second_turn = std::mem::replace(&mut live.turn, first_turn);
    live.session.clone_from(&first);
    live.agent("touch of-first");
    assert_eq!(other.sh(&of_other, "touch of-other; ls of-*st"), "of-first");
    live.agent_comes_to_see("ls of-other", "of-other");
    live.end_turn();
    live.session = second;
    live.turn = second_turn;
    live.end_turn();

    live.editor.prompt(&first, "/undo").unwrap();
    assert_eq!(live.person("ls of-*"), "of-other\nof-second");
    other.prompt(&of_other, "/undo").unwrap();
    assert_eq!(live.agent("ls of-*"), "of-second");
}

#[test]
fn work_on_a_branch_that_the_person_has_left_stays_on_it_as_commits_and_a_task() {
    let setup = "git switch -qc other; echo other > top.txt; touch only-other; git add .; \
        git commit -qm other; git switch -q main";
    let mut live = LiveFolder::open(prepared(setup));
    live.begin_turn();
    live.person("git switch -q other");
    live.agent("echo committed >> sub/inner.txt; git commit -qam agent; echo left > left");
    assert_eq!(live.agent("cat top.txt"), "top");
    live.end_turn();
    assert_holds(live.said(), &["switched to `branch other`", "now a task"]);

    let inspect = "git status -sb; cat top.txt; git show --format=%s --name-only main";
    let expected = "## other\nother\nagent\n\nsub/inner.txt";
    assert_eq!(live.person(inspect), expected);
    assert_eq!(live.agent(inspect), expected);
    let tasks = live.host.run(&["tasks", "--json"]).json();
    let task = tasks[0]["name"].as_str().unwrap();
    let in_task = [
        "shell", "mine", "--task", task, "--", "git", "status", "-sb",
    ];
    assert_eq!(live.host.run(&in_task).ok(), "## main\n?? left\n");
    let apply = ["apply", "mine", "--task", task];
    live.host.run(&apply).fails_with(&["done on branch main"]);
    live.person("git switch -q main");
    assert_eq!(live.host.run(&apply).ok(), "added left\n");
    live.assert_converged();
}

#[test]
fn commits_come_back_after_the_person_amends_collects_garbage_stashes_and_rebases_in_mid_turn() {
    let mut live = LiveFolder::open(prepared("git branch side"));
    let log = "git log --format=%s";
    live.begin_turn();
    live.person(
        "git commit -q --amend -m amended; git branch -qf side; \
         git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    assert_eq!(live.agent("true"), "");
    assert_eq!(live.agent("touch a; git add a; git commit -qm agent"), "");
    assert_eq!(live.person(log), "agent\namended", "{}", live.said());

    live.agent("echo unfinished >> top.txt");
    live.person(
        "git stash -q; git switch -q side; touch b; git add b; git commit -qm side; \
         git switch -q main; git rebase -q side; git stash pop -q",
    );
    live.agent_comes_to_see(log, "agent\nside\namended");
    live.agent_comes_to_see("git status --short; ls b", "M top.txt\nb");
    live.agent("git commit -qam last");
    live.end_turn();
    assert_eq!(
        live.person("git status --short; git log -1 --format=%s"),
        "last"
    );
    live.assert_converged();
}

#[test]
fn an_idle_workspace_is_freed_by_a_later_session_unless_it_holds_work() {
    let host = prepared("true");
    let folders = ["idle", "holds"].map(|name| host.trusted_folder(name));
    for (folder, command) in folders.iter().zip(["touch done", "touch .envrc"]) {
        let shell = ["shell", "mine", "--", "sh", "-c", command];
        host.runner(shell).current_dir(folder).run().ok();
    }
    assert_holds(
        host.run(&["doctor"]).stdout,
        &["live workspaces", "undo", "most for"],
    );
    let age = "mkdir -p cache; touch -d '1 month ago' cache/expired histories/*/workspaces/*/used";
    let mut shell = host.program("sh");
    shell.args(["-c", age]).current_dir(&host.home).run().ok();

    let live = LiveFolder::open(host);
    let live_volumes = || {
        let volumes = live.host.volumes().into_iter();
        volumes.filter(|name| name.contains("-live-")).count()
    };
    let marker = live.host.home.join("cache/expired");
    wait_until("the session has looked", || {
        let time = marker.metadata().unwrap().modified().unwrap();
        time.elapsed().unwrap().as_secs() < 3600
    });
    assert_eq!(live_volumes(), 2);
    let idle = folders[0].to_str().unwrap();
    let holds = folders[1].to_str().unwrap();
    let undone = live.host.run(&["undo", "mine", "--folder", idle]);
    assert_eq!(undone.ok(), "removed done\n");
    let applied = live.host.run(&["apply", "mine", "--folder", holds]);
    assert_eq!(applied.ok(), "added .envrc (flagged: shell start-up)\n");
}

#[test]
fn a_commit_in_an_earlier_releases_git_directory_comes_back_with_the_next_session() {
    let host = prepared("true");
    let old = host.home.join("git/mine-0123456789abcdef");
    let first = as_person(&host, "git rev-parse HEAD");
    let script = r#"git clone -q --bare . "$0/files"; export GIT_DIR="$0/files"
        mkdir "$GIT_DIR/acp-runner"; touch "$GIT_DIR/acp-runner/config"
        git update-ref refs/heads/kept $(git commit-tree -p HEAD -m kept HEAD^{tree})"#;
    host.program("sh")
        .args(["-ec", script])
        .arg(&old)
        .run()
        .ok();
    let directory = host.project.join(".git");
    let stat = directory.metadata().unwrap();
    let about = json!({
        "version": 1,
        "agent": "mine",
        "repository": { "top": host.project, "common": directory, "own": directory },
        "identity": [stat.dev(), stat.ino(), stat.created().ok()],
        "lenders": [],
        "image": null,
        "isReadOnly": false,
    });
    let refs = json!({ "HEAD": "ref: refs/heads/main", "refs/heads/main": first });
    let baseline = json!({ "version": 1, "refs": refs, "files": { "acp-runner/config": "0" } });
    write(old.join("about.json"), about.to_string());
    write(old.join("baseline.json"), baseline.to_string());

    assert_eq!(host.sh("git log --format=%s kept"), "kept\nfirst");
    assert_eq!(as_person(&host, "git log -1 --format=%s kept"), "kept");
    assert!(!old.exists());
}
