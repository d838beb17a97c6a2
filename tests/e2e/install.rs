//! The installed binary needs nothing of the checkout.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::{Editor, Host, RealAgent, Run, model, outside_cargo};

/// Returns a cargo for `folder`, with a target folder that is kept between runs.
fn cargo(folder: &Path) -> Command {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    if !target.exists() {
        copy_dependencies(&target.join("debug"));
    }
    let mut cargo = outside_cargo(env!("CARGO"));
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", target);
    cargo
}

/// Copies the checkout's compiled dependencies, which would take minutes to build again.
fn copy_dependencies(to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    let built = Path::new(env!("CARGO_BIN_EXE_acp-runner"))
        .parent()
        .unwrap();
    // Other tests build released runners there, and cargo holds this lock while it writes.
    let lock = File::open(built.join(".cargo-lock")).unwrap();
    lock.lock().unwrap();
    let folders = ["build", "deps", ".fingerprint"].map(|name| built.join(name));
    Command::new("cp")
        .arg("-pR")
        .args(folders)
        .arg(to)
        .run()
        .ok();
}

#[test]
#[ignore = "heavy: builds the runner twice"]
fn gemini_opens_a_session_when_installed_from_the_crate_and_from_git() {
    let host = Host::new();
    let model = model();
    RealAgent::GEMINI.install(&host, &model, &json!({}));
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    cargo(checkout)
        .args(["package", "--no-verify", "--allow-dirty", "--locked"])
        .run()
        .ok();
    let name = concat!("acp-runner-", env!("CARGO_PKG_VERSION"));
    let packed = format!(
        "{}/install/package/{name}.crate",
        env!("CARGO_TARGET_TMPDIR")
    );
    let sources = host.folder("sources");
    Command::new("tar")
        .arg("-xf")
        .arg(packed)
        .current_dir(&sources)
        .run()
        .ok();

    let url = format!("file://{}", checkout.display());
    for (root, source) in [
        ("from-crate", ["--path", name]),
        ("from-git", ["--git", &url]),
    ] {
        let root = host.root.join(root);
        let mut install = cargo(&sources);
        install
            .args(["install", "--debug", "--locked", "--root"])
            .arg(&root)
            .args(source);
        install.arg("acp-runner").run().ok();
        let _ = std::fs::remove_dir_all(sources.join(name));

        let mut installed = host.program(root.join("bin/acp-runner"));
        let mut editor = Editor::launch(installed.args(["up", "gemini", "--network", "none"]));
        editor.initialize().unwrap();
        assert_ne!(editor.open(&host.project), "");
        editor.close().ok();
    }
}
