//! The paths outside a git directory that decide what the host's git runs.

use std::io;
use std::path::{Component, Path, PathBuf};

use crate::workspace::git::{Config, Repository, index_file};

/// The settings whose values git runs with nobody asking for it by name.
const COMMANDS: &str = "core.fsmonitor core.editor core.pager core.sshcommand core.askpass \
    core.gitproxy core.alternaterefscommand sequence.editor diff.external diff.*.command \
    diff.*.textconv merge.*.driver filter.*.clean filter.*.smudge filter.*.process \
    credential.helper credential.*.helper gpg.program gpg.*.program hook.*.command \
    interactive.difffilter remote.*.uploadpack remote.*.receivepack";
/// Hook managers generate a folder of this name, whose hooks call the scripts beside it.
const GENERATED: &str = "_";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A file of settings, or a script.
    File,
    Hooks,
    /// A folder of hooks that an installer makes, and that the machine can have its own of.
    GeneratedHooks,
    /// A submodule's folder, where the host's `git status` runs git again.
    Submodule,
}

/// Lists the paths as they are spelled, wherever they are. A script or a submodule has to exist.
pub fn of(repository: &Repository, config: &Config) -> io::Result<Vec<(PathBuf, Role)>> {
    let Repository { top, common, .. } = repository;
    let mut paths: Vec<_> = config
        .files
        .iter()
        .map(|file| (file.clone(), Role::File))
        .collect();
    paths.push((common.join("config"), Role::File));

    let hooks = config
        .get("core.hookspath")
        .map_or_else(|| common.join("hooks"), |it| config.path(top, it));
    let linked = std::fs::read_dir(&hooks)
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path());
    paths.extend(
        linked
            .filter(|hook| hook.is_symlink())
            .map(|hook| (hook, Role::File)),
    );
    match hooks.parent() {
        Some(scripts) if hooks.ends_with(GENERATED) && scripts != top => {
            paths.extend([
                (scripts.to_owned(), Role::Hooks),
                (hooks, Role::GeneratedHooks),
            ]);
        }
        _ => paths.push((hooks, Role::Hooks)),
    }

    let commands = config
        .entries
        .iter()
        .filter(|it| COMMANDS.split_whitespace().any(|key| it.is(key)));
    let words = commands.flat_map(|it| {
        it.value
            .split(|c: char| c.is_whitespace() || "!\"';&|".contains(c))
    });
    let scripts = words
        .map(|word| config.path(top, word))
        .filter(|path| path.is_file());
    paths.extend(scripts.map(|script| (script, Role::File)));

    let submodules = index_file::tracked(repository, config.hash_length(), |_, mode| {
        mode == index_file::GITLINK
    })?;
    let submodules = submodules
        .iter()
        .map(|path| top.join(path.as_path()))
        .filter(|it| it.is_dir());
    paths.extend(submodules.map(|folder| (folder, Role::Submodule)));
    Ok(paths
        .into_iter()
        .map(|(path, role)| (without_dots(&path), role))
        .collect())
}

/// `.git/../file` is the usual way to include a file of the work tree.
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
