//! Installs that fail, are killed or fill the disk, and hosts that have only a mirror.

use std::process::Command;

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use serde_json::json;

use super::stored;
use crate::support::{Host, Run, assert_holds, serve, wait_until, write};

#[test]
#[ignore = "heavy: installs a toolchain several times"]
fn an_install_that_is_killed_leaves_nothing_and_two_at_once_make_one() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    // A look through a machine can take longer than the install, so this one is at the disk.
    let store = host.tool_store().unwrap();
    let store = host
        .docker(&["volume", "inspect", "-f", "{{.Mountpoint}}", &store])
        .ok();
    editor.send_prompt(&session, "return sh('python3 -V')");
    wait_until("it is half made", || {
        let entries = std::fs::read_dir(store.trim()).unwrap().flatten();
        entries.filter(|entry| entry.path().is_dir()).count() == 2
    });
    editor.kill();
    wait_until("it has been removed", || !stored(&host).contains(".work"));
    assert_eq!(stored(&host), "");

    let both = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| host.sh("python3 -V")))
            .map(|thread| thread.join().unwrap())
    });
    assert!(
        both.iter().all(|printed| printed.contains("Python 3.13.")),
        "{both:?}"
    );
    assert_eq!(stored(&host).lines().count(), 1);
}

#[test]
#[ignore = "heavy: tries real installs"]
fn a_full_disk_or_a_dead_mirror_is_named_and_the_session_goes_on() {
    let host = Host::with_agent(&json!({}));
    assert_eq!(stored(&host), "");
    let store = host.tool_store().unwrap();
    let owner = host.docker(&[
        "volume",
        "inspect",
        "-f",
        r#"{{index .Labels "acp-runner.home"}}"#,
        &store,
    ]);
    host.docker(&["volume", "rm", &store]).ok();
    let label = format!("--label=acp-runner.home={}", owner.ok().trim());
    host.docker(&[
        "volume",
        "create",
        &label,
        "-otype=tmpfs",
        "-odevice=tmpfs",
        "-oo=size=150m",
        &store,
    ])
    .ok();
    write(host.project.join(".nvmrc"), "20");

    let (mut editor, session) = host.session(&[]);
    let printed = editor.sh(&session, "node -v");
    assert_holds(
        printed,
        &[
            "cannot install node 20: the engine's disk is full",
            "instead",
            "v24.",
        ],
    );
    assert_holds(editor.said(), &["disk is full", "prune"]);
    assert_eq!(stored(&host), "");

    write(
        host.user.join(".condarc"),
        "channel_alias: http://127.0.0.1:1",
    );
    let printed = editor.sh(&session, "python3 -V; echo $?");
    assert_holds(
        printed,
        &[
            "cannot install python 3.13",
            "127.0.0.1:1",
            ".condarc",
            "127",
        ],
    );
}

/// Makes a conda package of one script, in a channel of its own.
fn channel(host: &Host) -> std::path::PathBuf {
    let channel = host.folder("channel");
    let tree = host.folder("package");
    let about = json!({
        "name": "greet",
        "version": "1.0",
        "build": "0",
        "build_number": 0,
        "depends": [],
        "subdir": "noarch",
        "noarch": "generic",
    });
    write(tree.join("info/index.json"), about.to_string());
    write(tree.join("info/files"), "bin/greet\n");
    write(
        tree.join("bin/greet"),
        "#!/bin/sh\necho hello from the mirror",
    );
    let file = channel.join("noarch/greet-1.0-0.tar.bz2");
    write(&file, "");
    let pack = "chmod +x bin/greet && tar -cjf \"$0\" info bin";
    Command::new("sh")
        .current_dir(tree)
        .args(["-c", pack])
        .arg(&file)
        .run()
        .ok();
    let sum = Command::new("sha256sum").arg(&file).run().ok();
    let facts = json!({ "sha256": sum[..64], "size": file.metadata().unwrap().len() });
    let packages = json!({ "greet-1.0-0.tar.bz2": crate::support::merged(about, &facts) });
    write(
        channel.join("noarch/repodata.json"),
        json!({ "packages": packages }).to_string(),
    );
    channel
}

#[test]
#[ignore = "heavy: installs a toolchain"]
fn a_host_with_no_conda_installs_through_its_mirror_proxy_and_authority() {
    let mut host = Host::with_agent(&json!({}));
    let channel = channel(&host);
    // The pin is this home's own, so that the engine has no such part yet.
    let shipped = include_str!("../../../parts/micromamba/part.toml");
    let sources = shipped
        .split("[[source]]")
        .filter(|source| source.contains("{conda-forge}"));
    let pin: String = sources.flat_map(|source| ["[[source]]", source]).collect();
    write(
        host.home.join("parts/micromamba/part.toml"),
        format!("# {}\n{pin}", host.root.display()),
    );
    let mut fetch = Command::new("micromamba");
    fetch.args([
        "create",
        "-yq",
        "--download-only",
        "--override-channels",
        "-c",
        "conda-forge",
        "-p",
    ]);
    fetch.arg(host.root.join("unused")).arg("micromamba=2.9.0");
    fetch
        .env("CONDA_PKGS_DIRS", host.root.join("fetched"))
        .run()
        .ok();
    let name = "micromamba-2.9.0-0.tar.bz2";
    let find = Command::new("find")
        .arg(host.root.join("fetched"))
        .args(["-name", name])
        .run()
        .ok();
    for platform in ["linux-64", "linux-aarch64"] {
        write(channel.join(platform).join("repodata.json"), "{}");
        std::fs::hard_link(find.trim(), channel.join(platform).join(name)).unwrap();
    }

    let port = serve(
        axum::Router::new().fallback(async move |headers: HeaderMap, uri: Uri| {
            let file = uri
                .path()
                .strip_prefix("/t/secret-1/ours/conda-forge/")
                .map(|path| channel.join(path));
            match file.and_then(|file| std::fs::read(file).ok()) {
                _ if headers
                    .get("authorization")
                    .is_none_or(|value| value != "Basic bWU6c2VjcmV0") =>
                {
                    StatusCode::UNAUTHORIZED.into_response()
                }
                Some(content) => content.into_response(),
                None => StatusCode::NOT_FOUND.into_response(),
            }
        }),
    );
    host.behind_proxy("node", &[("mirror.test", port)]);
    let proxy = host.env["HTTPS_PROXY"].clone();
    let authority = host.env["SSL_CERT_FILE"].clone();
    host.env.clear();
    host.env.insert("PATH", "/nowhere".into());
    let settings = json!({
        "channels": ["https://me:secret@mirror.test/t/secret-1/ours/conda-forge/"],
        "proxy_servers": { "https": proxy },
        "ssl_verify": authority,
    });
    write(host.user.join(".condarc"), settings.to_string());

    let script = "greet; ! grep -rs secret /opt/acp-runner/tools ~/.condarc";
    let ran = host.run(&["shell", "mine", "--tool", "greet", "--", "sh", "-c", script]);
    host.env.clear();
    assert_eq!(ran.ok(), "hello from the mirror\n");
}
