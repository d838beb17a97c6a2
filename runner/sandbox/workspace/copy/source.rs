//! The host's side of a copy: what git would track in a folder, found without running git.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::beneath::{About, Beneath, Shape};
use super::history::History;
use super::ignores::{self, Rules};
use super::path::{CheckedPath, MAX_DEPTH};
use super::withheld::{Paths, Withheld};
use crate::base::data_file::DataFile;
use crate::base::failure::{Context, Result};
use crate::base::home::{Home, resolve_existing};
use crate::base::lock::FolderLock;
use crate::config::record::Agent;
use crate::config::trust::Trust;
use crate::link;
use crate::sandbox::workspace::git::{Config, Repository, Snapshot, View, index_file};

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
    pub history: Option<Snapshot>,
    pub left_out: LeftOut,
}

#[derive(Debug, Clone, Default)]
pub struct LeftOut {
    pub ignored: Vec<CheckedPath>,
    /// The paths that no rule covers any more, and that stay out because one did.
    pub withheld: Vec<CheckedPath>,
    /// The paths that the record's `hide` or `private` leaves out.
    pub apart: Vec<CheckedPath>,
    /// Pipes, sockets, devices and what cannot be read.
    pub unreadable: Vec<CheckedPath>,
    /// Why git will not work in the copy of a folder that is under git.
    pub history: Option<&'static str>,
}

impl LeftOut {
    /// Finds the ignored or withheld path that is `path`, or a folder above it.
    pub fn covering(&self, path: &CheckedPath) -> Option<&CheckedPath> {
        self.ignored
            .iter()
            .chain(&self.withheld)
            .find(|left_out| path.is_within(left_out))
    }
}

/// What holds for the whole folder, read afresh each time: the person may have changed it.
pub struct Outline {
    pub rules: Rules,
    pub history: Option<History>,
    /// The folder's path in a repository that begins above it.
    pub prefix: Option<CheckedPath>,
    apart: Vec<CheckedPath>,
    no_history: Option<&'static str>,
    /// The repository that the folder is in, whether or not it begins there.
    tracker: Option<Tracker>,
    trust: Trust,
}

/// A repository whose index says which ignored files are copied all the same.
#[derive(Clone)]
struct Tracker {
    repository: Repository,
    hash_length: usize,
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
            format!(
                "it holds more than {MAX_FILES} files or {} GiB",
                MAX_BYTES >> 30
            )
        } else if memchr::memchr_iter(b'/', path.bytes()).count() >= MAX_DEPTH {
            format!("it is more than {MAX_DEPTH} folders deep")
        } else {
            return Ok(());
        };
        Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("{excess}, the limit of a copy"),
        ))
    }
}

impl Source {
    pub fn new(top: &Path, agent: &Agent, home: &Home) -> Self {
        let named = agent.machine.hide.iter().chain(&agent.machine.private);
        let named = named.map(|path| top.join(&path.0));
        let paths = named
            .flat_map(|path| [resolve_existing(&path), path])
            .chain(home.folders());
        let apart = paths
            .filter_map(|path| CheckedPath::below(top, &path))
            .collect();
        Self {
            top: top.to_owned(),
            apart,
            home: home.clone(),
        }
    }

    /// Returns the folder as no record has it, with nothing hidden.
    pub fn whole(top: &Path, home: &Home) -> Self {
        Self {
            top: top.to_owned(),
            apart: Vec::new(),
            home: home.clone(),
        }
    }

    pub fn outline(&self) -> Result<Outline> {
        let trust = Trust::read(&self.home)?;
        self.outline_with(trust)
            .context(|| format!("cannot read {}", self.top.display()))
    }

    fn outline_with(&self, trust: Trust) -> io::Result<Outline> {
        let user = resolve_existing(&self.home.user);
        let apart = self
            .apart
            .iter()
            .map(|path| self.top.join(path.as_path()))
            .collect();
        let view = View {
            is_trusted: trust.covers(&self.top),
            is_copy: true,
            apart,
            user,
        };
        let found = Repository::around(&self.top, &view.user, &trust);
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
        // Even a repository that cannot be used may say what to leave out.
        let git_dir = repository
            .as_ref()
            .map(|repository| repository.common.clone());
        let git_dir = git_dir.or_else(|| no_history.map(|_| top.join(".git")));
        let rules = Rules::default().with_work_tree(&top, git_dir.as_deref(), &config)?;
        let hash_length = config.hash_length();
        let mut outline = Outline {
            rules,
            history: None,
            prefix: CheckedPath::below(&top, &self.top),
            apart: self.apart.clone(),
            no_history,
            tracker: repository.clone().map(|repository| Tracker {
                repository,
                hash_length,
            }),
            trust,
        };
        let Some(repository) = repository else {
            return Ok(outline);
        };
        let history = History {
            repository,
            view,
            hash_length,
        };
        // A git directory in the folder under another name is as much out of bounds as `.git`.
        outline.apart.extend(
            history
                .directories()
                .iter()
                .filter_map(|it| CheckedPath::below(&self.top, it)),
        );
        let above = self
            .top
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(&top));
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

