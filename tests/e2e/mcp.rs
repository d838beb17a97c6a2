//! MCP servers stay on the host, and reach the agent over bridges.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    Editor, Host, Run, assert_holds, first_line, fixture, merged, node, read, serve, wait_until,
};

const TOKEN: &str = "host-only-token";
/// A little more than the five minutes for which the MCP library keeps an idle connection.
const PAST_IDLE_LIMIT: Duration = Duration::from_secs(320);

/// Returns an editor's entry for the tests' MCP server over stdio, with a token in its environment.
pub fn stdio_server(name: &str) -> Value {
    let env = json!([{ "name": "MCP_TOKEN", "value": TOKEN }]);
    json!({ "name": name, "command": node(), "args": [fixture("mcp-server.mjs")], "env": env })
}

/// Starts the server `web` with this Node. Returns it, its port and its entry.
fn http_server(node: &mut Command) -> (Child, String, Value) {
    node.arg(fixture("mcp-server.mjs"))
        .arg("http")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut server = node.start();
    let port = first_line(&mut server);
    let entry = json!({
        "type": "http", "name": "web", "url": format!("http://127.0.0.1:{port}/mcp"),
        "headers": [{ "name": "Authorization", "value": format!("Bearer {TOKEN}") }],
    });
    (server, port, entry)
}

/// Makes a host whose scripted agent has an MCP client, for [`with_client`].
pub fn host_with(config: &Value) -> Host {
    let copy = ["agent.mjs", "mcp-client.mjs"]
        .map(|file| json!({ "source": fixture(file), "target": format!("/opt/mine/{file}") }));
    Host::with_agent(&merged(json!({ "machine": { "copy": copy } }), config))
}

/// Writes a `config.json` that has the tests' server as `all`, with `more` laid over it.
fn configure(host: &Host, more: &Value) {
    let server = json!({ "command": node(), "args": [fixture("mcp-server.mjs")] });
    let settings = merged(json!({ "mcpServers": { "all": server } }), more);
    host.write_config(&settings);
}

/// Opens a session in the project, for which the editor has these servers.
fn open(host: &Host, servers: &[Value]) -> (Editor, String) {
    let mut editor = host.up(&["mine"]);
    let session = editor
        .try_open(&json!({ "cwd": host.project, "mcpServers": servers }))
        .unwrap();
    (editor, session)
}

/// Runs `script` in the agent, where `open(name)` connects to one of the session's servers.
pub fn with_client(editor: &mut Editor, session: &str, script: &str) -> Value {
    let prelude = "const { connect } = require('/opt/mine/mcp-client.mjs');
        const entry = (name) => session.mcpServers.find((server) => server.name === name);
        const open = (name, options) => connect(entry(name), options);
        const value = (answer) => JSON.parse(answer.result.content[0].text);";
    editor.eval(session, &format!("{prelude}\n{script}"))
}

#[test]
fn the_editors_servers_work_and_their_tokens_stay_on_the_host() {
    let host = host_with(&json!({}));
    let (mut http, port, web) = http_server(&mut host.program(node()));
    let other_port = serve(axum::Router::new());
    let (mut editor, session) = open(&host, &[stdio_server("local"), web]);

    let script = "const [local, web] = [await open('local'), await open('web')];
        return [value(await local.call('whoami')), value(await web.call('whoami')), received]";
    let seen = with_client(&mut editor, &session, script);
    assert_eq!(seen[0]["hasToken"], true);
    assert_eq!(seen[0]["cwd"], json!(host.project));
    assert_eq!(seen[1]["pid"], http.id());
    assert!(!seen[2].to_string().contains(TOKEN));
    for port in [port, other_port.to_string()] {
        let dialled = editor.sh(&session, &format!("curl -s 127.0.0.1:{port}; echo $?"));
        assert_eq!(dialled, "7", "port {port} must refuse the connection");
    }

    editor
        .request("session/close", &json!({ "sessionId": session }))
        .unwrap();
    let pid = seen[0]["pid"].as_i64().unwrap();
    let pid = rustix::process::Pid::from_raw(pid.try_into().unwrap());
    wait_until("the server ends with its session", || {
        rustix::process::test_kill_process(pid.unwrap()).is_err()
    });
    drop(http.stdin.take());
    http.wait().unwrap();
}

