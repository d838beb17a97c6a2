//! The real agents' own terminal interfaces, under tmux.

use serde_json::json;

use crate::support::{
    Host, RealAgent, Step, Tmux, assert_holds, call, model, read, wait_until, write,
};

/// One turn in an untrusted folder, not as root, with no first-run screen, and then the review.
fn finishes_a_turn(
    agent: RealAgent,
    is_ready: &str,
    flags: &[&str],
    steps: impl Fn(&str) -> [Step; 2],
) {
    let mut host = Host::new();
    let model = model();
    host.become_ordinary_user();
    host.project = host.folder("stranger");
    agent.install(&host, &model, &json!({}));
    let steps = steps("cp edited made; curl -s http://unlisted.test");
    model.script(
        "do the work",
        [&steps[..], &[Step::Say("all-is-done".into())]].concat(),
    );
    let terminal = Tmux::start(
        &host,
        &[
            &[
                "tui",
                agent.id,
                "--workspace",
                "copy",
                "--network",
                "none",
                "--",
            ],
            flags,
        ]
        .concat(),
    );
    terminal.shows(is_ready);
    write(host.project.join("edited"), "meanwhile");
    terminal.command(&["resize-window", "-x", "120", "-y", "40"]);
    // A paste can be lost while an interface is still starting.
    wait_until("the paste shows", || {
        terminal.command(&["set-buffer", "do the work", ";", "paste-buffer", "-p"]);
        terminal.shows_soon(&["do the work"]).is_some()
    });
    // An Enter that comes too soon after a paste is taken for a part of it.
    wait_until("the prompt is sent", || {
        terminal.press(&["Enter"]);
        std::thread::sleep(std::time::Duration::from_secs(1));
        model.latest("do the work").is_some()
    });
    terminal.shows("all-is-done");
    let request = model.latest("do the work").unwrap();
    assert!(
        request
            .headers
            .values()
            .any(|it| it.as_bytes().ends_with(RealAgent::KEY.as_bytes()))
    );
    assert_holds(&request.results[1], &["allowedHosts"]);

    // One Ctrl-C too many would interrupt the review.
    wait_until("it has left", || {
        terminal.press(&["C-c"]);
        if terminal.shows_soon(&["turn 1:", "again to"]) == Some("again to") {
            terminal.press(&["C-c"]);
        }
        terminal.shows_soon(&["turn 1:"]).is_some()
    });
    assert_holds(
        terminal.shows("Apply 1 change"),
        &["unlisted.test:80", "turn 1: 1 file changed"],
    );
    terminal.enter("y");
    terminal.shows("added made");
    assert_eq!(read(host.project.join("made")), "meanwhile");
    assert_eq!(host.run(&["undo", agent.id]).ok(), "removed made\n");
}

fn shell_and_mcp(agent: RealAgent) -> impl Fn(&str) -> [Step; 2] {
    move |command| {
        [
            agent.shell(command),
            agent.mcp("host", "machine_info", json!({})),
        ]
    }
}

#[test]
fn gemini_finishes_a_turn() {
    finishes_a_turn(
        RealAgent::GEMINI,
        "Type your message",
        &["--yolo"],
        shell_and_mcp(RealAgent::GEMINI),
    );
}

#[test]
#[ignore = "heavy: builds Claude"]
fn claude_finishes_a_turn() {
    let flags = ["--allowedTools=Bash,mcp__host"];
    finishes_a_turn(
        RealAgent::CLAUDE,
        "for shortcuts",
        &flags,
        shell_and_mcp(RealAgent::CLAUDE),
    );
}

#[test]
#[ignore = "heavy: builds Codex"]
fn codex_finishes_a_turn() {
    finishes_a_turn(
        RealAgent::CODEX,
        "for shortcuts",
        &["--ask-for-approval=never"],
        |command| {
            let ask_the_host = "text(await tools.mcp__host__machine_info({}))";
            [
                RealAgent::CODEX.shell(command),
                call("exec", ask_the_host.into()),
            ]
        },
    );
}

#[test]
fn a_program_in_a_machine_cannot_set_the_clipboard_and_an_agent_with_no_interface_says_so() {
    let host = Host::with_agent(&json!({}));
    let script = r"read go; printf '\033]52;c;aGk=\007\033[31mred\n'";
    let terminal = Tmux::start(&host, &["shell", "mine", "--", "sh", "-c", script]);
    terminal.command(&["set", "-s", "set-clipboard", "on"]);
    terminal.enter("");
    terminal.shows("[exit 0]");
    assert_holds(terminal.coloured_screen(), &["\x1b[31mred"]);
    assert_eq!(terminal.command(&["list-buffers"]), "");
    host.run(&["tui", "mine"])
        .fails_with(&["no row names a terminal interface"]);
}
