//! A machine's own git directory for one work tree of a live folder.
//!
//! It lives among the runner's data, is mounted over the host's, and borrows the host's objects
//! read-only. So the machine never writes the host's git directory, whatever is renamed in it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::bring_back::{self, Work};
use super::guard::{Identity, identity};
use super::layout::{bind, text};
use super::lfs;
use super::operation::Operation;
use super::stash::Stash;
use crate::base::document::Version1;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::machine_paths::RUN;
use crate::base::{digest, disk, lock, task};
use crate::link::Link;
use crate::sandbox::engine::Engine;
use crate::sandbox::plan::Mount;
use crate::sandbox::workspace::copy::beneath::Beneath;
use crate::sandbox::workspace::git::{self, Baseline, Git, Repository, Snapshot, View, refs};

/// All that is needed to bring the work back with no session.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub version: Version1,
    pub agent: String,
    pub repository: Repository,
    /// Which git directory of the host's this is for. Another repository may later have the same
    /// path.
    pub identity: Option<Identity>,
    /// The object folders that the repository borrows from.
    pub lenders: Vec<PathBuf>,
    /// The record's own image.
    pub image: Option<String>,
    /// Nothing comes back from a read-only workspace.
    pub is_read_only: bool,
}

#[derive(Clone)]
pub struct GitDir {
    pub about: About,
    pub view: View,
    pub home: Home,
    /// The submodules that the machine cannot write a `.git` in.
    pub submodules: Vec<PathBuf>,
    folder: PathBuf,
}

fn all_folders(home: &Home) -> PathBuf {
    home.data.join("git")
}

impl GitDir {
    /// `key` tells apart the machines that must not share one. It stays while the lock is held.
    pub fn open(home: &Home, about: About, view: View, key: &str) -> Result<(Self, File)> {
        let (inode, born) = about.identity.map(|(_, inode, born)| (inode, born)).unzip();
        let own = text(&about.repository.own);
        let name = digest::short([
            key,
            &own,
            &format!("{inode:?} {born:?} {}", about.is_read_only),
        ]);
        let folder = all_folders(home).join(format!("{}-{name}", about.agent));
        let lock = lock::share(&folder)?;
        let git_dir = Self {
            about,
            view,
            home: home.clone(),
            submodules: Vec::new(),
            folder,
        };
        if read_about(&git_dir.folder).as_ref() != Some(&git_dir.about) {
            disk::write_json(&git_dir.folder.join("about.json"), &git_dir.about)?;
        }
        let files = git_dir.files();
        disk::make_folder(&files).context(|| format!("cannot create {}", files.display()))?;
        Ok((git_dir, lock))
    }

    pub fn all(home: &Home) -> Vec<Self> {
        let found = |folder: PathBuf| {
            let view = View {
                user: home.user.clone(),
                is_trusted: false,
                is_copy: false,
                apart: Vec::new(),
            };
            Some(Self {
                about: read_about(&folder)?,
                view,
                home: home.clone(),
                submodules: Vec::new(),
                folder,
            })
        };
        let entries = fs::read_dir(all_folders(home))
            .into_iter()
            .flatten()
            .flatten();
        entries.filter_map(|entry| found(entry.path())).collect()
    }

    /// Keeps machines away, unless one has it already.
    pub fn lock_if_idle(&self) -> Option<File> {
        lock::try_now(&self.folder).ok()?
    }

    pub(super) fn work(&self) -> io::Result<Option<Work>> {
        Work::find(self, &self.baseline()?)
    }

    /// Whether it has commits, refs or stashes that have not come back, or may have.
    pub fn holds_work(&self) -> bool {
        !self.about.is_read_only
            && self
                .work()
                .map_or(true, |work| work.is_some_and(|it| it.has_history()))
    }

    /// The git directory itself, as the host sees it. The host never runs git there.
    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn baseline(&self) -> io::Result<Baseline> {
        Baseline::read(&self.folder.join("baseline.json"))
    }

    /// Whether the host's repository is gone, or another has its place.
    pub fn is_orphan(&self) -> bool {
        let inode = |identity: Option<Identity>| identity.map(|(_, inode, born)| (inode, born));
        inode(identity(&self.about.repository.own)) != inode(self.about.identity)
    }

    fn borrowed(&self, name: &str) -> PathBuf {
        Path::new(RUN)
            .join("git")
            .join(digest::short([text(&self.about.repository.common)]))
            .join(name)
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let Repository { common, own, .. } = &self.about.repository;
        // Git-lfs looks for its files beside a borrowed object folder.
        let stores = ["objects", lfs::OBJECTS].into_iter();
        let stores = stores.filter(|name| {
            common
                .join(name)
                .canonicalize()
                .is_ok_and(|it| it == common.join(name))
        });
        let stores = stores.map(|name| bind(&common.join(name), &self.borrowed(name), true));
        stores
            .chain(self.lender_mounts())
            .chain([bind(&self.files(), own, false)])
            .collect()
    }

