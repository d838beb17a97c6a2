//! The host's side of a copy: what git would track in a folder, found without running git.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::beneath::{About, Beneath, Shape};
use super::history::{History, Objects};
use super::ignores::{self, Rules};
use super::path::{CheckedPath, MAX_DEPTH};
use crate::base::data_file::DataFile;
use crate::base::failure::{Context, Result};
use crate::base::home::{Home, resolve_existing};
use crate::base::lock::FolderLock;
use crate::config::record::Agent;
use crate::config::trust::Trust;
use crate::sandbox::link;
use crate::sandbox::workspace::git::{Config, Repository, Snapshot, View};

/// The limits count the history too. The Linux kernel has a fifth of the files, and half the bytes.
pub const MAX_FILES: usize = 500_000;
pub const MAX_BYTES: u64 = 16 << 30;

#[derive(Clone)]
pub struct Source {
    pub top: PathBuf,
    /// Neither copied nor brought back: `hide`, `private` and the runner's own files.
    apart: Vec<CheckedPath>,
    home: Home,
}

/// The folder at one moment.
pub struct Survey {
    pub files: Vec<(CheckedPath, About)>,
    pub history: Option<(Snapshot, Objects)>,
    pub left_out: LeftOut,
}

#[derive(Debug, Clone, Default)]
pub struct LeftOut {
    pub ignored: Vec<CheckedPath>,
    /// The paths that the record's `hide` or `private` leaves out.
    pub apart: Vec<CheckedPath>,
    /// Pipes, sockets, devices and what cannot be read.
    pub unreadable: Vec<CheckedPath>,
    /// Why git will not work in the copy of a folder that is under git.
    pub history: Option<&'static str>,
}

/// What holds for the whole folder, read afresh each time: the person may have changed it.
pub struct Outline {
    pub rules: Rules,
    pub history: Option<History>,
    /// The folder's path in a repository that begins above it.
    pub prefix: Option<CheckedPath>,
    apart: Vec<CheckedPath>,
    no_history: Option<&'static str>,
}

impl Outline {
    /// The history, if the copy has it.
    pub fn copied_history(self) -> Option<History> {
        self.history.filter(|_| self.no_history.is_none())
    }

    pub fn is_apart(&self, path: &CheckedPath) -> bool {
        self.apart.iter().any(|apart| path.is_within(apart))
    }
}

#[derive(Default)]
pub struct Tally {
    files: usize,
    bytes: u64,
}

impl Tally {
    pub fn add(&mut self, path: &CheckedPath, size: u64) -> io::Result<()> {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(size);
        let excess = if self.files > MAX_FILES || self.bytes > MAX_BYTES {
            format!("it holds more than {MAX_FILES} files or {} GiB", MAX_BYTES >> 30)
        } else if memchr::memchr_iter(b'/', path.bytes()).count() >= MAX_DEPTH {
            format!("it is more than {MAX_DEPTH} folders deep")
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("{excess}, the limit of a copy")))
    }
}

impl Source {
    pub fn new(top: &Path, agent: &Agent, home: &Home) -> Self {
        let named = agent.machine.hide.iter().chain(&agent.machine.private);
        let named = named.map(|path| top.join(&path.0));
        let paths = named.flat_map(|path| [resolve_existing(&path), path]).chain(home.folders());
        let apart = paths.filter_map(|path| below(top, &path)).collect();
        Self { top: top.to_owned(), apart, home: home.clone() }
    }

    pub fn outline(&self) -> Result<Outline> {
        let trust = Trust::read(&self.home)?;
        self.outline_with(&trust).context(|| format!("cannot read {}", self.top.display()))
    }

    fn outline_with(&self, trust: &Trust) -> io::Result<Outline> {
        let user = resolve_existing(&self.home.user);
        let apart = self.apart.iter().map(|path| self.top.join(path.as_path())).collect();
        let view = View { is_trusted: trust.covers(&self.top), is_copy: true, apart, user };
        let found = Repository::around(&self.top, &view.user, trust);
        let mut no_history = found.as_ref().err().copied();
        let repository = found.unwrap_or_default();
        // A stranger's settings that cannot be read cost the copy its history, and nothing more.
        let config =
            Config::read(&view.user, repository.as_ref(), view.is_trusted).or_else(|error| {
                tracing::debug!("{error}");
                no_history = Some("its git settings cannot be read");
                Config::read(&view.user, None, false)
            })?;
        let top = repository.as_ref().map_or(&self.top, |it| &it.top).clone();
        let rules = Rules::global(&top, &config)?;
        let mut outline = Outline {
            rules,
            history: None,
            prefix: below(&top, &self.top),
            apart: self.apart.clone(),
            no_history,
        };
        let Some(repository) = repository else { return Ok(outline) };
        let history = History { repository, view, hash_length: config.hash_length() };
        outline.rules = outline.rules.with(&top, &history.excludes()?)?;
        // A git directory in the folder under another name is as much out of bounds as `.git`.
        outline.apart.extend(history.directories().iter().filter_map(|it| below(&self.top, it)));
        // The rules above a repository's subfolder are read, since they only keep files out.
        let above = self.top.ancestors().skip(1).take_while(|folder| folder.starts_with(&top));
        for folder in above.collect::<Vec<_>>().into_iter().rev() {
            outline.rules = outline.rules.with_file(folder)?;
        }
        if top != self.top {
            outline.no_history = Some("its repository begins above the folder");
        } else if history.borrows_objects() {
            outline.no_history = Some("it borrows objects from another repository");
        }
        outline.history = (top == self.top).then_some(history);
        Ok(outline)
    }