#[test]
fn a_server_finds_what_the_agent_has_just_written_and_the_agent_what_the_server_wrote() {
    let host = host_with(&json!({}));
    let (mut editor, session) = open(&host, &[stdio_server("local")]);
    let script = "const [local, files] = [await open('local'), require('node:fs')];
        const found = [];
        for (const word of ['one', 'two', 'three']) {
            files.writeFileSync(`${session.cwd}/question`, word);
            await local.call('copy', { from: 'question', to: 'answer' });
            found.push(files.readFileSync(`${session.cwd}/answer`, 'utf8'));
        }
        return found";
    let found = with_client(&mut editor, &session, script);
    assert_eq!(found, json!(["one", "two", "three"]));
}

#[test]
fn servers_with_no_handshake_work_and_an_older_one_is_asked_nothing_more() {
    const REVISION: &str = "2026-07-28";
    let host = host_with(&json!({}));
    let (mut http, _, web) = http_server(host.program(node()).env("MCP_REVISION", REVISION));
    let with_variable = |server: &str, name: &str, value: Value| {
        merged(
            stdio_server(server),
            &json!({ "env": [{ "name": name, "value": value }] }),
        )
    };
    let log = host.root.join("methods");
    let local = with_variable("local", "MCP_REVISION", json!(REVISION));
    let older = with_variable("older", "MCP_LOG", json!(log));
    let later = with_variable("later", "MCP_REVISION", json!("2999-01-01"));
    let (mut editor, session) = open(&host, &[local, web, older, later]);

    for name in ["local", "web"] {
        let script = format!(
            "const clients = [await open('{name}'), await open('{name}', {{ stateless: true }})];
            for (const client of clients) await client.listen();
            await clients[0].call('grow');
            for (const client of clients) await client.hears('notifications/tools/list_changed');
            const use = async (client) => [
              (await client.names()).at(-1),
              value(await client.call('grown')),
              (await client.ask('resources/read', {{ uri: 'memo://1' }})).result.contents[0].text,
            ];
            return Promise.all(clients.map(use))"
        );
        let used = ["grown", "grown", "a memo"];
        assert_eq!(
            with_client(&mut editor, &session, &script),
            json!([used, used]),
            "{name}"
        );
    }
    with_client(
        &mut editor,
        &session,
        "return (await open('older')).call('whoami')",
    );
    assert_eq!(read(log), "initialize\ntools/call\n");
    let refused = with_client(
        &mut editor,
        &session,
        "return (await open('later')).call('whoami')",
    );
    assert_holds(refused, &["MCP server later did not start", "2999-01-01"]);
    drop(http.stdin.take());
    http.wait().unwrap();
}

#[test]
fn host_offers_the_configured_servers_with_their_lists_of_tools() {
    let host = host_with(&json!({}));
    let few =
        json!({ "command": node(), "args": [fixture("mcp-server.mjs")], "tools": ["whoami"] });
    configure(
        &host,
        &json!({ "mcpServers": { "few": few, "gone": { "command": "no-such-server" } } }),
    );
    let (mut editor, session) = open(&host, &[]);

    let script = "const host = await open('host');
        return [await host.names(), await host.call('few__die'), \
            value(await host.call('machine_info'))]";
    let seen = with_client(&mut editor, &session, script);
    let names = "machine_info request_tool request_port all__whoami all__rich all__grow \
        all__copy all__die few__whoami";
    assert_eq!(seen[0], json!(names.split(' ').collect::<Vec<_>>()));
    assert_holds(&seen[1]["error"], &["there is no tool few__die"]);
    assert_eq!(seen[2]["folder"], json!(host.project));
    assert_eq!(seen[2]["mode"], "restricted");
    assert_holds(editor.stderr(), &["MCP server gone did not start"]);
}

#[test]
fn host_is_not_offered_when_host_tools_is_off() {
    let host = host_with(&json!({ "hostTools": false }));
    let (mut editor, session) = open(&host, &[]);
    assert_eq!(
        editor.eval(&session, "return session.mcpServers"),
        json!([])
    );
}

