//! Compiles the guest statically, for the runner to embed.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    for folder in ["runner/sandbox/guest", "images", "parts", "seeds"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    let variable = |name| env::var(name).expect("cargo sets this for build scripts");
    let output = PathBuf::from(variable("OUT_DIR")).join("guest");

    // An empty guest tells the runner to compile the embedded source in a container.
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        fs::write(output, []).expect("OUT_DIR is writable");
        return;
    }

    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(include_str!("runner/sandbox/guest/rustc-flags").split_whitespace())
        .args(["--target", &variable("TARGET"), "runner/sandbox/guest/main.rs", "-o"])
        .arg(output);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc runs");
    assert!(
        status.success(),
        "the guest did not compile; it links against the static C library (libc6-dev or glibc-static)"
    );
}
