//! Makes a branch in the person's repository from a copy's work, with no git on the host.
//!
//! The copy's git commits and packs. It obeys the agent's settings, so a second machine, which has
//! nothing of the agent's, checks that pack and makes the one that is written.

use std::collections::BTreeSet;
use std::io::{self, Seek};
use std::path::Path;

use tokio::io::AsyncSeekExt;

use super::beneath::Beneath;
use super::history::HOST_REF;
use super::ledger::{Kind, Ledger};
use super::path::CheckedPath;
use super::source::MAX_BYTES;
use super::{Changes, PrivateCopy};
use crate::base::failure::{Context, Failure, Result};
use crate::base::lock::FolderLock;
use crate::base::{disk, task};
use crate::link::Link;
use crate::sandbox::workspace::git::refs::{self, BRANCHES, HEAD, Refs};
use crate::sandbox::workspace::git::{Git, Snapshot, index};

const INDEX: &str = "acp-runner/index.branch";
const CHECKOUT: &str = "/tmp/check";

/// The person's name and address are in the copy's settings, if they have any.
const COMMIT: &str = r#"tree=$(git write-tree) || exit
head=$(git rev-parse --quiet --verify HEAD)
if [ "$tree" = "$(git rev-parse --quiet --verify 'HEAD^{tree}')" ]; then echo "$head"; exit; fi
git var GIT_COMMITTER_IDENT >/dev/null 2>&1 ||
  export GIT_AUTHOR_NAME="$1" GIT_AUTHOR_EMAIL="$1@acp-runner.invalid" \
    GIT_COMMITTER_NAME="$1" GIT_COMMITTER_EMAIL="$1@acp-runner.invalid"
git commit-tree --no-gpg-sign ${head:+-p "$head"} -m "$2" "$tree""#;

pub struct Branched {
    pub commits: usize,
    /// Whether files in LFS may be among them, whose contents stay in the copy.
    pub has_lfs: bool,
}

impl PrivateCopy {
    /// The caller has the turn, and has just found `changes`.
    pub async fn branch(&self, name: &str, changes: &Changes) -> Result<Branched> {
        let cannot = || format!("cannot make branch {name}");
        let (full, image) = (format!("{BRANCHES}{name}"), self.git_image().await?);
        let host = self.host_history().await.context(cannot)?;
        let host = host.ok_or_else(|| {
            Failure::new(format!(
                "the copy of {} has no git history of yours",
                self.top().display()
            ))
            .with_hint("`acp-runner diff --patch` prints its changes")
        })?;
        admit(&full, &host)?;

        let locked = self.lock().await?;
        let (ledger, keeper) = (
            locked.ledger().await?,
            self.start_keeper(image.clone(), self.mounts(false)).await?,
        );
        let packed = Box::pin(self.pack(&full, &ledger, changes, &host.refs, &keeper.link)).await;
        keeper.stop().await;
        let Some((tip, pack)) = packed.context(cannot)? else {
            return Err(Failure::new(
                "what is checked out in the copy holds no work that your repository lacks",
            ));
        };
        let keeper = self
            .start_keeper(image, Vec::from_iter(self.history_mount(true)))
            .await?;
        let taken = Box::pin(self.check_and_write(&full, &tip, pack, &keeper.link)).await;
        keeper.stop().await;
        Ok(Branched {
            commits: taken.context(cannot)?,
            has_lfs: host.repository.has_lfs(),
        })
    }

    /// Returns the last commit, and a pack of what the person lacks of it.
    async fn pack(
        &self,
        name: &str,
        ledger: &Ledger,
        changes: &Changes,
        host: &Refs,
        link: &Link,
    ) -> io::Result<Option<(String, tokio::fs::File)>> {
        let git = self.git(link).with_index(INDEX);
        if git.ask(&["check-ref-format", name]).await?.is_none() {
            return Err(io::Error::other("git takes no such name"));
        }
        self.send_history(&git).await?;
        git.script(
            r#"rm -f "$GIT_INDEX_FILE"* && { git read-tree HEAD || git read-tree --empty; }"#,
            &[],
        )
        .await?;

        // The copy has the person's uncommitted edits too, so only the agent's paths are added.
        let committed = git
            .run(
                &[
                    "diff-tree",
                    "-rz",
                    "--name-only",
                    "--merge-base",
                    HOST_REF,
                    HEAD,
                ],
                b"",
            )
            .await;
        let committed = committed
            .inspect_err(|error| tracing::debug!("{error}"))
            .unwrap_or_default();
        let committed = index::names(&committed).filter_map(CheckedPath::parse);
        let own = changes
            .list
            .iter()
            .map(|it| &it.path)
            .chain(ledger.applied.keys());
        let own: BTreeSet<_> = own.cloned().collect();
        let is_gone = |path: &CheckedPath| ledger.in_copy(path).is_none();
        let (gone, mut present): (Vec<_>, Vec<_>) = own.into_iter().partition(is_gone);
        present.extend(committed.filter(|path| gone.binary_search(path).is_err()));
        for (paths, how) in [
            (gone, &["--force-remove"][..]),
            (present, &["--add", "--remove", "--replace"]),
        ] {
            let list: Vec<_> = paths
                .iter()
                .flat_map(|path| [path.bytes(), b"\0"])
                .collect();
            let command = [&["update-index"], how, &["-z", "--stdin"]].concat();
            git.transfer(&command, &list.concat()[..], tokio::io::sink(), 1 << 20)
                .await?;
        }

        let (agent, task) = (self.store.record(), self.store.task());
        let message = task.map_or(format!("Work of {agent}"), |task| {
            format!("{task}: work of {agent}")
        });
        let tip = String::from_utf8_lossy(&git.script(COMMIT, &[agent, &message]).await?)
            .trim()
            .to_owned();
        let objects = list(&git, &["--objects", "--missing=allow-any"], &tip, host).await?;
        if objects.is_empty() {
            return Ok(None);
        }
        let mut pack = tokio::fs::File::from_std(disk::scratch_file(&self.store.home.cache)?);
        git.transfer(
            &["pack-objects", "--quiet", "--stdout"],
            &objects[..],
            &mut pack,
            MAX_BYTES,
        )
        .await?;
        pack.rewind().await?;
        Ok(Some((tip, pack)))
    }

