//! The tools that a project's files call for, and those that the person names.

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

pub use find::{Found, Scan};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use version::Version;

use crate::base::document::{self, Format};
use crate::base::host::HostPattern;

pub static TABLE: LazyLock<Table> = LazyLock::new(|| {
    document::parse(Format::Toml, include_str!("table.toml")).expect("table.toml is valid")
});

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
    pub fn is_portable(&self, name: &[u8]) -> bool {
        self.portable.iter().any(|own| own.as_bytes() == name)
    }

    pub fn is_name(&self, name: &[u8]) -> bool {
        self.names.iter().any(|own| own.as_bytes() == name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    /// Of conda-forge. The version is that of the first, which is the tool's name if none is given.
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
    /// With none, the newest is installed.
    pub default: Option<Version>,
    /// `{series}` stands for the version, cut to the length of the default.
    pub commands: Vec<String>,
    /// Those of its commands that write beside themselves, and so must be found as shims first.
    pub writes_beside: Vec<String>,
    /// Shell commands to run once in a machine whose folder calls for it, before it is installed.
    pub prepare: String,
    /// For its commands. `{home}`, `{prefix}` and the series of a tool that it needs, as in
    /// `{python}`, are filled in.
    pub env: BTreeMap<String, String>,
    /// More of the same, for some of its series alone.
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

/// With neither `key` nor `pattern`, the file holds only the version.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    file: String,
    /// An extension that tells the format, for a file that has none.
    format: Option<String>,
    /// A dotted path in the parsed file.
    key: Option<String>,
    /// Its first group is the version. `^` matches at each line.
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
    /// Only the words that begin like this count.
    #[serde(default)]
    start: String,
    /// The words that the tool serves by itself.
    #[serde(default)]
    included: Vec<String>,
    /// The words that are the names of their packages.
    #[serde(default)]
    packages: Vec<String>,
    /// Any other word's package has this before the word. With none, it is named to the person.
    prefix: Option<String>,
    /// What they are told to do about such a word.
    #[serde(default)]
    advice: String,
}

#[derive(Default, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Meaning {
    /// That version, or a range.
    #[default]
    Written,
    Minimum,
    /// Its series, unless a folder above has chosen a later one.
    Series,
    /// No version, but the tool is called for.
    Sign,
}

/// A tool of the table or any package of conda-forge, written as `NAME[=VERSION]`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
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
    fn is_called(&self, name: &str, word: &str) -> bool {
        name == word
            || self
                .aliases
                .iter()
                .chain(self.packages.first())
                .any(|it| it == word)
    }
}

impl Wanted {
    /// The tool at its default version.
    pub fn usual(name: &str) -> Self {
        let version = TABLE.tools.get(name).and_then(|tool| tool.default.clone());
        Self {
            name: name.to_owned(),
            version,
            extras: Vec::new(),
        }
    }

    pub fn tool(&self) -> Option<&'static Tool> {
        TABLE.tools.get(&self.name)
    }

    /// The version, cut to the length of the default.
    pub fn series(&self) -> String {
        let both = self
            .version
            .as_ref()
            .zip(self.tool().and_then(|tool| tool.default.as_ref()));
        both.map(|(version, default)| version.series(default).to_string())
            .unwrap_or_default()
    }

    /// As in a sentence.
    pub fn title(&self) -> String {
        let version = self.version.iter().map(|version| format!(" {version}"));
        [self.name.clone()].into_iter().chain(version).collect()
    }
}

impl FromStr for Wanted {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let mut pieces = text.split('+');
        let tool = pieces.next().unwrap_or_default();
        let extras: Vec<_> = pieces.map(str::to_owned).collect();
        let (name, version) = tool
            .split_once('=')
            .map_or((tool, None), |(a, b)| (a, Some(b)));
        if !is_package_name(name) || !extras.iter().all(|extra| is_package_name(extra)) {
            return Err("expected a package of conda-forge, as in postgresql or postgresql=17");
        }
        let known = TABLE
            .tools
            .iter()
            .find(|(own, tool)| tool.is_called(own, name));
        let usual = Self::usual(known.map_or(name, |(own, _)| own));
        let version = version.map(|it| it.trim_start_matches('=').trim_end_matches(".*").parse());
        Ok(Self {
            version: version.transpose()?.or(usual.version),
            extras,
            ..usual
        })
    }
}

fn is_package_name(name: &str) -> bool {
    // conda would take a name with one of these for a package's file.
    let file_endings = [".conda", ".bz2", ".json", ".txt", ".yml", ".yaml"];
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && !file_endings.iter().any(|ending| name.ends_with(ending))
}

impl TryFrom<String> for Wanted {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Wanted> for String {
    fn from(wanted: Wanted) -> Self {
        wanted.to_string()
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)?;
        self.version
            .iter()
            .try_for_each(|version| write!(out, "={version}"))?;
        self.extras
            .iter()
            .try_for_each(|extra| write!(out, "+{extra}"))
    }
}

impl Tools {
    /// Lists add up, and a tool's version is the upper one's.
    pub fn over(upper: Option<Self>, under: Option<Self>) -> Option<Self> {
        match (upper, under) {
            (Some(Self::On(upper)), Some(Self::On(mut under))) => {
                under.retain(|tool| upper.iter().all(|it| it.name != tool.name));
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
            Value::Bool(is_on) => Ok(if is_on { Self::default() } else { Self::Off }),
            Value::Array(list) => {
                let each = list.iter().map(|it| it.as_str().ok_or(EXPECTED)?.parse());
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
            Tools::On(list) => list.into_iter().map(String::from).collect(),
        }
    }
}
