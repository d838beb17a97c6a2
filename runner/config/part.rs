//! `parts/<part>/part.toml`: shipped, or the person's own in the runner's home.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use serde::Deserialize;

use super::id::Id;
use crate::base::arch::Arch;
use crate::base::document::{self, Format, Version1};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::machine_paths::PARTS;
use crate::base::{digest, text};

static SHIPPED: Dir = include_dir!("$CARGO_MANIFEST_DIR/parts");

pub const MANIFEST: &str = "part.toml";
pub const PACKAGE: &str = "package.json";
pub const LOCK: &str = "package-lock.json";
const FILES: [&str; 3] = [MANIFEST, PACKAGE, LOCK];

/// The description of a pinned download that machines mount.
#[derive(Debug, Clone)]
pub struct Part {
    pub name: Id,
    /// Parts that are mounted beside this one.
    pub needs: Vec<Id>,
    /// Variables for its machines, under all others. The host never reads them.
    pub env: BTreeMap<String, String>,
    /// Where it can come from. They are tried in order, until one can be reached.
    pub sources: Vec<Source>,
    /// The text of each file in the part's folder.
    pub files: BTreeMap<&'static str, String>,
}

/// The content of `part.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    #[serde(default, rename = "format")]
    _format: Version1,
    #[serde(default)]
    needs: Vec<Id>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    source: Vec<Source>,
}

/// One place from which a part can be built.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub kind: Kind,
    /// The only architecture that this source serves.
    pub arch: Option<Arch>,
    /// npm: the package whose version is the part's. conda and pypi: the package to install.
    #[serde(default)]
    pub package: String,
    /// The version to install. An npm part's is in its `package.json`.
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub url: String,
    /// The download's checksum. Where none is known, the first download records one.
    pub sha256: Option<String>,
    /// How many leading folders to take off an archive's paths.
    #[serde(default)]
    pub strip: usize,
    /// Commands, each a path in the part.
    #[serde(default)]
    pub bin: BTreeMap<Id, String>,
    /// npm and pypi: a name for the command that `npx` or `uvx` would run.
    pub main: Option<Id>,
    /// Paths in the part that it runs without.
    #[serde(default)]
    pub remove: Vec<String>,
    /// Commands to run in the finished tree, with no network.
    #[serde(default)]
    pub finish: Vec<Vec<String>>,
}

/// How a source is fetched and installed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Npm,
    Archive,
    Conda,
    Pypi,
}

/// Returns whether a version is like `1.2.3` or `1.2.3-beta.4`, and no range, tag or address.
pub fn is_exact(version: &str) -> bool {
    version.starts_with(|letter: char| letter.is_ascii_digit())
        && version
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || ".-+_".contains(letter))
}

impl Source {
    /// Names the fields that a source of its kind must have, if it lacks one.
    fn missing_fields(&self) -> Option<&'static str> {
        let lacks_version = self.version.is_empty();
        match self.kind {
            Kind::Npm if lacks_version => Some("a `package` that package.json pins"),
            Kind::Archive if lacks_version || self.url.is_empty() => {
                Some("a `version` and a `url`")
            }
            Kind::Conda | Kind::Pypi if lacks_version || self.package.is_empty() => {
                Some("a `package` and a `version`")
            }
            _ => None,
        }
    }
}

impl Part {
    /// Returns the person's own part of this name, or else the shipped one.
    pub fn named(home: &Home, name: &str) -> Result<Self> {
        let id: Id = name.parse().map_err(|_| Self::unknown(home, name))?;
        let own = Self::own_folder(home).join(name);
        if own.join(MANIFEST).exists() {
            return Self::in_folder(id, &own);
        }

        let mut files = BTreeMap::new();
        for file in FILES {
            if let Some(shipped) = SHIPPED.get_file(Path::new(name).join(file))
                && let Some(text) = shipped.contents_utf8()
            {
                files.insert(file, text.to_owned());
            }
        }
        if files.is_empty() {
            return Err(Self::unknown(home, name));
        }
        Self::parse(id, files, &Path::new("parts").join(name))
    }

    fn unknown(home: &Home, name: &str) -> Failure {
        let names = Self::names(home);
        let hint = match text::nearest(name, names.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => "`acp-runner parts list` shows the parts".into(),
        };
        Failure::new(format!("there is no part {name}")).with_hint(hint)
    }

    /// Reads the part whose files are in `folder`.
    pub fn in_folder(name: Id, folder: &Path) -> Result<Self> {
        Self::parse(name, Self::files_in(folder)?, folder)
    }

