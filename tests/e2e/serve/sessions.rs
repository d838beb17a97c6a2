//! Sessions that are listed, loaded and kept, and the folders that they may use.

use serde_json::{Value, json};

use super::client::{SESSION, said};
use super::{Serve, ServedSession};
use crate::support::{Host, assert_holds, elements, fixture, merged, read, wait_until, write};

/// Makes a host whose scripted agent has the earlier sessions of `history.js`.
fn with_history(config: &Value) -> Host {
    let host = Host::new();
    let env = json!({ "SETUP": read(fixture("history.js")), "FOLDER": host.project });
    host.scripted_agent(&merged(
        json!({ "env": env, "sessionListMaxPages": 2 }),
        config,
    ));
    // A listing waits only so long for a build.
    host.sh("true");
    host
}

/// Returns how many pages were listed, and by how many processes.
fn pages(host: &Host) -> String {
    host.sh("echo $(wc -l < /ahpd/mine/pages) $(sort -u /ahpd/mine/pages | wc -l)")
}

#[test]
fn the_agents_own_sessions_are_listed_to_the_page_limit_and_loaded_when_read() {
    let host = with_history(&json!({}));
    let serve = Serve::start(&host, &[]);
    let mut client = serve.client("editor");
    client.watch("mine:/old1-0");
    let listed = client.request("listSessions", &json!({})).unwrap();
    assert_eq!(listed["items"].as_array().unwrap().len(), 2);

    let turns = elements(&client.chat()["turns"]);
    let turns: Vec<_> = turns
        .map(|turn| format!("{}: {}", turn["message"]["text"], said(turn)))
        .collect();
    assert_eq!(turns, [r#""": unprompted"#, r#""asked": answered more"#]);
    wait_until("reading has left no machine", || {
        host.containers().is_empty()
    });
    assert_eq!(said(&client.turn("await say(session.sessionId)")), "old1-0");
    client.verify();
}

#[test]
#[ignore = "heavy: waits for listings to grow old"]
fn finds_share_a_fresh_listing_and_listings_an_idle_machine() {
    for (fresh, idle, expected) in [(600_000, 0, "2 1"), (0, 0, "4 2"), (0, 600_000, "4 1")] {
        let host = with_history(&json!({ "findFreshMs": fresh, "listingIdleMs": idle }));
        let serve = Serve::start(&host, &[]);
        let client = serve.client("editor");
        for unknown in ["mine:/a", "mine:/b"] {
            assert_holds(
                client
                    .request("subscribe", &json!({ "channel": unknown }))
                    .unwrap_err(),
                &["no session"],
            );
            wait_until("the listing is over", || {
                idle > 0 || host.containers().is_empty()
            });
        }
        assert_eq!(pages(&host), expected);
    }
}

#[test]
fn a_turn_keeps_its_id_across_a_restart_and_a_disposed_session_stays_gone() {
    let mut served = ServedSession::on(
        with_history(&json!({ "sessionListMaxPages": 0 })),
        &json!({}),
    );
    let script = "for (const messageId of [' ', 'm1', 'm2']) await update({ sessionUpdate: \
        'agent_message_chunk', messageId, content: { type: 'text', text: 'a' } })";
    served
        .client
        .start_turn("chosen-by-the-client", &json!({ "text": script }));
    served.client.end_of_turn();
    served
        .client
        .dispatch(&json!({ "type": "session/titleChanged", "title": "Kept" }))
        .unwrap();

    let mut served = served.restart();
    served.client.watch(SESSION);
    assert_eq!(
        served.client.chat()["turns"][1]["id"],
        "chosen-by-the-client"
    );
    assert_eq!(served.client.state()["title"], "Kept");
    assert_holds(&served.client.chat()["turns"][0]["id"], &["replay-"]);
    served
        .client
        .request("disposeSession", &json!({ "channel": SESSION }))
        .unwrap();
    assert_eq!(
        served
            .restart()
            .client
            .request("listSessions", &json!({}))
            .unwrap()["items"],
        json!([])
    );
}

#[test]
fn only_the_served_folders_can_be_read_or_given_a_session() {
    let served = ServedSession::new(&json!({}));
    write(served.host.project.join("a"), "text");
    std::os::unix::fs::symlink(&served.host.home, served.host.project.join("way-out")).unwrap();
    let uri = |below: &str| format!("file://{}/{below}", served.host.root.display());
    let ask = |method, below| served.client.request(method, &json!({ "uri": uri(below) }));

    assert_eq!(ask("resourceRead", "project/a").unwrap()["data"], "text");
    assert_eq!(
        ask("resourceList", "project").unwrap()["entries"],
        json!([{ "name": "a", "type": "file" }])
    );
    assert_eq!(
        ask("resourceList", "").unwrap()["entries"],
        json!([{ "name": "project", "type": "directory" }])
    );
    for outside in [
        "runner/trust.json",
        "project/way-out/trust.json",
        "project/..%2Frunner/trust.json",
    ] {
        ask("resourceRead", outside).unwrap_err();
    }
    let elsewhere = json!({
        "channel": "ahp-session:/two",
        "provider": "mine",
        "workingDirectories": [uri("user")],
    });
    assert_holds(
        served
            .client
            .request("createSession", &elsewhere)
            .unwrap_err(),
        &["--folder"],
    );
}

#[test]
fn no_file_of_one_folders_ends_the_session_in_another() {
    let host = Host::with_agent(&json!({}));
    let nested = host.folder("nested");
    let key = ["a"; 70].join(".");
    let tables = format!("{key} = {{ ").repeat(70);
    write(
        nested.join("Cargo.toml"),
        format!("{tables}{}", "}".repeat(70)),
    );
    write(nested.join("package.json"), "[".repeat(100_000));
    let deep = host.folder("deep");
    write(deep.join("a/".repeat(1500)).join("file"), "");
    let serve = Serve::start(
        &host,
        &[
            "--folder",
            ".",
            "--folder",
            "../nested",
            "--folder",
            "../deep",
        ],
    );
    let mut bystander = serve.client("bystander");
    bystander.create("mine", &json!({}));
    bystander.start_turn(
        "waiting",
        &json!({ "text": "await say('working'); await cancelled" }),
    );
    bystander.next("chat/responsePart");

    let session_in = |folder: &std::path::Path| {
        let uri = format!("file://{}", folder.display());
        let channel = format!("mine:/{}", folder.file_name().unwrap().display());
        json!({ "channel": channel, "provider": "mine", "workingDirectories": [uri] })
    };
    let mut client = serve.client("editor");
    let refusal = client
        .request("createSession", &session_in(&deep))
        .unwrap_err();
    assert_holds(refusal, &["more than 128 folders deep"]);
    client.create("mine", &session_in(&nested));
    let turn = client.turn("await say('opened')");
    assert_holds(
        &turn,
        &[
            "Cargo.toml`: `it is nested more than 64 levels deep",
            "opened",
        ],
    );
    assert_holds(
        &turn,
        &["package.json`: `line 1: it is nested more than 64 levels deep"],
    );

    let cancel = json!({ "type": "chat/turnCancelled", "turnId": "waiting", "duration": 0 });
    bystander.dispatch(&cancel).unwrap();
    assert_eq!(said(&bystander.turn("await say('alive')")), "alive");
    serve.stop();
}