    /// Lists the files by today's rules alone, without the history.
    pub fn files(&self) -> Result<Survey> {
        let surveyed = self.survey_with(self.outline()?, &Paths::new(), false);
        surveyed.context(|| format!("cannot take a snapshot of {}", self.top.display()))
    }

    /// Lists what goes into a copy, and remembers what is ignored.
    pub fn survey(&self) -> Result<Survey> {
        let outline = self.outline()?;
        let withheld = Withheld::read(&self.home, &self.top)?.paths();
        let surveyed = self.survey_with(outline, &withheld, true);
        let is_too_large =
            matches!(&surveyed, Err(error) if error.kind() == io::ErrorKind::FileTooLarge);
        let surveyed = surveyed.context(|| format!("cannot copy {}", self.top.display()));
        let survey = surveyed.map_err(|failure| {
            if !is_too_large {
                return failure;
            }
            failure.with_hint(
                "open a smaller folder, list the bulk in `.gitignore` or `machine.hide`, or trust \
                 the folder with `acp-runner trust`",
            )
        })?;
        let ignored = survey.left_out.ignored.iter();
        let new: Paths = ignored
            .filter(|path| !withheld.contains(path))
            .cloned()
            .collect();
        if !new.is_empty() {
            Withheld::remember(&self.home, &self.top, new)?;
        }
        Ok(survey)
    }

    /// As [`Source::survey`], with what this record hides, since another record may not hide it.
    pub fn survey_unhidden(&self) -> Result<Survey> {
        // What is hidden may be too much for any copy.
        Self::whole(&self.top, &self.home)
            .survey()
            .or_else(|_| self.survey())
    }

    fn survey_with(
        &self,
        outline: Outline,
        withheld: &Paths,
        with_history: bool,
    ) -> io::Result<Survey> {
        let mut walk = Walk {
            top: &self.top,
            user: resolve_existing(&self.home.user),
            outline: &outline,
            withheld,
            trackers: Vec::from_iter(outline.tracker.clone()),
            beneath: Beneath::open(&self.top)?,
            tally: Tally::default(),
            files: Vec::new(),
            untidy: Vec::new(),
            left_out: LeftOut {
                history: outline.no_history,
                ..LeftOut::default()
            },
        };
        walk.visit(&CheckedPath::default(), &outline.rules)?;
        walk.add_tracked()?;
        self.tidy(&walk.untidy);
        let Walk {
            mut files,
            mut tally,
            mut left_out,
            ..
        } = walk;
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut history = None;
        if let Some(found) = outline
            .history
            .filter(|_| with_history && left_out.history.is_none())
        {
            match found.snapshot() {
                Ok(snapshot) => {
                    found.count(&mut tally)?;
                    history = Some(snapshot);
                }
                Err(error) => {
                    tracing::warn!(
                        "cannot read the repository of {}: {error}",
                        self.top.display()
                    );
                    left_out.history = Some("its git directory cannot be read");
                }
            }
        }
        Ok(Survey {
            files,
            history,
            left_out,
        })
    }

    /// Removes the half-written files in these folders, unless their writer is still at work.
    fn tidy(&self, folders: &[CheckedPath]) {
        if !folders.is_empty()
            && let Ok(Some(lock)) = FolderLock::try_now(&self.home, &self.top)
            && let Ok(mut host) = Beneath::open_locked(&self.top, &lock)
        {
            for folder in folders {
                host.tidy(folder.as_path());
            }
        }
    }
}

