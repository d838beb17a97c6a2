//! The person's repository at one moment, as a machine's git directory should have it.

use std::io;
use std::path::{Path, PathBuf};

use super::baseline::Baseline;
use super::config::Config;
use super::ref_files;
use super::refs::{self, Refs};
use super::settings::{self, Settings, pattern_for};
use super::{Repository, index_file, objects, partial, subfolder};
use crate::base::digest;
use crate::base::text::quoted;
use crate::workspace::fs::{DirHandle, RelPath};

/// This file in a machine's git directory has the person's settings, and its `config` includes it.
pub const SETTINGS: &str = "acp-runner/config";
const IGNORE: &str = "acp-runner/ignore";
const ATTRIBUTES: &str = "acp-runner/attributes";
/// This file has a digest of a partial clone's packs, so that a fetch which moves no ref is news.
const PACKS: &str = "acp-runner/packs";
const MAX_FILE: u64 = 64 << 20;
/// No file has this stamp.
const NO_INDEX: u64 = 2;

/// How a machine has the repository.
#[derive(Clone)]
pub struct View {
    /// The person's home folder.
    pub user: PathBuf,
    pub is_trusted: bool,
    pub is_copy: bool,
    /// The paths that the machine does not see, or has its own of.
    pub excluded: Vec<PathBuf>,
}

pub struct Snapshot {
    pub repository: Repository,
    /// The folder to which the machine's git is confined, as a path from the top.
    pub prefix: RelPath,
    pub config: Config,
    /// Every ref but the stash.
    pub refs: Refs,
    pub stash: Option<String>,
    /// The index's stamp.
    pub index: u64,
    /// Files to write, by their paths in the git directory. One with no content is removed.
    pub files: Vec<(&'static str, Vec<u8>)>,
    /// Pathspecs for the tracked files that a commit in the machine must leave alone.
    pub masks: Vec<String>,
    /// Those of the view's excluded paths that are in this work tree, from its top.
    excluded: Vec<String>,
}

fn index_stamp(directory: &Path) -> io::Result<u64> {
    Ok(DirHandle::open(directory)?
        .stat(Path::new("index"))?
        .map_or(NO_INDEX, |stat| stat.stamp))
}

impl View {
    /// Lists the excluded paths that are in the work tree at `top`, as paths from there.
    fn excluded_below(&self, top: &Path) -> Vec<String> {
        let mut paths: Vec<_> = self
            .excluded
            .iter()
            .filter_map(|path| path.strip_prefix(top).ok()?.to_str())
            .filter(|path| !path.is_empty())
            .map(str::to_owned)
            .collect();
        paths.sort();
        paths.dedup();
        paths
    }
}

/// Returns pathspecs for the excluded paths, and for the files whose filter the machine lacks.
fn masks(excluded: &[String], config: &Config) -> Vec<String> {
    let by_path = excluded.iter().map(|path| format!(":(literal){path}"));
    let by_filter = settings::foreign_filters(config)
        .into_iter()
        .filter(|name| is_word(name))
        .map(|name| format!(":(attr:filter={name})"));
    by_path.chain(by_filter).collect()
}

impl Snapshot {
    /// Reads the repository as it is now. `directory` is where the machine has its git directory.
    pub fn take(repository: &Repository, view: &View, directory: &Path) -> io::Result<Self> {
        Self::of_folder(repository, &RelPath::default(), view, directory)
    }

