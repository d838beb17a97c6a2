//! Each failure is one error with its cause and a hint, on stderr and as the JSON-RPC error.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::support::{Editor, Host, assert_holds, serve, write};

/// Asserts that `initialize` fails with one error that has these pieces and a hint, and that no
/// container is left.
#[track_caller]
fn initialize_fails(host: &Host, command: &mut Command, pieces: &[&str]) {
    let mut editor = Editor::launch(command);
    let error = editor.initialize().unwrap_err();
    assert_holds(
        error["message"].as_str().unwrap(),
        &[pieces, &["hint: "]].concat(),
    );
    let ran = editor.close().fails_with(pieces);
    assert_eq!(ran.stderr.matches("error: ").count(), 1, "{}", ran.stderr);
    assert_eq!(host.containers(), [""; 0]);
}

#[test]
fn no_engine() {
    let host = Host::with_agent(&json!({}));
    let mut command = host.runner(["up", "mine"]);
    command.env("DOCKER_HOST", "unix:///no/such.sock");
    initialize_fails(
        &host,
        &mut command,
        &["no container engine answers at unix:///no/such.sock"],
    );
}

#[test]
fn no_permission_on_the_engines_socket() {
    let host = Host::with_agent(&json!({}));
    let socket = host.root.join("engine.sock");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    std::fs::set_permissions(&socket, PermissionsExt::from_mode(0o000)).unwrap();
    // Root could open the socket whatever its mode.
    let mut command = if rustix::process::getuid().is_root() {
        let mut setpriv = host.program("setpriv");
        setpriv.args([
            "--bounding-set=-dac_override",
            env!("CARGO_BIN_EXE_acp-runner"),
        ]);
        setpriv
    } else {
        host.program(&host.binary)
    };
    command
        .args(["up", "mine"])
        .env("DOCKER_HOST", format!("unix://{}", socket.display()));
    initialize_fails(
        &host,
        &mut command,
        &["no permission to use", "engine.sock"],
    );
}

#[test]
fn an_unknown_agent() {
    let host = Host::new();
    let pieces = ["there is no agent gemnii", "did you mean gemini?"];
    initialize_fails(&host, &mut host.runner(["up", "gemnii"]), &pieces);
}

#[test]
fn a_missing_command() {
    let host = Host::with_agent(&json!({ "command": "not-there" }));
    initialize_fails(
        &host,
        &mut host.runner(["up", "mine"]),
        &["`not-there` was not found"],
    );
}

#[test]
fn a_missing_secret() {
    let host = Host::with_agent(&json!({ "env": { "A": { "$secret": "host:mine" } } }));
    let pieces = [
        "secret host:mine is not in the vault",
        "acp-runner vault set host:mine",
    ];
    initialize_fails(&host, &mut host.runner(["up", "mine"]), &pieces);
}

#[test]
fn a_wrong_checksum() {
    let host = Host::with_agent(&json!({ "machine": { "part": "tampered" } }));
    let tampered = async || crate::parts::site::release("tampered");
    let port = serve(axum::Router::new().fallback(tampered));
    let source = format!(
        "url = 'http://127.0.0.1:{port}/a.tar.gz'\nsha256 = '{}'",
        "0".repeat(64)
    );
    let manifest = format!("[[source]]\nkind = 'archive'\nversion = '1'\n{source}");
    write(host.home.join("parts/tampered/part.toml"), manifest);
    initialize_fails(
        &host,
        &mut host.runner(["up", "mine"]),
        &["checksum", "is wrong"],
    );
}

#[test]
fn an_agent_that_dies_at_its_start() {
    let host = Host::with_agent(&json!({ "env": { "SETUP": "throw new Error('bad flag')" } }));
    initialize_fails(
        &host,
        &mut host.runner(["up", "mine"]),
        &["exited with code 1", "bad flag"],
    );
}

#[test]
fn an_agent_that_dies_mid_turn_fails_its_session_and_no_later_one() {
    let host = Host::with_agent(&json!({ "stderrBytes": 20 }));
    let (mut editor, session) = host.session(&[]);
    let script =
        "fs.writeSync(2, 'too early to be kept\\nits very last words\\n'); process.exit(7)";
    let error = editor.prompt(&session, script).unwrap_err();
    assert_holds(
        &error,
        &["mine exited with code 7", "its very last words", "hint: "],
    );
    assert!(!error.to_string().contains("too early"), "{error}");
    assert_holds(
        editor.prompt(&session, "").unwrap_err(),
        &["machine has ended", "code 7"],
    );

    let next = editor.open(&host.project);
    assert_eq!(editor.eval(&next, "return 1"), 1);
    editor.close().fails_with(&["exited with code 7"]);
    assert_eq!(host.containers(), [""; 0]);
}

#[test]
fn with_stderr_tail_log_the_last_words_go_only_to_the_log() {
    let host = Host::with_agent(&json!({ "stderrTail": "log" }));
    let (mut editor, session) = host.session(&[]);
    let error = editor.prompt(&session, "fs.writeSync(2, 'last words'); process.exit(7)");
    assert!(!error.unwrap_err().to_string().contains("last words"));
    editor.close().fails_with(&["mine: last words"]);
}
