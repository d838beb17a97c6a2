//! Gives a session in a subfolder the rest of its repository, as a checkout of the machine's own.
//!
//! That checkout has to agree with the index. Whatever differs there would go into the agent's
//! `git commit -a`, as a change that nobody made.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git_dir::{CheckedOut, GitDir};
use crate::base::text::{quoted, some_of};
use crate::link::Link;
use crate::workspace::git::{Git, Staging, index};

type Paths = BTreeSet<Vec<u8>>;

/// The copy of the index with which a machine checks out if it cannot write its git directory.
const INDEX_FOR_READING: &str = "/tmp/acp-runner-index";
/// The tag with which `git ls-files -v` marks a file that is assumed to be unchanged.
const ASSUMED_UNCHANGED: u8 = b'h';
/// Its tag for a file in conflict.
const UNMERGED: u8 = b'M';

impl GitDir {
    /// Checks out the rest of a repository that begins above the mirrored folder.
    pub async fn check_out_outer(&mut self, link: &Link) -> io::Result<()> {
        if self.repository.top.starts_with(&self.mirrored) {
            return Ok(());
        }
        let index = self.baseline()?.index;
        let previous = &self.given.outer_checkout;
        if index == 0 || index != previous.index {
            let paths = self
                .check_out(&self.git(link), &previous.paths)
                .await?
                .into();
            self.given.outer_checkout = CheckedOut { index, paths };
        }
        Ok(())
    }

    /// Checks out the rest of the repository in a machine that has its git directory read-only.
    pub async fn check_out_for_reading(&self, link: &Link) -> io::Result<()> {
        let git = self.git(link).with_index(INDEX_FOR_READING);
        git.script(r#"cp "$GIT_DIR/index" "$GIT_INDEX_FILE" || true"#, &[])
            .await?;
        self.check_out(&git, &Paths::new()).await.map(drop)
    }

    /// Names the files beyond the session's folders that now lag behind the person's index.
    pub(super) fn describe_outside(&self, staging: &Staging) -> Option<String> {
        let top = &self.repository.top;
        let mut names = Vec::new();
        for path in staging.entries.keys() {
            let path = Path::new(OsStr::from_bytes(path));
            let absolute = top.join(path);
            if !self
                .session_folders()
                .any(|folder| absolute.starts_with(folder))
            {
                names.push(quoted(path.display()));
            }
        }
        if names.is_empty() {
            return None;
        }
        Some(format!(
            "The agent's git has changed files beyond this session's folder, where it cannot \
             write: {}. Yours are as they were, so a `git commit -a` would take those changes \
             back. In {}, `git restore PATH` brings one in.",
            some_of(names),
            quoted(top.display())
        ))
    }

    fn session_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.neighbours.iter().chain([&self.mirrored])
    }

    /// Checks out all but the session's folders, and returns the tracked paths.
    ///
    /// `previous` is what the last call for this machine returned.
    async fn check_out(&self, git: &Git, previous: &Paths) -> io::Result<Paths> {
        let exclusions = self
            .session_folders()
            .filter_map(|folder| folder.strip_prefix(&self.repository.top).ok())
            .map(|folder| format!(":(exclude,literal){}", folder.display()))
            .collect();
        let checkout = OuterCheckout { git, exclusions };
        match checkout.update(previous).await {
            // The machine has no git.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Paths::new()),
            paths => paths,
        }
    }
}

/// The part of a machine's work tree that is outside the session's folders.
struct OuterCheckout<'a> {
    git: &'a Git,
    /// Pathspecs that leave out the session's folders.
    exclusions: Vec<String>,
}

/// Joins paths for git's `-z`, with a zero byte after each.
fn nul_terminated(paths: &[Vec<u8>]) -> Vec<u8> {
    let mut joined = Vec::new();
    for path in paths {
        joined.extend(path);
        joined.push(0);
    }
    joined
}

impl OuterCheckout<'_> {
    /// Makes the files agree with the index, and returns the tracked paths.
    async fn update(&self, previous: &Paths) -> io::Result<Paths> {
        self.remove_untracked(previous).await?;

        let mut tracked = Paths::new();
        let mut assumed_unchanged = Vec::new();
        let mut unmerged = Paths::new();
        for line in self.list(&["ls-files", "-z", "-v"]).await? {
            let [tag, _, path @ ..] = &line[..] else {
                continue;
            };
            if *tag == ASSUMED_UNCHANGED {
                assumed_unchanged.push(path.to_vec());
            } else if *tag == UNMERGED {
                unmerged.insert(path.to_vec());
            }
            tracked.insert(path.to_vec());
        }

        let flagged = nul_terminated(&assumed_unchanged);
        self.git
            .update_index("--no-assume-unchanged", &flagged)
            .await?;
        self.write_differing().await?;
        for path in &unmerged {
            self.write_conflict(&String::from_utf8_lossy(path)).await?;
        }

        // Some cannot be made to agree, as a file that a partial clone lacks or `git add -N`
        // announced.
        let still_differing = self.differing().await?;
        self.git
            .update_index("--assume-unchanged", &still_differing)
            .await?;
        Ok(tracked)
    }

    /// Runs a command of git's that lists paths, for all but the session's folders.
    async fn list(&self, command: &[&str]) -> io::Result<Vec<Vec<u8>>> {
        let mut args = command.to_vec();
        args.push("--");
        args.extend(self.exclusions.iter().map(String::as_str));
        let listing = self.git.run(&args, b"").await?;
        Ok(index::names(&listing).map(<[u8]>::to_vec).collect())
    }

    /// Returns the files that are not as the index has them, but for those in conflict. Each ends
    /// in a zero byte.
    async fn differing(&self) -> io::Result<Vec<u8>> {
        let refresh = [
            "update-index",
            "-q",
            "--unmerged",
            "--ignore-submodules",
            "--refresh",
        ];
        self.git.ask(&refresh).await?;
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
        Ok(nul_terminated(&paths))
    }

    /// Removes the files that the person has stopped tracking, which `git add -A` would bring back.
    async fn remove_untracked(&self, previous: &Paths) -> io::Result<()> {
        if previous.is_empty() {
            return Ok(());
        }
        let mut files = self.git.files().await?;
        for path in self.list(&["ls-files", "-z", "--others"]).await? {
            if previous.contains(&path) {
                let file = self.git.top.join(OsStr::from_bytes(&path));
                files.discard(&file).await?;
            }
        }
        files.flush().await
    }

    /// Writes each differing file as the index has it, as far as git can.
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
            let command = ["checkout", "--quiet", side, "--", &path];
            if self.git.ask(&command).await?.is_some() {
                break;
            }
        }
        Ok(())
    }
}
