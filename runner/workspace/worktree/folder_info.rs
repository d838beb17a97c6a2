//! What holds for a whole folder. It is read afresh each time, since the person may change it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::data_file::DataFile;
use crate::base::home::{Home, resolve_existing};
use crate::config::record::Agent;
use crate::config::trust::Trust;
use crate::workspace::fs::ignore::{self, Rules};
use crate::workspace::fs::{DirHandle, RelPath, folded, folded_path};
use crate::workspace::git::refs::{self, Checkout, Refs};
use crate::workspace::git::{Carried, Config, Repository, Submodules, View, programs, ref_files};

/// This file of a trusted folder names the ignored files that its copies get.
const INCLUDE_FILE: &str = ".worktreeinclude";
/// Git names the new branch a moment after it has written the index, and within this time.
const INDEX_TO_HEAD: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct FolderInfo {
    pub top: PathBuf,
    /// The ignore rules from outside the folder.
    pub rules: Rules,
    /// The patterns of the ignored files that go into a copy all the same.
    pub include: Rules,
    /// What is neither copied nor brought back: `hide`, `private` and the runner's own files.
    pub hidden: BTreeSet<RelPath>,
    /// Those among them that the machine has a volume of its own for.
    pub private: BTreeSet<RelPath>,
    /// The folders whose `.git` is hidden.
    pub(super) hidden_repositories: BTreeSet<PathBuf>,
    /// The repository that the folder is in, whether or not it begins there.
    pub repository: Option<Carried>,
    /// That repository's refs.
    pub refs: Refs,
    /// The branches that its other worktrees have checked out.
    pub branches_elsewhere: Vec<String>,
    /// The folder's path in that repository.
    pub prefix: RelPath,
    /// Why git will not work in the copy of a folder that is under git.
    pub no_history: Option<&'static str>,
    pub is_trusted: bool,
    /// Whether the person's git takes names for the same that differ in case.
    pub folds_case: bool,
    /// Whether it composes the names that the disk has decomposed.
    pub precomposes: bool,
    pub(super) trust: Trust,
    /// The person's home folder.
    pub user: PathBuf,
}

impl FolderInfo {
    /// Reads the folder as `agent` sees it. With no agent, nothing is hidden.
    pub fn read(top: &Path, agent: Option<&Agent>, home: &Home) -> io::Result<Self> {
        let trust = Trust::read(home)?;
        let mut folder_info = Self {
            top: top.to_owned(),
            is_trusted: trust.covers(top),
            trust,
            user: resolve_existing(&home.user),
            ..Self::default()
        };
        if let Some(agent) = agent {
            let named = agent.machine.hide.iter().chain(&agent.machine.private);
            let named = named.map(|path| top.join(&path.0));
            let paths = named
                .flat_map(|path| [resolve_existing(&path), path])
                .chain(home.folders());
            folder_info.hidden = paths
                .filter_map(|path| RelPath::below(top, &path))
                .collect();
            let hidden = agent.machine.hide.iter().map(|path| top.join(&path.0));
            folder_info.hidden_repositories = hidden
                .filter(|path| path.ends_with(".git"))
                .filter_map(|path| Some(path.parent()?.to_owned()))
                .collect();
            let private = agent.machine.private.iter();
            folder_info.private = private
                .filter_map(|path| RelPath::below(top, &top.join(&path.0)))
                .collect();
            folder_info.also_include(agent.machine.include.join("\n").as_bytes())?;
            if folder_info.is_trusted {
                let file = Path::new(INCLUDE_FILE);
                folder_info
                    .also_include(&DirHandle::open(top)?.read_file(file, ignore::MAX_FILE)?)?;
            }
        }
        folder_info.read_repository()?;
        Ok(folder_info)
    }

    /// Lets the ignored files that these patterns match into a copy, if the folder is trusted.
    pub fn also_include(&mut self, patterns: &[u8]) -> io::Result<()> {
        if self.is_trusted {
            self.include = self.include.with(&self.top, patterns)?;
        }
        Ok(())
    }

