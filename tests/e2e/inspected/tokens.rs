//! Registries whose addresses hold a token.

use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use super::{RecordingServer, npm_tarball};
use crate::support::{Host, assert_holds, read, write};

const TOKEN: &str = "Zk3v9QpX2mLw7RtY";

/// Makes a host with two npm registries. The usual one wants the token in its path, and the one for
/// `@team` wants it in its query. Both repeat it wherever they can.
fn with_registries() -> (Host, RecordingServer) {
    let mut host = Host::with_agent(&json!({}));
    let tarball = npm_tarball(&host);
    let metadata = |name: &str, address: String| {
        let version = json!({ "name": name, "version": "1.0.0", "dist": { "tarball": address } });
        let latest = json!({ "latest": "1.0.0" });
        axum::Json(json!({ "name": name, "dist-tags": latest, "versions": { "1.0.0": version } }))
    };
    let answer = async move |uri: Uri| match &*uri.to_string().replace(TOKEN, "TOKEN") {
        "/TOKEN/npm/ours" => {
            metadata("ours", format!("https://own.test/{TOKEN}/npm/ours.tgz")).into_response()
        }
        "/TOKEN/npm/ours.tgz" => {
            Redirect::temporary(&format!("https://storage.test/blob?for={TOKEN}")).into_response()
        }
        "/team/@team%2fours?key=TOKEN" => {
            let address = format!("https://own.test/files/ours.tgz?key={TOKEN}");
            metadata("@team/ours", address).into_response()
        }
        "/blob?for=TOKEN" | "/files/ours.tgz?key=TOKEN" => tarball.into_response(),
        _ => (StatusCode::NOT_FOUND, format!("there is no {uri}")).into_response(),
    };
    let server = RecordingServer::serving(axum::Router::new().fallback(answer));
    host.behind_proxy(
        "node",
        &[("own.test", server.port), ("storage.test", server.port)],
    );
    let settings = format!(
        "registry=https://own.test/{TOKEN}/npm/\n\
         @team:registry=https://own.test/team/?key={TOKEN}\n"
    );
    write(host.user.join(".npmrc"), settings);
    host.env.insert("npm_config_userconfig", "~/.npmrc".into());
    (host, server)
}

#[test]
fn a_token_in_a_registrys_address_stays_out_of_an_untrusted_machine_and_downloads_work() {
    let (host, server) = with_registries();
    let mut editor = host.up(&["mine", "--allow", "@npm", "--no-ask"]);
    let session = editor.open(&host.folder("stranger"));
    let mut sh = |command: &str| editor.sh(&session, command);

    assert_holds(
        sh("npm init -y >/dev/null; npm install ours @team/ours"),
        &["added 2 packages"],
    );
    assert_holds(
        server.take().concat(),
        &[&format!("GET storage.test/blob?for={TOKEN}")],
    );
    let lock = sh("cat package-lock.json");
    assert!(lock.contains("node_modules/ours"), "{lock}");
    assert!(!lock.contains("stand-in"), "{lock}");

    let own = "$(npm config get registry)";
    let echoes = sh(&format!("curl -si {own}ours {own}ours.tgz {own}missing"));
    assert_holds(
        echoes,
        &[
            "\"tarball\"",
            "location: https://storage.test/",
            "there is no /",
        ],
    );
    assert_holds(
        sh(&format!("curl -s -d loot {own}ours")),
        &["downloads only"],
    );
    // The runner masks the token in what it prints, so the machine itself must look for it.
    let all = format!("env; curl -si {own}ours {own}ours.tgz {own}missing");
    let search = format!("({all}; grep -rsah 'Zk3v9[Q]' ~ /run /tmp .) | grep -ac 'Zk3v9[Q]'");
    assert_eq!(sh(&search).trim(), "0");

    // A trusted folder's lock files are the same as on the host.
    let session = editor.open(&host.project);
    editor.sh(&session, "npm init -y >/dev/null; npm install ours");
    let address = format!("https://own.test/{TOKEN}/npm/ours.tgz");
    assert_holds(read(host.project.join("package-lock.json")), &[&address]);
    let log = host.egress_log();
    let stderr = editor.close().stderr;
    assert!(!log.contains(TOKEN));
    assert!(!stderr.contains(TOKEN));
}

#[test]
fn a_token_in_a_records_variable_stays_out_too() {
    let (host, _server) = with_registries();
    write(host.user.join(".npmrc"), "");
    let env = json!({ "npm_config_registry": format!("https://own.test/{TOKEN}/npm/") });
    host.scripted_agent(&json!({ "env": env, "machine": { "allow": ["read:own.test"] } }));
    let mut editor = host.up(&["mine", "--no-ask"]);
    let session = editor.open(&host.folder("stranger"));
    let script = "npm init -y >/dev/null; npm install ours; env | grep -c 'Zk3v9[Q]'";
    let printed = editor.sh(&session, script);
    assert!(printed.contains("added 1 package"), "{printed}");
    assert!(printed.trim().ends_with("\n0"), "{printed}");
}
