//! Builds a released runner from this repository's own history.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Run, outside_cargo, read, write};

/// Returns the runner of `commit`, which is built once and kept in the target folder.
pub fn released(commit: &str) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let kept = target.join("releases").join(commit);
    std::fs::create_dir_all(&kept).unwrap();
    let lock = std::fs::File::create(target.join("releases/lock")).unwrap();
    lock.lock().unwrap();
    let binary = kept.join("acp-runner");
    if !binary.exists() {
        std::fs::rename(build(commit, target), &binary).unwrap();
    }
    binary
}

/// Builds the runner of `commit` in today's target folder, so that the dependencies are compiled
/// once.
fn build(commit: &str, target: &Path) -> PathBuf {
    let source = tempfile::tempdir().unwrap();
    export(commit, source.path());

    // The name keeps the program from replacing today's, and the profile does so for its library.
    rename_program(commit, &source.path().join("Cargo.toml"));
    let mut cargo = outside_cargo(env!("CARGO"));
    cargo.args(["build", "--locked", "--bin=acp-runner-released"]);
    cargo.arg("--target-dir").arg(target);
    cargo.arg("--config=profile.dev.package.acp-runner.codegen-units=255");
    cargo.env("CARGO_INCREMENTAL", "0").current_dir(&source);
    cargo.run().ok();
    target.join("debug/acp-runner-released")
}

/// Unpacks the files of `commit` in `source`.
fn export(commit: &str, source: &Path) {
    let tar = source.join("source.tar");
    let mut git = Command::new("git");
    let archived = git
        .args(["-C", env!("CARGO_MANIFEST_DIR"), "archive", commit, "-o"])
        .arg(&tar)
        .run();
    assert!(
        archived.code == Some(0),
        "this checkout lacks the release {commit}; \
         in a shallow clone, run `git fetch --unshallow`\n{}",
        archived.stderr
    );
    // With the commit's own times, cargo would take another release's build for this one's.
    Command::new("tar")
        .arg("-xmf")
        .arg(tar)
        .current_dir(source)
        .run()
        .ok();
}

/// Has the manifest call its program `acp-runner-released`.
fn rename_program(commit: &str, manifest: &Path) {
    let text = read(manifest);
    let name = "[[bin]]\nname = \"acp-runner";
    assert!(
        text.contains(name),
        "the manifest of {commit} names its program in another way"
    );
    write(manifest, text.replace(name, &format!("{name}-released")));
}
