//! What toolchains cost: at the launch, and in a build.

use std::path::Path;

use serde_json::json;

use crate::pipe::Pipe;
use crate::support::{Host, Run, write};
use crate::{millis, report, side_by_side};

const LAUNCHES: usize = 31;
const BUILDS: usize = 9;
const MANIFEST: &str = "[package]\nname = 'a'\nedition = '2021'";

pub fn run() {
    launch();
    build();
}

/// Measures the launch of goose, whose own start hides least, in a live folder.
fn launch() {
    let host = Host::new();
    let env = json!({
        "OPENAI_API_KEY": "dummy-key",
        "GOOSE_PROVIDER": "openai",
        "GOOSE_MODEL": "m",
        "OPENAI_HOST": crate::launch::URL,
    });
    host.record("goose", &json!({ "env": env }));
    let [plain, folder] = ["plain", "tools"].map(|name| host.trusted_folder(name));
    for (name, text) in [
        ("pyproject.toml", ""),
        (".nvmrc", "20"),
        ("web/package.json", "{}"),
    ] {
        write(folder.join(name), text);
        write(plain.join(name).with_added_extension("not"), text);
    }
    let time = |folder: &Path, flags: &[&str]| {
        let mut pipe = None;
        let mut command = host.runner(["up", "goose", "--network", "none"]);
        millis(|| pipe = Some(Pipe::open(command.args(flags), folder)))
    };
    for state in ["not installed", "installed"] {
        let [with, without, off] = side_by_side(LAUNCHES, || {
            [
                time(&folder, &[]),
                time(&plain, &[]),
                time(&folder, &["--no-tools"]),
            ]
        });
        let measure = format!("Launch in a folder with toolchains, {state}");
        report(
            &format!("{measure}, against one with none"),
            "ms",
            [with, without],
        );
        report("The same, against `--no-tools`", "ms", [with, off]);
        host.runner(["tools", "--install"]).arg(&folder).run().ok();
    }
}

/// Measures a warm build. The host runs the very files of the store, at the same path, in a mount
/// namespace of its own.
fn build() {
    let host = Host::with_agent(&json!({}));
    let theirs = host.folder("on-host");
    let ours = &host.project;
    let test = |at| {
        format!("#[test] fn t{at}() {{ assert!(format!(\"{{:?}}\", vec![{at}]).len() > 2) }}\n")
    };
    for folder in [&theirs, ours] {
        write(folder.join("Cargo.toml"), MANIFEST);
        write(folder.join(".gitignore"), "/target\n");
        write(
            folder.join("src/lib.rs"),
            (0..500).map(test).collect::<String>(),
        );
    }
    host.run(&["tools", "--install"]).ok();
    let store = host
        .docker(&[
            "volume",
            "inspect",
            "-f",
            "{{.Mountpoint}}",
            &host.tool_store().unwrap(),
        ])
        .ok();
    let script = "touch src/lib.rs && cargo test --quiet";
    let enter = r#"mount -t tmpfs none /opt && mkdir -p "$1" && mount --bind "$0" "$1" &&
        PATH=$(echo "$1"/rust-*/bin):$PATH \
            CARGO_TARGET_DIR=target sh -c "$2""#;
    let (mut editor, session) = host.session(&["--network", "none"]);
    let medians = side_by_side(BUILDS, || {
        let mut on_host = host.program("unshare");
        on_host.args([
            "--mount",
            "sh",
            "-c",
            enter,
            store.trim(),
            "/opt/acp-runner/tools",
            script,
        ]);
        [
            millis(|| assert!(editor.sh(&session, script).contains("500 passed"))),
            millis(|| {
                assert!(
                    on_host
                        .current_dir(&theirs)
                        .run()
                        .ok()
                        .contains("500 passed")
                )
            }),
        ]
    });
    report(
        "A warm `cargo test`, against your computer's with the same toolchain",
        "ms",
        medians,
    );
}
