//! Codex's sign-in, which the host holds.

use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::support::{
    Editor, Host, Model, Run, Tmux, assert_holds, call, fixture, model, serve, text_between,
    wait_until, write, write_script,
};

/// Text that every real token holds, and so nothing in a machine may.
const REAL: &str = "the-real-token";
const ACCOUNT: &str = "account-7";
const USUAL_LIFETIME_SECONDS: u64 = 3600;

/// The vendor's side of a sign-in. Each refresh token works once.
#[derive(Default)]
struct Vendor {
    /// How many times tokens have been issued.
    generation: u32,
    /// When the current token ends, in seconds since the epoch.
    expiry: u64,
    /// How many seconds the next token lives.
    lifetime: u64,
    is_revoked: bool,
    reuses: u32,
    /// The `User-Agent` and `originator` of the latest request for tokens.
    caller: String,
}

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
}

impl Vendor {
    /// Returns the current token of this kind, as a JWT.
    fn token(&self, kind: &str) -> String {
        let account = json!({ "chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "pro" });
        let claims = json!({
            "exp": self.expiry,
            "email": "me@example.test",
            "https://api.openai.com/auth": account,
        });
        let header = URL_SAFE_NO_PAD.encode(json!({ "alg": "RS256" }).to_string());
        let claims = URL_SAFE_NO_PAD.encode(claims.to_string());
        format!("{header}.{claims}.{REAL}-{kind}-{}", self.generation)
    }

    /// Replaces the tokens, and returns the new ones.
    fn issue(&mut self) -> Value {
        self.generation += 1;
        self.expiry = now() + self.lifetime;
        self.lifetime = USUAL_LIFETIME_SECONDS;
        self.is_revoked = false;
        let refresh = format!("{REAL}-refresh-{}", self.generation);
        json!({
            "access_token": self.token("access"),
            "id_token": self.token("id"),
            "refresh_token": refresh,
        })
    }

    /// Answers a request at `/oauth/token`.
    fn exchange(&mut self, request: &str) -> Response {
        if request.contains("authorization_code")
            || request.contains(&format!("{REAL}-refresh-{}", self.generation))
        {
            return Json(self.issue()).into_response();
        }
        if request.contains("token-exchange") {
            return Json(json!({ "access_token": format!("{REAL}-api-key") })).into_response();
        }
        self.reuses += 1;
        (
            StatusCode::UNAUTHORIZED,
            Json(json!({ "error": { "code": "refresh_token_reused" } })),
        )
            .into_response()
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let expected = format!("Bearer {}", self.token("access"));
        let is_current = headers
            .get("authorization")
            .is_some_and(|given| *given == expected);
        is_current && now() < self.expiry && !self.is_revoked
    }
}

/// Sends a request on to the server at `port`, and returns its response.
async fn forward(
    port: u16,
    method: Method,
    uri: &Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut request = hyper::Request::new(axum::body::Body::from(body));
    *request.uri_mut() = format!("http://127.0.0.1:{port}{uri}").parse().unwrap();
    *request.method_mut() = method;
    *request.headers_mut() = headers;
    let client = Client::builder(TokioExecutor::new()).build_http();
    client.request(request).await.unwrap().into_response()
}

/// Returns how many tokens have been issued, and how many requests for one were refused.
fn counts(vendor: &Mutex<Vendor>) -> (u32, u32) {
    let vendor = vendor.lock().unwrap();
    (vendor.generation, vendor.reuses)
}

/// Puts the vendor at its own names, in front of the model.
fn vendor(host: &mut Host, part: &str, model: &Model, lifetime: u64) -> Arc<Mutex<Vendor>> {
    let vendor = Arc::new(Mutex::new(Vendor {
        lifetime,
        ..Vendor::default()
    }));
    let account = json!({
        "id": ACCOUNT,
        "workspace_backend_origin": "https://chatgpt.com",
        "account_routing_override": "NO_CONSTRAINT",
    });
    model.answer_at(
        "/backend-api/wham/accounts/check",
        json!({ "accounts": [account] }),
    );
    let shared = vendor.clone();
    let port = model.port;
    let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        if uri.path() == "/oauth/token" {
            let caller = ["user-agent", "originator"].map(|name| headers.get(name));
            let mut vendor = shared.lock().unwrap();
            vendor.caller = format!("{caller:?}");
            return vendor.exchange(&String::from_utf8_lossy(&body));
        }
        if !shared.lock().unwrap().admits(&headers) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        forward(port, method, &uri, headers, body).await
    };
    let port = serve(axum::Router::new().fallback(answer));
    host.behind_proxy(part, &[("auth.openai.com", port), ("chatgpt.com", port)]);
    vendor
}

/// Issues new tokens, and returns them as Codex's `auth.json`.
fn file_of(vendor: &Mutex<Vendor>) -> String {
    let mut tokens = vendor.lock().unwrap().issue();
    tokens["account_id"] = ACCOUNT.into();
    json!({ "auth_mode": "chatgpt", "OPENAI_API_KEY": format!("{REAL}-api-key"), "tokens": tokens })
        .to_string()
}

/// Makes a host whose scripted agent is on Codex's row, with a `codex` whose sign-in writes the
/// file that it is given. The first token lives for `lifetime` seconds.
fn scripted(lifetime: u64) -> (Host, Model, Arc<Mutex<Vendor>>) {
    let mut host = Host::new();
    let model = model();
    let program = host.root.join("codex");
    write_script(&program, "head -n 1 >$CODEX_HOME/auth.json");
    let copy = [
        (program, "/usr/local/bin/codex"),
        (fixture("agent.mjs"), "/opt/mine/agent.mjs"),
    ];
    let copy = copy.map(|(source, target)| json!({ "source": source, "target": target }));
    host.scripted_agent(&json!({ "base": "codex", "machine": { "copy": copy } }));
    let vendor = vendor(&mut host, "node", &model, lifetime);
    (host, model, vendor)
}

/// Calls the vendor with the token in the machine's `auth.json`, and returns the status.
const CHECK: &str = "const { tokens } = JSON.parse(fs.readFileSync('/ahpd/mine/auth.json'));
    const headers = { authorization: `Bearer ${tokens.access_token}`,
        'user-agent': 'mine/1', originator: 'mine' };
    return (await fetch('https://chatgpt.com/backend-api/wham/accounts/check', \
        { headers })).status";

/// Asserts that no file or process of any machine has a real token.
fn assert_no_token(host: &Host) {
    let search = format!(
        "grep -rsl {REAL} /ahpd /home /run /tmp /scratch; \
         cat /proc/[0-9]*/environ | grep -ac {REAL}"
    );
    for container in host.containers() {
        assert_eq!(
            host.docker(&["exec", &container, "sh", "-c", &search])
                .stdout,
            "0\n"
        );
    }
}

/// Opens a session in each of three untrusted folders, each with a runner of its own.
fn three_runners(host: &Host, id: &str) -> [(Editor, String); 3] {
    ["a", "b", "c"].map(|name| {
        let mut editor = host.up(&[id, "--no-ask"]);
        let session = editor.open(&host.folder(name));
        (editor, session)
    })
}

#[test]
fn three_runners_refresh_once_and_a_machine_cannot_replace_the_sign_in() {
    let (host, _model, vendor) = scripted(1);
    host.runner(["login", "mine"])
        .run_with(file_of(&vendor))
        .ok();
    let mut runners = three_runners(&host, "mine");
    wait_until("the token has expired", || {
        now() >= vendor.lock().unwrap().expiry
    });
    let sent = runners
        .each_mut()
        .map(|(editor, session)| editor.send_prompt(session, CHECK));
    for ((editor, _), id) in runners.iter_mut().zip(sent) {
        assert_eq!(editor.answer(id).unwrap()["_meta"]["value"], 200);
    }

    assert_eq!(counts(&vendor), (2, 0));
    assert_eq!(
        vendor.lock().unwrap().caller,
        r#"[Some("mine/1"), Some("mine")]"#
    );

    // A token that is refused early is replaced, by whichever runner finds that first.
    vendor.lock().unwrap().is_revoked = true;
    for (editor, session) in &mut runners {
        assert_eq!(editor.eval(session, CHECK), 401);
        assert_eq!(editor.eval(session, CHECK), 200);
    }
    let (editor, session) = &mut runners[0];
    let post = "curl -s https://auth.openai.com/oauth/token -d";
    assert_holds(
        editor.sh(session, &format!("{post} @/ahpd/mine/auth.json")),
        &["acp-runner-stand-in-"],
    );
    assert_holds(
        editor.sh(session, &format!("{post} grant_type=authorization_code")),
        &["cannot replace"],
    );
    assert_eq!(counts(&vendor), (3, 0));
    assert_no_token(&host);

    vendor.lock().unwrap().issue();
    let (editor, session) = &mut runners[2];
    let body = CHECK.replace(".status", ".text()");
    wait_until("the sign-in has ended", || {
        editor
            .eval(session, &body)
            .to_string()
            .contains("acp-runner login mine")
    });

    host.sh("true");
    host.run(&["vault", "rm", "login:mine"]).ok();
    assert_holds(host.sh("cat /ahpd/mine/auth.json"), &["No such file"]);
}

#[test]
fn a_sign_in_in_the_state_or_the_vault_beats_a_key_in_the_shell() {
    let (host, _model, vendor) = scripted(USUAL_LIFETIME_SECONDS);
    let run = |key: &str| {
        let script = "await say(`[${received.some((it) => it.method == 'authenticate')} \
            ${'OPENAI_API_KEY' in process.env}]`)";
        let ran = host
            .runner(["run", "mine", script])
            .env(key, "shell-key-3")
            .run();
        ran.stdout + &ran.stderr
    };
    write(host.user.join(".codex/auth.json"), "{}");
    assert_holds(
        run("OPENAI_API_KEY"),
        &["[true true]", "billed", "acp-runner login mine"],
    );

    let own = file_of(&vendor);
    host.runner([
        "shell",
        "mine",
        "--",
        "sh",
        "-c",
        "cat >/ahpd/mine/auth.json",
    ])
    .run_with(&own)
    .ok();
    assert_holds(run("OPENAI_API_KEY"), &["[false false]"]);
    assert_holds(run("CODEX_API_KEY"), &["[true false]"]);
    assert_eq!(host.sh("cat /ahpd/mine/auth.json"), own);
    let (mut editor, session) = host.session(&[]);
    assert_eq!(editor.eval(&session, CHECK), 200);

    host.runner(["login", "mine"])
        .run_with(file_of(&vendor))
        .ok();
    assert_holds(run("OPENAI_API_KEY"), &["[false false]"]);
    assert!(!host.sh("cat /ahpd/mine/auth.json").contains(REAL));
}

#[test]
#[ignore = "heavy: builds Codex"]
fn the_real_codex_signs_in_and_three_finish_turns_in_untrusted_folders_across_an_expiry() {
    let mut host = Host::new();
    let model = model();
    let vendor = vendor(&mut host, "codex", &model, 60);
    // The scripted model reads no compressed request.
    let env = json!({
        "CODEX_CONFIG": json!({ "features.enable_request_compression": false }).to_string(),
    });
    host.record("codex", &json!({ "env": env }));
    let terminal = Tmux::start(&host, &["login", "codex"]);
    let screen = terminal.shows("state=");
    let state = text_between(&screen, "state=", "&");
    let state = state.split('\n').next().unwrap();
    let callback = format!("http://127.0.0.1:1455/auth/callback?code=a&state={state}");
    wait_until("the sign-in has ended", || {
        host.program("curl")
            .args([
                "-sL",
                "--noproxy",
                "*",
                "--resolve",
                "localhost:1455:127.0.0.1",
                &callback,
            ])
            .run();
        terminal.screen().contains("[exit ")
    });
    terminal.shows("[exit 0]");

    let mut runners = three_runners(&host, "codex");
    for round in ["before", "after"] {
        let command = "text(await tools.exec_command({ cmd: 'echo ran-$((6 * 7))' }))";
        model.script(round, vec![call("exec", command.into())]);
        let sent = runners
            .each_mut()
            .map(|(editor, session)| editor.send_prompt(session, round));
        for ((editor, _), id) in runners.iter_mut().zip(sent) {
            assert_eq!(editor.answer(id).unwrap()["stopReason"], "end_turn");
        }
        let requests = model.requests();
        let finished = requests.iter().filter(|request| {
            request.marker.as_deref() == Some(round) && request.results.concat().contains("ran-42")
        });
        assert_eq!(
            finished
                .filter(|request| request.headers["chatgpt-account-id"] == ACCOUNT)
                .count(),
            3,
            "{}",
            runners[0].0.said()
        );
        wait_until("the first token has expired", || {
            let vendor = vendor.lock().unwrap();
            vendor.generation > 1 || now() >= vendor.expiry
        });
    }
    assert_eq!(counts(&vendor), (2, 0));
    assert_no_token(&host);
}
