//! `run`, `--trace` and `completions`.

use std::io::{BufRead, BufReader};

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Daemon, Host, Run, Tmux, assert_holds, memory_of, mode_of, read, wait_until};

/// Asks for permission to "Delete it all", and says `told yes` or `told no`.
pub const ASK: &str = "const { result } = await call('session/request_permission', {
      sessionId: session.sessionId, toolCall: { toolCallId: 't', title: 'Delete it all' },
      options: [{ optionId: 'yes', name: 'Yes', kind: 'allow_once' }, \
          { optionId: 'no', name: 'No', kind: 'reject_once' }] });
    await say(`told ${result.outcome.optionId}`);";

fn lines_of_json(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn stdout_holds_only_the_answer_and_nobody_to_ask_means_no() {
    let host = Host::with_agent(&json!({}));
    let ran = host
        .runner(["run", "mine"])
        .run_with(format!("\u{feff}{ASK}"));
    assert_holds(&ran.stderr, &["Delete it all", "not allowed"]);
    assert_eq!(ran.ok(), "told no\n");

    let joined = ["run", "mine", "await", "say(`a", "-", "c`)"];
    assert_eq!(host.runner(joined).run_with("b").ok(), "a\n\nb\n\nc\n");
    host.run(&["run", "mine"])
        .fails_with(&["the prompt is empty"]);
    host.runner(["run", "mine"])
        .run_with(b"\xff")
        .fails_with(&["standard input", "UTF-8"]);
}

#[test]
fn a_person_at_the_terminal_is_asked() {
    let host = Host::with_agent(&json!({}));
    let terminal = Tmux::start(&host, &["run", "mine", ASK]);
    terminal.shows("Allow?");
    terminal.enter("y");
    assert_holds(terminal.shows("[exit 0]"), &["told yes"]);
}

#[test]
fn each_stop_reason_has_its_exit_code() {
    let host = Host::with_agent(&json!({}));
    let codes = [
        ("refusal", 3),
        ("max_tokens", 4),
        ("max_turn_requests", 5),
        ("cancelled", 6),
    ];
    for (reason, code) in codes {
        let ran = host.run(&[
            "run",
            "mine",
            "--json",
            &format!("turn.stopReason = '{reason}'"),
        ]);
        let end = json!({ "version": 1, "type": "end", "reason": reason, "exitCode": code });
        let mut last = lines_of_json(&ran.stdout).pop().unwrap();
        let fields = last.as_object_mut().unwrap();
        let summary = fields.shift_remove("summary").unwrap();
        assert_eq!(ran.code, Some(code));
        assert_eq!(last, end);
        assert_eq!(summary["stopReason"], json!(reason));
    }
    let ran = host
        .run(&["run", "nobody", "--json", "hello"])
        .fails_with(&["no agent nobody"]);
    assert_eq!(ran.code, Some(1));
    assert_eq!(
        lines_of_json(&ran.stdout)[0]["error"]["message"],
        "there is no agent nobody"
    );
}

#[test]
fn events_and_the_trace_hold_the_turn_with_secrets_masked() {
    let host = Host::with_agent(&json!({ "env": { "MINE_KEY": { "$secret": "host:mine" } } }));
    host.secret("host:mine", "canary-51f2");
    let trace = host.root.join("trace.jsonl");
    let script = format!(r"await say(`key ${{process.env.MINE_KEY}} \x9b`); {ASK}");
    let printed = host
        .run(&[
            "run",
            "mine",
            "--json",
            "--trace",
            trace.to_str().unwrap(),
            &script,
        ])
        .ok();

    let events = lines_of_json(&printed);
    let kinds: Vec<_> = events.iter().map(|event| &event["type"]).collect();
    assert_eq!(kinds, ["session", "update", "permission", "update", "end"]);
    assert_eq!(events[1]["update"]["content"]["text"], "key **** \u{9b}");
    assert_eq!(events[2]["chosen"]["optionId"], "no");
    assert!(!printed.contains('\u{9b}'));

    assert_eq!(mode_of(&trace), 0o600);
    let trace = read(trace);
    assert!(!trace.contains("canary-51f2"), "{trace}");
    let hops = |method: &str| -> Vec<String> {
        let lines = lines_of_json(&trace).into_iter();
        let calls = lines.filter(|line| line["message"]["method"] == method);
        calls
            .map(|line| format!("{}>{}", line["from"], line["to"]).replace('"', ""))
            .collect()
    };
    assert_eq!(hops("session/prompt"), ["client>runner", "runner>agent"]);
    assert_eq!(
        hops("session/request_permission"),
        ["agent>runner", "runner>client"]
    );
}

#[test]
fn the_model_is_chosen_by_the_agents_own_option() {
    let setup = "const open = handlers['session/new'];
        const options = ['small', 'large'].map((value) => ({ value, name: value }));
        const configOptions = [{ id: 'm', name: 'Model', category: 'model', type: 'select', \
            currentValue: 'small', options }];
        handlers['session/new'] = (params) => ({ ...open(params), configOptions });
        handlers['session/set_config_option'] = ({ value }) => \
            (globalThis.model = value, { configOptions });";
    let host = Host::with_agent(&json!({ "env": { "SETUP": setup } }));
    let said = host
        .run(&[
            "run",
            "mine",
            "--model",
            "large",
            "await say(globalThis.model)",
        ])
        .ok();
    assert_eq!(said, "large\n");
}

#[test]
fn a_timeout_ends_an_agent_that_never_opens_a_session() {
    let setup = "handlers['session/new'] = () => new Promise(() => {})";
    let host = Host::with_agent(&json!({ "env": { "SETUP": setup } }));
    host.run(&["shell", "mine", "--", "true"]).ok();
    let ran = host
        .run(&["run", "mine", "--timeout", "2s", "hello"])
        .fails_with(&["time ran out"]);
    assert_eq!(ran.code, Some(124));
    // A container that was created and never started waits for the next sweep.
    wait_until("the machine is gone", || {
        host.run(&["down"]).ok();
        host.containers().is_empty()
    });
}

#[test]
fn a_signal_cancels_the_turn_whether_or_not_the_agent_listens() {
    let host = Host::with_agent(&json!({}));
    let cases = [
        (
            Signal::INT,
            "await cancelled; await say('stopping')",
            130,
            "stopping",
        ),
        (Signal::TERM, "await new Promise(() => {})", 143, ""),
    ];
    for (signal, script, code, last_words) in cases {
        let mut run = host.runner(["run", "mine", &format!("await say('started\\n'); {script}")]);
        let mut child = run
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .start();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "started");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(lines.collect::<String>(), last_words);
        assert_eq!(child.wait().unwrap().code(), Some(code));
        assert_eq!(host.containers(), [""; 0]);
    }
}

