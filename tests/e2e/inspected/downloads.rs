//! `read:HOST`, the person's own registries, and the questions that offer them.

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{RecordingServer, npm_tarball};
use crate::support::{Host, Run, assert_holds, elements, read, tool, write};

const TOKEN: &str = "npm_real-token-8817";

#[test]
fn a_read_host_can_be_downloaded_from_and_nothing_else() {
    let server = RecordingServer::answering("reached");
    let here = format!("localhost:{}", server.port);
    let mut host = Host::with_agent(&json!({ "machine": { "allow": ["read:a.test"] } }));
    host.behind_proxy("node", &[("a.test", server.port), ("b.test", server.port)]);
    host.run(&["allow", "read:b.test"]).ok();
    let (mut editor, session) = host.session(&["--allow", &format!("read:{here}")]);

    for address in [
        "https://a.test",
        "https://b.test",
        &format!("http://{here}"),
    ] {
        assert_eq!(
            editor.sh(&session, &format!("curl -s {address}/a?b")),
            "reached"
        );
        for flags in [
            "-d loot",
            "-X DELETE",
            "-T /etc/passwd",
            "-X GET -d loot",
            "-H 'x-http-method-override: PUT'",
            "-H 'upgrade: websocket'",
        ] {
            let refusal = editor.sh(&session, &format!("curl -s {flags} {address}/a"));
            assert_holds(refusal, &["is open for downloads only", "--allow "]);
        }
        assert_holds(
            editor.sh(&session, &format!("curl -s -H 'host: c.test' {address}")),
            &["another host"],
        );
    }
    assert_eq!(
        server.take(),
        ["a.test", "b.test", &here].map(|host| format!("GET {host}/a?b"))
    );
    assert_eq!(editor.questions().len(), 0);
    host.run(&["up", "mine", "--allow", "@pip"])
        .fails_with(&["@pypi"]);
}

/// Starts an npm registry that has one package, for those who have the token.
fn own_registry(host: &Host) -> RecordingServer {
    let tarball = npm_tarball(host);
    let answer = async move |uri: Uri, headers: HeaderMap| {
        let expected = format!("Bearer {TOKEN}");
        let Some(given) = headers
            .get("authorization")
            .filter(|given| **given == expected)
        else {
            return StatusCode::UNAUTHORIZED.into_response();
        };
        let address = format!("http://{}/ours.tgz", headers["host"].to_str().unwrap());
        let version = json!({ "name": "ours", "version": "1.0.0", "dist": { "tarball": address } });
        match uri.path() {
            "/ours.tgz" => tarball.into_response(),
            "/ours" => axum::Json(json!({
                "name": "ours",
                "dist-tags": { "latest": "1.0.0" },
                "versions": { "1.0.0": version },
            }))
            .into_response(),
            _ => format!("you are {given:?}").into_response(),
        }
    };
    RecordingServer::serving(axum::Router::new().fallback(answer))
}

/// Makes a host whose `.npmrc` names [`own_registry`]. Returns it, the registry, and that
/// registry's address with no scheme.
fn with_own_registry() -> (Host, RecordingServer, String) {
    let mut host = Host::with_agent(&json!({}));
    host.run(&["parts", "build", "node"]).ok();
    let server = own_registry(&host);
    let place = format!("//localhost:{}/", server.port);
    write(
        host.user.join(".npmrc"),
        format!("registry=http:{place}\n{place}:_authToken={TOKEN}\n"),
    );
    host.env.insert("npm_config_userconfig", "~/.npmrc".into());
    (host, server, place)
}

#[test]
fn the_persons_own_registry_gets_their_token_in_a_trusted_folder_and_no_publish() {
    let (host, server, place) = with_own_registry();
    let mut editor = host.up(&["mine", "--allow", "@packages"]);
    let install = "npm init -y >/dev/null; npm install ours";
    let stranger = editor.open(&host.folder("stranger"));
    assert_holds(editor.sh(&stranger, install), &["E401"]);
    assert!(!server.take().concat().contains(TOKEN));

    let session = editor.open(&host.project);
    assert_holds(editor.sh(&session, install), &["added 1 package"]);
    assert_holds(
        read(host.project.join("package-lock.json")),
        &[&format!("http:{place}ours.tgz")],
    );
    assert_holds(
        editor.sh(&session, &format!("curl -s http:{place}whoami")),
        &["Bearer ****"],
    );
    let publish = editor.sh(
        &session,
        &format!("npm publish --{place}:_authToken=theirs"),
    );
    assert_holds(publish, &["403"]);
    assert!(server.take().iter().all(|line| line.starts_with("GET ")));
    editor.sh(&session, "env; cat ~/.npmrc; grep -rs npm_real ~ /run");
    let ran = editor.close();
    assert_holds(&ran.stderr, &["is open for downloads only, so PUT"]);
    assert!(!ran.ok().contains(TOKEN));
}

