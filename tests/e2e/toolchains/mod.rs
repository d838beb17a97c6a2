//! Toolchains, installed from conda-forge for real.

mod commands;
mod faults;
mod machine;
mod projects;

use std::path::PathBuf;

use crate::support::{Host, Run, write_files};

/// Makes a folder with these files, which is not trusted.
fn project(host: &Host, name: &str, files: &[(&str, &str)]) -> PathBuf {
    let folder = host.folder(name);
    write_files(&folder, files);
    folder
}

/// Lists all that the store holds but its locks, finished or not, one to a line.
fn stored(host: &Host) -> String {
    host.runner(["shell", "mine", "--", "ls", "/opt/acp-runner/tools"])
        .run()
        .ok()
        .trim()
        .into()
}
