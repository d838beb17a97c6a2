//! A machine's own git directory for one work tree of a live folder.
//!
//! It lives among the runner's data, is mounted over the host's, and borrows the host's objects
//! read-only. So the machine never writes the host's git directory, whatever is renamed in it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::guard::{Identity, identity};
use super::layout::{bind, text};
use crate::base::document::Version1;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::machine_paths::RUN;
use crate::base::{digest, disk, lock};
use crate::sandbox::plan::Mount;
use crate::workspace::fs::DirHandle;
use crate::workspace::git::refs::RefDeltas;
use crate::workspace::git::{Baseline, Repository, View, lfs};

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
    /// The person's refs that the agent's work has moved, until a turn takes them for its own.
    pub moved_refs: Arc<Mutex<RefDeltas>>,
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
            moved_refs: Arc::default(),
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
                moved_refs: Arc::default(),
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

    pub(super) fn borrowed(&self, name: &str) -> PathBuf {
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

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.folder)
    }
}

fn read_about(folder: &Path) -> Option<About> {
    serde_json::from_slice(&fs::read(folder.join("about.json")).ok()?).ok()
}

pub(super) fn keep_file(directory: &Path, path: &Path, content: &[u8]) -> io::Result<()> {
    let mut directory = DirHandle::open(directory)?;
    if directory.stat(path)?.is_none()
        || directory.read_file(path, 1 << 20).ok().as_deref() != Some(content)
    {
        directory.write_file(path, &mut &content[..])?;
    }
    Ok(())
}
