//! The tools that a project's files call for, and those that the person names.

mod choose;
mod find;
pub mod hints;
mod listing;
mod reader;
#[cfg(test)]
mod tests;
mod version;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

pub use find::{DetectedTool, Scan};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::{DeserializeFromStr, SerializeDisplay};
pub use version::Version;

use crate::base::document::{self, Format};
use crate::base::host::HostPattern;

const MAX_PACKAGE_NAME: usize = 64;

/// The tools that the runner knows.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| {
    document::parse(Format::Toml, include_str!("table.toml")).expect("table.toml is valid")
});

/// The content of `table.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub env: BTreeMap<String, String>,
    /// The folders below the home folder in which package managers install commands.
    pub path: Vec<String>,
    /// Files to make below the home folder, unless they are there.
    pub home_files: BTreeMap<String, String>,
    pub tools: BTreeMap<String, Tool>,
    pub generated: Generated,
}

/// The dependency and build folders, whose files are never an agent's changes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generated {
    names: Vec<String>,
    /// A folder that has one of these files is such a folder, whatever its name.
    pub marks: Vec<String>,
    /// The names of those that serve any Linux of the same architecture.
    portable: Vec<String>,
}

impl Generated {
    /// Returns whether a folder of this name serves any Linux of the same architecture.
    pub fn is_portable(&self, name: &[u8]) -> bool {
        self.portable.iter().any(|own| own.as_bytes() == name)
    }

    /// Returns whether this is the name of a dependency or build folder.
    pub fn is_name(&self, name: &[u8]) -> bool {
        self.names.iter().any(|own| own.as_bytes() == name)
    }
}

/// One tool of the table: how it is installed, and which files call for it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    /// Its packages of conda-forge. The version is that of the first, which is the tool's name if
    /// none is given.
    pub packages: Vec<String>,
    /// Whether the packages are Debian's, unpacked with all that the base image lacks for them.
    pub debian: bool,
    /// The packages that they depend on whose headers and link names stay, or `*` for all. Those of
    /// the others are removed, so that no build takes them for the system's.
    pub shows: Vec<String>,
    /// Whether to leave out what the packages depend on, so that they use the project's own.
    pub alone: bool,
    /// Shell commands to run in the installed tree.
    pub finish: String,
    /// The version to install if nothing names one. With none, the newest is installed.
    pub default: Option<Version>,
    /// The commands that it has. `{series}` stands for the version, cut to the length of the
    /// default.
    pub commands: Vec<String>,
    /// Those of its commands that write beside themselves, and so must be found as shims first.
    pub writes_beside: Vec<String>,
    /// Shell commands to run once in a machine whose folder calls for it, before it is installed.
    pub prepare: String,
    /// The variables for its commands. `{home}`, `{prefix}` and the series of a tool that it needs,
    /// as in `{python}`, are filled in.
    pub env: BTreeMap<String, String>,
    /// More variables, for some of its series alone.
    pub env_by_series: BTreeMap<String, BTreeMap<String, String>>,
    /// Links and small files to make below the home folder. `{prefix}` and `{release}`, its whole
    /// version, are filled in.
    pub home_links: BTreeMap<String, String>,
    pub home_files: BTreeMap<String, String>,
    /// The hosts that it calls by itself. They are refused with no question.
    pub quiet_hosts: Vec<HostPattern>,
    /// The tools that come with it.
    pub needs: Vec<String>,
    /// A tool whose `env` it gets where the machine's user is root.
    pub for_root: Option<String>,
    /// Whether every machine has it at its first call.
    pub everyday: bool,
    /// Its other names in version managers' files and on the command line.
    aliases: Vec<String>,
    /// The files that call for it. A name may have one `*`.
    files: Vec<String>,
    /// Where a version may be written. The first that says one wins.
    versions: Vec<Source>,
    /// Where a project may list parts of it that are packages of their own.
    extras: Vec<Extras>,
    /// Words that stand for a version, or with an empty one for the default. The longest wins.
    names: BTreeMap<String, String>,
    /// Folders beside its files that hold only for one system.
    environments: Vec<String>,
    environments_off_linux: Vec<String>,
    /// A folder that has one of these files is such an environment, whatever its name.
    marks: Vec<String>,
}

/// A place in a project's file where a version may be written. With neither `key` nor `pattern`,
/// the file holds only the version.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    file: String,
    /// An extension that tells the format, for a file that has none.
    format: Option<String>,
    /// A dotted path in the parsed file.
    key: Option<String>,
    /// A regular expression whose first group is the version. `^` matches at each line.
    pattern: Option<String>,
    /// The version that a match stands for.
    means: Option<String>,
    #[serde(default, rename = "as")]
    meaning: Meaning,
    /// For a series, the lowest to install.
    floor: Option<Version>,
}

/// A word or a list of words in a project's file, each of which asks for more of a tool.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extras {
    file: String,
    /// A dotted path in the parsed file.
    key: String,
    /// How a word must begin to count.
    #[serde(default)]
    start: String,
    /// The words that the tool serves by itself.
    #[serde(default)]
    included: Vec<String>,
    /// The words that are the names of their packages.
    #[serde(default)]
    packages: Vec<String>,
    /// What comes before any other word in its package's name. With none, such a word is named to
    /// the person.
    prefix: Option<String>,
    /// What they are told to do about such a word.
    #[serde(default)]
    advice: String,
}

