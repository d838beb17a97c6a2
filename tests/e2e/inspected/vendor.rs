//! A key for an agent that dials its vendor's own name.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect};
use axum::routing::any;
use futures_util::{SinkExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::RecordingServer;
use crate::support::{
    Authority, Host, LIAR, assert_holds, elements, merged, read, wait_until, write,
};

const KEY: &str = "sk-real-key-41c7e2";
const CURL: &str = r#"curl -si --suppress-connect-headers -H "authorization: Bearer $MINE_KEY""#;

/// Answers each message with itself and the key that opened the socket.
async fn socket(mut request: Request) -> impl IntoResponse {
    let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
    let key = request.headers()["authorization"]
        .to_str()
        .unwrap()
        .to_owned();
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let connection = hyper_util::rt::TokioIo::new(upgrade.await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(connection, Role::Server, None).await;
        while let Some(Ok(message)) = socket.next().await {
            drop(socket.send(format!("{key} {message}").into()).await);
        }
    });
    let headers = [
        ("connection", "upgrade".into()),
        ("upgrade", "websocket".into()),
        ("sec-websocket-accept", accept),
    ];
    (StatusCode::SWITCHING_PROTOCOLS, headers)
}

/// Makes a host whose agent's key is brokered for `vendor.test`, with `more` laid over its record.
/// One server is behind that name, `other.test` and [`LIAR`].
fn vendor(more: &Value) -> (Host, RecordingServer) {
    let echo = async |headers: HeaderMap| format!("you sent {:?}", headers.get("authorization"));
    let endless = async || {
        Body::from_stream(stream::iter([Ok::<_, String>("first\n")]).chain(stream::pending()))
    };
    let cookies = async |headers: HeaderMap| {
        (
            [("set-cookie", "__cf_bm=set; Secure")],
            format!("{:?}", headers.get("cookie")),
        )
    };
    let routes = axum::Router::new()
        .route("/v1/cookies", any(cookies))
        .route(
            "/v1/moved",
            any(async || Redirect::temporary("https://other.test/v1/echo")),
        )
        .route("/v1/endless", any(endless))
        .route("/v1/socket", any(socket))
        .fallback(echo);
    let server = RecordingServer::serving(routes);
    let entry = json!({ "address": "https://vendor.test", "paths": ["/v1"], "open": ["/open"] });
    let config = json!({
        "env": { "MINE_KEY": { "$secret": "host:mine" } },
        "machine": { "allow": ["vendor.test", "other.test"], "broker": { "MINE_KEY": entry } },
    });
    let mut host = Host::with_agent(&merged(config, more));
    host.secret("host:mine", KEY);
    host.behind_proxy(
        "node",
        &["vendor.test", "other.test", LIAR].map(|name| (name, server.port)),
    );
    (host, server)
}

