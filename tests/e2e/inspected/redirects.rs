//! The addresses that a download-only host's redirects open.

use axum::http::Uri;
use axum::response::{IntoResponse, Redirect};
use serde_json::{Value, json};

use super::RecordingServer;
use crate::support::{Host, assert_holds};

/// Makes a host at which `files.test` is open for downloads, and sends them on by way of
/// `forge.test` to `storage.test`.
fn with_redirects() -> (Host, RecordingServer) {
    let answer = async |uri: Uri| {
        let target = match uri.path() {
            "/tool.zip" => "https://forge.test/latest",
            "/latest" => "/v1",
            "/v1" => "https://storage.test/blob?signature=a%2Fb",
            "/circle" => "https://forge.test/circle",
            "/inside" => "http://10.0.0.1/",
            "/go" => uri.query().unwrap(),
            _ => return "reached".into_response(),
        };
        Redirect::temporary(target).into_response()
    };
    let server = RecordingServer::serving(axum::Router::new().fallback(answer));
    let mut host = Host::with_agent(&json!({ "machine": { "allow": ["read:files.test"] } }));
    let names = ["files.test", "forge.test", "storage.test", "out.test"];
    host.behind_proxy("node", &names.map(|name| (name, server.port)));
    (host, server)
}

#[test]
fn a_redirect_opens_one_public_address_that_the_request_did_not_name() {
    let (host, server) = with_redirects();
    let (mut editor, session) = host.session(&["--no-ask"]);
    let mut curl = |rest: &str| editor.sh(&session, &format!("curl -sS {rest}"));
    let blob = "https://storage.test/blob?signature=a%2Fb";

    assert_holds(curl(blob), &["403"]);
    assert_eq!(
        curl("--location-trusted -u me:word https://files.test/tool.zip"),
        "reached"
    );
    assert_holds(
        curl(&format!("--head {blob}")),
        &["200 OK", "content-length: 7"],
    );
    let seen = [
        "GET files.test/tool.zip Basic bWU6d29yZA==",
        "GET forge.test/latest",
        "GET forge.test/v1",
        "GET storage.test/blob?signature=a%2Fb",
        "HEAD storage.test/blob?signature=a%2Fb",
    ];
    assert_eq!(server.take(), seen);

    for rest in [
        "https://storage.test/other",
        &format!("{blob}loot"),
        &format!("-d loot {blob}"),
    ] {
        assert_holds(curl(rest), &["storage.test:443 is not an allowed host"]);
    }
    assert_holds(
        curl("-L https://files.test/go?https://out.test/loot"),
        &["403"],
    );
    assert_holds(
        curl("-L https://files.test/inside"),
        &["10.0.0.1:80 is not an allowed host"],
    );
    let seen = server.take();
    assert!(seen.iter().all(|line| line.starts_with("GET files.test/")));
    assert_holds(
        curl("-L https://files.test/circle"),
        &["more than 10 times"],
    );

    let log = host.egress_log();
    let lines = log.lines().map(|line| line.parse::<Value>().unwrap());
    let redirected = lines.filter(|line| line["reason"] == "redirected");
    let hops: Vec<_> = redirected
        .map(|line| json!([line["from"], line["host"]]))
        .collect();
    let expected = json!([
        ["files.test:443", "forge.test"],
        ["forge.test:443", "forge.test"],
        ["forge.test:443", "storage.test"],
    ]);
    assert_eq!(Value::from(hops), expected);
}

#[test]
fn the_rest_of_a_host_that_was_redirected_to_leads_to_the_usual_question() {
    let (host, _server) = with_redirects();
    let (mut editor, session) = host.session(&[]);
    editor.allow_everything();

    assert_eq!(
        editor.sh(&session, "curl -sSL https://files.test/tool.zip"),
        "reached"
    );
    assert_eq!(editor.questions().len(), 0);
    assert_eq!(
        editor.sh(&session, "curl -sS -d words https://storage.test/other"),
        "reached"
    );
    assert_holds(editor.questions()[0], &["reach storage.test:443?"]);
}
