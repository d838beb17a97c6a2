//! What packages download from their makers, whose hosts are played on loopback.

use axum::http::Uri;
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use super::RecordingServer;
use crate::support::{Host, assert_holds, text_between};

const GRADLE: &str = "https://services.gradle.org/distributions/gradle-9.3.1-bin.zip";
/// Addresses that npm packages download from, as each package's own installer writes them.
const OF_NPM: [&str; 7] = [
    "https://nodejs.org/download/release/v22.1.0/node-v22.1.0-headers.tar.gz",
    "https://nodejs.org/dist/v20.1.0/SHASUMS256.txt",
    "https://cdn.playwright.dev/builds/cft/145.0.7632.6/linux64/chrome-linux64.zip",
    "https://cdn.playwright.dev/dbazure/download/playwright/builds/ffmpeg/1011/ffmpeg-linux.zip",
    "https://playwright.download.prss.microsoft.com/dbazure/download/playwright/builds/a.zip",
    "https://download.cypress.io/desktop/15.21.2?platform=linux&arch=x64",
    "https://binaries.prisma.sh/all_commits/0c8ef2ce/debian-openssl-3.0.x/schema-engine.gz",
];

/// Makes a host at which the makers' names lead to one server. It redirects some downloads, and
/// answers the rest with `reached`.
fn with_makers() -> Host {
    let answer = async |uri: Uri| {
        let target = match uri.path().split('/').nth(1) {
            Some("distributions") => "https://forge.test/releases/gradle.zip",
            Some("releases" | "desktop") => "https://storage.test/file",
            _ => return "reached".into_response(),
        };
        Redirect::temporary(target).into_response()
    };
    let server = RecordingServer::serving(axum::Router::new().fallback(answer));
    let names = OF_NPM
        .iter()
        .chain([&GRADLE])
        .map(|address| address.split('/').nth(2).unwrap());
    let names = names.chain(["forge.test", "storage.test"]);
    let mut host = Host::with_agent(&json!({}));
    host.behind_proxy(
        "node",
        &names.map(|name| (name, server.port)).collect::<Vec<_>>(),
    );
    host
}

#[test]
fn a_group_opens_its_packages_downloads_and_no_more_of_their_hosts() {
    let host = with_makers();
    let (mut editor, session) = host.session(&["--allow", "@npm", "--no-ask"]);
    for address in OF_NPM {
        assert_eq!(
            editor.sh(&session, &format!("curl -sSL '{address}'")),
            "reached",
            "{address}"
        );
    }

    let (mut editor, session) = host.session(&["--allow", "@maven", "--no-ask"]);
    assert_eq!(
        editor.sh(&session, &format!("curl -sSL {GRADLE}")),
        "reached"
    );
    for rest in [
        OF_NPM[0],
        "https://services.gradle.org/versions/all",
        "--path-as-is https://services.gradle.org/distributions/%2e%2e/versions/all",
        &format!("-d loot {GRADLE}"),
    ] {
        assert_holds(
            editor.sh(&session, &format!("curl -sS {rest}")),
            &["not an allowed host"],
        );
    }
}

#[test]
fn a_question_about_a_packages_download_offers_the_group_which_opens_no_more_than_the_flag() {
    let host = with_makers();
    let (mut editor, session) = host.session(&[]);
    editor.respond = Box::new(|request| {
        let chosen = &request["params"]["options"][0]["optionId"];
        Some(json!({ "outcome": { "outcome": "selected", "optionId": chosen } }))
    });
    for address in [OF_NPM[0], OF_NPM[1], GRADLE] {
        assert_eq!(
            editor.sh(&session, &format!("curl -sSL {address}")),
            "reached"
        );
    }
    assert_eq!(
        editor.sh(&session, "curl -sS https://nodejs.org/api/fs.html"),
        "reached"
    );
    let asked = editor.questions();
    let chosen: Vec<_> = asked
        .iter()
        .map(|call| &call["options"][0]["optionId"])
        .collect();
    assert_eq!(chosen, ["packages", "yes"]);
}

#[test]
fn corepack_gets_yarn_from_the_host_that_it_has_told() {
    let mut host = Host::with_agent(&json!({}));
    host.env.insert("COREPACK_NPM_REGISTRY", String::new());
    let yarn = "corepack yarn@4.6.0 --version";
    let refusal = host.sh(&format!("COREPACK_ENABLE_NETWORK=0 {yarn}"));
    let usual_host = text_between(&refusal, "https://", "/");
    let server = RecordingServer::answering("console.log('a Yarn')");
    host.behind_proxy("node", &[(usual_host, server.port)]);

    let (mut editor, session) = host.session(&["--allow", "@npm", "--no-ask"]);
    assert_holds(editor.sh(&session, yarn), &["a Yarn"]);
    assert_eq!(server.take().len(), 1);
}
