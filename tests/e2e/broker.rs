//! The key broker: the machine holds a stand-in, and the upstream sees the key.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::HeaderMap;
use axum::routing::any;
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::support::{Host, assert_holds, serve};

const KEY: &str = "real-key-41c7e2";
const CURL: &str = r#"curl -si -H "authorization: Bearer $MINE_KEY""#;

/// Serves `routes` as an upstream, and makes a host whose agent's key is brokered for it. Returns
/// the host and the upstream's port.
fn brokered(routes: axum::Router) -> (Host, u16) {
    let port = serve(routes);
    let entry = json!({
        "urlEnv": "MINE_URL",
        "upstream": format!("http://127.0.0.1:{port}"),
        "paths": ["/v1"],
    });
    let env = json!({ "MINE_KEY": { "$secret": "host:mine" } });
    let host =
        Host::with_agent(&json!({ "env": env, "machine": { "broker": { "MINE_KEY": entry } } }));
    host.secret("host:mine", KEY);
    (host, port)
}

#[test]
fn the_stand_in_works_only_on_its_port_and_paths_and_the_key_never_comes_back() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let recorded = seen.clone();
    let echo = move |headers: HeaderMap| async move {
        let key = headers["authorization"].to_str().unwrap().to_owned();
        let named_host = headers["host"].to_str().unwrap();
        recorded.lock().unwrap().push(format!("{key} {named_host}"));
        ([("x-echo", key.clone())], format!("your key is {key}"))
    };
    let moved = async || axum::response::Redirect::temporary("/v1/echo");
    let routes = axum::Router::new().route("/v1/moved", any(moved));
    let (host, port) = brokered(routes.fallback(echo));
    let (mut editor, session) = host.session(&["--network", "none"]);
    let mut sh = |command: &str| editor.sh(&session, command);

    assert_holds(
        sh(&format!("{CURL} $MINE_URL/v1/echo")),
        &["200 OK", "your key is Bearer *"],
    );
    assert_holds(sh(&format!("{CURL} $MINE_URL/v1/moved")), &["307"]);
    assert_holds(sh(&format!("{CURL} $MINE_URL/admin")), &["403", "paths"]);
    assert_holds(
        sh("curl -si -H 'authorization: Bearer guess' $MINE_URL/v1/echo"),
        &["401"],
    );
    assert_holds(
        sh(&format!(
            "{CURL} --noproxy '' http://127.0.0.1:{port}/v1/echo"
        )),
        &["403"],
    );
    sh("env; cat /proc/*/environ");
    let stand_in = sh("echo $MINE_KEY");
    let other_machine = host.sh(&format!("MINE_KEY={stand_in}; {CURL} $MINE_URL/v1/echo"));
    assert_holds(other_machine, &["401"]);

    assert_eq!(
        *seen.lock().unwrap(),
        [format!("Bearer {KEY} 127.0.0.1:{port}")]
    );
    assert!(!editor.close().ok().contains(KEY));
    assert_eq!(
        host.run(&["agents", "show", "mine", "--json"]).json()["keys"]["MINE_KEY"],
        "brokered"
    );
}

#[test]
fn a_stream_passes_unbuffered() {
    let endless = async || {
        let first = stream::iter([Ok::<_, std::io::Error>("first\n")]);
        Body::from_stream(first.chain(stream::pending()))
    };
    let (host, _) = brokered(axum::Router::new().fallback(endless));
    let (mut editor, session) = host.session(&[]);
    let script = "const headers = { 'x-api-key': process.env.MINE_KEY };
        const reply = await fetch(process.env.MINE_URL + '/v1', { headers });
        return Buffer.from((await reply.body.getReader().read()).value).toString()";
    assert_eq!(editor.eval(&session, script), "first\n");
}

#[test]
fn every_row_that_the_docs_promise_has_its_key_brokered() {
    let host = Host::new();
    for id in ["gemini", "claude", "codex", "qwen", "goose"] {
        let keys = host.run(&["agents", "show", id, "--json"]).json()["keys"].take();
        let first = keys.as_object().unwrap().values().next().unwrap();
        assert_eq!(first, "brokered", "{id}");
    }
}
