//! An agent cannot act on the host through the editor, and the relay holds under any traffic.

use serde_json::{Value, json};

use crate::support::{Editor, Host, assert_holds, fixture, memory_of, read, wait_until};

/// Makes a host whose scripted agent runs `setup` at its start.
fn with_setup(setup: &str) -> Host {
    Host::with_agent(&json!({ "env": { "SETUP": setup } }))
}

#[test]
fn an_agent_that_tries_every_route_reaches_the_editor_with_none() {
    let host = with_setup(&read(fixture("every-route/setup.js")));
    std::os::unix::fs::symlink("/etc", host.project.join("way-out")).unwrap();
    let (mut editor, session) = host.session(&[]);
    let answers = editor.eval(&session, &read(fixture("every-route/turn.js")));
    let failed = editor.request("authenticate", &json!({ "methodId": "x" }));
    assert_eq!(failed.unwrap_err()["code"], -32000);

    assert_eq!(
        answers["offered"],
        json!([{ "readTextFile": false, "writeTextFile": false }, false])
    );
    for (method, code) in answers["codes"].as_object().unwrap() {
        let expected = if method.contains(':') { -32602 } else { -32601 };
        assert_eq!(code, expected, "{method}");
    }
    // Whatever would act on the host carries this word, except where it was made plain text.
    let mut messages = json!(editor.heard);
    remove_text(&mut messages);
    assert!(
        !messages.to_string().to_lowercase().contains("forbidden"),
        "{messages:#}"
    );
    let methods: std::collections::BTreeSet<_> = editor
        .heard
        .iter()
        .filter_map(|message| message["method"].as_str())
        .collect();
    let expected = [
        "elicitation/create",
        "session/request_permission",
        "session/update",
    ];
    assert_eq!(methods, expected.into());

    // What is harmless still arrives.
    let inside = json!([{ "path": host.project.join("inside.txt") }]);
    assert_eq!(editor.questions()[0]["toolCall"]["locations"], inside);
    assert_eq!(
        editor.calls("elicitation/create")[0]["url"],
        "https://sign-in.test/"
    );
    for method in editor.heard[0]["result"]["authMethods"].as_array().unwrap() {
        assert_eq!(method["args"][0], "login");
        assert_eq!(method["env"], json!({}));
    }
}

/// Removes plain text, and the agent's own report of error codes, at every depth.
fn remove_text(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.remove("text");
            fields.remove("codes");
            fields.values_mut().for_each(remove_text);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_text),
        _ => {}
    }
}

#[test]
fn the_editor_sees_only_json_rpc_whatever_the_agent_prints() {
    let host = with_setup(
        r"await raw(Buffer.from('\x1b[31mWelcome\xff\xfe\n42\n{broken\n\x1b[0m', 'latin1'))",
    );
    let (mut editor, session) = host.session(&[]);
    editor.eval(&session, r"await say('half an emoji \ud83d')");
    assert_eq!(editor.said(), "half an emoji \u{fffd}");
    let ran = editor.close();
    assert_holds(&ran.stderr, &[r"mine: \x1b[31mWelcome"]);
    assert!(!ran.ok().contains("Welcome"));
}

#[test]
fn unknown_fields_and_extensions_pass_both_ways() {
    let host = with_setup("handlers['_mine/echo'] = () => received.at(-1)");
    let (mut editor, session) = host.session(&[]);
    let params = json!({ "sessionId": session, "new": { "_meta": [1.5, null, "é"] } });
    let request = json!({
        "jsonrpc": "2.0",
        "id": "a",
        "method": "_mine/echo",
        "params": params,
        "trace": 1,
    });
    editor.write_line(&request.to_string());
    let echoed = editor.wait_for(|message| message["id"] == "a");
    assert_eq!(echoed["result"]["params"], params);
    assert_eq!(echoed["result"]["trace"], 1);
    editor.eval(
        &session,
        "await notify('autohand.hook.preTool', { tool: 'a' })",
    );
    assert_eq!(
        editor.calls("autohand.hook.preTool"),
        [&json!({ "tool": "a" })]
    );
}

#[test]
fn long_lines_arrive_intact_both_ways_and_past_the_cap_the_session_lives() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    let mut echo = |size: usize| {
        let text = "0123456789".repeat(size / 10) + "!";
        let script = json!({ "type": "text", "text": "return prompt[1].text" });
        let prompt = [script, json!({ "type": "text", "text": text })];
        let turn = editor.send(
            "session/prompt",
            &json!({ "sessionId": session, "prompt": prompt }),
        );
        // The editor is slow to read.
        std::thread::sleep(std::time::Duration::from_millis(300));
        editor
            .answer(turn)
            .map(|answer| assert!(answer["_meta"]["value"] == text, "{size}"))
    };
    for size in [(64 << 10) + 1, 5 << 20, 40 << 20] {
        echo(size).unwrap();
    }
    assert_holds(
        echo(65 << 20).unwrap_err(),
        &["the request is larger", "64 MiB"],
    );
    let error = editor
        .prompt(&session, "return 'x'.repeat(65 << 20)")
        .unwrap_err();
    assert_holds(error, &["the answer is larger", "64 MiB"]);
    assert_eq!(editor.eval(&session, "return 1"), 1);
}

