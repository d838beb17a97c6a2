//! Walks a folder, and decides which tool each part of it calls for, at which version.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use super::choose::{Pin, extras_in, update_pin};
use super::listing::Listing;
use super::reader::Reader;
use super::{TABLE, Tool, Wanted};
use crate::base::text::{quoted, some_of};

/// How far a scan goes down, and up. It is deep enough for `services/billing/api`.
const MAX_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 2000;
/// The most tools and versions that a folder gets. Each takes up to a gigabyte, once it is called.
const MAX_SETS: usize = 32;
const MAX_PROBLEMS: usize = 8;
/// The most environments that a folder gets. Each is a volume.
const MAX_ENVIRONMENTS: usize = 32;
/// The folders that are not entered: other people's projects, and what a build has made.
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

/// A tool that a folder calls for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DetectedTool {
    pub wanted: Wanted,
    /// The folder in and below which it serves.
    pub folder: PathBuf,
    /// The file that names the version, or else one that calls for the tool.
    pub file: PathBuf,
}

/// What the files of a folder, and of those below it, call for.
#[derive(Debug, Default)]
pub struct Scan {
    /// The tools, those of outer folders first.
    pub found: Vec<DetectedTool>,
    /// The folders that hold only for one system, such as `.venv`. They need not exist.
    pub environments: Vec<PathBuf>,
    /// Sentences for the person, as Markdown.
    pub problems: Vec<String>,
}

/// What the folders above have decided about one tool.
#[derive(Clone, Default)]
struct ToolChoice {
    pin: Option<Pin>,
    extras: Vec<String>,
    /// Whether the scan has listed the tool for one of those folders.
    is_found: bool,
    /// Whether one of them has a file that calls for the tool.
    has_project: bool,
}

type Inherited = BTreeMap<&'static str, ToolChoice>;

impl ToolChoice {
    /// Returns the tool at the version that is pinned, or else at its default.
    fn wanted(&self, name: &str, tool: &Tool) -> Wanted {
        let version = match &self.pin {
            Some(pin) => Some(pin.version.clone()),
            None => tool.default.clone(),
        };
        Wanted {
            name: name.to_owned(),
            version,
            extras: self.extras.clone(),
        }
    }
}

impl Scan {
    /// Scans a folder. `user` is the person's home folder, at which the way up ends.
    ///
    /// `folder` has its links resolved. The folders above it, up to its repository's top, may name
    /// versions too.
    pub fn of(folder: &Path, user: &Path) -> Self {
        let nearby: Vec<_> = folder
            .ancestors()
            .take(MAX_DEPTH + 1)
            .take_while(|step| *step != user)
            .collect();
        let top = nearby
            .iter()
            .copied()
            .find(|step| step.join(".git").exists())
            .unwrap_or(folder);
        let parents = nearby
            .iter()
            .copied()
            .skip(1)
            .filter(|step| step.starts_with(top));
        let inherited = Self::inherit_from(parents.rev(), top);

        let mut scan = Self::default();
        scan.walk(folder, top, inherited);
        scan.keep_within_limits();
        scan
    }