    pub fn lender_mounts(&self) -> impl Iterator<Item = Mount> {
        self.about
            .lenders
            .iter()
            .map(|objects| bind(objects, objects, true))
    }

    /// Makes the place where `inner` is mounted, if that is in this one, as a submodule's is.
    pub fn make_room_for(&self, inner: &Self) -> io::Result<()> {
        let below = inner
            .about
            .repository
            .own
            .strip_prefix(&self.about.repository.own);
        let Some(below) = below.ok().filter(|below| *below != "") else {
            return Ok(());
        };
        // A lock also keeps `git worktree prune` from emptying it.
        keep_file(&self.files(), &below.join("locked"), b"")?;
        keep_file(&inner.files(), Path::new("locked"), b"")
    }

    /// Brings the agent's work back and then, if it `follows`, takes the person's in.
    ///
    /// Returns sentences for the person.
    pub async fn exchange(
        &self,
        engine: &Engine,
        link: &Link,
        follows: bool,
    ) -> io::Result<Vec<String>> {
        let this = self.clone();
        let (_lock, mut base, mut notices) = task::blocking(move || this.begin()).await?;
        let Repository { top, own, .. } = &self.about.repository;
        // With no session, the machine has no work tree.
        let git = Git::new(link, own, if follows { top } else { Path::new("/") });
        let mut outcome = Ok(());
        if !self.about.is_read_only {
            outcome = Box::pin(bring_back::run(self, engine, &git, &mut base, &mut notices)).await;
        }
        if follows {
            notices.extend(Box::pin(self.follow(&git, &mut base)).await?);
        }
        match outcome {
            Err(error) if error.kind() != io::ErrorKind::NotFound => notices.push(format!(
                "The agent's work in git has not all come back to {}: {}. It is kept, and tried again at each turn.",
                crate::base::text::quoted(top.display()),
                crate::base::text::quoted(error)
            )),
            _ => {}
        }
        Ok(notices)
    }

    fn begin(&self) -> io::Result<(File, Baseline, Vec<String>)> {
        let lock = lock::block(&self.folder.join("exchange"))
            .map_err(|it| io::Error::other(it.to_string()))?;
        let (mut base, files, mut notices) = (self.baseline()?, self.files(), Vec::new());
        // An emptied directory would look like the deletion of every branch.
        let mut directory = Beneath::open(&files)?;
        let mut has = |name| {
            directory
                .about(Path::new(name))
                .map(|found| found.is_some())
        };
        let is_whole = has(git::SETTINGS)? && has(refs::HEAD)?;
        if !is_whole && !base.files.is_empty() {
            for name in [refs::HEAD, "refs", "logs"].map(|name| files.join(name)) {
                let _ = fs::remove_file(&name).or_else(|_| fs::remove_dir_all(&name));
            }
            base.clear();
            notices.push("The agent wrecked its own git directory, and was given a new one. Yours is untouched.".into());
        }
        let stores = [self.borrowed("objects")]
            .into_iter()
            .chain(self.about.lenders.clone());
        let alternates: String = stores.map(|store| text(&store) + "\n").collect();
        keep_file(
            &files,
            Path::new("objects/info/alternates"),
            alternates.as_bytes(),
        )?;
        Ok((lock, base, notices))
    }

    async fn follow(&self, git: &Git, base: &mut Baseline) -> io::Result<Vec<String>> {
        let this = self.clone();
        let (host, stash, operation) = task::blocking(move || {
            let Repository { common, own, .. } = &this.about.repository;
            let host = Snapshot::take(&this.about.repository, &this.view, own)?;
            let stash = Stash::read(common, host.stash.as_ref())?;
            io::Result::Ok((host, stash, Operation::read(own)?))
        })
        .await?;
        let notices = if host.has_news(base) {
            git::follow(git, &host, base).await?
        } else {
            Vec::new()
        };
        let before = (base.stashes.clone(), base.operation.clone());
        if stash.ids() != base.stashes {
            match stash.carry(&base.stashes, git).await {
                Ok(_) => base.stashes = stash.ids(),
                Err(error) => tracing::debug!("the stash stays out of the machine: {error}"),
            }
        }
        if operation.digest() != base.operation {
            operation.write(&self.files())?;
            base.operation = operation.digest();
        }
        if before != (base.stashes.clone(), base.operation.clone()) {
            base.save().await?;
        }
        Ok(notices)
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.folder)
    }
}

fn read_about(folder: &Path) -> Option<About> {
    serde_json::from_slice(&fs::read(folder.join("about.json")).ok()?).ok()
}

fn keep_file(directory: &Path, path: &Path, content: &[u8]) -> io::Result<()> {
    let mut directory = Beneath::open(directory)?;
    if directory.about(path)?.is_none()
        || directory.read_file(path, 1 << 20).ok().as_deref() != Some(content)
    {
        directory.write_file(path, &mut &content[..])?;
    }
    Ok(())
}
