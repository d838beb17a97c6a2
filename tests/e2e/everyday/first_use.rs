//! From an installed binary to a first applied change.

use serde_json::json;

use super::stranger;
use crate::support::{Host, RealAgent, Step, Tmux, assert_holds, model, read, write};

#[test]
fn with_no_key_nothing_is_downloaded_and_each_command_says_what_comes_next() {
    let host = Host::new();
    assert_holds(
        host.run(&[]).ok(),
        &[
            "Agents with a key            none",
            "Next: acp-runner claude",
        ],
    );
    assert_holds(
        host.run(&["--help"]).ok(),
        &["Examples:", "Take its work:\n  review"],
    );
    assert_eq!(
        host.run(&["claud"])
            .fails_with(&["did you mean `claude`"])
            .code,
        Some(2)
    );
    host.run(&["run", "claude", "hello"])
        .fails_with(&["vault set host:claude", "login claude"]);
    assert_eq!(host.volumes(), Vec::<String>::new());
    assert_holds(host.run(&["doctor"]).stdout, &["none with a key"]);

    host.secret("gemini", RealAgent::KEY);
    assert_holds(host.run(&["vault", "list"]).ok(), &["host:gemini"]);
    assert_holds(host.run(&[]).ok(), &["Next: acp-runner gemini"]);
}

#[test]
fn an_agent_with_no_interface_starts_as_a_chat_after_questions_that_are_put_once() {
    let host = stranger(&[]);
    let terminal = Tmux::start(&host, &["mine"]);
    terminal.shows("Do you trust");
    terminal.enter("n");
    terminal.shows("download packages");
    terminal.enter("y");
    terminal.at_prompt();
    assert_holds(host.run(&["answers"]).ok(), &["@packages"]);
    assert!(!Tmux::start(&host, &["mine"]).at_prompt().contains("[y/N]"));
}

#[test]
fn a_local_model_takes_one_flag_and_gets_no_key_of_the_persons() {
    let mut host = Host::new();
    let model = model();
    host.env.insert("OPENAI_API_KEY", RealAgent::KEY.into());
    model.script("greet", vec![Step::Say("Hello from here.".into())]);
    let port = model.port.to_string();
    let flags = [
        "--local-model",
        &port,
        "--model",
        "small",
        "--network",
        "none",
    ];
    let answer = host
        .run(&[&["run", "goose", "greet"][..], &flags].concat())
        .ok();
    assert_eq!(answer.trim(), "Hello from here.");
    assert!(!format!("{:?}", model.requests()).contains(RealAgent::KEY));
    host.run(&["run", "gemini", "greet", "--local-model", &port])
        .fails_with(&["goose"]);
}

#[test]
fn a_program_on_the_terminal_knows_its_colours() {
    let mut host = Host::with_agent(&json!({}));
    host.env.insert("COLORTERM", "truecolor".into());
    let terminal = Tmux::start(&host, &["shell", "mine", "--", "env"]);
    assert_holds(
        terminal.shows("[exit 0]"),
        &["COLORTERM=truecolor", "TERM_PROGRAM=tmux"],
    );
}

#[test]
#[ignore = "heavy: runs Gemini's own interface"]
fn one_command_leads_an_ordinary_user_with_an_empty_home_to_an_applied_change() {
    let mut host = stranger(&[("a", "one\n")]);
    let model = model();
    let picture = host.user.join("my shot.png");
    write(&picture, "picture");
    host.behind_proxy(
        "gemini",
        &[("generativelanguage.googleapis.com", model.port)],
    );
    host.become_ordinary_user();
    let change = RealAgent::GEMINI.shell("cat /run/acp-runner/attachments/*/* >a");
    model.script("mend it", vec![change, Step::Say("All is mended.".into())]);

    let terminal = Tmux::start(
        &host,
        &["gemini", "--model", "gemini-2.5-flash", "--", "--yolo"],
    );
    for (question, answer) in [
        ("Do you trust", "n"),
        ("Paste your GEMINI_API_KEY", RealAgent::KEY),
        ("download packages", "y"),
    ] {
        terminal.shows(question);
        terminal.enter(answer);
    }
    println!("{}", terminal.shows("Type your message"));
    terminal.command(&["set-buffer", &format!("'{}'", picture.display())]);
    terminal.command(&["paste-buffer", "-p"]);
    // Gemini shows the path, or the name alone if it has finished starting.
    terminal.shows("shot.png");
    terminal.press(&["C-c"]);
    // Gemini takes an Enter that comes with the words for part of a paste.
    let send = |words: &str| {
        terminal.command(&["send-keys", "-l", words]);
        terminal.shows(words);
        std::thread::sleep(std::time::Duration::from_secs(1));
        terminal.press(&["Enter"]);
    };
    send("mend it");
    println!("{}", terminal.shows("All is mended."));
    send("/quit");
    println!("{}", terminal.shows("Apply 1 change"));
    terminal.enter("y");
    println!("{}", terminal.shows("[exit 0]"));
    assert_eq!(read(host.project.join("a")), "picture");
}
