//! `undo` and `log`, in a copy and in a live folder.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{Stranger, saying, spaced};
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
fn the_persons_later_edits_are_kept_and_one_in_the_same_place_is_named() {
    let text = spaced(&["one", "two", "three"]);
    let it = live(&[("a", &text), ("b", &text)]);
    it.turn(&[], "sed -i s/one/first/ a b");
    write(it.path("a"), spaced(&["first", "person", "three"]));
    it.turn(&[], "sed -i s/three/third/ a");
    write(it.path("b"), spaced(&["person", "two", "three"]));
    write(it.path("c"), "later");

    it.run(&["undo", "mine", "--to", "9"])
        .fails_with(&["no snapshot of a turn 9"]);
    let ran = it
        .run(&["undo", "mine", "--to", "1"])
        .fails_with(&["b: it has been changed again"]);
    assert_eq!(ran.stdout, "restored a\n");
    assert_eq!(read(it.path("a")), spaced(&["one", "person", "three"]));
    assert_eq!(read(it.path("b")), spaced(&["person", "two", "three"]));
    assert_eq!(read(it.path("c")), "later");
}

#[test]
fn ignored_and_very_large_files_are_neither_kept_nor_removed() {
    let it = live(&[(".gitignore", ".env\n"), ("a", "a")]);
    write(it.path(".env"), "canary-77c1");
    write(it.path("loose"), "mine");
    it.turn(
        &[],
        "echo loose > .gitignore; echo theirs > loose; head -c 40000000 /dev/zero > big",
    );
    it.run(&["undo", "mine"])
        .fails_with(&["big: it is past the limits of a snapshot"]);
    assert_eq!(
        [".env", "loose", ".gitignore"].map(|name| read(it.path(name))),
        ["canary-77c1", "mine", ".env\n"]
    );
    assert!(it.path("big").exists());

    it.turn(&[], "mv .env moved; touch made");
    assert_eq!(it.run(&["undo", "mine"]).ok(), "removed made\n");

    assert_holds(it.run(&["prune"]).stderr, &["kept the snapshots of mine"]);
    it.run(&["prune", "--all", "--dry-run"]).ok();
    std::fs::remove_dir_all(&it.folder).unwrap();
    assert_holds(it.host.run(&["prune"]).ok(), &["snapshots"]);
    let mut left = it.host.home.join("snapshots").read_dir().unwrap();
    assert!(left.all(|entry| entry.unwrap().path().is_file()));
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
        if read(it.path("a")) == "new\n" {
            it.run(&["undo", "mine"])
                .fails_with(&["your own later edits may count", "--to 1"]);
        }
        assert_eq!(it.run(&["undo", "mine", "--to", "1"]).ok(), "restored a\n");
        assert_eq!(it.turn(&[], "cat a"), "old\n");
    }
}

#[test]
fn an_undo_in_a_copy_leaves_the_shells_work_and_reaches_the_folder_by_apply() {
    let it = Stranger::new(&[("a", "old"), ("d/e", "deep")]);
    it.turn(&[], "echo new > a; rm -r d; echo file > d");
    it.run(&["apply", "mine"]).ok();
    it.run(&["shell", "mine", "--", "touch", "by-hand"]).ok();
    it.turn(&[], "touch later");
    let undone = it.run(&["undo", "mine", "--to", "1"]);
    assert_holds(&undone.stderr, &["your folder has the applied work until"]);
    assert_eq!(
        undone.ok(),
        "restored a\nremoved d\nrestored d/e\nremoved later\n"
    );
    it.run(&["apply", "mine"]).ok();
    assert_eq!(it.status(), "?? by-hand\n");
    it.run(&["discard", "mine"]).ok();
    it.run(&["undo", "mine"]).fails_with(&["has taken no turn"]);
}

#[test]
fn the_log_and_the_summary_say_what_a_turn_did() {
    let it = Stranger::new(&[("a", "old")]);
    it.host.secret("host:mine", "canary-90ab");
    it.host.scripted_agent(
        &json!({ "env": { "MINE": { "$secret": "host:mine" } }, "exposeToUntrusted": true }),
    );
    let script = "await update({ sessionUpdate: 'tool_call', toolCallId: 'c', kind: 'execute', title: 'Run',
          rawInput: { command: `make \x1b[2J ${process.env.MINE}` } });
        sh('echo new > a; curl -s http://unlisted.test');
        await call('session/request_permission', { sessionId: session.sessionId, toolCall: { toolCallId: 'p', title: 'Push' },
          options: [{ optionId: 'y', name: 'Yes', kind: 'allow_once' }, { optionId: 'n', name: 'No', kind: 'reject_once' }] });
        await update({ sessionUpdate: 'usage_update', used: 1, size: 2, cost: { amount: 0.5, currency: 'USD' } });
        turn.usage = { inputTokens: 1000, outputTokens: 200, totalTokens: 1200 };";
    let ran = it.run(&["run", "mine", "--json", script]);
    let line = "turn 1: 1 file changed, 1 command, 1 host refused, 1 permission denied, 1,200 tokens, 0.5000 USD, ";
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
fn only_the_latest_hundred_turns_are_kept() {
    let it = live(&[]);
    let (mut editor, session) = it.session(&[]);
    for turn in 1..=120 {
        editor.eval(
            &session,
            &format!("fs.writeFileSync(session.cwd + '/a', '{turn}')"),
        );
    }
    assert_eq!(log(&it).len(), 100);
    let files = walkdir::WalkDir::new(it.host.home.join("snapshots"))
        .into_iter()
        .flatten();
    assert_eq!(
        files
            .filter(|file| file.path().parent().unwrap().ends_with("loose"))
            .count(),
        101
    );
    it.run(&["undo", "mine", "--to", "21"]).ok();
    assert_eq!(read(it.path("a")), "20");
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
