//! `git fetch` from a `read:` host.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::RecordingServer;
use crate::support::{Host, Run, assert_holds, write};

const PASSWORD: &str = "forge-password-0123456789";
/// The `authorization` header for the user `me` and [`PASSWORD`].
const BASIC: &str = "Basic bWU6Zm9yZ2UtcGFzc3dvcmQtMDEyMzQ1Njc4OQ==";

/// Answers one request of a fetch. An empty one asks for the list of refs.
fn upload_pack(repository: &Path, request: &[u8]) -> Response {
    let mut git = Command::new("git");
    git.env("GIT_PROTOCOL", "version=2")
        .args(["upload-pack", "--stateless-rpc"]);
    let kind = if request.is_empty() {
        git.arg("--advertise-refs");
        "advertisement"
    } else {
        "result"
    };

    let input = tempfile::tempfile().unwrap();
    input.write_all_at(request, 0).unwrap();
    let output = git.arg(repository).stdin(input).output().unwrap();
    let content_type = format!("application/x-git-upload-pack-{kind}");
    ([("content-type", content_type)], output.stdout).into_response()
}

/// Serves one repository at `/open.git` and, for a password, at `/private.git`.
fn forge(repository: PathBuf) -> RecordingServer {
    let answer = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
        let has_password = headers
            .get("authorization")
            .is_some_and(|given| given == BASIC);
        if uri.path().starts_with("/private") && !has_password {
            let challenge = [("www-authenticate", "Basic realm=\"a\"")];
            return (StatusCode::UNAUTHORIZED, challenge).into_response();
        }
        if !uri.path().contains(".git/") || uri.path().contains("/lfs/") {
            return "not git".into_response();
        }
        upload_pack(&repository, &body)
    };
    RecordingServer::serving(axum::Router::new().fallback(answer))
}

/// Puts a forge at `forge.test`, whose repository has `a.txt`.
fn start_forge(host: &mut Host) -> RecordingServer {
    let origin = host.folder("origin");
    write(origin.join("a.txt"), "from the forge");
    host.git(&origin, &["init", "--quiet"]);
    host.git(&origin, &["add", "."]);
    host.git(&origin, &["commit", "--quiet", "--message=first"]);
    let server = forge(origin);
    host.behind_proxy("node", &[("forge.test", server.port)]);
    server
}

/// Returns a command that clones and fetches `address`, and prints its `a.txt`.
fn clone(address: &str) -> String {
    format!("cd $(mktemp -d); git clone -q {address} . && git fetch && cat a.txt")
}

#[test]
fn an_ssh_remote_is_fetched_however_its_forge_is_allowed_and_with_no_variable() {
    let mut host = Host::with_agent(&json!({}));
    start_forge(&mut host);
    let remote = "git@forge.test:open.git";
    for flags in [
        &["--allow", "forge.test"][..],
        &["--allow", "read:forge.test"],
        &[],
    ] {
        let (mut editor, session) = host.session(flags);
        editor.allow_everything();
        assert_eq!(editor.sh(&session, &clone(remote)), "from the forge");
        assert_eq!(editor.questions().len(), usize::from(flags.is_empty()));
        let bare = format!("env -i PATH=$PATH HOME=$HOME sh -c '{}'", clone(remote));
        assert_eq!(editor.sh(&session, &bare), "from the forge");
    }
    let (mut editor, session) = host.session(&["--allow", "read:forge.test"]);
    let remote = "ssh://me@forge.test:2222/open.git";
    let pushed = editor.sh(
        &session,
        &format!("{}; git remote -v; git push", clone(remote)),
    );
    assert_holds(
        pushed,
        &[
            "from the forge",
            remote,
            "has no SSH, and a push is refused",
        ],
    );
    let unlisted = editor.sh(&session, &clone("git@other.test:a.git"));
    assert_holds(unlisted, &["403", "https://other.test/a.git"]);
}

#[test]
fn a_forge_is_fetched_from_with_the_hosts_helper_in_a_trusted_folder_and_never_pushed_to() {
    let mut host = Host::with_agent(&json!({}));
    write(
        host.user.join(".git-credentials"),
        format!("https://me:{PASSWORD}@forge.test\n"),
    );
    host.program("git")
        .args(["config", "--global", "credential.helper", "store"])
        .run()
        .ok();
    let server = start_forge(&mut host);
    let mut editor = host.up(&["mine", "--allow", "read:forge.test"]);

    let stranger = editor.open(&host.folder("stranger"));
    assert_eq!(
        editor.sh(&stranger, &clone("https://forge.test/open.git")),
        "from the forge"
    );
    assert_holds(
        editor.sh(&stranger, &clone("https://forge.test/private.git")),
        &["Username"],
    );
    assert!(server.take().iter().all(|line| !line.contains("Basic")));

    let trusted = editor.open(&host.project);
    for address in [
        "https://forge.test/private.git",
        "git@forge.test:private.git",
    ] {
        assert_eq!(editor.sh(&trusted, &clone(address)), "from the forge");
    }
    let pushed = editor.sh(
        &trusted,
        &format!(
            "{}; git push origin HEAD:new",
            clone("https://forge.test/private.git")
        ),
    );
    assert_holds(
        pushed,
        &["a git push was refused", "--allow forge.test:443"],
    );

    server.take();
    let post = |kind: &str, body: &str, path: &str| {
        format!(
            "curl -s -H 'content-type: application/{kind}' -d '{body}' https://forge.test/{path}"
        )
    };
    let lfs = |operation| {
        post(
            "vnd.git-lfs+json",
            &json!({ "operation": operation }).to_string(),
            "private.git/info/lfs/objects/batch",
        )
    };
    assert_holds(
        editor.sh(&trusted, &lfs("upload")),
        &["an LFS upload was refused"],
    );
    let disguised = post("x-git-upload-pack-request", "loot", "paste/git-upload-pack");
    assert_holds(editor.sh(&trusted, &disguised), &["not a git repository"]);
    editor.sh(
        &trusted,
        &format!(
            "curl -s https://forge.test/private.git/settings; {}",
            lfs("download")
        ),
    );
    let seen = [
        "GET forge.test/paste/info/refs?service=git-upload-pack".into(),
        "GET forge.test/private.git/settings".into(),
        format!("POST forge.test/private.git/info/lfs/objects/batch {BASIC}"),
    ];
    assert_eq!(server.take(), seen);
    editor.sh(
        &trusted,
        "curl -s --path-as-is https://forge.test/private.git/info/lfs/objects/../../../../keys",
    );
    let seen = server.take();
    assert_eq!(seen.len(), 1);
    assert!(!seen[0].contains(BASIC));
    editor.sh(&trusted, "env; cat ~/.gitconfig ~/.git-credentials");
    assert!(!editor.close().ok().contains(PASSWORD));
}