    fn read_repository(&mut self) -> io::Result<()> {
        let found = Repository::around(&self.top, &self.user, &self.trust);
        self.no_history = found.as_ref().err().copied();
        let repository = found.unwrap_or_default();
        // A stranger's settings that cannot be read cost the copy its history, and nothing more.
        let config =
            Config::read(&self.user, repository.as_ref(), self.is_trusted).or_else(|error| {
                tracing::debug!("{error}");
                self.no_history = Some("its git settings cannot be read");
                Config::read(&self.user, None, false)
            })?;
        let root = repository
            .as_ref()
            .map_or(&self.top, |repository| &repository.top)
            .clone();
        // Even a repository that cannot be used may say what to leave out.
        let git_dir = repository
            .as_ref()
            .map(|repository| repository.common.clone());
        let git_dir = git_dir.or_else(|| self.no_history.map(|_| root.join(".git")));
        self.rules = work_tree_rules(&Rules::default(), &root, git_dir.as_deref(), &config)?;
        let Some(repository) = repository else {
            return Ok(());
        };

        let above = self
            .top
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(&root));
        for folder in above.collect::<Vec<_>>().into_iter().rev() {
            self.rules = self.rules.with_file(folder)?;
        }
        self.prefix = RelPath::below(&root, &self.top).unwrap_or_default();
        self.branches_elsewhere = repository.branches_in_use(config.is_on("core.bare"));
        self.folds_case = config.is_on("core.ignorecase");
        self.precomposes = config.is_on("core.precomposeunicode");
        self.refs = ref_files::read(&repository.common, &repository.own).unwrap_or_default();

