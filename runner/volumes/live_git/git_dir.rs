//! A machine's own git directory for one work tree of a live folder.
//!
//! On a local engine it borrows the person's objects from a read-only mount. Otherwise it is sent
//! those that it needs.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::base::digest;
use crate::base::home::Home;
use crate::base::machine_paths::RUN;
use crate::engine::plan::Mount;
use crate::link::Link;
use crate::workspace::git::{Baseline, Git, Repository, View, lfs};

/// The file in a git directory's folder on the host that has its [`Baseline`].
pub(super) const BASELINE: &str = "baseline.json";

/// A folder's inode and birth time, which tell it from a later one at the same path.
pub type Identity = (u64, Option<SystemTime>);

/// A git directory in a machine, and the person's repository that it follows.
#[derive(Clone)]
pub struct GitDir {
    pub repository: Repository,
    pub view: View,
    pub home: Home,
    /// Where the machine has it.
    pub directory: PathBuf,
    /// The folder on the host that has its baseline.
    pub state: PathBuf,
    /// The folder that is mirrored. The work tree may begin above or below it.
    pub mirrored: PathBuf,
    /// The machine's other folders, into which no checkout may write.
    pub neighbours: Vec<PathBuf>,
    /// The agent's name, for the person's reflog.
    pub agent: String,
    /// The record's own image.
    pub image: Option<String>,
    /// The trusted object folders that the repository borrows from.
    pub alternates: Vec<PathBuf>,
    /// Whether the machine has [`borrowed_mounts`] for it.
    pub borrows: bool,
    /// Whether the person trusts the repository, so that their own git may be run on it.
    pub is_persons: bool,
    /// Whether the machine gets the person's hooks.
    pub takes_hooks: bool,
    pub given: Delivered,
}

/// What has been written into one machine already, and need not be sent again.
#[derive(Clone, Default)]
pub struct Delivered {
    /// The digest of the hooks.
    pub(super) hooks: Option<String>,
    pub(super) has_alternates: bool,
    pub(super) outer_checkout: CheckedOut,
}

/// The rest of a repository, as it was last checked out in the machine.
#[derive(Clone, Default)]
pub struct CheckedOut {
    /// The stamp that the person's index had.
    pub index: u64,
    pub paths: Arc<BTreeSet<Vec<u8>>>,
}

/// Returns the identity of the folder at `path`, if there is one.
pub fn identity(path: &Path) -> Option<Identity> {
    let stat = path.metadata().ok()?;
    Some((stat.ino(), stat.created().ok()))
}

/// Returns where a machine has a folder of the repository's that it borrows.
pub(super) fn borrowed(repository: &Repository, name: &str) -> PathBuf {
    let place = digest::short([&*repository.common.to_string_lossy()]);
    Path::new(RUN).join("git").join(place).join(name)
}

/// Returns the read-only mounts of a repository's objects, and of those of its `alternates`.
pub fn borrowed_mounts(repository: &Repository, alternates: &[PathBuf]) -> Vec<Mount> {
    let mut mounts = Vec::new();
    // Git-lfs looks for its files beside a borrowed object folder.
    for name in ["objects", lfs::OBJECTS] {
        let folder = repository.common.join(name);
        let is_plain = folder.canonicalize().is_ok_and(|real| real == folder);
        if is_plain {
            mounts.push(Mount::bind(&folder, &borrowed(repository, name), true));
        }
    }
    for alternate in alternates {
        mounts.push(Mount::bind(alternate, alternate, true));
    }
    mounts
}

impl GitDir {
    /// Reads what the two sides had in common at the last exchange.
    pub fn baseline(&self) -> io::Result<Baseline> {
        Baseline::read(&self.state.join(BASELINE))
    }

    /// Returns the machine's git, for this directory.
    pub(super) fn git(&self, link: &Link) -> Git {
        Git::new(link, &self.directory, &self.repository.top)
    }
}
