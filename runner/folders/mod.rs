//! The folders that a session names, checked, and the trust that they have together.

pub mod attachment;
mod task;

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::data_file::DataFile;
use crate::base::failure::{Hinted, Result};
use crate::base::home::{Home, resolve_existing};
use crate::base::machine_paths;
use crate::base::spelling::real_path;
use crate::base::text;
use crate::config::trust::Trust;
pub use task::Task;

const MAX_FOLDERS: usize = 64;

/// Why a session cannot have the folders that it names.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open folder {}", path.display())]
    Unreadable {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("{} is not a folder", .0.display())]
    NotAFolder(PathBuf),
    #[error("folder {} is not an absolute path", .0.display())]
    Relative(PathBuf),
    #[error("the path of folder {} is not UTF-8, which ACP cannot carry", .0.display())]
    NotText(PathBuf),
    #[error("{} holds your whole home folder, which no agent is given unasked", .0.display())]
    Home(PathBuf),
    #[error(
        "{} cannot be a machine's folder: it would cover the machine's own files",
        .0.display()
    )]
    Reserved(PathBuf),
    #[error("{} holds acp-runner's own files", .0.display())]
    Ours(PathBuf),
    #[error("a session may have {MAX_FOLDERS} folders at most")]
    TooMany,
    #[error("folder {0} is not trusted, so it cannot be a live workspace")]
    Untrusted(String),
    #[error("a task is a copy, so it cannot be a live workspace")]
    LiveTask,
}

impl Hinted for Error {
    fn hint(&self) -> Option<String> {
        match self {
            Self::Home(_) => Some("open a project's folder, or name this one with --folder".into()),
            Self::Reserved(_) | Self::Ours(_) => Some("open a project's folder".into()),
            Self::LiveTask => Some("leave out --task or --workspace".into()),
            Self::Untrusted(folder) => Some(format!(
                "if you trust what is in it, run `acp-runner trust {}`",
                text::shell_word(folder)
            )),
            _ => None,
        }
    }
}

/// A folder that exists, under its real path and under the person's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folder {
    /// The folder's path, with its links resolved and its names as the disk spells them.
    pub path: String,
    /// The path as the person spelled it, which works in the machine too.
    pub spelled: String,
}

impl Folder {
    /// Resolves a folder that the person has named.
    pub fn open(given: &Path) -> Result<Self, Error> {
        let unreadable = |source| Error::Unreadable {
            path: given.to_owned(),
            source,
        };
        let real = real_path(given).map_err(unreadable)?;
        if !real.is_dir() {
            return Err(Error::NotAFolder(given.to_owned()));
        }

        let absolute = std::path::absolute(given).map_err(unreadable)?;
        let mut spelled: PathBuf = absolute.components().collect();
        // `..` passes through folders that the machine does not have.
        if climbs(&spelled) || machine_paths::is_reserved(&spelled) {
            spelled.clone_from(&real);
        }
        Ok(Self {
            path: to_text(&real)?,
            spelled: to_text(&spelled)?,
        })
    }

    /// Takes the disk's spelling if the person's differs from that inside one of `folders`. A
    /// machine cannot add a name there, and a copy finds a folder by no other.
    fn respell_within(&mut self, folders: &[Self]) {
        let is_misspelled = |step: &Path| {
            let parent = step.parent().map(resolve_existing).unwrap_or_default();
            folders.iter().any(|folder| folder.holds(&parent))
                && !step.is_symlink()
                && resolve_existing(step).file_name() != step.file_name()
        };
        if self.spelled != self.path && Path::new(&self.spelled).ancestors().any(is_misspelled) {
            self.spelled.clone_from(&self.path);
        }
    }

    /// Returns whether a path, whose links are resolved, is this folder or in it.
    pub fn holds(&self, real: &Path) -> bool {
        real.starts_with(&self.path)
    }
}

/// Returns whether the path has a `..`.
fn climbs(path: &Path) -> bool {
    path.components().any(|step| step == Component::ParentDir)
}

