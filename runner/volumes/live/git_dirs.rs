//! The repositories of a live folder, each of which has a git directory in the workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::base::data_file::DataFile;
use crate::base::digest;
use crate::base::text::{self, quoted, some_of};
use crate::config::trust::Trust;
use crate::volumes::Handle;
use crate::volumes::connection::Connection;
use crate::volumes::live_git::{Delivered, Exchanged, GitDir, HostGit, identity};
use crate::workspace::fs::RelPath;
use crate::workspace::git::{Baseline, Config, Repository, Snapshot, View, ref_files};
use crate::workspace::history::SideEffects;
use crate::workspace::worktree::FolderInfo;

/// Chromium has about 250 submodules. The agent has only the files of those past this.
const MAX_REPOSITORIES: usize = 1000;

#[derive(Default)]
pub struct GitDirs {
    /// Each is under the path of the folder that has its `.git` in the machine.
    pub all: BTreeMap<RelPath, GitDir>,
    /// Whether the person's git may have done anything since the last exchange.
    pub is_persons_touched: bool,
    /// The git directories in which the agent's may have.
    pub touched: BTreeSet<PathBuf>,
    /// Those whose last exchange failed, or was put off.
    unfinished: BTreeSet<PathBuf>,
    /// Sentences on where git in the machine differs from the person's.
    pub limits: BTreeMap<RelPath, Vec<String>>,
    /// The repositories that only the workspace has.
    pub own: BTreeSet<RelPath>,
    /// Whether any has come or gone since this was last cleared.
    pub has_changed: bool,
}

/// Returns the repository of each of these folders, or why it has none that can be used. If it
/// `looks_above`, the top one may be in a repository that begins further up.
pub fn repositories(
    folder_info: &FolderInfo,
    tops: &BTreeSet<RelPath>,
    trust: &Trust,
    looks_above: bool,
) -> BTreeMap<RelPath, Result<Repository, &'static str>> {
    let mut found = BTreeMap::new();
    let top = RelPath::default();
    for folder in tops.iter().chain([&top]).take(MAX_REPOSITORIES) {
        let absolute: PathBuf = folder_info
            .top
            .join(folder.as_path())
            .components()
            .collect();
        let is_hidden = folder_info.hides_git_of(folder);
        if absolute.join(".git").symlink_metadata().is_ok() && !is_hidden {
            found.insert(folder.clone(), Repository::at(&absolute, trust));
        }
    }
    if let Some(carried) = folder_info.repository.as_ref().filter(|_| looks_above)
        && !folder_info.prefix.is_top()
    {
        found.insert(top, Ok(carried.repository.clone()));
    }
    found
}

pub fn trusted_alternates(repository: &Repository, trust: &Trust) -> Vec<PathBuf> {
    let alternates = repository.alternates(trust).into_iter();
    let trusted = alternates.filter_map(|(objects, is_trusted)| is_trusted.then_some(objects));
    trusted.collect()
}

impl Handle {
    /// Returns the git directory of the work tree at `folder`, as the machine has it.
    fn directory_in_machine(&self, folder: &RelPath) -> PathBuf {
        let work_tree: PathBuf = self.top().join(folder.as_path()).components().collect();
        work_tree.join(".git")
    }

    /// Returns the folder on the host that has the baseline of that git directory.
    fn git_state(&self, folder: &RelPath) -> PathBuf {
        let name = digest::short([folder.bytes()]);
        self.stored.path("git").join(name)
    }
}

impl GitDirs {
    /// Says whether an exchange would have anything to do.
    pub fn has_news(&self) -> bool {
        self.is_persons_touched || !self.touched.is_empty()
    }

    /// Says whether the agent's git may hold work that has not come back.
    pub fn holds_work(&self) -> bool {
        !self.unfinished.is_empty() || self.own.contains(&RelPath::default())
    }

