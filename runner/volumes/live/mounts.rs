//! Decides what of a live folder is mounted and not mirrored. Only `machine.mount` is writable.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::git_dirs;
use crate::base::data_file::DataFile;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::{Home, resolve_existing};
use crate::base::{digest, disk, task};
use crate::config::trust::Trust;
use crate::engine::plan::Mount;
use crate::volumes::Handle;
use crate::volumes::live_git::{Identity, borrowed_mounts, identity};
use crate::workspace::fs::RelPath;
use crate::workspace::history::{Stage, State};
use crate::workspace::worktree::{self, FolderInfo, HostWorktree};

/// Each mount slows a machine's start. Bulk past this is left out, and objects are sent.
const MAX_MOUNTS: usize = 100;

#[derive(Default)]
pub struct LiveMounts {
    pub binds: Vec<Mount>,
    /// The paths of the folder that are mounted.
    pub paths: BTreeSet<RelPath>,
    /// The paths that were bulk, and are so no longer.
    pub former_bulk: BTreeSet<RelPath>,
    /// The object folders that are mounted.
    pub borrowed: BTreeMap<PathBuf, Identity>,
    /// The folders of the volume that have not been given to the machine's user yet.
    pub to_give: BTreeSet<RelPath>,
    /// The machine's other folders.
    pub neighbours: Vec<PathBuf>,
}

fn unshared_marker(home: &Home, top: &Path) -> PathBuf {
    let name = digest::short([&*top.to_string_lossy()]);
    home.cache.join("unshared").join(name)
}

/// Notes that the engine cannot see this folder, so that its git's objects are sent from now on.
/// Returns false if that was known.
pub fn note_unshared(home: &Home, top: &Path) -> bool {
    let marker = unshared_marker(home, top);
    !marker.exists() && disk::write_quickly(&marker, b"").is_ok()
}

impl Handle {
    /// Returns this handle of a live workspace with the mounts that it needs now.
    pub(in crate::volumes) async fn with_mounts(self, neighbours: Vec<PathBuf>) -> Result<Self> {
        let cannot = format!("cannot mirror {}", self.top().display());
        let planned = task::blocking(move || {
            let mounts = LiveMounts {
                neighbours,
                ..self.plan_mounts()?
            };
            io::Result::Ok(Self {
                live: mounts.into(),
                ..self
            })
        });
        planned.await.context(|| cannot)
    }

    pub(super) fn is_on_local_engine(&self) -> bool {
        let volume = self.volume.as_ref();
        volume.is_some_and(|(engine, _)| !engine.is_remote())
    }

    /// Returns the paths that `machine.mount` names.
    pub(super) fn shared_paths(&self) -> Result<BTreeSet<RelPath>> {
        let agent = self.agent()?;
        let named = agent.machine.mount.iter();
        let paths = named.filter_map(|path| RelPath::below(self.top(), &self.top().join(&path.0)));
        Ok(paths.collect())
    }

    fn plan_mounts(&self) -> io::Result<LiveMounts> {
        let folder_info = Rc::new(self.folder_info()?);
        let state = self.stored.read_state()?;
        let mut mounts = LiveMounts::default();
        for path in self.shared_paths()? {
            mounts.add_shared(path, &folder_info, self.is_on_local_engine())?;
        }
        let mut folder = HostWorktree::open(folder_info.clone(), self.home(), None)?;
        for path in &state.live.bulk {
            if path.is_within_any(&mounts.paths)
                || !worktree::is_bulk(&mut folder, &folder_info, path)?
            {
                mounts.former_bulk.insert(path.clone());
            } else if self.is_on_local_engine() && mounts.binds.len() < MAX_MOUNTS {
                mounts.add(path.clone(), &folder_info, true);
            }
        }
        // Only reachable objects enter a machine that is not trusted.
        let can_borrow = self.engine()?.mounts_reliably() && !self.stored.about.is_untrusted;
        if can_borrow && !unshared_marker(self.home(), self.top()).exists() {
            mounts.add_objects(&folder_info, &state, &Trust::read(self.home())?);
        }

        let inner = mounts.paths.iter().chain(&folder_info.private);
        mounts.to_give = inner.flat_map(RelPath::parents).collect();
        mounts
            .to_give
            .retain(|folder| !state.live.given.contains(folder));
        if state.stage == Stage::Filling {
            mounts.to_give.insert(RelPath::default());
        }
        Ok(mounts)
    }
}

impl LiveMounts {
    fn add(&mut self, path: RelPath, folder_info: &FolderInfo, is_read_only: bool) {
        let absolute = folder_info.top.join(path.as_path());
        self.binds
            .push(Mount::bind(&absolute, &absolute, is_read_only));
        self.paths.insert(path);
    }

    fn add_shared(
        &mut self,
        path: RelPath,
        folder_info: &FolderInfo,
        is_local: bool,
    ) -> Result<()> {
        let absolute = folder_info.top.join(path.as_path());
        let obstacle = if !is_local {
            Some("the engine is on another computer")
        } else if folder_info.leads_to_hidden(&path) {
            Some("it overlaps a hidden or private path")
        } else if resolve_existing(&absolute) != absolute || absolute.is_symlink() {
            Some("a link leads to it")
        } else if absolute.join(".git").symlink_metadata().is_ok() {
            Some("it is a repository, whose settings your git obeys")
        } else {
            None
        };
        if let Some(why) = obstacle {
            return Err(Failure::new(format!(
                "`machine.mount` cannot mount {path}: {why}"
            )));
        }
        if !absolute.exists() {
            std::fs::create_dir_all(&absolute)
                .context(|| format!("cannot create {}", absolute.display()))?;
        }
        self.add(path, folder_info, false);
        Ok(())
    }

    fn add_objects(&mut self, folder_info: &FolderInfo, state: &State, trust: &Trust) {
        let found = git_dirs::repositories(folder_info, &state.live.repositories, trust, true);
        for repository in found.into_values().flatten().take(MAX_MOUNTS) {
            let objects = repository.common.join("objects");
            let Some(identity) = identity(&objects) else {
                continue;
            };
            let mut alternates = git_dirs::trusted_alternates(&repository, trust);
            // A lender in the folder has a git directory in the machine too.
            alternates.retain(|alternate| !alternate.starts_with(&folder_info.top));
            for mount in borrowed_mounts(&repository, &alternates) {
                if !self.binds.contains(&mount) {
                    self.binds.push(mount);
                }
            }
            self.borrowed.insert(objects, identity);
        }
    }
}
