//! Finds the programs and fixtures that tests need, and reads and writes files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::process::STARTING;

const EXECUTABLE_MODE: u32 = 0o755;
const PERMISSION_BITS: u32 = 0o777;

/// Returns the runner under test: `ACP_RUNNER_TEST_BINARY`, or else the one that was just built.
pub fn binary() -> PathBuf {
    match std::env::var_os("ACP_RUNNER_TEST_BINARY") {
        Some(path) if !path.is_empty() => std::path::absolute(path).unwrap(),
        _ => env!("CARGO_BIN_EXE_acp-runner").into(),
    }
}

/// Returns the path of a file in `tests/fixtures`.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

/// Returns a path among the tools that `./x test` installs. Panics if it is missing.
pub fn tool(name: &str) -> PathBuf {
    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tools");
    let path = tools.join(name);
    assert!(
        path.exists(),
        "{} is missing; run the tests with `./x test`",
        path.display()
    );
    path
}

/// Returns the Node that tests run on the host.
pub fn node() -> PathBuf {
    tool("node/bin/node")
}

/// Writes a file, and makes the folders above it.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    let written = {
        let _no_child_starts = STARTING.write().unwrap();
        std::fs::write(path, content)
    };
    written.unwrap();
}

/// Writes each `(path, text)` below `folder`.
pub fn write_files(folder: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        write(folder.join(path), text);
    }
}

/// Writes an executable `sh` script with these lines.
pub fn write_script(path: &Path, lines: &str) {
    write(path, format!("#!/bin/sh\n{lines}\n"));
    std::fs::set_permissions(path, PermissionsExt::from_mode(EXECUTABLE_MODE)).unwrap();
}

/// Reads a text file. Panics with its path if it cannot.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Returns the permission bits of a file or a folder, such as `0o600`.
#[track_caller]
pub fn mode_of(path: impl AsRef<Path>) -> u32 {
    let metadata = path.as_ref().metadata().unwrap();
    metadata.permissions().mode() & PERMISSION_BITS
}