fn to_text(path: &Path) -> Result<String, Error> {
    match path.to_str() {
        Some(text) => Ok(text.to_owned()),
        None => Err(Error::NotText(path.to_owned())),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Workspace {
    /// Changes cross in both directions as they happen
    Live,
    /// A private copy, whose changes come back by `apply`
    Copy,
    /// Nothing in it can be changed
    Readonly,
}

/// What a machine sees. Sessions with equal folders share a machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folders {
    /// The folders, with the working directory first. A machine that only signs in or lists has
    /// none.
    pub list: Vec<Folder>,
    /// The trust of the least trusted folder.
    pub trusted: bool,
    /// Whether the machine has private copies of the folders.
    pub is_copy: bool,
    pub is_read_only: bool,
    /// The name of the copies, unless they are the default ones.
    pub task: Option<String>,
}

impl Folders {
    /// The folders of a machine that has none.
    pub const NONE: Self = Self {
        list: Vec::new(),
        trusted: true,
        is_copy: false,
        is_read_only: false,
        task: None,
    };

    pub fn workspace(&self) -> Workspace {
        if self.is_read_only {
            Workspace::Readonly
        } else if self.is_copy {
            Workspace::Copy
        } else {
            Workspace::Live
        }
    }

    /// Returns the folders that are in no other, in the order in which their copies are locked.
    pub fn outermost(&self) -> Vec<&str> {
        let mut paths: Vec<_> = self
            .list
            .iter()
            .map(|folder| Path::new(&folder.path))
            .collect();
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        paths.into_iter().filter_map(Path::to_str).collect()
    }

    /// Returns the machine's working directory.
    pub fn cwd(&self) -> &str {
        self.list
            .first()
            .map_or(machine_paths::SCRATCH, |folder| &folder.spelled)
    }

    /// Returns the folder that volumes are kept for, or an empty path if there is none.
    pub fn main(&self) -> &str {
        self.list.first().map_or("", |folder| &folder.path)
    }

    /// Returns whether opening `path` on the host would open something in these folders.
    pub fn holds(&self, path: &str) -> bool {
        // An absolute path replaces the working directory.
        let path = Path::new(self.cwd()).join(path);
        let real = resolve_existing(&path);
        // What is left unresolved does not exist yet, or is a link that leads nowhere yet.
        let is_resolved = !climbs(&path) && !real.ancestors().any(Path::is_symlink);
        is_resolved && self.list.iter().any(|folder| folder.holds(&real))
    }
}

/// Decides which folders a session may have.
#[derive(Debug, Clone)]
pub struct Scope {
    pub home: Home,
    /// The folder that `--folder` names.
    pub named: Option<Folder>,
    pub honours_trust: bool,
    /// What `--workspace` asks for.
    pub workspace: Option<Workspace>,
    pub task: Option<Task>,
    pub is_dry_run: bool,
}

impl Scope {
    pub fn new(home: Home) -> Self {
        Self {
            home,
            named: None,
            honours_trust: false,
            workspace: None,
            task: None,
            is_dry_run: false,
        }
    }

    /// Returns the folder that `--folder` names, or the current one as the shell spells it.
    pub fn default_folder(&self) -> Result<PathBuf> {
        if let Some(named) = &self.named {
            return Ok(named.spelled.clone().into());
        }
        let current = std::env::current_dir().map_err(|source| Error::Unreadable {
            path: ".".into(),
            source,
        })?;
        let current = resolve_existing(&current);
        if let Some(spelled) = std::env::var_os("PWD").map(PathBuf::from)
            && spelled.is_absolute()
            && resolve_existing(&spelled) == current
        {
            return Ok(spelled);
        }
        Ok(current)
    }

    /// Checks a session's folders, and chooses their workspace.
    pub fn folders(&self, cwd: &Path, additional: &[PathBuf]) -> Result<Folders> {
        let mut folders = self.inspect(cwd, additional)?;
        folders.is_read_only = self.is_dry_run || self.workspace == Some(Workspace::Readonly);
        folders.is_copy = self.needs_copy(&folders)?;
        if let Some(task) = &self.task {
            folders.task = task.named().name().map(str::to_owned);
        }
        Ok(folders)
    }

    /// Returns whether the machine gets copies. It fails if a live workspace is asked for and
    /// cannot be had.
    fn needs_copy(&self, folders: &Folders) -> Result<bool> {
        let untrusted = self.first_untrusted(folders)?;
        match self.workspace {
            Some(Workspace::Live) => {
                if self.task.is_some() {
                    return Err(Error::LiveTask.into());
                }
                if let Some(folder) = untrusted
                    && !self.honours_trust
                {
                    return Err(Error::Untrusted(folder.path.clone()).into());
                }
                Ok(false)
            }
            Some(Workspace::Copy) => Ok(true),
            Some(Workspace::Readonly) | None => Ok(!folders.trusted || self.task.is_some()),
        }
    }

    /// Checks the folders and finds their trust, with no workspace chosen.
    pub fn inspect(&self, cwd: &Path, additional: &[PathBuf]) -> Result<Folders> {
        if additional.len() >= MAX_FOLDERS {
            return Err(Error::TooMany.into());
        }
        let mut list: Vec<Folder> = Vec::new();
        for given in std::iter::once(cwd).chain(additional.iter().map(PathBuf::as_path)) {
            if !given.is_absolute() {
                return Err(Error::Relative(given.to_owned()).into());
            }
            list.push(Folder::open(given)?);
        }
        if let Some(named) = &self.named
            && named.holds(Path::new(&list[0].path))
        {
            list.push(named.clone());
        }

        let outer = list.clone();
        for folder in &mut list {
            folder.respell_within(&outer);
        }
        sort_after_first(&mut list);
        for folder in &list {
            self.admit(folder)?;
        }

        let mut folders = Folders {
            list,
            ..Folders::NONE
        };
        folders.trusted = self.first_untrusted(&folders)?.is_none();
        Ok(folders)
    }

    /// Returns the first of the folders that the person does not trust.
    pub fn first_untrusted<'a>(&self, folders: &'a Folders) -> Result<Option<&'a Folder>> {
        let trust = Trust::read(&self.home)?;
        Ok(folders
            .list
            .iter()
            .find(|folder| !trust.covers(Path::new(&folder.path))))
    }

    /// Refuses a folder that no machine may have.
    fn admit(&self, folder: &Folder) -> Result<(), Error> {
        let path = Path::new(&folder.path);
        let is_named = self
            .named
            .as_ref()
            .is_some_and(|named| named.path == folder.path);
        if machine_paths::is_reserved(path) {
            Err(Error::Reserved(path.to_owned()))
        } else if folder.holds(&resolve_existing(&self.home.user)) && !is_named {
            Err(Error::Home(path.to_owned()))
        } else if self.home.folders().any(|ours| ours == path) {
            Err(Error::Ours(path.to_owned()))
        } else {
            Ok(())
        }
    }
}

/// Sorts the folders that follow the working directory, and drops those that are repeated.
fn sort_after_first(list: &mut Vec<Folder>) {
    let first = list.remove(0);
    list.sort_by(|left, right| left.spelled.cmp(&right.spelled));
    list.dedup();
    list.retain(|folder| *folder != first);
    list.insert(0, first);
}
