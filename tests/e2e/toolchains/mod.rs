//! Toolchains, installed from conda-forge for real.

mod commands;
mod faults;
mod machine;
mod projects;

use std::path::{Path, PathBuf};

use crate::support::{Host, Run, write};

/// A new folder with these files, which is not trusted.
fn project(host: &Host, name: &str, files: &[(&str, &str)]) -> PathBuf {
    let folder = host.folder(name);
    fill(&folder, files);
    folder
}

fn fill(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        write(folder.join(name), text);
    }
}

/// All that the store holds but its locks, finished or not.
fn stored(host: &Host) -> String {
    host.runner(["shell", "mine", "--", "ls", "/opt/acp-runner/tools"])
        .run()
        .ok()
        .trim()
        .into()
}
