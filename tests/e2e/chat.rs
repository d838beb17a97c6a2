//! `up` on a terminal.

use serde_json::json;

use crate::support::{Host, RealAgent, Step, Tmux, assert_holds, model, read, write};

/// Has the scripted agent run the file that a message names, so that scripts do not show on the
/// screen.
const BY_NAME: &str = "const inner = handlers['session/prompt'];
    handlers['session/prompt'] = (params) => {
      const file = `${sessions.get(params.sessionId).cwd}/${params.prompt[0].text}.js`;
      return inner({ ...params, prompt: [{ type: 'text', text: fs.readFileSync(file, 'utf8') }] });
    };";

/// Defines `ask`, which requests a permission and returns the outcome.
const ASK: &str =
    "const ask = async (toolCall, _meta) => (await call('session/request_permission', {
      sessionId: session.sessionId, toolCall, _meta,
      options: [{ optionId: 'always', name: 'Always', kind: 'allow_always' },
                { optionId: 'once', name: 'Once', kind: 'allow_once' },
                { optionId: 'never', name: 'Reject', kind: 'reject_once' }],
    })).result.outcome;";

/// Has the scripted agent replay one message of each side when it loads a session.
const REPLAY: &str = "const load = handlers['session/load'];
    handlers['session/load'] = async (params) => {
      for (const who of ['user', 'agent']) await notify('session/update', \
          { sessionId: params.sessionId,
        update: { sessionUpdate: `${who}_message_chunk`, \
            content: { type: 'text', text: `${who} of ${params.sessionId}` } } });
      return load(params);
    };";

/// Makes a host whose agent runs each of these scripts when a message is its name.
fn host_with(setup: &str, scripts: &[(&str, &str)]) -> Host {
    let host = Host::with_agent(&json!({ "env": { "SETUP": format!("{BY_NAME}{setup}") } }));
    for (name, script) in scripts {
        write(
            host.project.join(format!("{name}.js")),
            format!("{ASK}{script}"),
        );
    }
    host
}

#[test]
fn a_chat_shows_text_tools_and_diffs_and_puts_questions() {
    let edit = "await say('Let me '); await say('change it.');
        const diff = { type: 'diff', path: `${session.cwd}/a.txt`, oldText: 'same\\nold\\n', \
            newText: 'same\\nnew\\n' };
        const toolCall = { toolCallId: 'e', title: 'Edit a.txt', content: [diff] };
        await update({ sessionUpdate: 'tool_call', ...toolCall });
        const first = await ask(toolCall);
        await update({ sessionUpdate: 'tool_call_update', toolCallId: 'e', status: 'completed' });
        const second = await ask({ toolCallId: 's', title: 'Tidy up', \
            rawInput: { command: 'rm -r build' } });
        const output = [{ type: 'content', content: { type: 'text', text: 'line\\n'.repeat(30) } }];
        await update({ sessionUpdate: 'tool_call_update', toolCallId: 's', \
            status: 'failed', content: output });
        await say(`chose ${first.optionId} and ${second.optionId}`);";
    let host = host_with(
        "",
        &[
            ("edit", edit),
            (
                "again",
                "await say(`turn ${globalThis.n = (globalThis.n ?? 0) + 1}`)",
            ),
        ],
    );
    let chat = Tmux::start(&host, &["up", "mine"]);

    chat.say("edit");
    let screen = chat.shows("Allow? [1-3/y/n]");
    assert_holds(
        screen,
        &[
            "Let me change it.\n",
            "● Edit a.txt",
            "  -old\n",
            "1. Always (yes, from now on)",
        ],
    );
    assert_holds(chat.coloured_screen(), &["\x1b[31m-old", "\x1b[32m+new"]);
    // Neither an empty answer nor one out of range picks anything.
    chat.press(&["Enter", "4", "Enter", "1", "BSpace", "2", "Enter"]);
    chat.shows("3. Reject (no)\nAllow?");
    chat.shows("$ rm -r build");
    chat.enter("n");
    let screen = chat.shows("chose once and never");
    assert_holds(&screen, &["… and 22 more", "✗ failed"]);
    assert_eq!(screen.matches("+new").count(), 1, "{screen}");

    chat.at_prompt();
    chat.press(&["g", "a", "i", "n", "C-a", "a", "Enter"]);
    chat.shows("turn 1");
    chat.at_prompt();
    chat.press(&["Up", "Enter"]);
    chat.shows("turn 2");
    chat.at_prompt();
    chat.press(&["C-d"]);
    chat.shows("[exit 0]");
    assert_eq!(host.containers(), [""; 0]);
}

#[test]
fn control_sequences_from_the_agent_are_shown_and_never_obeyed() {
    let script = r"const evil = '\x1b]2;owned\x07\x1b[2J';
        await say('before\x1b'); await say(']2;owned\x07\x9b2J\n');
        await update({ sessionUpdate: 'agent_thought_chunk',
            content: { type: 'text', text: evil } });
        await update({ sessionUpdate: 'plan',
            entries: [{ content: evil, priority: 'low', status: 'pending' }] });
        const diff = { type: 'diff', path: `${session.cwd}/${evil}`, newText: evil };
        await call('session/request_permission', { sessionId: session.sessionId,
          toolCall: { toolCallId: 't', title: evil, content: [diff] },
          options: [{ optionId: 'a', name: evil, kind: 'allow_once' }] });
        throw new Error(evil);";
    let host = host_with("", &[("attack", script)]);
    let chat = Tmux::start(&host, &["up", "mine"]);
    chat.say("attack");
    chat.shows("Allow?");
    chat.enter("1");
    chat.shows("error: ");
    // An error of the agent's own leaves the chat open.
    let screen = chat.at_prompt();
    assert_holds(&screen, &[r"before\x1b]2;owned\x07\x9b2J"]);
    assert_eq!(
        screen.matches(r"\x1b]2;owned\x07\x1b[2J").count(),
        8,
        "{screen}"
    );
    let title = chat.command(&["display", "-p", "#{pane_title}"]);
    assert!(!title.contains("owned"));
}

