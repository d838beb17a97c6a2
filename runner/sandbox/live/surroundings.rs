//! Gives a session in a subfolder the rest of its repository, as a checkout of the machine's own.
//!
//! That checkout has to agree with the index. Whatever differs there would go into the agent's
//! `git commit -a`, as a change that nobody made.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::workspace::git::{Git, index};

pub type Paths = BTreeSet<Vec<u8>>;

struct Surroundings<'a> {
    git: &'a Git,
    /// Pathspecs that leave out the session's folders.
    outside: Vec<String>,
}

/// Checks out all but `folders`, which are given from the top, and returns the tracked paths.
/// `before` is what the last call for this machine returned.
pub async fn check_out(git: &Git, folders: &[&Path], before: &Paths) -> io::Result<Paths> {
    let outside = folders
        .iter()
        .map(|folder| format!(":(exclude,literal){}", folder.display()));
    let surroundings = Surroundings {
        git,
        outside: outside.collect(),
    };
    surroundings.remove_untracked(before).await?;

    let listing = surroundings.list(&["ls-files", "-z", "-v"]).await?;
    let tagged = || {
        listing
            .iter()
            .filter_map(|line| Some((*line.first()?, line.get(2..)?)))
    };
    let with_tag = |wanted| {
        tagged()
            .filter(move |(tag, _)| *tag == wanted)
            .map(|(_, path)| path)
    };
    git.update_index("--no-assume-unchanged", &joined(with_tag(b'h')))
        .await?;
    surroundings.write_differing().await?;
    for path in with_tag(b'M').collect::<BTreeSet<_>>() {
        surroundings
            .write_conflict(&String::from_utf8_lossy(path))
            .await?;
    }

    // Some cannot be made to agree, as a file that a partial clone lacks or `git add -N` announced.
    git.update_index("--assume-unchanged", &surroundings.differing().await?)
        .await?;
    Ok(tagged().map(|(_, path)| path.to_vec()).collect())
}

fn joined<'a>(paths: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    paths
        .flat_map(|path| [path, b"\0"])
        .flatten()
        .copied()
        .collect()
}

impl Surroundings<'_> {
    async fn list(&self, command: &[&str]) -> io::Result<Vec<Vec<u8>>> {
        let outside: Vec<_> = self.outside.iter().map(String::as_str).collect();
        let listing = self
            .git
            .run(&[command, &["--"], &outside].concat(), b"")
            .await?;
        Ok(index::names(&listing).map(<[u8]>::to_vec).collect())
    }

    /// Returns the files that are not as the index has them, but for those in conflict.
    async fn differing(&self) -> io::Result<Vec<u8>> {
        self.git
            .ask(&[
                "update-index",
                "-q",
                "--unmerged",
                "--ignore-submodules",
                "--refresh",
            ])
            .await?;
        // A submodule that is missing counts, whatever the settings say.
        let submodules = "--ignore-submodules=dirty";
        let command = [
            "diff-files",
            "-z",
            "-0",
            "--name-only",
            "--diff-filter=u",
            submodules,
        ];
        let paths = self.list(&command).await?;
        Ok(joined(paths.iter().map(Vec::as_slice)))
    }

    /// Removes the files that the person has stopped tracking, which `git add -A` would bring back.
    async fn remove_untracked(&self, before: &Paths) -> io::Result<()> {
        if before.is_empty() {
            return Ok(());
        }
        let mut files = self.git.link.files().await?;
        for path in self.list(&["ls-files", "-z", "--others"]).await? {
            if before.contains(&path) {
                files
                    .discard(&self.git.top.join(OsStr::from_bytes(&path)))
                    .await?;
            }
        }
        files.settle().await
    }

    async fn write_differing(&self) -> io::Result<()> {
        let command = [
            "checkout-index",
            "--force",
            "--index",
            "--quiet",
            "-z",
            "--stdin",
        ];
        match self.git.run(&command, &self.differing().await?).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => tracing::debug!("{error}"),
            written => drop(written?),
        }
        Ok(())
    }

    /// Writes a file in conflict as a merge leaves it: with markers, or the side that exists.
    async fn write_conflict(&self, path: &str) -> io::Result<()> {
        let path = format!(":(literal){path}");
        for side in ["--merge", "--ours", "--theirs"] {
            if self
                .git
                .ask(&["checkout", "--quiet", side, "--", &path])
                .await?
                .is_some()
            {
                break;
            }
        }
        Ok(())
    }
}
