//! `undo` and `log`, in a copy and in a live folder.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{Stranger, saying};
use crate::support::{assert_holds, mode_of, read, wait_until, write};

/// Makes a repository with these files, and trusts it.
fn live(files: &[(&str, &str)]) -> Stranger {
    let stranger = Stranger::new(files);
    stranger.run(&["trust"]).ok();
    stranger
}

#[test]
fn a_checkout_over_the_persons_uncommitted_edit_is_undone_and_so_is_the_undo() {
    let stranger = live(&[("a", "committed\n")]);
    write(stranger.path("a"), "an hour's work\n");
    write(stranger.path("notes"), "private\n");
    std::fs::set_permissions(stranger.path("notes"), PermissionsExt::from_mode(0o600)).unwrap();
    stranger.turn(&[], "git checkout -- . && git clean -fq && touch made");
    stranger.turn(&[], "true");
    assert_eq!(stranger.status(), "?? made\n");

    assert_eq!(
        stranger.run(&["undo", "mine"]).ok(),
        "restored a\nremoved made\nrestored notes\n"
    );
    assert_eq!(read(stranger.path("a")), "an hour's work\n");
    assert_eq!(mode_of(stranger.path("notes")), 0o600);
    let told = "await say(prompt[1]?.text ?? 'nothing')";
    assert_holds(
        stranger.run(&["run", "mine", told]).ok(),
        &["has used undo", "`a`, `made`, `notes`"],
    );
    assert_eq!(stranger.run(&["run", "mine", told]).ok(), "nothing\n");
    stranger.run(&["undo", "mine"]).ok();
    assert_eq!(stranger.status(), "?? made\n");
}

#[test]
fn large_and_ignored_files_are_undone_whatever_happens_to_the_rules() {
    let stranger = live(&[(".gitignore", ".env\n"), ("a", "a")]);
    write(stranger.path(".env"), "canary-77c1");
    write(stranger.path("loose"), "mine");
    stranger.turn(
        &[],
        "echo loose > .gitignore; echo theirs > loose; truncate -s 40M big",
    );
    stranger.run(&["undo", "mine"]).ok();
    assert_eq!(
        [".env", "loose", ".gitignore"].map(|name| read(stranger.path(name))),
        ["canary-77c1", "mine", ".env\n"]
    );
    assert!(!stranger.path("big").exists());

    stranger.as_person("echo key >> .git/info/exclude; echo secret > key");
    stranger.turn(&[], "mv key moved; echo other > key; touch made");
    let undone = stranger.run(&["undo", "mine"]).ok();
    assert_eq!(undone, "restored key\nremoved made\nremoved moved\n");
    stranger
        .run(&["undo", "mine", "--to", "9"])
        .fails_with(&["no entry 9"]);
}

#[test]
fn a_commit_in_a_live_folder_is_undone_and_stays_in_the_reflog() {
    let stranger = live(&[("a", "old\n")]);
    stranger.turn(&[], "echo new > a; git commit -qam agent; git tag made");
    assert_eq!(
        stranger.run(&["undo", "mine"]).ok(),
        "restored a\nmoved back branch main\nremoved tag made\n"
    );
    assert_eq!(stranger.git(&["log", "--format=%s"]), "first\n");
    assert_eq!(stranger.status(), "");
    let kept = stranger.git(&["log", "-g", "--format=%s", "refs/acp-runner/deleted"]);
    assert_holds(kept, &["agent"]);
    assert_eq!(
        stranger.turn(&[], "git log --format=%s; git status -s"),
        "first\n"
    );

    stranger.run(&["undo", "mine"]).ok();
    assert_eq!(stranger.git(&["log", "--format=%s"]), "agent\nfirst\n");
    assert_eq!(stranger.status(), "");
}

#[test]
fn a_commit_in_a_copy_is_undone() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    stranger.turn(&[], "echo new > a; git commit -qam agent");
    stranger.run(&["undo", "mine"]).ok();
    let inspect = "git log --format=%s; git status -s; cat a";
    assert_eq!(stranger.turn(&[], inspect), "first\nold\n");
}

#[test]
fn a_nested_repository_never_has_its_parents_turn_undone() {
    let mut stranger = live(&[(".gitignore", "nested\n")]);
    let parent = stranger.folder.clone();
    stranger.as_person("git init -q nested");
    stranger.turn(&[], "touch outer");
    stranger.folder.push("nested");
    stranger
        .run(&["undo", "mine"])
        .fails_with(&["has taken no turn"]);

    stranger.run(&["trust"]).ok();
    stranger.turn(&[], "touch inner");
    stranger.folder.pop();
    stranger.turn(&[], "touch later");
    stranger.folder.push("nested");
    assert_eq!(stranger.run(&["undo", "mine"]).ok(), "removed inner\n");
    assert!(parent.join("outer").exists());
    assert!(parent.join("later").exists());
}

