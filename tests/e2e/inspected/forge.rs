//! `git fetch` from a `read:` host.

use std::path::PathBuf;
use std::process::Command;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use serde_json::json;

use super::Witness;
use crate::support::{Host, Run, assert_holds, write};

const PASSWORD: &str = "forge-password-0123456789";
const BASIC: &str = "Basic bWU6Zm9yZ2UtcGFzc3dvcmQtMDEyMzQ1Njc4OQ==";

/// Serves one repository at `/open.git` and, for a password, at `/private.git`.
fn forge(repository: PathBuf) -> Witness {
    let answer = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
        if uri.path().starts_with("/private")
            && headers.get("authorization").is_none_or(|it| it != BASIC)
        {
            return (
                StatusCode::UNAUTHORIZED,
                [("www-authenticate", "Basic realm=\"a\"")],
            )
                .into_response();
        }
        if !uri.path().contains(".git/") || uri.path().contains("/lfs/") {
            return "not git".into_response();
        }
        let mut git = Command::new("git");
        git.env("GIT_PROTOCOL", "version=2")
            .args(["upload-pack", "--stateless-rpc"]);
        git.args(body.is_empty().then_some("--advertise-refs"))
            .arg(&repository);
        let input = tempfile::tempfile().unwrap();
        std::os::unix::fs::FileExt::write_all_at(&input, &body, 0).unwrap();
        let kind = if body.is_empty() {
            "advertisement"
        } else {
            "result"
        };
        let kind = [(
            "content-type",
            format!("application/x-git-upload-pack-{kind}"),
        )];
        (kind, git.stdin(input).output().unwrap().stdout).into_response()
    };
    Witness::serving(axum::Router::new().fallback(answer))
}

/// Puts a forge at `forge.test`, whose repository has `a.txt`.
fn start_forge(host: &mut Host) -> Witness {
    let origin = host.folder("origin");
    write(origin.join("a.txt"), "from the forge");
    for args in ["init --quiet", "add .", "commit --quiet --message=first"] {
        host.git(&origin, &args.split(' ').collect::<Vec<_>>());
    }
    let witness = forge(origin);
    host.behind_proxy("node", &[("forge.test", witness.port)]);
    witness
}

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
        assert_eq!(
            editor.calls("session/request_permission").len(),
            usize::from(flags.is_empty())
        );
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
    let witness = start_forge(&mut host);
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
    assert!(witness.take().iter().all(|line| !line.contains("Basic")));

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

    witness.take();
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
    assert_eq!(witness.take(), seen);
    editor.sh(
        &trusted,
        "curl -s --path-as-is https://forge.test/private.git/info/lfs/objects/../../../../keys",
    );
    assert_eq!(
        witness
            .take()
            .iter()
            .map(|line| line.contains(BASIC))
            .collect::<Vec<_>>(),
        [false]
    );
    editor.sh(&trusted, "env; cat ~/.gitconfig ~/.git-credentials");
    assert!(!editor.close().ok().contains(PASSWORD));
}
