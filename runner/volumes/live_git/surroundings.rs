//! Gives a session in a subfolder the rest of its repository, as a checkout of the machine's own.
//!
//! That checkout has to agree with the index. Whatever differs there would go into the agent's
//! `git commit -a`, as a change that nobody made.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::git_dir::{CheckedOut, GitDir};
use crate::base::text::{quoted, some_of};
use crate::link::Link;
use crate::workspace::git::{Git, Staging, index};

type Paths = BTreeSet<Vec<u8>>;

/// A machine that cannot write its git directory checks out with a copy of the index here.
const INDEX_FOR_READING: &str = "/tmp/acp-runner-index";

impl GitDir {
    /// Checks out the rest of a repository that begins above the mirrored folder.
    pub async fn check_out_surroundings(&mut self, link: &Link) -> io::Result<()> {
        if self.repository.top.starts_with(&self.mirrored) {
            return Ok(());
        }
        let index = self.baseline()?.index;
        let before = &self.given.surroundings;
        if index == 0 || index != before.index {
            let paths = self.check_out(&self.git(link), &before.paths).await?.into();
            self.given.surroundings = CheckedOut { index, paths };
        }
        Ok(())
    }

    /// Does the same in a machine that has its git directory read-only.
    pub async fn check_out_for_reading(&self, link: &Link) -> io::Result<()> {
        let git = self.git(link).with_index(INDEX_FOR_READING);
        git.script(r#"cp "$GIT_DIR/index" "$GIT_INDEX_FILE" || true"#, &[])
            .await?;
        self.check_out(&git, &Paths::new()).await.map(drop)
    }

    /// Names the files beyond the session's folders that now lag behind the person's index.
    pub(super) fn describe_outside(&self, staging: &Staging) -> Option<String> {
        let top = &self.repository.top;
        let is_outside = |path: &&Path| {
            let mut folders = self.neighbours.iter().chain([&self.mirrored]);
            !folders.any(|folder| top.join(path).starts_with(folder))
        };
        let paths = staging
            .entries
            .keys()
            .map(|path| Path::new(OsStr::from_bytes(path)));
        let names: Vec<_> = paths
            .filter(is_outside)
            .map(|path| quoted(path.display()))
            .collect();
        (!names.is_empty()).then(|| {
            format!(
                "The agent's git has changed files beyond this session's folder, where it \
                 cannot write: {}. Yours are as they were, so a `git commit -a` would take those \
                 changes back. In {}, `git restore PATH` brings one in.",
                some_of(names),
                quoted(top.display())
            )
        })
    }

    async fn check_out(&self, git: &Git, before: &Paths) -> io::Result<Paths> {
        let top = &self.repository.top;
        let folders = self.neighbours.iter().chain([&self.mirrored]);
        let folders = folders.filter_map(|folder| folder.strip_prefix(top).ok());
        match check_out(git, &folders.collect::<Vec<_>>(), before).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Paths::new()),
            paths => paths,
        }
    }
}

struct Surroundings<'a> {
    git: &'a Git,
    /// Pathspecs that leave out the session's folders.
    outside: Vec<String>,
}

/// Checks out all but `folders`, which are given from the top, and returns the tracked paths.
/// `before` is what the last call for this machine returned.
async fn check_out(git: &Git, folders: &[&Path], before: &Paths) -> io::Result<Paths> {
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
        let mut files = self.git.files().await?;
        for path in self.list(&["ls-files", "-z", "--others"]).await? {
            if before.contains(&path) {
                files
                    .discard(&self.git.top.join(OsStr::from_bytes(&path)))
                    .await?;
            }
        }
        files.flush().await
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