    /// The folder without its history.
    pub fn files(&self) -> Result<Survey> {
        let surveyed = self.survey_with(self.outline()?, false);
        surveyed.context(|| format!("cannot take a snapshot of {}", self.top.display()))
    }

    pub fn survey(&self) -> Result<Survey> {
        let outline = self.outline()?;
        let surveyed = self.survey_with(outline, true);
        let is_too_large =
            matches!(&surveyed, Err(error) if error.kind() == io::ErrorKind::FileTooLarge);
        let surveyed = surveyed.context(|| format!("cannot copy {}", self.top.display()));
        surveyed.map_err(|failure| {
            if !is_too_large {
                return failure;
            }
            failure.with_hint(
                "open a smaller folder, list the bulk in `.gitignore` or `machine.hide`, or trust \
                 the folder with `acp-runner trust`",
            )
        })
    }

    fn survey_with(&self, outline: Outline, with_history: bool) -> io::Result<Survey> {
        let mut walk = Walk {
            top: &self.top,
            outline: &outline,
            beneath: Beneath::open(&self.top)?,
            tally: Tally::default(),
            files: Vec::new(),
            untidy: Vec::new(),
            left_out: LeftOut { history: outline.no_history, ..LeftOut::default() },
        };
        walk.visit(&CheckedPath::default(), &outline.rules)?;
        if let Some(history) = &outline.history {
            walk.add_tracked(history)?;
        }
        self.tidy(&walk.untidy);
        let Walk { mut files, mut tally, mut left_out, .. } = walk;
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut history = None;
        if let Some(found) = outline.history.filter(|_| with_history && left_out.history.is_none())
        {
            match found.snapshot() {
                // The objects are listed after the refs, so that they hold all that those name.
                Ok(snapshot) => history = Some((snapshot, found.objects(&mut tally)?)),
                Err(error) => {
                    tracing::warn!("cannot read the repository of {}: {error}", self.top.display());
                    left_out.history = Some("its git directory cannot be read");
                }
            }
        }
        Ok(Survey { files, history, left_out })
    }

    /// Removes the half-written files in these folders, unless their writer is still at work.
    fn tidy(&self, folders: &[CheckedPath]) {
        if !folders.is_empty()
            && let Ok(Some(lock)) = FolderLock::try_now(&self.home, &self.top)
            && let Ok(mut host) = Beneath::open_locked(&self.top, &lock)
        {
            folders.iter().for_each(|folder| host.tidy(folder.as_path()));
        }
    }
}

fn below(top: &Path, path: &Path) -> Option<CheckedPath> {
    CheckedPath::parse(path.strip_prefix(top).ok()?.as_os_str().as_encoded_bytes())
}

struct Walk<'a> {
    top: &'a Path,
    outline: &'a Outline,
    beneath: Beneath,
    tally: Tally,
    files: Vec<(CheckedPath, About)>,
    /// The folders that hold a half-written file.
    untidy: Vec<CheckedPath>,
    left_out: LeftOut,
}

impl Walk<'_> {
    fn visit(&mut self, folder: &CheckedPath, above: &Rules) -> io::Result<()> {
        let entries = match self.beneath.list(folder.as_path()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.left_out.unreadable.push(folder.clone());
                return Ok(());
            }
            entries => entries?,
        };
        let mut absolute = self.top.join(folder.as_path());
        let mut rules = above.clone();
        for (holder, file) in [(".git", ".git/info/exclude"), (ignores::FILE, ignores::FILE)] {
            if entries.iter().any(|(name, _)| name == holder.as_bytes()) {
                let text =
                    self.beneath.read_file(&folder.as_path().join(file), ignores::MAX_FILE)?;
                rules = rules.with(&absolute, &text)?;
            }
        }
        for (name, about) in entries {
            if link::is_partial(&name) {
                self.untidy.push(folder.clone());
            }
            let Some(path) = folder.child(&name) else { continue };
            absolute.push(path.as_path().file_name().unwrap_or_default());
            let is_ignored = rules.ignores(&absolute, about.shape == Shape::Folder);
            absolute.pop();
            match about.shape {
                _ if self.outline.is_apart(&path) => self.left_out.apart.push(path),
                _ if is_ignored => self.left_out.ignored.push(path),
                Shape::Other => self.left_out.unreadable.push(path),
                Shape::Folder => {
                    self.tally.add(&path, 0)?;
                    self.visit(&path, &rules)?;
                }
                Shape::Leaf(_) => self.add(path, about)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, path: CheckedPath, about: About) -> io::Result<()> {
        self.tally.add(&path, about.size)?;
        self.files.push((path, about));
        Ok(())
    }

    /// Takes the ignored files that git tracks all the same.
    fn add_tracked(&mut self, history: &History) -> io::Result<()> {
        if self.left_out.ignored.is_empty() {
            return Ok(());
        }
        let ignored: HashSet<_> = self.left_out.ignored.iter().map(CheckedPath::bytes).collect();
        let is_ignored = |path: &CheckedPath| {
            let bytes = path.bytes();
            let mut ends = memchr::memchr_iter(b'/', bytes).chain([bytes.len()]);
            ends.any(|end| ignored.contains(&bytes[..end]))
        };
        let mut tracked = BTreeMap::new();
        for path in history.tracked(|path| is_ignored(path) && !self.outline.is_apart(path))? {
            if let Some(about @ About { shape: Shape::Leaf(_), .. }) =
                self.beneath.about(path.as_path())?
            {
                tracked.insert(path, about);
            }
        }
        self.left_out.ignored.retain(|path| !tracked.contains_key(path));
        tracked.into_iter().try_for_each(|(path, about)| self.add(path, about))
    }
}