    /// Returns how many commits are new.
    async fn check_and_write(
        &self,
        name: &str,
        tip: &str,
        pack: tokio::fs::File,
        link: &Link,
    ) -> io::Result<usize> {
        let (top, mut files) = (Path::new(CHECKOUT), link.files().await?);
        let git = Git::new(link, &top.join(".git"), top);
        files.make_folder(top).await?;
        files.settle().await?;
        let host = self
            .send_history(&git)
            .await?
            .ok_or_else(|| io::Error::other("your repository has gone"))?;
        let format = if host.config.hash_length() == 32 {
            "sha256"
        } else {
            "sha1"
        };
        git.text(&["init", "--quiet", &format!("--object-format={format}")])
            .await?;
        for (name, content) in host
            .files
            .iter()
            .filter(|(name, it)| *name == "shallow" && !it.is_empty())
        {
            files
                .write(&git.directory.join(name), 0o644, content)
                .await?;
        }
        files.settle().await?;
        git.take_pack(pack, host.config.is_partial()).await?;
        if git.text(&["cat-file", "-t", tip]).await? != "commit" {
            return Err(io::Error::other("the copy's git named no commit"));
        }
        // This fails if anything is missing, and leaves out whatever else the pack held.
        let objects = list(&git, &["--objects"], tip, &host.refs).await?;
        let commits = list(&git, &[], tip, &host.refs).await?;
        let mut id = Vec::new();
        git.transfer(
            &["pack-objects", "--quiet", "pack"],
            &objects[..],
            &mut id,
            1 << 20,
        )
        .await?;
        let id = String::from_utf8_lossy(&id).trim().to_owned();

        let mut parts = Vec::new();
        // Git goes by the index, so that comes last.
        for name in ["pack", "idx"].map(|ending| format!("pack-{id}.{ending}")) {
            let mut part = disk::scratch_file(&self.store.home.cache)?;
            files
                .read_into(&[top.join(&name)], MAX_BYTES, &mut part)
                .await?;
            if !refs::is_id(&id) || part.stream_position()? == 0 {
                return Err(io::Error::other("git made no pack"));
            }
            parts.push((Path::new("objects/pack").join(name), part));
        }
        admit(name, &host).map_err(|failure| io::Error::other(failure.to_string()))?;
        let (name, line) = (name.to_owned(), format!("{tip}\n"));
        let lock = FolderLock::wait(&self.store.home, &host.repository.common).await;
        let lock = lock.map_err(|failure| io::Error::other(failure.to_string()))?;
        task::blocking(move || {
            let mut directory = Beneath::open_locked(&host.repository.common, &lock)?;
            for (path, mut part) in parts {
                part.rewind()
                    .and_then(|()| directory.write(&path, Kind::File, 0o444, &mut part))?;
            }
            directory.write_new(Path::new(&name), line.as_bytes())
        })
        .await?;
        Ok(memchr::memchr_iter(b'\n', &commits).count())
    }
}

/// What `tip` reaches and the person's refs do not.
async fn list(git: &Git, how: &[&str], tip: &str, host: &Refs) -> io::Result<Vec<u8>> {
    if !refs::is_id(tip) {
        return Err(io::Error::other("the copy's git named no commit"));
    }
    let known = host
        .values()
        .filter(|id| refs::is_id(id))
        .flat_map(|id| ["^", id, "\n"]);
    let revisions: String = [tip, "\n"].into_iter().chain(known).collect();
    git.run(
        &[&["rev-list", "--ignore-missing", "--stdin"], how].concat(),
        revisions.as_bytes(),
    )
    .await
}

fn admit(name: &str, host: &Snapshot) -> Result<()> {
    let is_below = |a: &str, b: &str| a.strip_prefix(b).is_some_and(|rest| rest.starts_with('/'));
    let is_in_the_way =
        |other: &&str| *other == name || is_below(other, name) || is_below(name, other);
    let mut taken = host
        .refs
        .keys()
        .map(String::as_str)
        .chain(refs::branch(&host.refs));
    let short = refs::kind_and_name(name).1;
    if !refs::is_name(name) || short.starts_with('-') || short == HEAD {
        Err(Failure::new(format!("git takes no branch named {short}")))
    } else if let Some(other) = taken.find(is_in_the_way) {
        let other = refs::kind_and_name(other).1;
        Err(Failure::new(format!("you have a branch {other} already"))
            .with_hint("choose another name"))
    } else if host.config.get("extensions.refstorage") == Some("reftable") {
        Err(
            Failure::new("only git itself can add a branch to a reftable repository").with_hint(
                "`acp-runner diff --bundle FILE` exports commits, and `diff --patch` the files",
            ),
        )
    } else {
        Ok(())
    }
}