#[test]
fn ctrl_c_cancels_a_turn_and_a_second_stops_an_agent_that_goes_on() {
    let scripts = [
        (
            "slow",
            "await say('at work\\n'); await cancelled; turn.stopReason = 'cancelled';",
        ),
        (
            "asks",
            "await say(`was ${(await ask({ toolCallId: 'q', title: 'Sure?' })).outcome}`);",
        ),
        (
            "deaf",
            "await say('not listening\\n'); await new Promise(() => {});",
        ),
    ];
    let host = host_with("", &scripts);
    let chat = Tmux::start(&host, &["up", "mine"]);
    chat.say("slow");
    chat.shows("at work");
    chat.press(&["a", "s", "k", "s"]);
    chat.press(&["C-c"]);
    // What was typed during the turn is waiting at the prompt.
    assert_holds(chat.shows("\n> asks"), &["cancelled\n"]);
    chat.press(&["Enter"]);
    chat.shows("Allow?");
    chat.press(&["C-c"]);
    chat.shows("was cancelled");
    chat.say("deaf");
    chat.shows("not listening");
    chat.press(&["C-c"]);
    chat.shows("Ctrl-C again");
    chat.press(&["C-c"]);
    assert_holds(chat.shows("[exit 1]"), &["did not end its turn"]);
    assert_eq!(host.containers(), [""; 0]);
}

#[test]
fn resume_goes_on_with_the_folders_latest_session() {
    let host = host_with(
        REPLAY,
        &[("die", "process.exit(7)"), ("hello", "await say('hi')")],
    );
    let early = Tmux::start(&host, &["up", "mine", "--resume"]);
    assert_holds(
        early.shows("[exit 1]"),
        &["there was no chat with mine in this folder"],
    );

    let first = Tmux::start(&host, &["up", "mine"]);
    first.say("hello");
    first.shows("hi\n");
    first.say("die");
    assert_holds(
        first.shows("[exit 1]"),
        &["exited with code 7", "up mine --resume"],
    );

    let second = Tmux::start(&host, &["up", "mine", "--resume"]);
    assert_holds(second.at_prompt(), &["> user of s1\nagent of s1\n"]);
}

#[test]
fn resume_finds_a_chat_that_was_closed_in_its_first_turn_and_a_session_of_runs() {
    let scripts = [
        ("slow", "await say('working'); await cancelled"),
        ("quick", ""),
    ];
    for is_chat in [true, false] {
        let host = host_with(REPLAY, &scripts);
        if is_chat {
            let closed = Tmux::start(&host, &["up", "mine"]);
            closed.say("slow");
            closed.shows("working");
        } else {
            host.run(&["run", "mine", "quick"]).ok();
        }
        let resumed = Tmux::start(&host, &["up", "mine", "--resume"]);
        assert_holds(resumed.at_prompt(), &["agent of s1"]);
    }
}

#[test]
fn with_no_key_gemini_is_offered_one_and_then_works() {
    let host = Host::new();
    let model = model();
    let env = json!({ "GOOGLE_GEMINI_BASE_URL": model.url(), "GEMINI_MODEL": "gemini-2.5-flash" });
    let machine = json!({ "ports": [model.port] });
    let write = RealAgent::GEMINI.write(&host.project.join("note.txt"), "from the chat\n");
    model.script("take-a-note", vec![write, Step::Say("it is noted".into())]);

    let chat = Tmux::start(&host, &["up", "gemini", "--network", "none"]);
    chat.shows("Store a key for GEMINI_API_KEY?");
    // Only now, since Gemini asks for no key where it has an address of its own.
    host.record("gemini", &json!({ "env": env, "machine": machine }));
    chat.enter("y");
    chat.shows("value for host:gemini");
    chat.enter(RealAgent::KEY);
    chat.say("take-a-note");
    assert_holds(chat.shows("Allow?"), &["+from the chat"]);
    chat.enter("y");
    let screen = chat.shows("it is noted");
    chat.at_prompt();
    assert!(!screen.contains(RealAgent::KEY), "{screen}");
    assert_eq!(read(host.project.join("note.txt")), "from the chat\n");
}

#[test]
#[ignore = "heavy: starts Gemini several times"]
fn an_untrusted_folder_is_offered_a_key_too_but_no_sign_in() {
    let mut host = Host::new();
    host.project = host.folder("strangers");
    let start = || Tmux::start(&host, &["up", "gemini", "--network", "none"]);
    let declined = start();
    declined.shows("Do you trust");
    declined.enter("n");
    declined.shows("Store a key for GEMINI_API_KEY?");
    declined.enter("n");
    let screen = declined.shows("[exit 1]");
    assert_holds(&screen, &["acp-runner trust", "vault set host:gemini"]);
    assert!(!screen.contains("Sign in to"), "{screen}");

    let chat = start();
    chat.shows("Store a key for GEMINI_API_KEY?");
    chat.enter("y");
    chat.shows("value for host:gemini");
    chat.enter(RealAgent::KEY);
    chat.at_prompt();
    chat.enter("/exit");
    chat.shows("[exit 0]");
}