    /// Reads a part's files. Only the manifest has to be there.
    pub fn files_in(folder: &Path) -> Result<BTreeMap<&'static str, String>> {
        let mut files = BTreeMap::new();
        for file in FILES {
            match document::read_text(&folder.join(file)) {
                Err(error) if error.is_missing() && file != MANIFEST => {}
                text => {
                    files.insert(file, text?);
                }
            }
        }
        Ok(files)
    }

    /// Makes a part of its files' texts. `folder` is only for messages.
    pub fn parse(name: Id, files: BTreeMap<&'static str, String>, folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let mut manifest: Manifest = document::parse(Format::Toml, &files[MANIFEST])
            .map_err(|problem| problem.in_file(&path))?;
        for (index, source) in manifest.source.iter_mut().enumerate() {
            if source.kind == Kind::Npm
                && let Some(package) = files.get(PACKAGE)
            {
                let package = Format::Json
                    .parse(package)
                    .map_err(|problem| problem.in_file(&folder.join(PACKAGE)))?;
                let pinned = ["dependencies", "optionalDependencies"]
                    .iter()
                    .find_map(|list| package[list][&source.package].as_str());
                pinned.unwrap_or_default().clone_into(&mut source.version);
            }
            if let Some(needs) = source.missing_fields() {
                return Err(Failure::new(format!(
                    "{}: `source[{index}]` needs {needs}",
                    path.display()
                )));
            }
        }
        Ok(Self {
            name,
            needs: manifest.needs,
            env: manifest.env,
            sources: manifest.source,
            files,
        })
    }

    /// Returns where a person's own parts are, which win over the shipped ones.
    pub fn own_folder(home: &Home) -> PathBuf {
        home.config.join("parts")
    }

    /// Lists the shipped parts and the person's own.
    pub fn names(home: &Home) -> BTreeSet<String> {
        let shipped = SHIPPED
            .dirs()
            .filter_map(|dir| Some(dir.path().to_str()?.to_owned()));
        shipped
            .chain(Self::names_in(&Self::own_folder(home)))
            .collect()
    }

    /// Lists the folders in `folder` that have a manifest.
    pub fn names_in(folder: &Path) -> BTreeSet<String> {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let parts = entries.filter(|entry| entry.path().join(MANIFEST).exists());
        parts
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }

    /// Returns the part and all that it needs, each before what it needs in its turn.
    pub fn with_needs(home: &Home, name: &str) -> Result<Vec<Self>> {
        Self::named(home, name)?.and_needs(home)
    }

    /// Returns what [`Self::with_needs`] does, for a part that may not be stored yet.
    pub fn and_needs(self, home: &Home) -> Result<Vec<Self>> {
        let mut parts = Vec::new();
        self.gather(home, &mut BTreeSet::new(), &mut parts)?;
        parts.reverse();
        Ok(parts)
    }

    /// Adds the part to `parts` after all that it needs, unless it has been `seen`.
    fn gather(self, home: &Home, seen: &mut BTreeSet<Id>, parts: &mut Vec<Self>) -> Result<()> {
        if seen.insert(self.name.clone()) {
            for need in self.needs.iter().rev() {
                Self::named(home, need)?.gather(home, seen, parts)?;
            }
            parts.push(self);
        }
        Ok(())
    }

    /// Returns a name that changes with the part's files, its name and `arch`.
    pub fn digest(&self, arch: Arch) -> String {
        digest::short(
            self.files
                .values()
                .map(String::as_str)
                .chain([&*self.name, arch.name()]),
        )
    }

    /// Returns where machines mount the part.
    pub fn root(&self) -> String {
        format!("{PARTS}/{}", self.name)
    }

    /// Returns the sources that serve `arch`, filled in.
    pub fn sources_for(&self, arch: Arch) -> impl Iterator<Item = Source> {
        self.sources
            .iter()
            .filter(move |source| source.arch.is_none_or(|only| only == arch))
            .map(move |source| self.filled(source.clone(), arch))
    }

    /// Fills in the source's `{version}`, `{arch}` and `{part}`.
    pub fn filled(&self, mut source: Source, arch: Arch) -> Source {
        let texts = source
            .bin
            .values_mut()
            .chain(&mut source.remove)
            .chain(source.finish.iter_mut().flatten());
        for text in texts.chain([&mut source.url]) {
            *text = text
                .replace("{version}", &source.version)
                .replace("{arch}", arch.name())
                .replace("{part}", &self.root());
        }
        source
    }

    /// Returns the version that a build would try first.
    pub fn version(&self, arch: Arch) -> Option<String> {
        self.sources_for(arch).next().map(|source| source.version)
    }
}
