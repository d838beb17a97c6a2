//! Finds the submodules that the person has checked out, to any depth.

use std::io;
use std::path::Path;

use super::refs::HEAD;
use super::{Carried, Config, Repository, View, index_file, ref_files};
use crate::base::text::quoted;
use crate::config::trust::Trust;
use crate::workspace::fs::RelPath;

/// Chromium has about 250.
const MAX_SUBMODULES: usize = 1000;
/// This folder of a git directory has those of its submodules.
const MODULES: &str = "modules";

/// A submodule whose history goes into a copy.
pub struct Submodule {
    /// Its path in the folder.
    pub path: String,
    /// The path of its git directory in the copy's own, where git itself would put it.
    pub directory: String,
    pub carried: Carried,
}

/// The submodules of one folder.
#[derive(Default)]
pub struct Submodules {
    /// Each comes after the one that it is in.
    pub carried: Vec<Submodule>,
    /// Those of which a copy has only the files, each with the reason.
    pub without_git: Vec<(RelPath, &'static str)>,
}

impl Submodules {
    /// Finds those at any depth in `folder`, which is in the repository `outer`.
    pub fn find(outer: &Carried, folder: &Path, trust: &Trust) -> io::Result<Self> {
        let mut found = Self::default();
        found.add_those_of(outer, Path::new(""), folder, trust)?;
        Ok(found)
    }

    /// Adds the submodules of `outer`, whose git directory is at `directory` in the copy's.
    fn add_those_of(
        &mut self,
        outer: &Carried,
        directory: &Path,
        folder: &Path,
        trust: &Trust,
    ) -> io::Result<()> {
        for gitlink in checked_out(outer)? {
            let top = outer.repository.top.join(gitlink.as_path());
            let Some(path) = RelPath::below(folder, &top) else {
                continue;
            };
            let carried = match open(&top, outer, trust) {
                Ok(carried) => carried,
                Err(why) => {
                    self.without_git.push((path, why));
                    continue;
                }
            };
            let modules = outer.repository.own.join(MODULES);
            let name = RelPath::below(&modules, &carried.repository.own).unwrap_or(gitlink);
            let own_directory = directory.join(MODULES).join(name.as_path());
            match self.admit(&path, &own_directory, &carried) {
                Ok(()) => self.add_those_of(&carried, &own_directory, folder, trust)?,
                Err(why) => self.without_git.push((path, why)),
            }
        }
        Ok(())
    }

    fn admit(
        &mut self,
        path: &RelPath,
        directory: &Path,
        carried: &Carried,
    ) -> Result<(), &'static str> {
        let (Some(path), Some(directory)) = (path.as_path().to_str(), directory.to_str()) else {
            return Err("its name is not UTF-8");
        };
        if self.carried.len() == MAX_SUBMODULES {
            return Err("the folder has more than 1,000 submodules");
        }
        if self
            .carried
            .iter()
            .any(|other| other.directory == directory)
        {
            return Err("another submodule has its name");
        }
        self.carried.push(Submodule {
            path: path.to_owned(),
            directory: directory.to_owned(),
            carried: carried.clone(),
        });
        Ok(())
    }

    /// Returns sentences on where git in them differs from the person's.
    pub fn limits(&self) -> Vec<String> {
        let mut limits = Vec::new();
        for Submodule { path, carried, .. } in &self.carried {
            let own = carried.limits().unwrap_or_default();
            limits.extend(own.iter().map(|limit| about(path, limit)));
        }
        for (path, why) in &self.without_git {
            let path = quoted(path);
            limits.push(format!(
                "Git has no history in the submodule {path}: {why}."
            ));
        }
        limits
    }
}

/// Makes a sentence about a repository one about the submodule at `path`.
pub(super) fn about(path: &str, sentence: &str) -> String {
    format!("Submodule {}: {sentence}", quoted(path))
}

