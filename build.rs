//! Gives the runner a guest to embed for each architecture: one that was compiled elsewhere, or one
//! that is compiled here. With an empty one, the runner compiles it in a container at first use.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Our name for each, Rust's, and its number in an ELF header.
const ARCHITECTURES: [(&str, &str, u8); 2] = [("x64", "x86_64", 62), ("arm64", "aarch64", 183)];

fn variable(name: &str) -> String {
    env::var(name).expect("cargo sets this for build scripts")
}

fn main() {
    for folder in ["runner/guest", "images", "parts", "seeds"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    let can_link = variable("TARGET") == variable("HOST") || env::var("RUSTC_LINKER").is_ok();
    let can_compile = can_link && variable("CARGO_CFG_TARGET_OS") == "linux";
    for (name, target_arch, machine) in ARCHITECTURES {
        let output = PathBuf::from(variable("OUT_DIR")).join(format!("guest-{name}"));
        let given = format!("ACP_RUNNER_GUEST_{}", name.to_uppercase());
        println!("cargo::rerun-if-env-changed={given}");
        let guest = match env::var(&given) {
            Ok(path) => {
                println!("cargo::rerun-if-changed={path}");
                let guest = fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
                let fits = guest.starts_with(b"\x7fELF") && guest.get(18) == Some(&machine);
                assert!(
                    fits,
                    "{given} names {path}, which is no Linux program for {name}"
                );
                guest
            }
            Err(_) if can_compile && variable("CARGO_CFG_TARGET_ARCH") == target_arch => {
                compile(&output);
                continue;
            }
            Err(_) => Vec::new(),
        };
        fs::write(output, guest).expect("OUT_DIR is writable");
    }
}

fn compile(output: &Path) {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(include_str!("runner/guest/rustc-flags").split_whitespace())
        .args([
            "--target",
            &variable("TARGET"),
            "runner/guest/main.rs",
            "-o",
        ])
        .arg(output);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc runs");
    assert!(
        status.success(),
        "the guest did not compile; \
         it links against the static C library (libc6-dev or glibc-static)"
    );
}