#[test]
fn the_vendor_gets_the_key_on_its_paths_and_no_other_credential() {
    let (host, server) = vendor(&json!({}));
    let mut editor = host.up(&["mine", "--no-ask"]);
    let session = editor.open(&host.folder("stranger"));
    let mut sh = |command: &str| editor.sh(&session, command);

    assert_holds(
        sh(&format!("{CURL} https://vendor.test/v1/echo")),
        &["200 OK", "Bearer ****"],
    );
    assert_holds(sh("curl -s https://vendor.test/open/a"), &["you sent None"]);
    let seen = [
        format!("GET vendor.test/v1/echo Bearer {KEY}"),
        "GET vendor.test/open/a".into(),
    ];
    assert_eq!(server.take(), seen);

    for (command, words) in [
        (format!("{CURL} https://vendor.test/admin"), "paths"),
        (
            format!("{CURL} -H 'x-api-key: theirs' https://vendor.test/v1/echo"),
            "another credential",
        ),
        (
            format!("{CURL} https://vendor.test/v1/echo?key=theirs"),
            "another credential",
        ),
        (
            format!("{CURL} http://vendor.test/v1/echo"),
            "not an allowed host",
        ),
        (
            "curl -s -H 'x-api-key: theirs' https://vendor.test/v1/echo".into(),
            "--allow vendor.test:443",
        ),
        (
            "curl -s -d loot https://vendor.test/open/a".into(),
            "only the machine's stand-in",
        ),
    ] {
        assert_holds(sh(&command), &[words]);
    }
    assert_eq!(server.take(), [""; 0]);

    let cookies = format!("{CURL} -b '__cf_bm=set; session=theirs' https://vendor.test/v1/cookies");
    assert!(sh(&cookies).ends_with("None"));
    assert!(sh(&cookies).ends_with(r#"Some("__cf_bm=set")"#));

    let limits = "const pem = fs.readFileSync(process.env.SSL_CERT_FILE, 'utf8');
        const der = new (require('crypto').X509Certificate)(pem).raw;
        return [der.includes(Buffer.from('0603551d1e0101ff', 'hex')), \
            der.includes('vendor.test'), pem.includes('KEY-')]";
    assert_eq!(editor.eval(&session, limits), json!([true, true, false]));
    editor.sh(&session, "env; cat /proc/*/environ");
    assert!(!editor.close().ok().contains(KEY));
}

#[test]
fn no_wrong_certificate_spelling_redirect_or_host_header_gets_the_key() {
    let entry = json!({ "address": format!("https://{LIAR}") });
    let more = json!({
        "env": { "LIAR_KEY": { "$secret": "host:mine" } },
        "machine": { "broker": { "LIAR_KEY": entry } },
    });
    let (host, server) = vendor(&more);
    // Even the widest list gives no blind tunnel to a brokered host.
    let (mut editor, session) = host.session(&["--allow", "*.test"]);
    let mut sh = |command: &str| editor.sh(&session, command);

    let to_liar = format!("curl -s -H \"x-api-key: $LIAR_KEY\" https://{LIAR}/v1/echo");
    assert_holds(sh(&to_liar), &["cannot reach liar.test:443", "certificate"]);
    for request in [
        "https://VENDOR.test/v1/echo",
        "https://vendor.test./v1/echo",
        "-H 'host: other.test' https://vendor.test/v1/echo",
        "-H 'host: vendor.test:444' https://vendor.test/v1/echo",
        "-H 'host: Vendor.test' https://vendor.test/v1/echo",
        "--request-target https://other.test/v1/echo https://vendor.test",
    ] {
        assert_holds(sh(&format!("{CURL} {request}")), &["421"]);
    }
    assert_eq!(server.take(), [""; 0]);

    sh(&format!(
        "{CURL} --location-trusted https://vendor.test/v1/moved"
    ));
    sh(&format!(
        "{CURL} -H 'host: vendor.test' https://other.test/v1/echo"
    ));
    let seen = server.take();
    let has_key: Vec<_> = seen.iter().map(|line| line.contains(KEY)).collect();
    assert_eq!(has_key, [true, false, false]);
}

#[test]
fn streams_and_websockets_pass_unbuffered_and_masked() {
    let (host, server) = vendor(&json!({}));
    let (mut editor, session) = host.session(&[]);
    let script = "const headers = { authorization: `Bearer ${process.env.MINE_KEY}` };
        const reply = await fetch('https://vendor.test/v1/endless', { headers });
        const heard = [Buffer.from((await reply.body.getReader().read()).value).toString()];
        const socket = new WebSocket('wss://vendor.test/v1/socket', { headers });
        const next = (event) => new Promise((resolve, reject) => { socket[event] = resolve; \
            socket.onerror = reject });
        await next('onopen');
        for (const word of ['one', 'ends as the key begins: sk']) {
          socket.send(word);
          heard.push((await next('onmessage')).data);
        }
        return heard";
    let masked = format!("Bearer {}", "*".repeat(KEY.len()));
    let expected = [
        "first\n".into(),
        format!("{masked} one"),
        format!("{masked} ends as the key begins: sk"),
    ];
    assert_eq!(editor.eval(&session, script), json!(expected));
    assert_eq!(
        server.take()[1],
        format!("GET vendor.test/v1/socket Bearer {KEY}")
    );
}

#[test]
fn a_moved_upstream_gets_the_key_while_the_agent_dials_its_vendor() {
    let entry = json!({ "upstream": "https://other.test/gateway", "paths": ["/gateway/v1"] });
    let (host, server) = vendor(&json!({ "machine": { "broker": { "MINE_KEY": entry } } }));
    host.sh(&format!(
        "{CURL} https://vendor.test/v1/echo; {CURL} https://vendor.test/open"
    ));
    assert_eq!(
        server.take(),
        [format!("GET other.test/gateway/v1/echo Bearer {KEY}")]
    );
}

#[test]
fn a_records_own_ca_file_is_added_to_the_machines() {
    let (host, server) = vendor(&json!({}));
    let path = host.home.join("agents/mine.json");
    let mut record: Value = read(&path).parse().unwrap();
    let other = Host::new();
    let own = read(&Authority::new(&other).file);
    write(host.root.join("own.pem"), &own);
    let copy = json!({ "source": host.root.join("own.pem"), "target": "/opt/own.pem" });
    record["config"]["machine"]["copy"]
        .as_array_mut()
        .unwrap()
        .push(copy);
    record["config"]["env"]["CURL_CA_BUNDLE"] = "/opt/own.pem".into();
    write(path, record.to_string());
    let printed = host.sh(&format!(
        "{CURL} https://vendor.test/v1/echo; cat $CURL_CA_BUNDLE"
    ));
    assert!(printed.contains(own.trim()));
    assert_eq!(
        server.take(),
        [format!("GET vendor.test/v1/echo Bearer {KEY}")]
    );
}

#[test]
fn a_spare_keeps_its_authority_and_its_stand_in() {
    let (host, server) = vendor(&json!({}));
    let flags = ["--keep", "10m"];
    let (first, _) = host.session(&flags);
    let spare = || {
        let machines = host.run(&["ps", "--json"]).json();
        let spare = elements(&machines).find(|machine| machine["spare"] == true)?;
        Some(spare["id"].clone())
    };
    wait_until("a spare is ready", || spare().is_some());
    let id = spare().unwrap();
    first.close().ok();
    let (mut editor, session) = host.session(&flags);
    let machines = host.run(&["ps", "--json"]).json();
    assert!(elements(&machines).any(|machine| machine["id"] == id && machine["spare"] == false));
    editor.sh(&session, &format!("{CURL} https://vendor.test/v1/echo"));
    assert_eq!(
        server.take(),
        [format!("GET vendor.test/v1/echo Bearer {KEY}")]
    );
    editor.close().ok();
    host.run(&["down", "mine"]).ok();
}