#[test]
fn the_history_follows_a_renamed_folder_and_not_its_path() {
    let mut stranger = live(&[("a", "old\n")]);
    stranger.turn(&[], "rm a");
    let renamed = stranger.host.root.join("renamed");
    std::fs::rename(&stranger.folder, &renamed).unwrap();
    write(stranger.path("another"), "");
    stranger
        .run(&["undo", "mine"])
        .fails_with(&["has taken no turn"]);
    assert!(!stranger.path("a").exists());

    stranger.folder = renamed;
    assert_eq!(stranger.run(&["undo", "mine"]).ok(), "restored a\n");
    assert_eq!(read(stranger.path("a")), "old\n");
}

#[test]
fn a_private_key_in_a_private_folder_comes_back_private() {
    let stranger = live(&[]);
    stranger.as_person("mkdir -m 700 keys; umask 077; echo key > keys/id");
    stranger.turn(&[], "rm -r keys");
    stranger.run(&["undo", "mine"]).ok();
    assert_eq!(stranger.as_person("stat -c %a keys keys/id"), "700\n600");
}

#[test]
fn a_discard_names_the_files_and_commits_and_is_undone() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    let task = ["--task", "job"];
    stranger.turn(&task, "echo new > a; git commit -qam agent; touch loose");
    let discarded = stranger.run(&["discard", "mine", "--task", "job"]);
    assert_holds(
        &discarded.stderr,
        &["(a, loose)", "commits of its own", "for 14 days"],
    );
    stranger
        .run(&["diff", "mine", "--task", "job"])
        .fails_with(&["has no task job"]);
    stranger.run(&["prune"]).ok();

    assert_eq!(stranger.run(&["undo", "mine"]).ok(), "restored the copy\n");
    let inspect = "git log -1 --format=%s; git status -s";
    assert_eq!(stranger.turn(&task, inspect), "agent\n?? loose\n");
}

#[test]
fn a_turn_whose_runner_was_killed_can_be_undone() {
    for stranger in [live(&[("a", "old")]), Stranger::new(&[("a", "old")])] {
        let (mut editor, session) = stranger.session(&[]);
        editor.send_prompt(
            &session,
            &format!("{}; await cancelled", saying("echo new > a; echo written")),
        );
        editor.wait_for_text("written");
        if read(stranger.path("a")) == "new\n" {
            stranger
                .run(&["undo", "mine"])
                .fails_with(&["in the middle of turn 1"]);
        }
        editor.kill();
        wait_until("the machine is gone", || {
            stranger.host.containers().is_empty()
        });
        assert_holds(
            stranger.run(&["log", "mine"]).ok(),
            &["cut short", "modified a"],
        );
        assert_eq!(stranger.run(&["undo", "mine"]).ok(), "restored a\n");
        assert_eq!(stranger.turn(&[], "cat a"), "old\n");
    }
}

#[test]
fn an_undo_in_a_copy_reaches_the_folder_and_leaves_the_shells_work() {
    let stranger = Stranger::new(&[("a", "old"), ("d/e", "deep")]);
    stranger.turn(&[], "echo new > a; rm -r d; echo file > d");
    stranger.run(&["apply", "mine"]).ok();
    stranger
        .run(&["shell", "mine", "--", "touch", "by-hand"])
        .ok();
    stranger.turn(&[], "touch later");
    assert_eq!(
        stranger.run(&["undo", "mine", "--to", "1"]).ok(),
        "restored a\nremoved d\nrestored d/e\nremoved later\n"
    );
    assert_eq!(stranger.status(), "");
    assert_eq!(stranger.run(&["apply", "mine"]).ok(), "added by-hand\n");

    // A discard that gave up nothing stands in no undo's way.
    stranger.run(&["discard", "mine"]).ok();
    assert_eq!(stranger.run(&["undo", "mine"]).ok(), "removed by-hand\n");
}