#[test]
fn bash_completes_commands_and_values() {
    let host = Host::new();
    let script = host.run(&["completions", "bash"]).ok();
    let function = script.split("()").next().unwrap();
    let complete = |words: &str| {
        let ask = format!(
            r#"{script}
            COMP_WORDS=(acp-runner {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            {function} acp-runner "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD-1]}}"
            echo "${{COMPREPLY[@]}}""#
        );
        host.program("bash").run_with(ask).ok()
    };
    assert_eq!(complete("pru"), "prune\n");
    assert_eq!(complete("run --mode dr"), "dry-run\n");
}

#[test]
fn an_untrusted_folders_code_is_printed_and_offered_as_it_was_written() {
    const CODE: &str = "Vec<ImgData> vec![1] <img> <img src=a> ![a](b)";
    let host = Host::with_agent(&json!({}));
    let script = format!(
        "await say('{CODE}\\n'); {}",
        ASK.replace("Delete it all", CODE)
    );
    let ran = host
        .runner(["run", "mine", &script])
        .current_dir(host.folder("stranger"))
        .run();
    assert_holds(&ran.stderr, &[CODE]);
    assert_eq!(ran.ok(), format!("{CODE}\ntold no\n"));
}

#[test]
fn an_agent_whose_words_nobody_reads_is_held_up_and_a_signal_or_a_timeout_ends_the_run() {
    let host = Host::with_agent(&json!({}));
    host.sh("true");
    let flood = "process.stdout._handle.setBlocking(false);
        for (;;) {
            const stall = setTimeout(() => fs.writeFileSync('stalled', ''), 1000);
            await say('x'.repeat(1e5));
            clearTimeout(stall);
        }";
    let start = |flags: &[&str]| {
        let mut run = host.runner(["run", "mine", flood]);
        let unread = run.args(flags).stdin(Stdio::null()).stdout(Stdio::piped());
        Daemon(unread.stderr(Stdio::null()).start())
    };
    let code_of = |mut run: Daemon| {
        wait_until("the run has ended", || run.0.try_wait().unwrap().is_some());
        run.0.wait().unwrap().code()
    };
    let stalled = host.project.join("stalled");
    for flags in [&[][..], &["--json"]] {
        let run = start(flags);
        wait_until("the agent is held up", || {
            let peak = memory_of(run.0.id(), "VmHWM");
            assert!(peak < 100 << 20, "{peak}");
            stalled.exists()
        });
        kill_process(Pid::from_child(&run.0), Signal::TERM).unwrap();
        assert_eq!(code_of(run), Some(143));
        // Until the machine has gone, its agent can write the file again.
        host.sh("rm stalled");
    }
    assert_eq!(code_of(start(&["--timeout", "5s"])), Some(124));
}