    /// Takes on the person's repositories, which are at `persons`. The workspace has a `.git` at
    /// each of `in_volume`. Returns sentences for the person.
    pub fn update(
        &mut self,
        connection: &Connection,
        folder_info: &FolderInfo,
        persons: &BTreeSet<RelPath>,
        in_volume: &BTreeSet<RelPath>,
    ) -> io::Result<Vec<String>> {
        let handle = connection.handle;
        let is_trusted = !handle.stored.about.is_untrusted;
        let trust = Trust::read(handle.home())?;
        let mut found = repositories(folder_info, persons, &trust, is_trusted);
        let mut notices = Vec::new();
        let mut own = BTreeSet::new();
        for folder in in_volume.iter().filter(|top| !found.contains_key(*top)) {
            if !remove_if_deleted(connection, folder)? {
                own.insert(folder.clone());
            }
        }
        let top = RelPath::default();
        if own.contains(&top)
            && is_trusted
            && folder_info.repository.is_none()
            && adopt(connection)?
        {
            own.remove(&top);
            found.insert(top, Repository::at(&folder_info.top, &trust));
        }
        let new: Vec<_> = own.difference(&self.own).collect();
        notices.extend((!new.is_empty()).then(|| describe_own(&new)));
        self.own = own;

        let count = self.all.len();
        self.all.retain(|folder, git_dir| {
            matches!(found.get(folder), Some(Ok(repository)) if *repository == git_dir.repository)
        });
        self.has_changed |= self.all.len() != count;
        self.limits.retain(|folder, _| found.contains_key(folder));
        for (folder, repository) in found {
            if !self.all.contains_key(&folder) {
                self.add(handle, folder_info, &trust, folder, repository)?;
            }
        }
        for git_dir in self.all.values_mut() {
            // A mount goes on showing a folder that the person has replaced.
            let objects = git_dir.repository.common.join("objects");
            let mounted = handle.live.borrowed.get(&objects).copied();
            git_dir.borrows = mounted.is_some() && mounted == identity(&objects);
        }
        Ok(notices)
    }

    fn add(
        &mut self,
        handle: &Handle,
        folder_info: &FolderInfo,
        trust: &Trust,
        folder: RelPath,
        repository: Result<Repository, &str>,
    ) -> io::Result<()> {
        let agent = handle.agent()?;
        let directory = handle.directory_in_machine(&folder);
        let work_tree = quoted(directory.parent().unwrap_or(&directory).display());
        let hidden = folder_info.hidden.iter();
        let view = |top: &Path| View {
            user: folder_info.user.clone(),
            is_trusted: trust.covers(top),
            is_copy: false,
            excluded: hidden
                .map(|path| folder_info.top.join(path.as_path()))
                .collect(),
        };
        let read = repository.map_err(io::Error::other).and_then(|repository| {
            let view = view(&repository.top);
            let snapshot = Snapshot::take(&repository, &view, &directory)?;
            Ok((snapshot.limits()?, snapshot, view))
        });
        let (mut limits, snapshot, view) = match read {
            Ok((_, snapshot, _)) if is_bare(&snapshot.repository, &snapshot.config) => {
                return Ok(());
            }
            Ok(read) => read,
            Err(error) => {
                let why = text::one_line(&error.to_string());
                let limit = format!("The agent cannot use git in {work_tree}: {why}.");
                self.has_changed |= self.limits.insert(folder, vec![limit]).is_none();
                return Ok(());
            }
        };
        let repository = snapshot.repository;
        let is_trusted = !handle.stored.about.is_untrusted;
        for (objects, is_alternate_trusted) in repository.alternates(trust) {
            if !(is_alternate_trusted && is_trusted && handle.engine()?.mounts_reliably()) {
                let objects = quoted(objects.display());
                limits.push(format!(
                    "Git may not work in {work_tree}: it borrows from {objects}, which is not \
                     trusted or cannot be mounted."
                ));
            }
        }
        let is_persons = folder.is_top() || view.is_trusted || trust.covers(&repository.common);
        let git_dir = GitDir {
            view,
            home: handle.home().clone(),
            directory: directory.clone(),
            state: handle.git_state(&folder),
            mirrored: folder_info.top.clone(),
            neighbours: handle.live.neighbours.clone(),
            agent: agent.id.to_string(),
            image: agent.machine.image.clone(),
            alternates: trusted_alternates(&repository, trust),
            borrows: false,
            is_persons: is_trusted && is_persons,
            takes_hooks: is_trusted,
            given: Delivered::default(),
            repository,
        };
        self.limits.insert(folder.clone(), limits);
        self.all.insert(folder, git_dir);
        self.touched.insert(directory);
        self.has_changed = true;
        Ok(())
    }

    /// Lists the git directories in the machine whose work is due to come back.
    pub fn take_due(&mut self, is_boundary: bool) -> BTreeSet<PathBuf> {
        let mut due = std::mem::take(&mut self.touched);
        // What the person's git stood in the way of may pass once that has done something.
        if std::mem::take(&mut self.is_persons_touched) || is_boundary {
            due.append(&mut self.unfinished);
        }
        due
    }