    /// Does as [`Snapshot::take`] does, for a machine that gets only the folder at `prefix`.
    pub fn of_folder(
        repository: &Repository,
        prefix: &RelPath,
        view: &View,
        directory: &Path,
    ) -> io::Result<Self> {
        let Repository { top, common, own } = repository;
        let config = Config::read(&view.user, Some(repository), view.is_trusted)?;
        let mut refs = ref_files::read(common, own)?;
        let index = index_stamp(own)?;
        let stash = refs.remove(refs::STASH);
        let excluded = view.excluded_below(top);
        let masks = masks(&excluded, &config);

        let is_partial_copy = view.is_copy && config.is_partial();
        let mut carried = config.clone();
        carried
            .entries
            .retain(|entry| !(is_partial_copy && partial::names_promisor(entry)));
        let mut settings = Settings::carried(&carried, view.is_copy);
        settings.route_pushes(&config, top);
        if is_partial_copy || !prefix.is_top() {
            partial::never_fetch(&mut settings);
        }
        settings.require_filters(
            &config,
            repository.has_lfs() || settings::has_lfs_filter(&config),
        );
        for (name, file) in [("excludesfile", IGNORE), ("attributesfile", ATTRIBUTES)] {
            settings.set("core", None, name, &directory.join(file).to_string_lossy());
        }
        settings.set("core", None, "splitindex", "false");
        if !masks.is_empty() || !prefix.is_top() {
            // A sparse checkout would otherwise unmask each file that it finds.
            settings.set("sparse", None, "expectfilesoutsideofpatterns", "true");
        }
        let read = |directory: &Path, path| {
            DirHandle::open(directory)?.read_file(Path::new(path), MAX_FILE)
        };
        let mut sparse = read(own, "info/sparse-checkout")?;
        if !prefix.is_top() {
            subfolder::confine(&mut settings);
            if !config.is_on("core.sparsecheckout") {
                sparse.clear();
            }
            sparse = subfolder::sparse_patterns(prefix, &sparse, &excluded);
        }
        let ignore = [config.excludes(top), read(common, "info/exclude")?];
        let ignore = ignore
            .into_iter()
            .chain(excluded.iter().map(|path| pattern_for(path).into()));
        let mut files = vec![
            (IGNORE, join_rules(ignore)),
            (ATTRIBUTES, config.attributes(top)),
            ("info/attributes", read(common, "info/attributes")?),
            ("info/sparse-checkout", sparse),
            ("shallow", read(common, "shallow")?),
            (SETTINGS, settings.0.into()),
        ];
        if is_partial_copy {
            files.push((PACKS, objects::digest_of_packs(common)?.into()));
        }
        Ok(Self {
            repository: repository.clone(),
            prefix: prefix.clone(),
            config,
            refs,
            stash,
            index,
            files,
            masks,
            excluded,
        })
    }

    /// Says whether the machine's git lacks objects that its commits name.
    pub fn lacks_objects(&self) -> bool {
        self.config.is_partial() || !self.prefix.is_top()
    }

    pub fn changed_files<'a>(
        &'a self,
        base: &'a Baseline,
    ) -> impl Iterator<Item = &'a (&'static str, Vec<u8>)> {
        self.files
            .iter()
            .filter(|(name, content)| base.files.get(*name) != Some(&digest::short([content])))
    }

    pub fn has_new_index(&self, base: &Baseline) -> bool {
        self.index != base.index || self.index == 0
    }

    /// Says whether anything has changed since `base`, or was left undone then.
    pub fn has_news(&self, base: &Baseline) -> bool {
        self.refs != base.refs
            || !base.pending.is_empty()
            || self.has_new_index(base)
            || self.masks != base.masks
            || self.changed_files(base).next().is_some()
    }

    /// Sentences on where git in the machine differs from the person's.
    pub fn limits(&self) -> io::Result<Vec<String>> {
        let mut limits = Vec::new();
        let top = &self.repository.top;
        let is_below = |path: &[u8], excluded: &str| {
            matches!(
                path.strip_prefix(excluded.as_bytes()),
                Some([] | [b'/', ..])
            )
        };
        let is_telling = |path: &[u8]| {
            path.ends_with(b".gitattributes")
                || self
                    .excluded
                    .iter()
                    .any(|excluded| is_below(path, excluded))
        };
        let filters = settings::foreign_filters(&self.config);
        let tracked = if self.excluded.is_empty() && filters.is_empty() {
            Vec::new()
        } else {
            index_file::tracked(&self.repository, self.config.hash_length(), |path, _| {
                is_telling(path.bytes())
            })?
        };
        for excluded in &self.excluded {
            if tracked.iter().any(|path| is_below(path.bytes(), excluded)) {
                limits.push(format!(
                    "Git tracks {}: the agent's commits leave it alone, but the history shows it.",
                    quoted(excluded)
                ));
            }
        }
        let mut rules: Vec<_> = self
            .files
            .iter()
            .filter(|(name, _)| name.ends_with("attributes"))
            .flat_map(|(_, content)| content.clone())
            .collect();
        for path in tracked
            .iter()
            .filter(|path| path.bytes().ends_with(b".gitattributes"))
        {
            rules.extend(DirHandle::open(top)?.read_file(path.as_path(), MAX_FILE)?);
        }
        let rules = String::from_utf8_lossy(&rules);
        let is_used = |name: &&str| {
            rules
                .split_whitespace()
                .any(|word| word.strip_prefix("filter=") == Some(name))
        };
        limits.extend(filters.into_iter().filter(is_used).map(|name| {
            format!(
                "Your git filter {} is not in the machine, so the agent cannot commit its files.",
                quoted(name)
            )
        }));
        if self.config.is_partial() {
            limits.push(partial::limit(&self.config));
        }
        if self.config.get("lfs.storage").is_some() {
            limits
                .push("`lfs.storage` is set, so LFS files are not shared with the machine.".into());
        }
        Ok(limits)
    }
}

fn is_word(name: &str) -> bool {
    name.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// Joins files of ignore rules into one. Git skips a byte order mark only at the start of a file.
fn join_rules(files: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    files
        .flat_map(|text| [text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text), b"\n"].concat())
        .collect()
}
