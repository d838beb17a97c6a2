//! Real agents edit a project while the person edits it too.

use serde_json::json;

use super::prepared;
use crate::git::as_person;
use crate::support::{Host, Model, RealAgent, Step, Tmux, model, wait_until};

const PROMPT: &str = "do the work";

/// Scripts a turn in which the agent edits one line of a file, waits for the person's edit of
/// another, and commits both.
fn set_up(agent: RealAgent) -> (Host, Model) {
    let mut host = prepared("seq 9 > shared; git add shared; git commit -qm shared");
    host.become_ordinary_user();
    let model = model();
    agent.install(&host, &model, &json!({}));
    let steps = vec![
        agent.shell("sed -i s/1/agent/ shared"),
        agent.shell("until grep -q person shared; do sleep 0.1; done; git commit -qam both"),
        agent.write(&host.project.join("made"), "made"),
        Step::Say("all-is-done".into()),
    ];
    model.script(PROMPT, steps);
    (host, model)
}

fn edit_alongside(host: &Host) {
    wait_until("the agent's edit has come out", || {
        as_person(host, "head -1 shared") == "agent"
    });
    as_person(host, "sed -i s/9/person/ shared");
}

#[track_caller]
fn assert_work_arrives(host: &Host) {
    let inspect = "git status --short; git show HEAD:shared | sed -n '1p;$p'";
    wait_until("the commit has come back", || {
        as_person(host, inspect) == "?? made\nagent\nperson"
    });
}

#[test]
fn gemini_and_the_person_edit_one_file_in_one_turn() {
    let (host, _model) = set_up(RealAgent::GEMINI);
    let mut editor = host.up(&["gemini", "--network", "none", "--mode", "unrestricted"]);
    let session = editor.open(&host.project);
    let turn = editor.send_prompt(&session, PROMPT);
    edit_alongside(&host);
    editor.answer(turn).unwrap();
    assert_work_arrives(&host);
}

#[test]
#[ignore = "heavy: builds Claude"]
fn claudes_own_interface_is_mirrored_while_the_person_edits_too() {
    let (host, model) = set_up(RealAgent::CLAUDE);
    let tui = [
        "tui",
        "claude",
        "--network",
        "none",
        "--",
        "--allowedTools=Bash,Write",
    ];
    let terminal = Tmux::start(&host, &tui);
    terminal.shows("for shortcuts");
    wait_until("the prompt is sent", || {
        terminal.enter(PROMPT);
        std::thread::sleep(std::time::Duration::from_secs(1));
        model.latest(PROMPT).is_some()
    });
    edit_alongside(&host);
    terminal.shows("all-is-done");
    assert_work_arrives(&host);
}
