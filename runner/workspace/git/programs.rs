//! The paths outside a git directory that decide what the host's git runs.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::{Config, Repository, index_file};
use crate::workspace::fs::RelPath;

/// The settings whose values git runs with nobody asking for it by name.
const COMMANDS: &str = "core.fsmonitor core.editor core.pager core.sshcommand core.askpass \
    core.gitproxy core.alternaterefscommand sequence.editor diff.external diff.*.command \
    diff.*.textconv merge.*.driver filter.*.clean filter.*.smudge filter.*.process \
    credential.helper credential.*.helper gpg.program gpg.*.program hook.*.command \
    interactive.difffilter remote.*.uploadpack remote.*.receivepack";
/// Hook managers generate a folder of this name, whose hooks call the scripts beside it.
const GENERATED: &str = "_";

/// Returns the folder in which the person's git finds its hooks.
pub fn hooks_folder(repository: &Repository, config: &Config) -> PathBuf {
    match config.get("core.hookspath") {
        Some(path) => without_dots(&config.path(&repository.top, path)),
        None => repository.common.join("hooks"),
    }
}

/// Lists the paths as they are spelled, wherever they are. A script has to exist.
pub fn of(repository: &Repository, config: &Config) -> io::Result<Vec<PathBuf>> {
    let top = &repository.top;
    let mut paths = config.files.clone();

    let hooks = hooks_folder(repository, config);
    let entries = std::fs::read_dir(&hooks).into_iter().flatten().flatten();
    let hook_files = entries.map(|entry| entry.path());
    paths.extend(hook_files.filter(|hook| hook.is_symlink()));
    match hooks.parent() {
        Some(scripts) if hooks.ends_with(GENERATED) && scripts != top => {
            paths.push(scripts.to_owned());
        }
        _ => paths.push(hooks),
    }

    let entries = config.entries.iter();
    let commands = entries.filter(|entry| COMMANDS.split_whitespace().any(|key| entry.is(key)));
    let is_separator = |letter: char| letter.is_whitespace() || "!\"';&|".contains(letter);
    let words = commands.flat_map(|entry| entry.value.split(is_separator));
    let scripts = words.map(|word| config.path(top, word));
    paths.extend(scripts.filter(|path| path.is_file()));

    // Files in a submodule that is not checked out would keep the person from checking it out.
    if top.join(".gitmodules").exists() {
        let is_submodule = |_: &RelPath, mode| mode == index_file::GITLINK;
        let submodules = index_file::tracked(repository, config.hash_length(), is_submodule)?;
        let folders = submodules.iter().map(|path| top.join(path.as_path()));
        paths.extend(folders.filter(|folder| !folder.join(".git").exists()));
    }
    Ok(paths.iter().map(|path| without_dots(path)).collect())
}

/// Resolves each `..` in a path. `.git/../file` is the usual way to include a file of the work
/// tree.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => {
                plain = crate::base::home::resolve_existing(&plain);
                plain.pop();
            }
            step => plain.push(step),
        }
    }
    plain
}
