//! Commands that need no agent's name, and what `tasks` and `log` tell.

use serde_json::json;

use super::{stranger, work};
use crate::mcp::{host_with, with_client};
use crate::run::ASK;
use crate::support::{Tmux, assert_holds, read};

#[test]
fn a_command_takes_no_name_a_tasks_or_a_path_and_lists_when_that_is_ambiguous() {
    let host = stranger(&[("a", "one\n")]);
    work(
        &host,
        "login",
        "echo two >a; echo new >b",
        "I could not run the tests.",
    )
    .ok();
    for words in [
        &[][..],
        &["login"],
        &["a"],
        &["login", "a"],
        &["mine", "--task", "login"],
    ] {
        assert_holds(host.run(&[&["diff"], words].concat()).ok(), &["-one\n+two"]);
    }
    let listed = host.run(&["tasks"]).ok();
    assert_holds(
        listed,
        &["done", "+2 -1", "> sh(", "< I could not run the tests."],
    );
    assert_holds(host.run(&["log"]).ok(), &["< I could not run the tests."]);

    work(&host, "other", "echo three >c", "").ok();
    let both = ["name one: mine --task login, mine --task other"];
    host.run(&["apply"]).fails_with(&both);
    host.run(&["diff", "mien"]).fails_with(&["mine"]);
    host.run(&["log", "lgoin"])
        .fails_with(&["no task or agent lgoin", "did you mean login?"]);
    host.run(&["apply", "other"]).ok();
    assert_eq!(host.run(&["tasks", "--json"]).json()[1]["state"], "applied");
    // Only one has changes now, but to discard takes a name.
    host.run(&["discard"]).fails_with(&both);
    host.run(&["diff"]).ok();
    host.run(&["apply"]).ok();
    assert_eq!(read(host.project.join("a")), "two\n");
    host.run(&["undo"]).ok();
    assert_eq!(read(host.project.join("a")), "one\n");
}

#[test]
fn a_task_keeps_its_flags_and_a_conversation_outlives_trust() {
    let host = stranger(&[]);
    let run = |words: &[&str]| host.run(&[&["run", "mine"], words].concat());
    run(&[ASK, "--task", "job", "--mode", "unrestricted"]).ok();
    let resumed = run(&[ASK, "--task", "job", "--resume"]);
    assert_holds(&resumed.stderr, &["the task keeps --mode=unrestricted"]);
    assert_holds(resumed.ok(), &["told yes"]);
    assert_holds(
        run(&[ASK, "--task", "job", "--mode", "restricted"]).ok(),
        &["told no"],
    );
    assert_holds(run(&[ASK]).ok(), &["told no"]);

    run(&["sh('echo remembered >/ahpd/mine/session; touch made')"]).ok();
    host.run(&["trust"]).ok();
    let recall = "await say(sh('cat /ahpd/mine/session; ls'))";
    let resumed = run(&[recall, "--resume"]);
    assert_holds(&resumed.stderr, &["began before you trusted the folder"]);
    assert_holds(resumed.ok(), &["remembered\nmade"]);
    assert!(!run(&[recall]).ok().contains("remembered"));
}

#[test]
fn a_request_that_nobody_answers_is_in_the_log() {
    let host = host_with(&json!({}));
    let (mut editor, session) = host.session(&["--no-ask"]);
    let request = "await (await open('host')).call('request_tool', { name: 'tree' })";
    with_client(&mut editor, &session, request);
    let refused = "refused a request that needs --tool tree, as nobody answered";
    assert_holds(host.run(&["log"]).ok(), &["1 request refused", refused]);
}

#[test]
fn watch_rings_when_a_task_has_a_question_and_diff_uses_gits_pager() {
    let mut host = stranger(&[("a", "one\n")]);
    let prompt = format!("sh('echo two >a; sleep 2'); {ASK}");
    host.run(&["run", "mine", &prompt, "--task", "job", "--detach"])
        .ok();
    let terminal = Tmux::start(&host, &["tasks", "--watch"]);
    terminal.shows("`acp-runner attach mine --task job` has its question");
    host.run(&["down", "mine", "--task", "job"]).ok();
    terminal.shows("cancelled");
    assert_eq!(
        terminal
            .command(&["display", "-p", "#{window_bell_flag}"])
            .trim(),
        "1"
    );
    drop(terminal);

    host.git(
        &host.project,
        &["config", "core.pager", "sed s/^/stranger:/"],
    );
    host.env.insert("PAGER", "sed s/^/paged:/".into());
    let terminal = Tmux::start(&host, &["diff"]);
    assert_holds(terminal.shows("[exit 0]"), &["paged:+two"]);
    assert!(!host.run(&["diff"]).ok().contains("paged"));
}