#[test]
fn changed_tools_are_announced_to_stateful_and_stateless_clients() {
    let host = host_with(&json!({}));
    configure(&host, &json!({}));
    let (mut editor, session) = open(&host, &[]);
    let script = "const clients = [await open('host'), await open('host', { stateless: true })];
        for (const client of clients) await client.listen();
        await clients[1].call('all__grow');
        for (const client of clients) await client.hears('notifications/tools/list_changed');
        return Promise.all(clients.map(async (client) => (await client.names()).at(-1)))";
    assert_eq!(
        with_client(&mut editor, &session, script),
        json!(["all__grown", "all__grown"])
    );
}

#[test]
fn under_list_no_change_is_promised_and_the_list_is_still_current() {
    let host = host_with(&json!({}));
    configure(&host, &json!({ "toolsChanged": "list" }));
    let (mut editor, session) = open(&host, &[]);
    let script = "const host = await open('host');
        await host.call('all__grow');
        return [host.capabilities.tools.listChanged, (await host.names()).at(-1)]";
    assert_eq!(
        with_client(&mut editor, &session, script),
        json!([false, "all__grown"])
    );
}

#[test]
fn one_sessions_token_opens_no_others_tools() {
    let host = host_with(&json!({}));
    let (mut editor, first) = open(&host, &[stdio_server("local")]);
    let second = editor.open(&host.project);
    let script =
        "const theirs = sessions.get('s1').mcpServers.find(({ name }) => name === 'local');
        globalThis.theirs = theirs;
        const borrowed = await connect({ ...theirs, headers: entry('host').headers });
        return [await borrowed.names(), (await fetch(theirs.url, { method: 'POST' })).status]";
    assert_eq!(
        with_client(&mut editor, &second, script),
        json!([["machine_info", "request_tool", "request_port"], 401])
    );

    editor
        .request("session/close", &json!({ "sessionId": first }))
        .unwrap();
    let script = "return connect(theirs).catch((error) => error.message)";
    assert_holds(with_client(&mut editor, &second, script), &["401"]);
}

#[test]
fn a_server_that_dies_fails_its_calls_and_not_the_session() {
    let host = host_with(&json!({}));
    let (mut editor, session) = open(&host, &[stdio_server("local")]);
    let script = "const local = await open('local');
        return [await local.call('die'), await local.call('whoami'), \
            await (await open('host')).names()]";
    let seen = with_client(&mut editor, &session, script);
    assert_holds(&seen[0]["error"], &["MCP server local failed"]);
    assert_holds(&seen[1]["error"], &["MCP server local failed"]);
    assert_eq!(
        seen[2],
        json!(["machine_info", "request_tool", "request_port"])
    );
    editor.close().ok();
}

#[test]
fn images_and_resources_pass_whole_over_http_and_over_the_stdio_shim() {
    let no_http = "const usual = handlers.initialize();
        handlers.initialize = () => ({ ...usual, agentCapabilities: {} })";
    for (setup, transport) in [("", "url"), (no_http, "command")] {
        let host = host_with(&json!({ "env": { "SETUP": setup } }));
        let (mut editor, session) = open(&host, &[stdio_server("local")]);
        let script = "const local = await open('local');
            const { result } = await local.call('rich', { size: 6e6 });
            result.content[0].data = result.content[0].data.length;
            return [entry('local'), result, \
                await local.ask('resources/read', { uri: 'memo://1' })]";
        let seen = with_client(&mut editor, &session, script);
        assert!(seen[0][transport].is_string(), "{}", seen[0]);
        let image = json!({ "type": "image", "mimeType": "image/png", "data": 6_000_000 });
        assert_eq!(seen[1]["content"][0], image);
        assert_eq!(seen[1]["content"][1]["resource"]["text"], "a memo");
        assert_eq!(seen[1]["structuredContent"], json!({ "size": 6_000_000 }));
        assert_eq!(seen[2]["result"]["contents"][0]["text"], "a memo");
    }
}

#[test]
#[ignore = "heavy: waits out the MCP library's own idle limit of five minutes"]
fn an_idle_connection_loses_nothing() {
    let host = host_with(&json!({}));
    let (mut editor, session) = open(&host, &[stdio_server("local")]);
    let whoami =
        "globalThis.local ??= await open('local'); return value(await local.call('whoami'))";
    let before = with_client(&mut editor, &session, whoami);
    std::thread::sleep(PAST_IDLE_LIMIT);
    assert_eq!(with_client(&mut editor, &session, whoami), before);
}