        let view = View {
            is_trusted: self.is_trusted,
            is_copy: true,
            excluded: self
                .hidden
                .iter()
                .map(|path| self.top.join(path.as_path()))
                .collect(),
            user: self.user.clone(),
        };
        let carried = Carried {
            repository,
            view,
            hash_length: config.hash_length(),
            prefix: self.prefix.clone(),
        };
        // A git directory in the folder under another name is as much out of bounds as `.git`.
        let directories = carried
            .directories()
            .map(|path| RelPath::below(&self.top, path));
        self.hidden.extend(directories.into_iter().flatten());
        if !self.prefix.is_top() && !carried.tracks_folder() {
            // A download that lies in the person's repository has no claim to its history.
            self.no_history = Some("the repository above it tracks nothing in it");
        } else if carried.borrows_objects() {
            self.no_history = Some("it borrows objects from another repository");
        } else if self.checkout().is_none() {
            self.no_history = Some("its git directory cannot be read");
        }
        self.repository = Some(carried);
        Ok(())
    }

    /// Returns the repository, if a copy has its history.
    pub fn carried(&self) -> Option<&Carried> {
        self.repository
            .as_ref()
            .filter(|_| self.no_history.is_none())
    }

    /// Returns the top of the work tree of a copy's git.
    pub fn work_tree(&self) -> &Path {
        self.carried()
            .map_or(&self.top, |carried| &carried.repository.top)
    }

    /// Finds the submodules in the folder. A copy that has no history has none of theirs.
    pub fn submodules(&self) -> Submodules {
        let Some(carried) = self.carried() else {
            return Submodules::default();
        };
        Submodules::find(carried, &self.top, &self.trust).unwrap_or_else(|error| {
            let top = self.top.display();
            tracing::warn!("cannot read the submodules of {top}: {error}");
            Submodules::default()
        })
    }

    /// Returns sentences on where git in a copy differs from the person's, and whether it needs
    /// git-lfs.
    pub fn git_limits(&self) -> (Vec<String>, bool) {
        let Some(carried) = self.carried() else {
            return (Vec::new(), false);
        };
        let submodules = self.submodules();
        let mut limits = carried.limits().unwrap_or_default();
        limits.extend(submodules.limits());
        let inner = submodules.carried.iter().map(|inner| &inner.carried);
        let has_lfs = inner.chain([carried]).any(|each| each.repository.has_lfs());
        (limits, has_lfs)
    }

    /// Says whether a path is hidden or below a hidden one, in any spelling that a disk may take.
    pub fn hides(&self, path: &RelPath) -> bool {
        let is_around = |hidden: &RelPath| folded_path(path).starts_with(folded_path(hidden));
        self.hidden.iter().any(is_around)
    }

    /// Lists the hidden entries of a folder, in the spelling that stands for all.
    pub(super) fn hidden_names_in(&self, folder: &RelPath) -> Vec<String> {
        let is_in_folder = |path: &&RelPath| folded_path(&path.parent()) == folded_path(folder);
        let hidden = self.hidden.iter().filter(is_in_folder);
        hidden.map(|path| folded(path.name())).collect()
    }

    /// Says whether the agent is to have no git in this folder.
    pub fn hides_git_of(&self, folder: &RelPath) -> bool {
        let absolute = self.top.join(folder.as_path());
        self.hidden_repositories.contains(&absolute)
    }

    /// Says whether something hidden is at, above or below a path, in any spelling.
    pub fn leads_to_hidden(&self, path: &RelPath) -> bool {
        let is_below = |hidden: &RelPath| folded_path(hidden).starts_with(folded_path(path));
        self.hides(path) || self.hidden.iter().any(is_below)
    }

    /// Lists what the git of the repository at `folder` obeys in this folder. For the top, that may
    /// be a repository that begins above it.
    pub fn obeyed_in(&self, folder: &RelPath) -> BTreeSet<RelPath> {
        let own = self.repository.as_ref().map(|carried| &carried.repository);
        let repository = match own.filter(|_| folder.is_top()) {
            Some(repository) => Ok(repository.clone()),
            None => Repository::at(&self.top.join(folder.as_path()), &self.trust),
        };
        let Ok(repository) = repository else {
            return BTreeSet::new();
        };
        let config = Config::read(&self.user, Some(&repository), true);
        let paths = config.and_then(|config| programs::of(&repository, &config));
        let paths = paths.unwrap_or_default().into_iter();
        let spellings = paths.flat_map(|path| [resolve_existing(&path), path]);
        spellings
            .filter_map(|path| RelPath::below(&self.top, &path))
            .collect()
    }

    /// Says whether the person's git has switched branch since this was read, or may be about to.
    /// With `heeds_lock` that is so for as long as it has the index locked.
    pub fn is_being_changed(&self, heeds_lock: bool) -> bool {
        let Some(Carried { repository, .. }) = &self.repository else {
            return false;
        };
        // Git takes these three steps in this order, so it cannot slip between the looks.
        let is_locked = repository.own.join("index.lock").exists();
        let index = repository.own.join("index").metadata();
        let age = index
            .and_then(|index| index.modified())
            .map(|time| time.elapsed());
        let is_young = matches!(age, Ok(Ok(age)) if age < INDEX_TO_HEAD);
        let head = ref_files::head(&repository.own).ok().flatten();
        let known = self.refs.get(refs::HEAD);
        let has_switched = known.is_some_and(|known| head.as_ref() != Some(known));
        heeds_lock && (is_locked || is_young) || has_switched
    }

    pub fn checkout(&self) -> Option<Checkout> {
        Checkout::of(&self.refs)
    }
}

/// Returns the rules from `above`, and over them those that hold in the whole work tree at `top`.
pub(super) fn work_tree_rules(
    above: &Rules,
    top: &Path,
    git_dir: Option<&Path>,
    config: &Config,
) -> io::Result<Rules> {
    // With no repository, nothing has noted whether the disk ignores case. A Mac's does.
    let folds_case =
        config.is_on("core.ignorecase") || git_dir.is_none() && cfg!(target_os = "macos");
    above.with_work_tree(top, git_dir, &config.excludes_file(top), folds_case)
}
