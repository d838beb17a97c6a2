//! Decides what is mounted over a live folder, and notes each barrier for the guards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use super::finder::{Area, Kind};
use super::git_dir::{About, GitDir};
use super::guard::{Barrier, Guards, identity};
use super::layout::{Layout, bind, text};
use super::mount_point;
use super::programs::Role;
use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::{Home, resolve_existing};
use crate::base::text::{quoted, some_of};
use crate::config::record::Agent;
use crate::config::trust::Trust;
use crate::sandbox::folders::Folders;
use crate::workspace::git::{Config, Repository, Snapshot, View};

/// Chromium has about 250 submodules.
const MAX_REPOSITORIES: usize = 1000;

pub struct Plan<'a> {
    folders: &'a Folders,
    agent: &'a Agent,
    environments: Vec<PathBuf>,
    home: &'a Home,
    trust: Trust,
    pub area: Area,
    pub layout: Layout,
    pub guards: Guards,
    pub git_dirs: Vec<GitDir>,
    /// They keep the git directories and the mount points from being tidied away.
    pub locks: Vec<File>,
    /// Sentences for a session's first message.
    pub notes: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn new(
        folders: &'a Folders,
        agent: &'a Agent,
        environments: &[PathBuf],
        home: &'a Home,
        layout: Layout,
    ) -> Result<Self> {
        let outermost = folders.outermost().into_iter().map(PathBuf::from).collect();
        let named: Vec<_> = hidden(folders, agent)
            .chain(private(folders, agent))
            .collect();
        let is_free = |path: &&PathBuf| {
            let is_folder_or_absent = path.symlink_metadata().ok().is_none_or(|it| it.is_dir());
            let overlaps = |other: &PathBuf| path.starts_with(other) || other.starts_with(path);
            is_folder_or_absent && !folders.is_read_only && !named.iter().any(overlaps)
        };
        let environments: Vec<_> = environments.iter().filter(is_free).cloned().collect();
        let named = named.into_iter().chain(environments.clone());
        let mut area = Area {
            folders: outermost,
            apart: Vec::new(),
        };
        let apart = named
            .flat_map(|path| [resolve_existing(&path), path])
            .chain(home.folders());
        area.apart = apart
            .filter(|path| area.holds(path) && !area.folders.contains(path))
            .collect();
        let (trust, guards) = (Trust::read(home)?, Guards::new(area.clone()));
        let (git_dirs, locks, notes) = Default::default();
        Ok(Self {
            folders,
            agent,
            environments,
            home,
            trust,
            area,
            layout,
            guards,
            git_dirs,
            locks,
            notes,
        })
    }

    pub fn make(&mut self) -> Result<()> {
        for folder in &self.folders.list {
            let folder = Path::new(&folder.path);
            // A folder in a git directory is made of what the host's git runs.
            self.layout.add(bind(
                folder,
                folder,
                self.folders.is_read_only || folder.iter().any(|it| it == ".git"),
            ));
        }
        self.cover_repositories()?;
        self.hide()?;
        for path in private(self.folders, self.agent) {
            self.make_private(&path, Barrier::Private)?;
        }
        for path in std::mem::take(&mut self.environments) {
            // A folder that the person cannot write in has none to protect.
            if let Err(failure) = self.make_private(&path, Barrier::Environment) {
                tracing::debug!("{failure}");
            }
        }
        Ok(())
    }

    fn cover_repositories(&mut self) -> Result<()> {
        let (mut queue, mut bare) = (BTreeSet::new(), Vec::new());
        for (path, kind) in self.area.working_repositories() {
            match kind {
                Kind::WorkTree => drop(queue.insert(path)),
                Kind::Bare => bare.push(path),
            }
        }
        let user = resolve_existing(&self.home.user);
        // A folder that is not trusted is no reason to open the repository above it.
        for folder in self.area.folders.iter().filter(|_| self.folders.trusted) {
            if let Some(top) = Repository::top_of(folder, &user).filter(|top| top != folder) {
                self.layout
                    .partial_checkouts
                    .push((text(top), text(folder)));
                queue.insert(top.to_owned());
            }
        }
        let (mut programs, mut done) = (BTreeMap::new(), BTreeSet::new());
        while let Some(top) = queue.pop_first() {
            if done.len() == MAX_REPOSITORIES {
                return Err(Failure::new(format!(
                    "the folders hold more than {MAX_REPOSITORIES} repositories"
                ))
                .with_hint("open a smaller folder, or list some in `machine.hide`"));
            }
            if !done.insert(top.clone()) || self.area.apart.contains(&top.join(".git")) {
                continue;
            }
            let found = self.cover_repository(&top, &user)?;
            let inner = found
                .iter()
                .filter(|(_, role)| *role == Role::Submodule)
                .map(|(path, _)| path.clone());
            let worktrees = self
                .git_dirs
                .last()
                .into_iter()
                .flat_map(|it| it.about.repository.worktrees());
            queue.extend(
                inner
                    .chain(worktrees)
                    .filter(|it| self.area.holds(it) && it.join(".git").exists()),
            );
            programs.extend(found);
        }
        for (outer, inner) in self
            .git_dirs
            .iter()
            .flat_map(|outer| self.git_dirs.iter().map(move |it| (outer, it)))
        {
            // Git needs to find the inner one only in a directory that is still whole.
            let _ = outer.make_room_for(inner);
        }
        // A linked worktree's settings may be in a repository that is not covered itself.
        let shared = self
            .git_dirs
            .iter()
            .map(|it| it.about.repository.common.clone());
        bare.extend(shared.filter(|common| self.area.holds(common)));
        bare.retain(|path| {
            !self
                .git_dirs
                .iter()
                .any(|it| path.starts_with(&it.about.repository.own))
        });
        programs.extend(bare.into_iter().map(|path| (path, Role::Hooks)));
        programs.retain(|path, _| !done.contains(path));
        if self.folders.is_read_only {
            Ok(())
        } else {
            self.protect(programs)
        }
    }

    /// Returns the paths outside its git directory that the host's git obeys.
    fn cover_repository(&mut self, top: &Path, user: &Path) -> Result<Vec<(PathBuf, Role)>> {
        let dot_git = top.join(".git");
        let view = View {
            user: user.to_owned(),
            is_trusted: self.trust.covers(top),
            is_copy: false,
            apart: self.area.apart.clone(),
        };
        let read = Repository::at(top, &self.trust)
            .map_err(str::to_owned)
            .and_then(|repository| {
                let read =
                    Snapshot::take(&repository, &view, &repository.own).and_then(|snapshot| {
                        Ok((
                            snapshot.limits()?,
                            self.guards.programs_of(&repository, &view)?,
                            snapshot,
                        ))
                    });
                read.map_err(|error| error.to_string())
            });
        let (limits, programs, snapshot) = match read {
            Ok((.., snapshot)) if is_bare(&snapshot.repository, &snapshot.config) => {
                return Ok(vec![
                    (dot_git, Role::Hooks),
                    (snapshot.repository.own, Role::Hooks),
                ]);
            }
            Ok(read) => read,
            Err(reason) => {
                tracing::warn!("git will not work in {}: {reason}", top.display());
                self.notes.push(format!(
                    "The agent cannot use git in {}: {}.",
                    quoted(top.display()),
                    crate::base::text::one_line(&reason)
                ));
                self.layout
                    .partial_checkouts
                    .retain(|(partial, _)| Path::new(partial) != top);
                return Ok(vec![
                    (dot_git.clone(), Role::File);
                    usize::from(self.area.holds(&dot_git))
                ]);
            }
        };
        self.notes.extend(limits);
        let git_dir = self.open_git_dir(snapshot.repository, view, &programs)?;
        let own = &git_dir.about.repository.own;
        git_dir
            .mounts()
            .into_iter()
            .for_each(|mount| self.layout.cover(mount));
        self.guards.add(&dot_git, Barrier::Git);
        self.guards.add(own, Barrier::Git);
        if dot_git.is_symlink() && self.area.holds(top) {
            self.notes.push(format!(
                "{} is a link, which no mount can hold in place: the machine stops if it changes.",
                quoted(dot_git.display())
            ));
        } else if dot_git.is_symlink() {
            self.layout.links.push((text(&dot_git), text(own)));
        } else if dot_git != *own {
            self.layout.cover(bind(&dot_git, &dot_git, true));
        }
        self.git_dirs.push(git_dir);
        Ok(programs)
    }

    fn open_git_dir(
        &mut self,
        repository: Repository,
        view: View,
        programs: &[(PathBuf, Role)],
    ) -> Result<GitDir> {
        let mut lenders = Vec::new();
        for (objects, is_trusted) in repository.lenders(&self.trust) {
            if is_trusted {
                lenders.push(objects);
            } else {
                let (top, objects) = (quoted(repository.top.display()), quoted(objects.display()));
                self.notes.push(format!(
                    "Git may not work in {top}: it borrows from {objects}, which is not trusted."
                ));
            }
        }
        let about = About {
            version: Version1,
            agent: self.agent.id.to_string(),
            identity: identity(&repository.own),
            repository,
            lenders,
            image: self.agent.machine.image.clone(),
            is_read_only: self.folders.is_read_only,
        };
        // What an untrusted machine left in one must not run once the folder is trusted.
        let key = format!("{} {}", self.folders.trusted, self.folders.main());
        let (mut git_dir, lock) = GitDir::open(self.home, about, view, &key)?;
        self.locks.push(lock);
        let submodules = programs.iter().filter(|(_, role)| *role == Role::Submodule);
        git_dir.submodules = submodules.map(|(path, _)| path.clone()).collect();
        Ok(git_dir)
    }

    fn protect(&mut self, programs: BTreeMap<PathBuf, Role>) -> Result<()> {
        let (mut fixed, mut empty) = (Vec::new(), Vec::new());
        for (path, role) in programs {
            let real = resolve_existing(&path);
            let name = quoted(
                real.strip_prefix(self.folders.main())
                    .ok()
                    .filter(|it| *it != "")
                    .unwrap_or(&real)
                    .display(),
            );
            // A link that leads out of the folders, or nowhere, can only be watched.
            if self.area.holds(&real) && !real.is_symlink() {
                match role {
                    Role::GeneratedHooks => self.make_private(&real, Barrier::Private)?,
                    Role::Submodule => empty.push(name),
                    Role::File | Role::Hooks => fixed.push(name),
                }
                if role != Role::GeneratedHooks {
                    self.locks
                        .extend(mount_point::claim(self.home, &real, role != Role::File)?);
                    self.layout.make_read_only(&real);
                }
            }
            self.guards.add(&path, Barrier::Git);
            self.guards.add(&real, Barrier::Git);
        }
        if !fixed.is_empty() {
            self.notes.push(format!(
                "The agent cannot change what your own git obeys: {}.",
                some_of(fixed)
            ));
        }
        if !empty.is_empty() {
            self.notes.push(format!(
                "Only you can check out the submodules at {}.",
                some_of(empty)
            ));
        }
        Ok(())
    }

    fn hide(&mut self) -> Result<()> {
        let is_seen = |path: &Path| self.area.folders.iter().any(|it| path.starts_with(it));
        let mut paths: Vec<_> = hidden(self.folders, self.agent).collect();
        // The vault and the trust list are not the agent's to read or to change.
        for ours in self.home.folders().filter(|ours| is_seen(ours)) {
            crate::base::disk::make_folder(&ours)
                .context(|| format!("cannot create {}", ours.display()))?;
            paths.push(ours);
        }
        for path in paths {
            let real = resolve_existing(&path);
            // The machine has none of the host's git directory to begin with.
            let is_covered = |it: &GitDir| {
                real.parent()
                    .is_some_and(|up| up.starts_with(&it.about.repository.own))
            };
            if self.area.folders.contains(&real) || self.git_dirs.iter().any(is_covered) {
                continue;
            }
            self.guards.add(&path, Barrier::Hidden);
            self.guards.add(&real, Barrier::Hidden);
            if real.exists() && is_seen(&real) {
                self.layout.hide(&real);
            }
        }
        Ok(())
    }

    fn make_private(&mut self, path: &Path, barrier: Barrier) -> Result<()> {
        if !self.layout.is_hidden(path) {
            self.locks
                .extend(mount_point::claim(self.home, path, true)?);
            self.layout.make_private(path);
            self.guards.add(path, barrier);
        }
        Ok(())
    }
}

/// A `.git` that belongs to no checkout, as beside a set of linked worktrees.
fn is_bare(repository: &Repository, config: &Config) -> bool {
    repository.own == repository.common && config.is_on("core.bare")
}

fn hidden(folders: &Folders, agent: &Agent) -> impl Iterator<Item = PathBuf> {
    let below = |folder: &String| {
        agent
            .machine
            .hide
            .iter()
            .map(|it| Path::new(folder).join(&it.0))
            .collect::<Vec<_>>()
    };
    folders
        .list
        .iter()
        .flat_map(move |folder| below(&folder.path))
}

pub fn private(folders: &Folders, agent: &Agent) -> impl Iterator<Item = PathBuf> {
    let paths = agent
        .machine
        .private
        .iter()
        .filter(|_| !folders.list.is_empty());
    paths.map(|path| Path::new(folders.main()).join(&path.0))
}
