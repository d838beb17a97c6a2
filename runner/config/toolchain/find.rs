//! Walks a folder, and decides which tool each part of it calls for, at which version.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use super::listing::Listing;
use super::reader::{Reader, Said};
use super::version::Range;
use super::{Meaning, Source, TABLE, Tool, Version, Wanted, is_package_name};
use crate::base::text::{quoted, some_of};

/// Deep enough for `services/billing/api`.
const MAX_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 2000;
/// Each takes up to a gigabyte, once it is called.
const MAX_SETS: usize = 32;
/// No project builds for more targets than this.
const MAX_EXTRAS: usize = 16;
/// Each is a volume.
const MAX_ENVIRONMENTS: usize = 32;
/// Other people's projects, and what a build has made.
const PASSED_OVER: [&str; 9] = [
    "node_modules",
    "vendor",
    "third_party",
    "target",
    "dist",
    "testdata",
    "fixtures",
    "__pycache__",
    "site-packages",
];
/// Words that ask for no version in particular.
const ANY: [&str; 9] = [
    "*",
    "x",
    "latest",
    "lts",
    "stable",
    "system",
    "current",
    "os-provided",
    "default",
];
/// Builds that conda-forge does not have, whose names may hold a date or another number.
const OTHER_BUILDS: [&str; 7] = [
    "nightly",
    "beta",
    "jruby",
    "truffleruby",
    "miniconda",
    "miniforge",
    "anaconda",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    pub wanted: Wanted,
    /// It serves in this folder and below.
    pub folder: PathBuf,
    /// The file that names the version, or else one that calls for the tool.
    pub file: PathBuf,
}

#[derive(Debug, Default)]
pub struct Scan {
    /// Outer folders come first.
    pub found: Vec<Found>,
    /// The folders that hold only for one system, such as `.venv`. They need not exist.
    pub environments: Vec<PathBuf>,
    /// Sentences for the person, as Markdown.
    pub problems: Vec<String>,
}

/// What the folders above have decided about one tool.
#[derive(Clone, Default)]
struct Above {
    /// With the file that names it.
    version: Option<(Version, PathBuf)>,
    extras: Vec<String>,
    is_found: bool,
    has_project: bool,
}

type Inherited = BTreeMap<&'static str, Above>;

impl Scan {
    /// `folder` has its links resolved. The folders above it, up to its repository's top, may name
    /// versions too.
    pub fn of(folder: &Path, user: &Path) -> Self {
        let above = || {
            folder
                .ancestors()
                .take(MAX_DEPTH + 1)
                .take_while(|it| *it != user)
        };
        let top = above()
            .find(|it| it.join(".git").exists())
            .unwrap_or(folder);
        let mut outside = Self::default();
        let mut inherited = Inherited::new();
        let between: Vec<_> = above().skip(1).filter(|it| it.starts_with(top)).collect();
        for parent in between.into_iter().rev() {
            outside.look(parent, top, &Listing::of(parent).names, &mut inherited);
        }
        for above in inherited.values_mut() {
            (above.is_found, above.has_project) = (false, false);
        }

        let mut scan = Self::default();
        let mut count = 0;
        let mut queue = VecDeque::from([(folder.to_owned(), Listing::of(folder), 0, inherited)]);
        while let Some((path, listing, depth, mut inherited)) = queue.pop_front() {
            if !listing.names.is_empty() {
                scan.look(&path, top, &listing.names, &mut inherited);
            }
            let is_entered = |name: &&String| !PASSED_OVER.contains(&name.as_str());
            for name in listing.folders.iter().filter(is_entered) {
                count += 1;
                if count > MAX_FOLDERS {
                    break;
                }
                let inner = path.join(name);
                let is_listed = depth < MAX_DEPTH && !name.starts_with('.');
                let below = is_listed.then(|| Listing::of(&inner));
                let has = |mark: &String| match &below {
                    Some(below) => below.names.contains(mark),
                    None => inner.join(mark).exists(),
                };
                if TABLE.tools.values().flat_map(|tool| &tool.marks).any(has) {
                    scan.environments.push(inner);
                } else if let Some(below) = below {
                    queue.push_back((inner, below, depth + 1, inherited.clone()));
                }
            }
        }
        let mut seen = BTreeSet::new();
        scan.environments.retain(|path| seen.insert(path.clone()));
        scan.environments.truncate(MAX_ENVIRONMENTS);
        scan.keep_within_limit();
        scan
    }

