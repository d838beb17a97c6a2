//! The proxy, and the questions that it raises.

use serde_json::{Value, json};

use crate::support::{Editor, Host, Run, assert_holds, free_port, serve_text, write};

/// Starts a server that answers `reached`, and returns its `host:port`.
fn server() -> String {
    format!("127.0.0.1:{}", serve_text("reached"))
}

/// Returns a command that asks the proxy for `address`. Without `--noproxy ''`, loopback would be
/// the machine's own.
fn get(address: &str) -> String {
    format!("curl -s --noproxy '' http://{address}/")
}

#[test]
fn only_listed_hosts_are_reached_and_each_run_logs_them() {
    let in_record = server();
    let by_flag = server();
    let for_good = server();
    let unlisted = server();
    let host = Host::with_agent(&json!({ "machine": { "allow": [in_record] } }));
    host.run(&["allow", &for_good]).ok();
    let (mut editor, session) = host.session(&["--allow", &by_flag, "--no-ask"]);

    for address in [&in_record, &by_flag, &for_good] {
        assert_eq!(
            editor.sh(&session, &format!("{0}; {0} --proxytunnel", get(address))),
            "reachedreached"
        );
    }
    let refusal = editor.sh(&session, &format!("{} -i", get(&unlisted)));
    assert_holds(refusal, &["403", &format!("acp-runner allow {unlisted}")]);
    assert_eq!(editor.questions().len(), 0);

    let outcomes: Vec<_> = host
        .egress_log()
        .lines()
        .map(|line| line.parse::<Value>().unwrap()["outcome"].take())
        .collect();
    assert_eq!(outcomes, ["allowed", "allowed", "allowed", "refused"]);
}

#[test]
fn no_network_refuses_listed_hosts_and_full_access_refuses_private_ones() {
    let host = Host::with_agent(&json!({}));
    let address = server();
    let cases: [(&[&str], _); 2] = [
        (
            &["--network", "none", "--allow", &address],
            "--network none",
        ),
        (&["--mode", "full-access"], "is a private address"),
    ];
    for (flags, cause) in cases {
        let (mut editor, session) = host.session(flags);
        editor.allow_everything();
        assert_holds(editor.sh(&session, &get(&address)), &[cause]);
    }
}

#[test]
fn an_unlisted_host_raises_one_question_whose_answer_lasts_the_session() {
    let host = Host::with_agent(&json!({}));
    let wanted = server();
    let unwanted = server();
    let (mut editor, session) = host.session(&["--mode", "unrestricted"]);
    let yes = wanted.clone();
    editor.respond = Box::new(move |request| {
        let title = request["params"]["toolCall"]["title"].as_str().unwrap();
        let kind = if title.contains(&yes) {
            "allow_once"
        } else {
            "reject_once"
        };
        Some(Editor::choose(request, kind))
    });

    for _turn in 0..2 {
        assert_eq!(
            editor.sh(&session, &format!("{0} & {0} & {0}; wait", get(&wanted))),
            "reached".repeat(3)
        );
        assert_holds(
            editor.sh(&session, &get(&unwanted)),
            &["not an allowed host"],
        );
        assert_eq!(editor.questions().len(), 2);
    }
    let next = editor.open(&host.project);
    editor
        .request("session/close", &json!({ "sessionId": session }))
        .unwrap();
    editor.sh(&next, &get(&wanted));
    assert_eq!(editor.questions().len(), 3);
    assert_eq!(host.run(&["allow", "--list"]).ok(), "");
}

#[test]
fn questions_are_rate_limited_and_never_about_a_rows_telemetry() {
    let host = Host::with_agent(&json!({ "base": "gemini" }));
    let (mut editor, session) = host.session(&[]);
    // A refused name is never looked up, so none of these is dialled.
    let quiet = editor.sh(&session, &get("play.googleapis.com"));
    assert!(quiet.contains("not an allowed host"));
    assert_eq!(editor.questions().len(), 0);

    editor.sh(
        &session,
        &format!(
            "for n in $(seq 20); do {} & done; wait",
            get("$n.example.test")
        ),
    );
    assert_eq!(editor.questions().len(), 5);
}

#[test]
#[ignore = "needs root, for a hosts file of its own"]
fn a_name_with_a_vpns_fake_address_is_reached_and_the_address_itself_is_not() {
    let mut host = Host::with_agent(&json!({}));
    let port = serve_text("reached");
    // The test's proxy stands for the VPN, so none of these addresses is dialled.
    host.behind_proxy("node", &[("fake.test", port), ("inside.test", port)]);
    let names = host.root.join("hosts");
    write(
        &names,
        "198.18.0.7 fake.test\nfdfe:dcba:9876::7 fake.test\n10.0.0.7 inside.test\n",
    );
    let curl = "curl -s https://fake.test http://inside.test http://198.18.0.7";
    let mut unshare = host.program("unshare");
    unshare.args([
        "--mount",
        "sh",
        "-c",
        r#"mount --bind "$0" /etc/hosts && exec "$@""#,
    ]);
    unshare.args([&names, &host.binary]);
    unshare.args([
        "shell",
        "mine",
        "--network",
        "public",
        "--",
        "sh",
        "-c",
        curl,
    ]);
    assert_holds(
        unshare.run().ok(),
        &[
            "reached",
            "inside.test:80 is a private",
            "198.18.0.7:80 is a private",
        ],
    );
}

#[test]
fn bridged_and_published_ports_carry_both_ways() {
    let bridged = server();
    let closed = server();
    let published = free_port();
    let port: u16 = bridged.split_once(':').unwrap().1.parse().unwrap();
    let host = Host::with_agent(&json!({ "machine": { "ports": [port], "publish": [published] } }));
    let (mut editor, session) = host.session(&["--network", "none"]);

    assert_eq!(
        editor.sh(&session, &format!("curl -s {bridged}; curl -s {closed}")),
        "reached"
    );
    let listen = format!(
        "await new Promise((up) => \
         require('net').createServer((it) => it.end('inside')).listen({published}, up))"
    );
    editor.eval(&session, &listen);
    let socket = std::net::TcpStream::connect(("127.0.0.1", published)).unwrap();
    assert_eq!(std::io::read_to_string(socket).unwrap(), "inside");
}
