//! `undo` and `log`, in a copy and in a live folder.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{Stranger, saying};
use crate::support::{assert_holds, read, wait_until, write};

fn live(files: &[(&str, &str)]) -> Stranger {
    let it = Stranger::new(files);
    it.run(&["trust"]).ok();
    it
}

fn log(it: &Stranger) -> Vec<Value> {
    it.run(&["log", "mine", "--json"])
        .json()
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn a_checkout_over_the_persons_uncommitted_edit_is_undone_and_so_is_the_undo() {
    let it = live(&[("a", "committed\n")]);
    write(it.path("a"), "an hour's work\n");
    write(it.path("notes"), "private\n");
    std::fs::set_permissions(it.path("notes"), PermissionsExt::from_mode(0o600)).unwrap();
    it.turn(&[], "git checkout -- . && git clean -fq && touch made");
    it.turn(&[], "true");
    assert_eq!(it.status(), "?? made\n");

    assert_eq!(
        it.run(&["undo", "mine"]).ok(),
        "restored a\nremoved made\nrestored notes\n"
    );
    assert_eq!(read(it.path("a")), "an hour's work\n");
    assert_eq!(
        it.path("notes").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let told = "await say(prompt[1]?.text ?? 'nothing')";
    assert_holds(
        it.run(&["run", "mine", told]).ok(),
        &["has used undo", "`a`, `made`, `notes`"],
    );
    assert_eq!(it.run(&["run", "mine", told]).ok(), "nothing\n");
    it.run(&["undo", "mine"]).ok();
    assert_eq!(it.status(), "?? made\n");
}

#[test]
fn large_and_ignored_files_are_undone_whatever_happens_to_the_rules() {
    let it = live(&[(".gitignore", ".env\n"), ("a", "a")]);
    write(it.path(".env"), "canary-77c1");
    write(it.path("loose"), "mine");
    it.turn(
        &[],
        "echo loose > .gitignore; echo theirs > loose; truncate -s 40M big",
    );
    it.run(&["undo", "mine"]).ok();
    assert_eq!(
        [".env", "loose", ".gitignore"].map(|name| read(it.path(name))),
        ["canary-77c1", "mine", ".env\n"]
    );
    assert!(!it.path("big").exists());

    it.own("echo key >> .git/info/exclude; echo secret > key");
    it.turn(&[], "mv key moved; echo other > key; touch made");
    let undone = it.run(&["undo", "mine"]).ok();
    assert_eq!(undone, "restored key\nremoved made\nremoved moved\n");
    it.run(&["undo", "mine", "--to", "9"])
        .fails_with(&["no entry 9"]);
}

#[test]
fn a_commit_in_a_live_folder_is_undone_and_stays_in_the_reflog() {
    let it = live(&[("a", "old\n")]);
    it.turn(&[], "echo new > a; git commit -qam agent; git tag made");
    assert_eq!(
        it.run(&["undo", "mine"]).ok(),
        "restored a\nmoved back branch main\nremoved tag made\n"
    );
    assert_eq!(it.git(&["log", "--format=%s"]), "first\n");
    assert_eq!(it.status(), "");
    let kept = it.git(&["log", "-g", "--format=%s", "refs/acp-runner/deleted"]);
    assert_holds(kept, &["agent"]);
    assert_eq!(
        it.turn(&[], "git log --format=%s; git status -s"),
        "first\n"
    );

    it.run(&["undo", "mine"]).ok();
    assert_eq!(it.git(&["log", "--format=%s"]), "agent\nfirst\n");
    assert_eq!(it.status(), "");
}

#[test]
fn a_commit_in_a_copy_is_undone() {
    let it = Stranger::new(&[("a", "old\n")]);
    it.turn(&[], "echo new > a; git commit -qam agent");
    it.run(&["undo", "mine"]).ok();
    let look = "git log --format=%s; git status -s; cat a";
    assert_eq!(it.turn(&[], look), "first\nold\n");
}

#[test]
fn a_nested_repository_never_has_its_parents_turn_undone() {
    let mut it = live(&[(".gitignore", "nested\n")]);
    let parent = it.folder.clone();
    it.own("git init -q nested");
    it.turn(&[], "touch outer");
    it.folder.push("nested");
    it.run(&["undo", "mine"]).fails_with(&["has taken no turn"]);

    it.run(&["trust"]).ok();
    it.turn(&[], "touch inner");
    it.folder.pop();
    it.turn(&[], "touch later");
    it.folder.push("nested");
    assert_eq!(it.run(&["undo", "mine"]).ok(), "removed inner\n");
    assert!(parent.join("outer").exists() && parent.join("later").exists());
}

#[test]
fn the_history_follows_a_renamed_folder_and_not_its_path() {
    let mut it = live(&[("a", "old\n")]);
    it.turn(&[], "rm a");
    let renamed = it.host.root.join("renamed");
    std::fs::rename(&it.folder, &renamed).unwrap();
    write(it.path("another"), "");
    it.run(&["undo", "mine"]).fails_with(&["has taken no turn"]);
    assert!(!it.path("a").exists());

    it.folder = renamed;
    assert_eq!(it.run(&["undo", "mine"]).ok(), "restored a\n");
    assert_eq!(read(it.path("a")), "old\n");
}

#[test]
fn a_private_key_in_a_private_folder_comes_back_private() {
    let it = live(&[]);
    it.own("mkdir -m 700 keys; umask 077; echo key > keys/id");
    it.turn(&[], "rm -r keys");
    it.run(&["undo", "mine"]).ok();
    assert_eq!(it.own("stat -c %a keys keys/id"), "700\n600");
}

#[test]
fn a_discard_names_the_files_and_commits_and_is_undone() {
    let it = Stranger::new(&[("a", "old\n")]);
    let task = ["--task", "job"];
    it.turn(&task, "echo new > a; git commit -qam agent; touch loose");
    let discarded = it.run(&["discard", "mine", "--task", "job"]);
    assert_holds(
        &discarded.stderr,
        &["(a, loose)", "commits of its own", "for 14 days"],
    );
    it.run(&["diff", "mine", "--task", "job"])
        .fails_with(&["has no task job"]);
    it.run(&["prune"]).ok();

    assert_eq!(it.run(&["undo", "mine"]).ok(), "restored the copy\n");
    let look = "git log -1 --format=%s; git status -s";
    assert_eq!(it.turn(&task, look), "agent\n?? loose\n");
}

#[test]
fn a_turn_whose_runner_was_killed_can_be_undone() {
    for it in [live(&[("a", "old")]), Stranger::new(&[("a", "old")])] {
        let (mut editor, session) = it.session(&[]);
        editor.send_prompt(
            &session,
            &format!("{}; await cancelled", saying("echo new > a; echo written")),
        );
        editor.wait_for(|message| message["params"]["update"]["content"]["text"] == "written");
        if read(it.path("a")) == "new\n" {
            it.run(&["undo", "mine"])
                .fails_with(&["in the middle of turn 1"]);
        }
        editor.kill();
        wait_until("the machine is gone", || it.host.containers().is_empty());
        assert_holds(it.run(&["log", "mine"]).ok(), &["cut short", "modified a"]);
        assert_eq!(it.run(&["undo", "mine"]).ok(), "restored a\n");
        assert_eq!(it.turn(&[], "cat a"), "old\n");
    }
}

#[test]
fn an_undo_in_a_copy_reaches_the_folder_and_leaves_the_shells_work() {
    let it = Stranger::new(&[("a", "old"), ("d/e", "deep")]);
    it.turn(&[], "echo new > a; rm -r d; echo file > d");
    it.run(&["apply", "mine"]).ok();
    it.run(&["shell", "mine", "--", "touch", "by-hand"]).ok();
    it.turn(&[], "touch later");
    assert_eq!(
        it.run(&["undo", "mine", "--to", "1"]).ok(),
        "restored a\nremoved d\nrestored d/e\nremoved later\n"
    );
    assert_eq!(it.status(), "");
    assert_eq!(it.run(&["apply", "mine"]).ok(), "added by-hand\n");

    // A discard that gave up nothing stands in no undo's way.
    it.run(&["discard", "mine"]).ok();
    assert_eq!(it.run(&["undo", "mine"]).ok(), "removed by-hand\n");
}

#[test]
fn the_log_and_the_summary_say_what_a_turn_did() {
    let it = Stranger::new(&[("a", "old")]);
    it.host.secret("host:mine", "canary-90ab");
    it.host.scripted_agent(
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
    let ran = it.run(&["run", "mine", "--json", script]);
    let line = "turn 1: 1 file changed, 1 command, 1 host refused, 1 permission denied, \
        1,200 tokens, 0.5000 USD, ";
    assert!(
        ran.stderr.lines().last().unwrap().starts_with(line),
        "{}",
        ran.stderr
    );
    assert_holds(&ran.stderr, &["nobody was there to ask in mode restricted"]);
    let mut end: Value = ran.stdout.lines().last().unwrap().parse().unwrap();
    let note = end["summary"]
        .as_object_mut()
        .unwrap()
        .shift_remove("note")
        .unwrap();
    assert_holds(note, &["restricted"]);

    let turn = log(&it).remove(0);
    assert_eq!(turn, end["summary"]);
    assert_eq!(turn["prompt"], script);
    assert_eq!(
        turn["files"],
        json!([{ "path": "a", "status": "modified" }])
    );
    assert_eq!(
        [&turn["hostsRefused"], &turn["permissionsDenied"]],
        [&json!(["unlisted.test:80"]), &json!(["Push"])]
    );
    let shown = it.run(&["log", "mine"]).ok();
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
    let mut it = live(&[]);
    it.turn(&[], "touch a");
    let offline = |it: &mut Stranger| {
        it.host.env.insert(
            "DOCKER_HOST",
            format!("unix://{}/absent", it.host.root.display()),
        );
        let ran = it.run(&["undo", "mine"]);
        it.host.env.remove("DOCKER_HOST");
        ran
    };
    assert_eq!(offline(&mut it).ok(), "removed a\n");
    it.turn(&["--workspace", "copy"], "touch b");
    offline(&mut it).fails_with(&["absent"]);
}

#[test]
fn an_undo_that_was_killed_is_finished_by_the_next_and_not_taken_back() {
    let it = Stranger::new(&[]);
    it.turn(&["--apply"], "seq 2000 | xargs touch");
    let undo = it.start(&["undo", "mine"]);
    while it.path("1").exists() {
        std::thread::yield_now();
    }
    drop(undo);

    let again = it.run(&["undo", "mine"]);
    assert_holds(&again.stderr, &["undo 2 was cut short", "before turn 1"]);
    again.ok();
    assert_eq!(it.status(), "");
    assert_eq!(it.changes(), [""; 0]);
}

#[test]
fn no_undo_pulls_a_branch_from_under_the_person() {
    let it = live(&[]);
    let refused = |why| it.run(&["undo", "mine"]).fails_with(&[why]);
    let work = "git switch -qc made; touch a; git add a; git commit -qm agent";
    it.turn(&[], &format!("{work}; git switch -q main"));
    it.own("git switch -q made");
    refused("you have branch made checked out");
    it.own("git switch -q main; git worktree add -q ../linked made");
    refused("you have branch made checked out");
    it.own("git worktree remove ../linked");
    assert_eq!(it.run(&["undo", "mine"]).ok(), "removed branch made\n");

    it.turn(&[], work);
    it.own("git commit -qm person --allow-empty");
    refused("you have committed there since");
    assert_eq!(it.own("git status -sb"), "## made");
}