    fn keep_within_limit(&mut self) {
        let mut sets = BTreeSet::new();
        let before = self.found.len();
        self.found.retain(|found| {
            sets.contains(&found.wanted)
                || sets.len() < MAX_SETS && sets.insert(found.wanted.clone())
        });
        self.problems.truncate(MAX_SETS / 4);
        self.problems.extend((self.found.len() < before).then(|| {
            format!(
                "The folder calls for more than {MAX_SETS} tools and versions; \
                 the rest are left out."
            )
        }));
    }

    fn look(&mut self, folder: &Path, top: &Path, names: &BTreeSet<String>, all: &mut Inherited) {
        let mut reader = Reader::new(folder, top, names);
        for (name, tool) in &TABLE.tools {
            let project = tool.files.iter().find_map(|file| reader.find(file));
            let before = all.get(&**name).cloned().unwrap_or_default();
            let mut version = before.version.clone();
            let named_in = choose(&mut reader, name, tool, &mut version);
            let has_project = project.is_some();
            let Some(file) = named_in.or(project.map(|file| folder.join(file))) else {
                continue;
            };

            let number =
                |it: &Option<(Version, _)>| it.as_ref().map(|(version, _)| version.clone());
            let [was, is] =
                [&before.version, &version].map(|it| number(it).or(tool.default.clone()));
            let extras = extras_in(&mut reader, name, tool).unwrap_or(before.extras.clone());
            if !before.is_found || was != is || extras != before.extras {
                let file = version.as_ref().map_or(file, |(_, file)| file.clone());
                let wanted = Wanted {
                    name: name.clone(),
                    version: is,
                    extras: extras.clone(),
                };
                self.found.push(Found {
                    wanted,
                    folder: folder.to_owned(),
                    file,
                });
            }
            let elsewhere = tool
                .environments_off_linux
                .iter()
                .filter(|_| !cfg!(target_os = "linux"));
            for environment in tool.environments.iter().chain(elsewhere) {
                // The members of a workspace share the one at its top, unless they have their own.
                if names.contains(environment) || has_project && !before.has_project {
                    self.environments.push(folder.join(environment));
                }
            }
            let has_project = has_project || before.has_project;
            all.insert(
                name,
                Above {
                    version,
                    extras,
                    is_found: true,
                    has_project,
                },
            );
        }
        self.problems.extend(describe_unknown_tools(&mut reader));
        self.problems.append(&mut reader.problems);
    }
}

/// Returns a sentence on the tools that a folder declares and the table lacks. A folder cannot have
/// any package installed, since one may run code in the store that all folders share.
fn describe_unknown_tools(reader: &mut Reader) -> Option<String> {
    let is_known = |word: &str| {
        TABLE
            .tools
            .iter()
            .any(|(name, tool)| tool.is_called(name, word))
    };
    let mut unknown = reader.managed_tools();
    unknown.retain(|(word, _)| !is_known(word));
    let file = quoted(unknown.first()?.1.display());
    let names = some_of(unknown.iter().map(|(word, _)| quoted(word)).collect());
    Some(format!(
        "{file} names {names}, which the machine lacks. `--tool NAME` adds a package of \
         conda-forge, and the agent can install Debian's with sudo."
    ))
}