struct Walk<'a> {
    top: &'a Path,
    /// The person's home folder.
    user: PathBuf,
    outline: &'a Outline,
    withheld: &'a Paths,
    trackers: Vec<Tracker>,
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
        let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted.as_bytes());
        // A git directory under another name, such as a backup, has credentials and stashes too.
        if ["HEAD", "objects", "refs"].into_iter().all(has) && !folder.bytes().is_empty() {
            self.left_out.ignored.push(folder.clone());
            return Ok(());
        }
        let mut absolute = self.top.join(folder.as_path());
        let mut rules = above.clone();
        if has(".git") && !folder.bytes().is_empty() {
            rules = self.enter_repository(&absolute, &rules)?;
        }
        if has(ignores::FILE) {
            let file = folder.as_path().join(ignores::FILE);
            rules = rules.with(
                &absolute,
                &self.beneath.read_file(&file, ignores::MAX_FILE)?,
            )?;
        }
        for (name, about) in entries {
            if link::is_partial(&name) {
                self.untidy.push(folder.clone());
            }
            let Some(path) = folder.child(&name) else {
                continue;
            };
            absolute.push(path.as_path().file_name().unwrap_or_default());
            let is_ignored = rules.ignores(&absolute, about.shape == Shape::Folder);
            absolute.pop();
            match about.shape {
                _ if self.outline.is_apart(&path) => self.left_out.apart.push(path),
                _ if is_ignored => self.left_out.ignored.push(path),
                _ if self.withheld.contains(&path) => self.left_out.withheld.push(path),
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

    /// Notes a submodule or a nested clone, and returns the rules in it. Those from above still
    /// hold, since they are what keeps its files out of the outer repository.
    fn enter_repository(&mut self, top: &Path, above: &Rules) -> io::Result<Rules> {
        let repository = Repository::at(top, &self.outline.trust).ok();
        let config = Config::read(
            &self.user,
            repository.as_ref(),
            self.outline.trust.covers(top),
        );
        let (Some(repository), Ok(config)) = (repository, config) else {
            let config = Config::read(&self.user, None, false)?;
            return above.with_work_tree(top, Some(&top.join(".git")), &config);
        };
        let rules = above.with_work_tree(top, Some(&repository.common), &config);
        self.trackers.push(Tracker {
            repository,
            hash_length: config.hash_length(),
        });
        rules
    }

    /// Takes the ignored and withheld files that git tracks all the same.
    fn add_tracked(&mut self) -> io::Result<()> {
        let left_out = self.left_out.ignored.iter().chain(&self.left_out.withheld);
        let left_out: HashSet<_> = left_out.map(CheckedPath::bytes).collect();
        if left_out.is_empty() {
            return Ok(());
        }
        let is_left_out = |path: &CheckedPath| {
            let bytes = path.bytes();
            let mut ends = memchr::memchr_iter(b'/', bytes).chain([bytes.len()]);
            ends.any(|end| left_out.contains(&bytes[..end]))
        };
        let mut tracked = BTreeMap::new();
        for tracker in &self.trackers {
            for path in tracker.paths_below(self.top)? {
                if is_left_out(&path)
                    && !self.outline.is_apart(&path)
                    && let Some(
                        about @ About {
                            shape: Shape::Leaf(_),
                            ..
                        },
                    ) = self.beneath.about(path.as_path())?
                {
                    tracked.insert(path, about);
                }
            }
        }
        self.left_out
            .ignored
            .retain(|path| !tracked.contains_key(path));
        self.narrow_withheld(&tracked)?;
        tracked
            .into_iter()
            .try_for_each(|(path, about)| self.add(path, about))
    }

    /// Names what stays out of a withheld folder instead of the folder, where some of it goes in.
    fn narrow_withheld(&mut self, tracked: &BTreeMap<CheckedPath, About>) -> io::Result<()> {
        let mut queue = std::mem::take(&mut self.left_out.withheld);
        while let Some(path) = queue.pop() {
            if path.has_below(tracked) {
                let entries = self.beneath.list(path.as_path())?;
                queue.extend(entries.iter().filter_map(|(name, _)| path.child(name)));
            } else if !tracked.contains_key(&path) {
                self.left_out.withheld.push(path);
            }
        }
        self.left_out.withheld.sort();
        Ok(())
    }
}

impl Tracker {
    /// Lists the tracked paths that are in `folder`, as seen from there.
    fn paths_below(&self, folder: &Path) -> io::Result<Vec<CheckedPath>> {
        let top = &self.repository.top;
        let paths = index_file::tracked(&self.repository, self.hash_length, |_, _| true)?;
        if top == folder {
            return Ok(paths);
        }
        Ok(paths
            .iter()
            .filter_map(|path| CheckedPath::below(folder, &top.join(path.as_path())))
            .collect())
    }
}