#[test]
fn a_client_that_offers_version_2_is_answered_with_version_1() {
    let host = Host::with_agent(&json!({}));
    let mut editor = Editor::launch(&mut host.runner(["up", "mine"]));
    let hello = json!({
        "protocolVersion": 2,
        "info": { "name": "a", "version": "1" },
        "capabilities": {},
    });
    assert_eq!(
        editor.request("initialize", &hello).unwrap()["protocolVersion"],
        1
    );
    let session = editor.open(&host.project);
    let sent = editor.eval(&session, "return received[0].params");
    assert_eq!(sent["protocolVersion"], 1);
    assert_eq!(sent["clientInfo"]["name"], "a");
}

#[test]
fn an_editors_own_slips_are_answered_and_change_nothing() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    editor.write_line("not json");
    editor.write_line(r#"[{"jsonrpc":"2.0","id":"batched","method":"session/list"}]"#);
    editor.write_line(r#"{"jsonrpc":"2.0","id":999,"result":{"unasked":true}}"#);
    assert_eq!(editor.prompt("nobody", "").unwrap_err()["code"], -32002);
    let unparsed = editor.wait_for(|message| message.get("id").is_some_and(Value::is_null));
    assert_eq!(unparsed["error"]["code"], -32700);
    let batched = editor.wait_for(|message| message["id"] == "batched");
    assert_eq!(batched["error"]["code"], -32600);
    let received = editor.eval(&session, "return received.slice(0, -1)");
    assert!(!received.to_string().contains("unasked"));
}

#[test]
fn the_records_sign_in_follows_the_handshake_and_sessions_are_closed_at_the_end() {
    let setup = "handlers['session/close'] = () => (fs.writeFileSync('closed', ''), {})";
    let config = json!({ "authenticate": { "methodId": "api-key" }, "env": { "SETUP": setup } });
    let host = Host::with_agent(&config);
    let (mut editor, session) = host.session(&[]);
    let sent = editor.eval(
        &session,
        "return received.map((it) => it.params.methodId ?? it.method)",
    );
    assert_eq!(
        sent,
        json!(["initialize", "api-key", "session/new", "session/prompt"])
    );
    editor.close().ok();
    assert!(host.project.join("closed").exists());
}

#[test]
fn an_editor_that_signs_in_before_every_session_starts_one_machine() {
    let host = with_setup("fs.appendFileSync('/ahpd/mine/starts', '.')");
    let mut starts = host.sh("cat /ahpd/mine/starts");
    // The first is started in the project, and the second elsewhere.
    for cwd in [&host.project, &host.root] {
        let mut editor = Editor::launch(host.runner(["up", "mine"]).current_dir(cwd));
        editor.initialize().unwrap();
        editor
            .request("authenticate", &json!({ "methodId": "key" }))
            .unwrap();
        let session = editor.open(&host.project);
        starts.push('.');
        assert_eq!(editor.sh(&session, "cat /ahpd/mine/starts"), starts);
        assert_eq!(
            editor.eval(&session, "return received[1].params.methodId"),
            "key"
        );
        editor.close().ok();
    }
}

#[test]
fn cancel_gets_through_while_the_agent_floods_an_editor_that_reads_nothing() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    let script = "let sent = 0, stop = false;
        cancelled.then(() => { stop = true; fs.writeFileSync('cancelled', `${sent}`) });
        const line = JSON.stringify({ jsonrpc: '2.0', method: '_mine/flood', \
            params: { a: 'x'.repeat(1e5) } });
        const write = () => raw(line + '\\n');
        process.stdout._handle.setBlocking(false);
        for (; !stop; sent++) {
            const stall = setTimeout(() => fs.writeFileSync('stalled', ''), 1000);
            await write();
            clearTimeout(stall);
        }
        turn.stopReason = 'cancelled'";
    let turn = editor.send_prompt(&session, script);
    wait_until("the agent is held up", || {
        host.project.join("stalled").exists()
    });
    let peak = memory_of(editor.pid(), "VmHWM");
    assert!(peak < 100_000 << 10, "{peak}");
    editor.cancel(&session);
    let sent = || {
        let text = std::fs::read_to_string(host.project.join("cancelled")).ok()?;
        text.parse::<u32>().ok()
    };
    wait_until("the agent hears the cancel", || sent().is_some());
    assert!(
        sent().unwrap() < 100,
        "the runner took {:?} lines of 100 kB",
        sent()
    );
    assert_eq!(editor.answer(turn).unwrap()["stopReason"], "cancelled");
}
