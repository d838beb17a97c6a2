//! The real agents' own terminal interfaces, under tmux.

use serde_json::json;

use crate::support::{
    Host, Model, RealAgent, Step, Tmux, assert_holds, call, model, read, wait_until, write,
};

/// Starts an agent's own interface on a copy, with `flags` for the runner and `agent_flags` for it.
pub fn start_tui(host: &Host, agent: RealAgent, flags: &[&str], agent_flags: &[&str]) -> Tmux {
    let mut args = vec!["tui", agent.id, "--workspace", "copy"];
    args.extend(flags);
    args.push("--");
    args.extend(agent_flags);
    Tmux::start(host, &args)
}

/// Pastes a prompt, and presses Enter until the model has it.
fn paste_and_send(terminal: &Tmux, model: &Model, prompt: &str) {
    // A paste can be lost while an interface is still starting.
    wait_until("the paste shows", || {
        terminal.command(&["set-buffer", prompt, ";", "paste-buffer", "-p"]);
        terminal.shows_soon(&[prompt]).is_some()
    });
    // An Enter that comes too soon after a paste is taken for a part of it.
    wait_until("the prompt is sent", || {
        terminal.press(&["Enter"]);
        std::thread::sleep(std::time::Duration::from_secs(1));
        model.latest(prompt).is_some()
    });
}

/// Presses Ctrl-C until the agent's interface has ended.
fn leave_interface(terminal: &Tmux) {
    // One Ctrl-C too many would interrupt the review.
    wait_until("it has left", || {
        terminal.press(&["C-c"]);
        if terminal.shows_soon(&["turn 1:", "again to"]) == Some("again to") {
            terminal.press(&["C-c"]);
        }
        terminal.shows_soon(&["turn 1:"]).is_some()
    });
}

/// Takes one turn in an untrusted folder, not as root and with no first-run screen, and then
/// reviews it. `steps` is given a shell command, and must run it and then call `machine_info`.
fn finishes_a_turn(
    agent: RealAgent,
    ready_text: &str,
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
    let terminal = start_tui(&host, agent, &["--network", "none"], flags);
    terminal.shows(ready_text);
    write(host.project.join("edited"), "meanwhile");
    terminal.command(&["resize-window", "-x", "120", "-y", "40"]);
    paste_and_send(&terminal, &model, "do the work");
    terminal.shows("all-is-done");
    let request = model.latest("do the work").unwrap();
    let mut headers = request.headers.values();
    assert!(headers.any(|value| value.as_bytes().ends_with(RealAgent::KEY.as_bytes())));
    assert_holds(&request.results[1], &["allowedHosts"]);

    leave_interface(&terminal);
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