/// Returns the packages that this folder wants in a tool's set, if it lists any parts of the tool.
fn extras_in(reader: &mut Reader, name: &str, tool: &Tool) -> Option<Vec<String>> {
    let mut packages = None;
    for extras in &tool.extras {
        for word in reader.of_extras(extras).into_iter().take(MAX_EXTRAS) {
            let packages = packages.get_or_insert_with(BTreeSet::new);
            let package = if extras.packages.contains(&word) {
                Some(word.clone())
            } else {
                extras
                    .prefix
                    .as_ref()
                    .map(|prefix| format!("{prefix}{word}"))
            };
            match package.filter(|package| is_package_name(package)) {
                _ if extras.included.contains(&word) => {}
                Some(package) => drop(packages.insert(package)),
                None => reader.problems.push(format!(
                    "{} names {}, which the machine's {name} lacks. {}",
                    quoted(&extras.file),
                    quoted(word.split('+').next().unwrap_or_default()),
                    extras.advice
                )),
            }
        }
    }
    packages.map(Vec::from_iter)
}

/// Moves `version` to what this folder says. Returns a file that speaks of the tool, if one does.
fn choose(
    reader: &mut Reader,
    name: &str,
    tool: &'static Tool,
    version: &mut Option<(Version, PathBuf)>,
) -> Option<PathBuf> {
    // A dev container only proposes a version, which the project's own files may overrule.
    let proposed = reader.of_devcontainer(name, tool).map(|said| (said, None));
    let (bare, within): (Vec<_>, Vec<_>) = tool
        .versions
        .iter()
        .partition(|it| it.key.is_none() && it.pattern.is_none());
    let first_of = |sources: Vec<&'static Source>, reader: &mut Reader| {
        sources
            .into_iter()
            .find_map(|it| Some((reader.of_source(it)?, Some(it))))
    };
    let own = first_of(bare, reader)
        .or_else(|| Some((reader.of_managers(name, tool)?, None)))
        .or_else(|| first_of(within, reader));
    let mut named_in = None;
    for (said, source) in proposed.into_iter().chain(own) {
        match understand(
            &said,
            source,
            tool,
            version.as_ref().map(|(version, _)| version),
        ) {
            Ok(Some(chosen)) if version.as_ref().is_none_or(|(known, _)| *known != chosen) => {
                *version = Some((chosen, said.1.clone()));
            }
            Ok(_) => {}
            Err(problem) => reader.problems.push(format!(
                "{} names {problem} of {name}, so the usual one is taken.",
                quoted(said.1.display())
            )),
        }
        named_in = Some(said.1);
    }
    named_in
}

/// `None` if any version will do.
fn understand(
    (text, _): &Said,
    source: Option<&Source>,
    tool: &Tool,
    inherited: Option<&Version>,
) -> Result<Option<Version>, &'static str> {
    let meaning = source.map(|it| it.meaning).unwrap_or_default();
    let text = text.trim().to_lowercase();
    let words = tool
        .names
        .iter()
        .filter(|(word, _)| text.starts_with(*word));
    let text = words
        .max_by_key(|(word, _)| word.len())
        .map_or(&text, |(_, version)| version);
    if text.is_empty() || ANY.contains(&&**text) || matches!(meaning, Meaning::Sign) {
        return Ok(None);
    }
    if OTHER_BUILDS.iter().any(|build| text.starts_with(build)) {
        return Err("a build that conda-forge does not have");
    }
    let (written, _) = Version::first_in(text).ok_or("no version")?;
    let preferred = inherited.or(tool.default.as_ref());
    let floor = source.and_then(|it| it.floor.clone());
    let range = match meaning {
        Meaning::Series if inherited.is_none() => {
            return Ok(preferred.map(|like| written.series(like)).max(floor));
        }
        Meaning::Series | Meaning::Minimum => Some(Range::from(&written)),
        _ => Range::parse(text),
    };
    Ok(match range {
        Some(range) => preferred.map(|preferred| range.choose(preferred)),
        None => Some(
            inherited
                .filter(|it| it.starts_with(&written))
                .cloned()
                .unwrap_or(written),
        ),
    })
}
