//! Notices when a barrier in a live folder has lapsed.
//!
//! A mount belongs to one file or folder, not to its name. When the host puts another under that
//! name, the machine sees the new one, and a running container cannot be given a new mount.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::finder::Area;
use super::programs::{self, Role};
use crate::base::home::resolve_existing;
use crate::workspace::git::{Config, Repository, View};

/// How often paths are checked, since some disks send no events and a host may run out of watchers.
const POLL: Duration = Duration::from_secs(1);

/// Tells one file from another that later has its name, and even its inode.
pub type Identity = (u64, u64, Option<SystemTime>);

pub fn identity(path: &Path) -> Option<Identity> {
    path.metadata()
        .ok()
        .map(|it| (it.dev(), it.ino(), it.created().ok()))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Barrier {
    Hidden,
    Private,
    /// Private too, but only for convenience, which is not worth ending a turn for.
    Environment,
    /// The machine must not write it, since the host's git obeys it.
    Git,
}

#[derive(Debug)]
struct Guard {
    path: PathBuf,
    barrier: Barrier,
    was: Option<Identity>,
}

/// A repository whose settings or index may come to name more programs.
struct Watched {
    repository: Repository,
    view: View,
    versions: [Option<(Identity, SystemTime)>; 2],
}

pub struct Guards {
    area: Area,
    all: Vec<Guard>,
    repositories: Vec<Watched>,
    /// Where the host's git finds programs, as far as the machine's mounts know.
    programs: BTreeSet<PathBuf>,
}

impl Watched {
    fn versions(repository: &Repository) -> [Option<(Identity, SystemTime)>; 2] {
        let files = [
            repository.common.join("config"),
            repository.own.join("index"),
        ];
        files.map(|file| Some((identity(&file)?, file.metadata().ok()?.modified().ok()?)))
    }
}

impl Guards {
    pub fn new(area: Area) -> Self {
        Self {
            area,
            all: Vec::new(),
            repositories: Vec::new(),
            programs: BTreeSet::new(),
        }
    }

    /// Must be called before the machine starts, so that no change can come in between unseen.
    pub fn add(&mut self, path: &Path, barrier: Barrier) {
        self.all.push(Guard {
            path: path.to_owned(),
            barrier,
            was: identity(path),
        });
    }

    /// What the repository's git runs from the area, other than from a git directory. From now on
    /// anything more counts as a lapse.
    pub fn programs_of(
        &mut self,
        repository: &Repository,
        view: &View,
    ) -> std::io::Result<Vec<(PathBuf, Role)>> {
        let versions = Watched::versions(repository);
        self.repositories.push(Watched {
            repository: repository.clone(),
            view: view.clone(),
            versions,
        });
        let programs = programs_in(&self.area, repository, view)?;
        self.programs
            .extend(programs.iter().map(|(path, _)| path.clone()));
        Ok(programs)
    }

    /// Changes whenever a machine that was started earlier would have lapsed.
    pub fn digest(&self) -> String {
        format!("{:?}", self.all)
    }

    /// Why the machine must stop, if it must.
    pub fn lapse(&mut self, is_idle: bool) -> Option<String> {
        for Guard { path, barrier, was } in &self.all {
            let now = identity(path);
            let is_seen = || {
                self.area
                    .folders
                    .iter()
                    .any(|it| resolve_existing(path).starts_with(it))
            };
            let how = if now.is_none() {
                "removed"
            } else if was.is_none() {
                "created"
            } else {
                "replaced"
            };
            let danger = match barrier {
                _ if now == *was => continue,
                Barrier::Hidden if now.is_none() || !is_seen() => continue,
                Barrier::Hidden => "it is hidden",
                Barrier::Environment if !is_idle => continue,
                Barrier::Private | Barrier::Environment => "the machine has its own",
                Barrier::Git => "your git obeys it",
            };
            return Some(format!("{} was {how}, and {danger}", path.display()));
        }
        for watched in &mut self.repositories {
            let versions = Watched::versions(&watched.repository);
            if std::mem::replace(&mut watched.versions, versions) == versions {
                continue;
            }
            // A file that is being written cannot be read, and is looked at again once it is whole.
            let programs =
                programs_in(&self.area, &watched.repository, &watched.view).unwrap_or_default();
            if let Some((path, _)) = programs
                .iter()
                .find(|(path, _)| !self.programs.contains(path))
            {
                return Some(format!("your git has come to obey {}", path.display()));
            }
        }
        None
    }

    /// Tells when [`Guards::lapse`] may have a new answer.
    pub fn events(&self) -> FileEvents {
        let parents = self
            .all
            .iter()
            .flat_map(|guard| guard.path.ancestors().skip(1));
        let is_inside = |path: &&Path| self.area.folders.iter().any(|it| path.starts_with(it));
        let directories = self
            .repositories
            .iter()
            .map(|it| it.repository.common.as_path());
        let folders: BTreeSet<_> = parents.filter(is_inside).chain(directories).collect();
        let changed = Arc::new(Notify::new());
        let ring = changed.clone();
        let kinds = EventKindMask::CREATE | EventKindMask::REMOVE | EventKindMask::MODIFY_NAME;
        let config = notify::Config::default().with_event_kinds(kinds);
        let mut watcher = (!folders.is_empty())
            .then(|| RecommendedWatcher::new(move |_| ring.notify_one(), config))
            .transpose()
            .inspect_err(|error| {
                tracing::warn!("the folder is checked only once a second: {error}")
            })
            .unwrap_or_default();
        for folder in folders {
            // One that is not there yet is covered by the polling.
            let _ = watcher
                .as_mut()
                .map(|it| it.watch(folder, RecursiveMode::NonRecursive));
        }
        FileEvents {
            changed,
            _watcher: watcher,
        }
    }
}

fn programs_in(
    area: &Area,
    repository: &Repository,
    view: &View,
) -> std::io::Result<Vec<(PathBuf, Role)>> {
    // Includes are followed whatever the trust, since the host's git follows them.
    let config = Config::read(&view.user, Some(repository), true)?;
    let mut programs = programs::of(repository, &config)?;
    programs.retain(|(path, _)| {
        let is_writable = |path: &Path| {
            area.holds(path)
                && !path.starts_with(&repository.common)
                && !path.iter().any(|it| it == ".git")
        };
        is_writable(&resolve_existing(path)) || is_writable(path)
    });
    Ok(programs)
}

pub struct FileEvents {
    changed: Arc<Notify>,
    _watcher: Option<RecommendedWatcher>,
}

impl FileEvents {
    pub async fn next(&self) {
        let _ = tokio::time::timeout(POLL, self.changed.notified()).await;
    }
}
