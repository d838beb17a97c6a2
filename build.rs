//! Gives the runner a guest to embed for each architecture: one that was compiled elsewhere, or one
//! that is compiled here. With an empty one, the runner compiles it in a container at first use.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// A processor that machines run on.
struct Architecture {
    /// Our name for it.
    name: &'static str,
    /// Rust's name for it.
    target_arch: &'static str,
    /// Its number in an ELF header.
    elf_machine: u8,
}

const ARCHITECTURES: [Architecture; 2] = [
    Architecture {
        name: "x64",
        target_arch: "x86_64",
        elf_machine: 62,
    },
    Architecture {
        name: "arm64",
        target_arch: "aarch64",
        elf_machine: 183,
    },
];
/// Where an ELF header has its processor's number.
const ELF_MACHINE_OFFSET: usize = 18;

fn variable(name: &str) -> String {
    env::var(name).expect("cargo sets this for build scripts")
}

fn main() {
    for folder in ["runner/guest", "images", "parts", "seeds"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    for architecture in &ARCHITECTURES {
        provide_guest(architecture);
    }
}

/// Puts the guest for one architecture into `OUT_DIR`. The file is empty if none can be had.
fn provide_guest(architecture: &Architecture) {
    let name = architecture.name;
    let output = PathBuf::from(variable("OUT_DIR")).join(format!("guest-{name}"));
    let setting = format!("ACP_RUNNER_GUEST_{}", name.to_uppercase());
    println!("cargo::rerun-if-env-changed={setting}");

    if let Ok(path) = env::var(&setting) {
        println!("cargo::rerun-if-changed={path}");
        let guest = fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        assert!(
            is_program_for(architecture, &guest),
            "{setting} names {path}, which is no Linux program for {name}"
        );
        fs::write(output, guest).expect("OUT_DIR is writable");
    } else if can_compile_for(architecture) {
        compile(&output);
    } else {
        fs::write(output, b"").expect("OUT_DIR is writable");
    }
}

fn is_program_for(architecture: &Architecture, program: &[u8]) -> bool {
    program.starts_with(b"\x7fELF")
        && program.get(ELF_MACHINE_OFFSET) == Some(&architecture.elf_machine)
}

/// Returns whether this build's own target is Linux on that architecture, and has a linker.
fn can_compile_for(architecture: &Architecture) -> bool {
    let can_link = variable("TARGET") == variable("HOST") || env::var("RUSTC_LINKER").is_ok();
    can_link
        && variable("CARGO_CFG_TARGET_OS") == "linux"
        && variable("CARGO_CFG_TARGET_ARCH") == architecture.target_arch
}

fn compile(output: &Path) {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(include_str!("runner/guest/rustc-flags").split_whitespace())
        .args(["--target", &variable("TARGET")])
        .arg("runner/guest/main.rs")
        .arg("-o")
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