#[test]
fn own_registries_enter_only_where_they_can_be_opened_and_never_over_the_machines_own_file() {
    let (host, _registry, place) = with_own_registry();
    let shell = |flags: &[&str], command| {
        host.run(&[&["shell", "mine"], flags, &["--", "sh", "-c", command]].concat())
            .ok()
    };
    assert_eq!(
        shell(&["--no-ask"], "grep registry ~/.npmrc; echo mine >~/.npmrc"),
        ""
    );
    assert_eq!(shell(&[], "cat ~/.npmrc; rm ~/.npmrc"), "mine\n");
    assert_eq!(shell(&["--no-ask"], "grep -c cafile ~/.npmrc"), "1\n");
    assert_eq!(
        shell(&[], "grep registry ~/.npmrc"),
        format!("registry=http:{place}\n")
    );
}

/// Lists the ids of a question's options.
fn options(question: &Value) -> Vec<&str> {
    elements(&question["options"])
        .map(|option| option["optionId"].as_str().unwrap())
        .collect()
}

#[test]
fn a_question_offers_downloads_only_and_a_package_hosts_offers_the_group_once() {
    let (host, _registry, _) = with_own_registry();
    let other = RecordingServer::answering("reached");
    let scoped = RecordingServer::answering("reached");
    let settings = read(host.user.join(".npmrc"));
    write(
        host.user.join(".npmrc"),
        format!("{settings}@a:registry=http://localhost:{}/\n", scoped.port),
    );
    let (mut editor, session) = host.session(&[]);

    editor.answer_with("downloads");
    let curl = format!("curl -s --noproxy '' http://127.0.0.1:{}", other.port);
    assert_holds(
        editor.sh(&session, &format!("{curl}; {curl} -d loot")),
        &["reached", "downloads only"],
    );
    editor.answer_with("packages");
    let both = format!(
        "curl -s localhost:{} & npm view ours@1.0.0 version; wait",
        scoped.port
    );
    assert_holds(editor.sh(&session, &both), &["reached", "1.0.0"]);
    let asked: Vec<_> = editor.questions().into_iter().map(options).collect();
    assert_eq!(
        asked,
        [
            &["yes", "downloads", "always", "always-downloads", "no"][..],
            &["packages", "yes", "downloads", "always-packages", "no"]
        ]
    );
}

#[test]
#[ignore = "heavy: installs a package"]
fn npm_installs_a_real_package_with_the_hosts_lock_file_and_nothing_opens_by_default() {
    let mut host = Host::with_agent(&json!({}));
    host.env.insert("COREPACK_NPM_REGISTRY", String::new());
    let install = "npm install --no-fund --omit-lockfile-registry-resolved=false is-odd@3.0.1";
    let on_host = host.folder("on-host");
    for folder in [&on_host, &host.project] {
        write(folder.join("package.json"), r#"{ "name": "a" }"#);
    }
    let path = format!(
        "{}:{}",
        tool("node/bin").display(),
        std::env::var("PATH").unwrap()
    );
    host.program("sh")
        .current_dir(&on_host)
        .env("PATH", path)
        .args(["-c", install])
        .run()
        .ok();

    let (mut editor, session) = host.session(&["--no-ask"]);
    assert_holds(
        editor.sh(&session, &format!("{install} --fetch-retries=0")),
        &["403"],
    );
    assert_holds(editor.close().stderr, &["--allow @packages"]);
    // The default registry is known to be one without any setting of the person's.
    let (mut editor, session) = host.session(&[]);
    editor.answer_with("no");
    editor.sh(&session, &format!("{install} --fetch-retries=0"));
    let asked = editor.questions()[0];
    assert_eq!(options(asked)[0], "packages", "{asked}");

    let (mut editor, session) = host.session(&["--allow", "@packages", "--no-ask"]);
    assert_holds(editor.sh(&session, install), &["added 2 packages"]);
    assert_eq!(
        read(host.project.join("package-lock.json")),
        read(on_host.join("package-lock.json"))
    );
    assert_holds(
        editor.sh(&session, "curl -s http://other.test"),
        &["no allowed group has it"],
    );
}