    /// Returns the versions and extras that `parents` name, given the outermost first. The tools
    /// that they call for do not count as found.
    fn inherit_from<'a>(parents: impl Iterator<Item = &'a Path>, top: &Path) -> Inherited {
        let mut outside = Self::default();
        let mut inherited = Inherited::new();
        for parent in parents {
            outside.read_folder(parent, top, &Listing::of(parent).names, &mut inherited);
        }
        for choice in inherited.values_mut() {
            choice.is_found = false;
            choice.has_project = false;
        }
        inherited
    }

    /// Reads `folder` and those below it, breadth first.
    fn walk(&mut self, folder: &Path, top: &Path, inherited: Inherited) {
        let mut count = 0;
        let mut queue = VecDeque::from([(folder.to_owned(), Listing::of(folder), 0, inherited)]);
        while let Some((path, listing, depth, mut inherited)) = queue.pop_front() {
            if !listing.names.is_empty() {
                self.read_folder(&path, top, &listing.names, &mut inherited);
            }
            for name in &listing.folders {
                if PASSED_OVER.contains(&name.as_str()) {
                    continue;
                }
                count += 1;
                if count > MAX_FOLDERS {
                    break;
                }
                let inner = path.join(name);
                let is_entered = depth < MAX_DEPTH && !name.starts_with('.');
                let below = if is_entered {
                    Some(Listing::of(&inner))
                } else {
                    None
                };
                if is_environment(&inner, below.as_deref()) {
                    self.environments.push(inner);
                } else if let Some(below) = below {
                    queue.push_back((inner, below, depth + 1, inherited.clone()));
                }
            }
        }
    }

    /// Drops repeated environments, and whatever is past the limits.
    fn keep_within_limits(&mut self) {
        let mut seen = BTreeSet::new();
        self.environments.retain(|path| seen.insert(path.clone()));
        self.environments.truncate(MAX_ENVIRONMENTS);

        let count_before = self.found.len();
        let mut sets = BTreeSet::new();
        self.found.retain(|found| {
            if sets.len() < MAX_SETS {
                sets.insert(found.wanted.clone());
            }
            sets.contains(&found.wanted)
        });

        self.problems.truncate(MAX_PROBLEMS);
        if self.found.len() < count_before {
            self.problems.push(format!(
                "The folder calls for more than {MAX_SETS} tools and versions; \
                 the rest are left out."
            ));
        }
    }

    /// Adds what one folder calls for, and updates `inherited` for the folders below it.
    fn read_folder(
        &mut self,
        folder: &Path,
        top: &Path,
        names: &BTreeSet<String>,
        inherited: &mut Inherited,
    ) {
        let mut reader = Reader::new(folder, top, names);
        for (name, tool) in &TABLE.tools {
            let project_file = tool.files.iter().find_map(|file| reader.find(file));
            let has_project = project_file.is_some();
            let above = inherited.get(name.as_str()).cloned().unwrap_or_default();
            let mut pin = above.pin.clone();
            let named_in = update_pin(&mut reader, name, tool, &mut pin);
            let Some(file) = named_in.or(project_file.map(|file| folder.join(file))) else {
                continue;
            };

            let choice = ToolChoice {
                pin,
                extras: extras_in(&mut reader, name, tool).unwrap_or(above.extras.clone()),
                is_found: true,
                has_project: has_project || above.has_project,
            };
            let wanted = choice.wanted(name, tool);
            if !above.is_found || wanted != above.wanted(name, tool) {
                let file = match &choice.pin {
                    Some(pin) => pin.file.clone(),
                    None => file,
                };
                self.found.push(DetectedTool {
                    wanted,
                    folder: folder.to_owned(),
                    file,
                });
            }

            // The members of a workspace share the one at its top, unless they have their own.
            let is_outermost_project = has_project && !above.has_project;
            for environment in environment_names(tool) {
                if names.contains(environment) || is_outermost_project {
                    self.environments.push(folder.join(environment));
                }
            }
            inherited.insert(name, choice);
        }

        if let Some(problem) = describe_unknown_tools(&mut reader) {
            self.problems.push(problem);
        }
        self.problems.append(&mut reader.problems);
    }
}

/// Returns whether a folder has a file that marks it as some tool's environment.
fn is_environment(folder: &Path, listing: Option<&Listing>) -> bool {
    let mut marks = TABLE.tools.values().flat_map(|tool| &tool.marks);
    marks.any(|mark| match listing {
        Some(listing) => listing.names.contains(mark),
        None => folder.join(mark).exists(),
    })
}

/// Lists the names of a tool's folders that a machine cannot share with this computer.
fn environment_names(tool: &Tool) -> Vec<&String> {
    let mut names = Vec::from_iter(&tool.environments);
    if !cfg!(target_os = "linux") {
        names.extend(&tool.environments_off_linux);
    }
    names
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
    unknown.retain(|mention| !is_known(&mention.text));
    let file = quoted(unknown.first()?.file.display());
    let names = some_of(
        unknown
            .iter()
            .map(|mention| quoted(&mention.text))
            .collect(),
    );
    Some(format!(
        "{file} names {names}, which the machine lacks. `--tool NAME` adds a package of \
         conda-forge, and the agent can install Debian's with sudo."
    ))
}