#[test]
fn the_log_and_the_summary_say_what_a_turn_did() {
    let stranger = Stranger::new(&[("a", "old")]);
    stranger.host.secret("host:mine", "canary-90ab");
    stranger.host.scripted_agent(
        &json!({ "env": { "MINE": { "$secret": "host:mine" } }, "exposeToUntrusted": true }),
    );
    let script = "await update({ sessionUpdate: 'tool_call', toolCallId: 'c',
          kind: 'execute', title: 'Run',
          rawInput: { command: `make \x1b[2J ${process.env.MINE}` } });
        sh('echo new > a; curl -s http://unlisted.test');
        await call('session/request_permission', { sessionId: session.sessionId,
          toolCall: { toolCallId: 'p', title: 'Push' },
          options: [{ optionId: 'y', name: 'Yes', kind: 'allow_once' },
            { optionId: 'n', name: 'No', kind: 'reject_once' }] });
        await update({ sessionUpdate: 'usage_update', used: 1, size: 2,
          cost: { amount: 0.5, currency: 'USD' } });
        turn.usage = { inputTokens: 1000, outputTokens: 200, totalTokens: 1200 };";
    let ran = stranger.run(&["run", "mine", "--json", script]);
    let line = "turn 1: 1 file changed, 1 command, 1 host refused, 1 permission denied, \
        1,200 tokens, 0.5000 USD, ";
    assert!(
        ran.stderr.lines().last().unwrap().starts_with(line),
        "{}",
        ran.stderr
    );
    assert_holds(&ran.stderr, &["nobody was there to ask in mode restricted"]);
    let mut end: Value = ran.stdout.lines().last().unwrap().parse().unwrap();
    let summary = end["summary"].as_object_mut().unwrap();
    let note = summary.shift_remove("note").unwrap();
    assert_holds(note, &["restricted"]);

    let turn = stranger.run(&["log", "mine", "--json"]).json()[0].take();
    assert_eq!(turn, end["summary"]);
    assert_eq!(turn["prompt"], script);
    assert_eq!(
        turn["files"],
        json!([{ "path": "a", "status": "modified" }])
    );
    assert_eq!(turn["hostsRefused"], json!(["unlisted.test:80"]));
    assert_eq!(turn["permissionsDenied"], json!(["Push"]));
    let shown = stranger.run(&["log", "mine"]).ok();
    assert_holds(
        &shown,
        &[
            "$ make \\x1b[2J",
            "refused unlisted.test:80",
            "denied Push",
            "finished",
        ],
    );
    assert!(!(shown + &turn.to_string()).contains("canary"));
}

#[test]
fn with_the_engine_gone_only_a_folder_that_has_no_copy_is_undone() {
    let mut stranger = live(&[]);
    stranger.turn(&[], "touch a");
    let offline = |stranger: &mut Stranger| {
        stranger.host.env.insert(
            "DOCKER_HOST",
            format!("unix://{}/absent", stranger.host.root.display()),
        );
        let ran = stranger.run(&["undo", "mine"]);
        stranger.host.env.remove("DOCKER_HOST");
        ran
    };
    assert_eq!(offline(&mut stranger).ok(), "removed a\n");
    stranger.turn(&["--workspace", "copy"], "touch b");
    offline(&mut stranger).fails_with(&["absent"]);
}

#[test]
fn an_undo_that_was_killed_is_finished_by_the_next_and_not_taken_back() {
    let stranger = Stranger::new(&[]);
    stranger.turn(&["--apply"], "seq 2000 | xargs touch");
    let undo = stranger.start(&["undo", "mine"]);
    while stranger.path("1").exists() {
        std::thread::yield_now();
    }
    drop(undo);

    let again = stranger.run(&["undo", "mine"]);
    assert_holds(&again.stderr, &["undo 2 was cut short", "before turn 1"]);
    again.ok();
    assert_eq!(stranger.status(), "");
    assert_eq!(stranger.changes(), [""; 0]);
}

#[test]
fn no_undo_pulls_a_branch_from_under_the_person() {
    let stranger = live(&[]);
    let refused = |why| stranger.run(&["undo", "mine"]).fails_with(&[why]);
    let work = "git switch -qc made; touch a; git add a; git commit -qm agent";
    stranger.turn(&[], &format!("{work}; git switch -q main"));
    stranger.as_person("git switch -q made");
    refused("you have branch made checked out");
    stranger.as_person("git switch -q main; git worktree add -q ../linked made");
    refused("you have branch made checked out");
    stranger.as_person("git worktree remove ../linked");
    assert_eq!(
        stranger.run(&["undo", "mine"]).ok(),
        "removed branch made\n"
    );

    stranger.turn(&[], work);
    stranger.as_person("git commit -qm person --allow-empty");
    refused("you have committed there since");
    assert_eq!(stranger.as_person("git status -sb"), "## made");
}
