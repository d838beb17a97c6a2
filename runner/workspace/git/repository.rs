//! Finds a folder's repository, without believing a pointer that anyone could have written.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::ref_files;
use super::refs;
use crate::base::spelling::real_path;
use crate::config::trust::Trust;

const MAX_POINTER: u64 = 1 << 20;
/// Git follows no longer a chain.
const MAX_ALTERNATES: usize = 6;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    /// The folder that holds `.git`.
    pub top: PathBuf,
    /// The git directory that all its worktrees share.
    pub common: PathBuf,
    /// The git directory of this worktree.
    pub own: PathBuf,
}

impl Repository {
    /// Returns the repository that `folder` is in. A repository of the whole home folder does not
    /// count.
    pub fn around(folder: &Path, home: &Path, trust: &Trust) -> Result<Option<Self>, &'static str> {
        Self::top_of(folder, home)
            .map(|top| Self::at(top, trust))
            .transpose()
    }

    pub fn top_of<'a>(folder: &'a Path, home: &Path) -> Option<&'a Path> {
        let mut candidates = folder
            .ancestors()
            .take_while(|top| *top == folder || !home.starts_with(top));
        candidates.find(|top| top.join(".git").symlink_metadata().is_ok())
    }

    /// Returns the repository of `top`, which holds a `.git`.
    pub fn at(top: &Path, trust: &Trust) -> Result<Self, &'static str> {
        let dot_git = top.join(".git");
        if dot_git.is_dir() && !dot_git.is_symlink() {
            return Self {
                top: top.to_owned(),
                own: dot_git.clone(),
                common: dot_git,
            }
            .checked();
        }

        // Anyone who could write the folder wrote this pointer, so its far end must agree with it.
        let own = if dot_git.is_dir() {
            real_path(&dot_git).ok()
        } else {
            follow(&dot_git, "gitdir:")
        };
        let own = own
            .filter(|own| own.join("HEAD").is_file())
            .ok_or("its `.git` does not point at a git directory")?;
        let is_worktree = follow(&own.join("gitdir"), "").is_some_and(|back| back == dot_git);
        let common = own.parent().and_then(Path::parent).filter(|common| {
            is_worktree
                && own.parent() == Some(&common.join("worktrees"))
                && follow(&own.join("commondir"), "").as_deref() == Some(common)
        });
        let common = match common {
            Some(common) => common.to_owned(),
            None if own.starts_with(top)
                || names_work_tree(&own, top)
                || is_trusted_by_name(&own, trust) =>
            {
                own.clone()
            }
            None => {
                return Err(
                    "its `.git` points at a repository that does not point back; `git worktree \
                     repair` or `acp-runner trust` on that git directory mends it",
                );
            }
        };
        Self {
            top: top.to_owned(),
            common,
            own,
        }
        .checked()
    }

    fn checked(self) -> Result<Self, &'static str> {
        let objects = self.common.join("objects");
        let refs = self.common.join("refs");
        let packed_refs = self.common.join("packed-refs");
        let head = self.own.join("HEAD");
        if !objects.is_dir() || !refs.is_dir() || head.symlink_metadata().is_err() {
            Err("its `.git` is not a git directory")
        } else if [objects, refs, packed_refs, head]
            .iter()
            .any(|path| path.is_symlink())
        {
            Err(
                "its git directory is made of links, as the `repo` tool and `git-new-workdir` \
                 make them",
            )
        } else {
            Ok(self)
        }
    }

    /// Returns the object folders that it borrows from, each with whether its repository is
    /// trusted.
    pub fn alternates(&self, trust: &Trust) -> Vec<(PathBuf, bool)> {
        let mut alternates = Vec::new();
        let mut borrowers = vec![self.common.join("objects")];
        while alternates.len() < MAX_ALTERNATES
            && let Some(borrower) = borrowers.pop()
        {
            let listed = read_small(&borrower.join("info/alternates")).unwrap_or_default();
            let lines = listed
                .lines()
                .filter(|line| !line.is_empty() && !line.starts_with('#'));
            for objects in lines.filter_map(|line| real_path(&borrower.join(line)).ok()) {
                let is_trusted = objects.parent().is_some_and(|git_dir| {
                    objects.ends_with("objects")
                        && git_dir.join("HEAD").is_file()
                        && trust.covers(git_dir)
                });
                if is_trusted {
                    borrowers.push(objects.clone());
                }
                alternates.push((objects, is_trusted));
            }
        }
        alternates
    }

    /// Says whether git-lfs has ever stored a file for it.
    pub fn has_lfs(&self) -> bool {
        self.common.join("lfs/objects").is_dir()
    }

    /// Lists the git directories of its linked worktrees.
    fn linked(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.common.join("worktrees"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    }

    /// Returns the branches that the repository's other worktrees have checked out.
    pub fn branches_in_use(&self, is_bare: bool) -> Vec<String> {
        let mut git_dirs: Vec<_> = self.linked().collect();
        if !is_bare {
            git_dirs.push(self.common.clone());
        }
        git_dirs.retain(|git_dir| *git_dir != self.own);
        let heads = git_dirs
            .iter()
            .filter_map(|git_dir| ref_files::head(git_dir).ok()?);
        heads
            .filter_map(|head| Some(head.strip_prefix(refs::SYMBOLIC)?.to_owned()))
            .collect()
    }
}

fn read_small(file: &Path) -> Option<String> {
    if !file.is_file() {
        return None;
    }
    let mut start = fs::File::open(file).ok()?.take(MAX_POINTER);
    let mut text = String::new();
    start.read_to_string(&mut text).ok()?;
    Some(text)
}

/// Returns the path that a one-line file names, relative to its own folder.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_small(file)?;
    real_path(&file.parent()?.join(text.strip_prefix(prefix)?.trim())).ok()
}

/// Says whether `core.worktree` names `top`, as it does in a submodule's git directory.
fn names_work_tree(git_dir: &Path, top: &Path) -> bool {
    let config = read_small(&git_dir.join("config")).unwrap_or_default();
    let named = config
        .parse::<gix_config::File>()
        .ok()
        .and_then(|config| config.string("core.worktree"));
    named.is_some_and(|path| {
        real_path(&git_dir.join(path.to_string())).is_ok_and(|real| real == top)
    })
}

/// Says whether the person trusts this very git directory. A git directory made with
/// `--separate-git-dir` has no way back, so the person must name it.
fn is_trusted_by_name(git_dir: &Path, trust: &Trust) -> bool {
    trust.folders.iter().any(|trusted| trusted.path == git_dir)
}