    /// Brings back the work in the `due` git directories. Returns what it has changed in
    /// the top repository. A failure is only told at a boundary, since the next try may pass.
    pub fn bring_back(
        &mut self,
        connection: &Connection,
        due: &BTreeSet<PathBuf>,
        is_boundary: bool,
        notices: &mut Vec<String>,
    ) -> io::Result<SideEffects> {
        let mut effects = SideEffects::default();
        for (folder, git_dir) in &self.all {
            if !due.contains(&git_dir.directory) {
                continue;
            }
            let engine = connection.engine()?;
            let link = connection.link()?;
            let mut exchanged = Exchanged::default();
            let brought = git_dir.bring_back(engine, &link, is_boundary, &mut exchanged);
            let brought = connection.waiter.wait(brought);
            if matches!(brought, Ok(true)) {
                self.unfinished.remove(&git_dir.directory);
            } else {
                self.unfinished.insert(git_dir.directory.clone());
            }
            notices.extend(exchanged.notices);
            notices.extend(brought.err().filter(|_| is_boundary).map(|error| {
                format!(
                    "The agent's work in git has not all come back to {}: {}. It is kept, and \
                     tried again.",
                    quoted(git_dir.repository.top.display()),
                    quoted_error(&error)
                )
            }));
            if folder.is_top() {
                effects = exchanged.effects;
            }
        }
        Ok(effects)
    }

    /// Takes in what the person has done in each repository.
    pub fn follow(
        &mut self,
        connection: &Connection,
        is_boundary: bool,
        notices: &mut Vec<String>,
    ) -> io::Result<()> {
        for git_dir in self.all.values_mut() {
            if self.unfinished.contains(&git_dir.directory) && !is_boundary {
                continue;
            }
            let link = connection.link()?;
            let is_helper = connection.is_helper();
            // A helper has only the volume, and no place for hooks above that.
            git_dir.takes_hooks &=
                !is_helper || git_dir.repository.top.starts_with(&git_dir.mirrored);
            let followed = connection.waiter.wait(async {
                let said = git_dir.follow(&link).await?;
                if !is_helper {
                    git_dir.check_out_outer(&link).await?;
                }
                io::Result::Ok(said)
            });
            match followed {
                Ok(said) => notices.extend(said),
                Err(error) => notices.extend(is_boundary.then(|| {
                    let top = quoted(git_dir.repository.top.display());
                    format!(
                        "Git in the machine is out of step with {top}: {}.",
                        quoted_error(&error)
                    )
                })),
            }
        }
        Ok(())
    }
}

/// Quotes an error for a notice. Git's errors quote commands as Markdown does, which no quotation
/// can hold.
fn quoted_error(error: &io::Error) -> String {
    quoted(error.to_string().replace('`', "'"))
}

/// Says whether a `.git` belongs to no checkout, as beside a set of linked worktrees.
fn is_bare(repository: &Repository, config: &Config) -> bool {
    repository.own == repository.common && config.is_on("core.bare")
}

/// Removes the machine's git directory for a repository that the person has deleted, unless it
/// holds work. Says whether it is gone.
fn remove_if_deleted(connection: &Connection, folder: &RelPath) -> io::Result<bool> {
    let handle = connection.handle;
    let state = handle.git_state(folder);
    if !state.exists() {
        return Ok(false);
    }
    let directory = handle.directory_in_machine(folder);
    let link = connection.link()?;
    connection.waiter.wait(async {
        if GitDir::holds_work(&link, &directory, &state, &handle.home().cache).await? {
            return Ok(false);
        }
        let mut files = link.files().await?;
        files.purge(&directory).await?;
        files.flush().await?;
        fs::remove_dir_all(state).map(|()| true)
    })
}

/// Makes the person a repository of their own for the one that the agent has begun at the top.
fn adopt(connection: &Connection) -> io::Result<bool> {
    let handle = connection.handle;
    let top = RelPath::default();
    let state = handle.git_state(&top);
    let is_taken = state.exists() || handle.top().join(".git").symlink_metadata().is_ok();
    if is_taken || !connection.waiter.wait(HostGit::init(handle.top()))? {
        return Ok(false);
    }
    let directory = handle.top().join(".git");
    let mut base = Baseline::read(&state.join("baseline.json"))?;
    base.refs = ref_files::read(&directory, &directory)?;
    connection.waiter.wait(base.save()).map(|()| true)
}

fn describe_own(folders: &[&RelPath]) -> String {
    let name = |folder: &&RelPath| quoted(folder.as_path().join(".git").display());
    format!(
        "There is a new git repository in the workspace, {}. Its files come to your folder, but \
         its history stays there.",
        some_of(folders.iter().map(name).collect())
    )
}