/// Lists the submodules in the index that have a `.git`, and are neither hidden nor behind a link.
fn checked_out(outer: &Carried) -> io::Result<Vec<RelPath>> {
    let repository = &outer.repository;
    if !repository.top.join(".gitmodules").exists() {
        return Ok(Vec::new());
    }
    let is_in_sight = |top: &Path| {
        top.join(".git").symlink_metadata().is_ok()
            && top.canonicalize().is_ok_and(|real| real == top)
            && !outer
                .view
                .excluded
                .iter()
                .any(|excluded| top.starts_with(excluded))
    };
    let mut paths = index_file::tracked(repository, outer.hash_length, |path, mode| {
        mode == index_file::GITLINK && is_in_sight(&repository.top.join(path.as_path()))
    })?;
    // One that is in conflict has an entry for each side.
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// Opens the submodule of `outer` at `top`, or says why a copy cannot have its history.
fn open(top: &Path, outer: &Carried, trust: &Trust) -> Result<Carried, &'static str> {
    let repository = Repository::at(top, trust)?;
    // A stranger's pointer must not reach a git directory that is trusted for another folder.
    let places = [&outer.repository.common, &outer.repository.top];
    if !places
        .iter()
        .any(|place| repository.common.starts_with(place))
    {
        return Err("its git directory is outside the repository");
    }
    let view = View {
        is_trusted: trust.covers(top),
        ..outer.view.clone()
    };
    let config = Config::read(&view.user, Some(&repository), view.is_trusted)
        .map_err(|_| "its git settings cannot be read")?;
    let refs = ref_files::read(&repository.common, &repository.own).unwrap_or_default();
    let carried = Carried {
        repository,
        view,
        hash_length: config.hash_length(),
        prefix: RelPath::default(),
    };
    if carried.borrows_objects() {
        Err("it borrows objects from another repository")
    } else if !refs.contains_key(HEAD) {
        Err("its git directory cannot be read")
    } else {
        Ok(carried)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::git::testing::Sandbox;

    /// Has `lib` under the name `named`, and `lib/deep` in that.
    const NESTED: &str = "new() { git init -q $1; git -C $1 commit -qm first --allow-empty; }
        add() { git -c protocol.file.allow=always submodule -q add $@; git commit -qm module; }
        new ../deep; new ../library; new ../private; new .
        (cd ../library; add ../deep deep)
        add --name named ../library lib
        git -c protocol.file.allow=always submodule -q update --init --recursive";

    fn find(sandbox: &Sandbox, carried: &Carried) -> (Vec<String>, Vec<String>) {
        let found = Submodules::find(carried, &sandbox.top(), &Trust::default()).unwrap();
        let place = |module: &Submodule| format!("{} {}", module.path, module.directory);
        (found.carried.iter().map(place).collect(), found.limits())
    }

    #[test]
    fn each_submodule_gets_the_git_directory_that_git_would_give_it() {
        let sandbox = Sandbox::new();
        sandbox.sh(NESTED);
        let (places, limits) = find(&sandbox, &sandbox.carried());
        assert_eq!(
            places,
            ["lib modules/named", "lib/deep modules/named/modules/deep"]
        );
        assert_eq!(limits, [""; 0]);
    }

    #[test]
    fn a_hidden_submodule_stays_out() {
        let sandbox = Sandbox::new();
        sandbox.sh(NESTED);
        let mut carried = sandbox.carried();
        carried.view.excluded.push(sandbox.top().join("lib/deep"));
        assert_eq!(find(&sandbox, &carried).0, ["lib modules/named"]);
    }

    #[test]
    fn no_pointer_or_link_brings_in_another_repository() {
        let ways = [
            ("echo 'gitdir: ../../private/.git' > lib/.git", 1),
            ("rm lib/.git; ln -s ../../private/.git lib/.git", 1),
            (
                "echo $PWD/../private/.git/objects > .git/modules/named/objects/info/alternates",
                1,
            ),
            (
                "git -C ../private config core.worktree $PWD/lib
                echo 'gitdir: ../../private/.git' > lib/.git",
                1,
            ),
            ("rm -r lib; ln -s ../private lib", 0),
        ];
        for (way, sentences) in ways {
            let sandbox = Sandbox::new();
            sandbox.sh(NESTED);
            sandbox.sh(way);
            let (places, limits) = find(&sandbox, &sandbox.carried());
            assert_eq!((places.len(), limits.len()), (0, sentences), "{way}");
        }
    }
}