/// What a version that a file gives asks for.
#[derive(Default, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Meaning {
    /// That version, or a range.
    #[default]
    Written,
    /// That version or a later one.
    Minimum,
    /// Its series, unless a folder above has chosen a later one.
    Series,
    /// No version, but the tool is called for.
    Sign,
}

/// A tool of the table or any package of conda-forge, written as `NAME[=VERSION]`.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Wanted {
    pub name: String,
    pub version: Option<Version>,
    /// More packages for the same set, each written after a `+`.
    pub extras: Vec<String>,
}

/// `machine.tools`: `false`, `true`, or tools to add.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Tools {
    Off,
    On(Vec<Wanted>),
}

impl Tool {
    /// Returns whether `word` means this tool, whose name in the table is `name`.
    fn is_called(&self, name: &str, word: &str) -> bool {
        let is_alias = self.aliases.iter().any(|alias| alias == word);
        let is_package = self.packages.first().is_some_and(|package| package == word);
        name == word || is_alias || is_package
    }
}

impl Wanted {
    /// Returns the tool at its default version.
    pub fn usual(name: &str) -> Self {
        let version = TABLE.tools.get(name).and_then(|tool| tool.default.clone());
        Self {
            name: name.to_owned(),
            version,
            extras: Vec::new(),
        }
    }

    /// Returns the table's entry for it, if there is one.
    pub fn tool(&self) -> Option<&'static Tool> {
        TABLE.tools.get(&self.name)
    }

    /// Returns the version, cut to the length of the default.
    pub fn series(&self) -> String {
        let default = self.tool().and_then(|tool| tool.default.as_ref());
        match (&self.version, default) {
            (Some(version), Some(default)) => version.series(default).to_string(),
            _ => String::new(),
        }
    }

    /// Returns its name and version as a sentence has them, such as `node 20`.
    pub fn title(&self) -> String {
        match &self.version {
            Some(version) => format!("{} {version}", self.name),
            None => self.name.clone(),
        }
    }
}

impl FromStr for Wanted {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let mut pieces = text.split('+');
        let tool = pieces.next().unwrap_or_default();
        let extras: Vec<_> = pieces.map(str::to_owned).collect();
        let (name, version) = match tool.split_once('=') {
            Some((name, version)) => (name, Some(version)),
            None => (tool, None),
        };
        if !is_package_name(name) || !extras.iter().all(|extra| is_package_name(extra)) {
            return Err("expected a package of conda-forge, as in postgresql or postgresql=17");
        }

        let known = TABLE
            .tools
            .iter()
            .find(|(own, tool)| tool.is_called(own, name));
        let mut wanted = match known {
            Some((own, _)) => Self::usual(own),
            None => Self::usual(name),
        };
        if let Some(version) = version {
            let numbers = version.trim_start_matches('=').trim_end_matches(".*");
            wanted.version = Some(numbers.parse()?);
        }
        wanted.extras = extras;
        Ok(wanted)
    }
}

fn is_package_name(name: &str) -> bool {
    // conda would take a name with one of these for a package's file.
    let file_endings = [".conda", ".bz2", ".json", ".txt", ".yml", ".yaml"];
    name.len() <= MAX_PACKAGE_NAME
        && name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
        && !file_endings.iter().any(|ending| name.ends_with(ending))
}

impl fmt::Display for Wanted {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)?;
        if let Some(version) = &self.version {
            write!(out, "={version}")?;
        }
        for extra in &self.extras {
            write!(out, "+{extra}")?;
        }
        Ok(())
    }
}

impl Tools {
    /// Lays one setting over another. Lists add up, and a tool's version is the upper one's.
    pub fn over(upper: Option<Self>, under: Option<Self>) -> Option<Self> {
        match (upper, under) {
            (Some(Self::On(upper)), Some(Self::On(mut under))) => {
                under.retain(|tool| upper.iter().all(|own| own.name != tool.name));
                Some(Self::On([under, upper].concat()))
            }
            (upper, under) => upper.or(under),
        }
    }
}

impl Default for Tools {
    fn default() -> Self {
        Self::On(Vec::new())
    }
}

impl TryFrom<Value> for Tools {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        const EXPECTED: &str = r#"expected false, or a list such as ["postgresql=17"]"#;
        match value {
            Value::Bool(true) => Ok(Self::default()),
            Value::Bool(false) => Ok(Self::Off),
            Value::Array(list) => {
                let each = list
                    .iter()
                    .map(|item| item.as_str().ok_or(EXPECTED)?.parse());
                each.collect::<Result<_, _>>().map(Self::On)
            }
            _ => Err(EXPECTED),
        }
    }
}

impl From<Tools> for Value {
    fn from(tools: Tools) -> Self {
        match tools {
            Tools::Off => false.into(),
            Tools::On(list) => list.iter().map(Wanted::to_string).collect(),
        }
    }
}
