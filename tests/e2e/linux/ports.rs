//! Ports that open while a machine runs.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::{subjects, untrusted_session};
use crate::mcp::{host_with, with_client};
use crate::support::{
    Editor, Host, assert_holds, free_port, serve_text, take_port, text_between, wait_until,
};

/// Returns a shell command that leaves a server behind, which says `hello` at `port`.
pub fn server(port: u16) -> String {
    format!(
        r#"node -e "net.createServer(socket => socket.end('hello')).listen({port})" \
        >/dev/null 2>&1 &
        echo $! >/tmp/server"#
    )
}

/// Waits to be told where the machine's `port` is on the host.
fn published(editor: &mut Editor, port: u16) -> u16 {
    let start = format!("port {port} is at http://127.0.0.1:");
    let told = editor
        .wait_for(|message| message.to_string().contains(&start))
        .to_string();
    text_between(&told, &start, " ").parse().unwrap()
}

/// Connects to a port on the host, and returns all that the server says.
pub fn greeting_at(port: u16) -> String {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    std::io::read_to_string(socket).unwrap()
}

#[test]
fn a_trusted_folders_server_is_on_the_host_at_once_and_at_a_free_port_if_its_own_is_taken() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    let (_persons_own, taken) = take_port();
    let agents_own = free_port();
    editor.eval(
        &session,
        &format!("require('net').createServer().listen({agents_own})"),
    );
    editor.sh(&session, &server(taken));
    let other = published(&mut editor, taken);
    assert_ne!(other, taken);
    assert_eq!(greeting_at(other), "hello");

    let free = free_port();
    editor.sh(&session, &server(free));
    assert_eq!(published(&mut editor, free), free);
    assert_eq!(greeting_at(free), "hello");
    editor.sh(&session, "kill $(cat /tmp/server)");
    wait_until("the port is the person's again", || {
        TcpListener::bind(("127.0.0.1", free)).is_ok()
    });
    assert_eq!(
        editor.said().matches(" is at http").count(),
        2,
        "the agent's own is not offered"
    );
    assert!(subjects(&editor).is_empty());
}

#[test]
fn elsewhere_a_server_is_opened_only_by_a_yes_which_can_be_remembered() {
    let host = Host::with_agent(&json!({}));
    let port = free_port();
    let open = |option: &'static str| {
        let (mut editor, session) =
            untrusted_session(&host, "stranger", &["--mode", "unrestricted"]);
        editor.answer_with(option);
        (editor, session)
    };
    // The turn stays open for the question, since one that comes just as it ends is put again.
    let serve_until_answered = |editor: &mut Editor, session: &str| {
        let script = format!("sh({}); await cancelled", json!(server(port)));
        let turn = editor.send_prompt(session, &script);
        editor.wait_for(|message| message["params"]["update"]["status"] == "completed");
        editor.cancel(session);
        editor.answer(turn).unwrap();
    };

    let (mut editor, session) = open("no");
    serve_until_answered(&mut editor, &session);
    editor.sh(&session, "true");
    assert_eq!(subjects(&editor), ["publish"]);
    drop(TcpListener::bind(("127.0.0.1", port)).unwrap());
    editor.close().ok();

    let (mut editor, session) = open("always");
    serve_until_answered(&mut editor, &session);
    assert_eq!(subjects(&editor), ["publish"]);
    assert_eq!(greeting_at(published(&mut editor, port)), "hello");
    editor.close().ok();

    let (mut editor, session) = open("no");
    editor.sh(&session, &server(port));
    assert_eq!(greeting_at(published(&mut editor, port)), "hello");
}

#[test]
fn the_person_or_the_agent_with_a_yes_reaches_a_service_on_the_host() {
    let host = host_with(&json!({}));
    let first = serve_text("first");
    let second = serve_text("second");
    let (mut editor, session) = host.session(&["--mode", "unrestricted"]);
    let fetch =
        |editor: &mut Editor, port: u16| editor.sh(&session, &format!("curl -s 127.0.0.1:{port}"));
    assert_eq!(fetch(&mut editor, first), "");
    editor.prompt(&session, &format!("/port {first}")).unwrap();
    assert_eq!(fetch(&mut editor, first), "first");
    editor.prompt(&session, "/port 70000").unwrap();
    assert_holds(editor.said(), &["/port takes a number"]);

    let request = |editor: &mut Editor, session: &str| {
        let script = format!(
            "return (await (await open('host')).call('request_port', {{ port: {second} }})).result"
        );
        with_client(editor, session, &script).to_string()
    };
    assert_holds(request(&mut editor, &session), &["has not agreed", "/port"]);
    assert_eq!(fetch(&mut editor, second), "");
    editor.close().ok();

    let (mut editor, session) = host.session(&[]);
    editor.answer_with("always");
    assert_holds(request(&mut editor, &session), &["now reaches"]);
    assert_eq!(subjects(&editor), ["port"]);
    assert_eq!(
        host.sh(&format!("curl -s 127.0.0.1:{second} 127.0.0.1:{first}")),
        "second"
    );
}
