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

#[derive(Debug, Clone)]
pub struct Part {
    pub name: Id,
    /// Parts that are mounted beside this one.
    pub needs: Vec<Id>,
    /// Variables for its machines, under all others. The host never reads them.
    pub env: BTreeMap<String, String>,
    /// Tried in order, until one can be reached.
    pub sources: Vec<Source>,
    /// The text of each file in the part's folder.
    pub files: BTreeMap<&'static str, String>,
}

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

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub kind: Kind,
    /// The only architecture that this source serves.
    pub arch: Option<Arch>,
    /// npm: the package whose version is the part's. conda and pypi: the package to install.
    #[serde(default)]
    pub package: String,
    /// An npm part's is in its `package.json`.
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub url: String,
    /// Where none is known, the first download records one.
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Npm,
    Archive,
    Conda,
    Pypi,
}

/// Whether it is like `1.2.3` or `1.2.3-beta.4`, and no range, tag or address.
pub fn is_exact(version: &str) -> bool {
    version.starts_with(|c: char| c.is_ascii_digit())
        && version
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-+_".contains(c))
}

impl Part {
    pub fn named(home: &Home, name: &str) -> Result<Self> {
        let unknown = || {
            let nearest = text::nearest(name, Self::names(home).iter().map(String::as_str))
                .map(str::to_owned);
            Failure::new(format!("there is no part {name}")).with_hint(nearest.map_or_else(
                || "`acp-runner parts list` shows the parts".into(),
                |nearest| format!("did you mean {nearest}?"),
            ))
        };
        let name = Id::try_from(name.to_owned()).map_err(|_| unknown())?;
        let own = Self::own_folder(home).join(&*name);
        if own.join(MANIFEST).exists() {
            return Self::in_folder(name, &own);
        }
        let shipped = |file| {
            Some((
                file,
                SHIPPED
                    .get_file(Path::new(&*name).join(file))?
                    .contents_utf8()?
                    .to_owned(),
            ))
        };
        let files: BTreeMap<_, _> = [MANIFEST, PACKAGE, LOCK]
            .into_iter()
            .filter_map(shipped)
            .collect();
        if files.is_empty() {
            return Err(unknown());
        }
        let origin = Path::new("parts").join(&*name);
        Self::parse(name, files, &origin)
    }

    pub fn in_folder(name: Id, folder: &Path) -> Result<Self> {
        Self::parse(name, Self::files_in(folder)?, folder)
    }

    pub fn files_in(folder: &Path) -> Result<BTreeMap<&'static str, String>> {
        let mut files = BTreeMap::new();
        for file in [MANIFEST, PACKAGE, LOCK] {
            match document::read_text(&folder.join(file)) {
                Err(error) if error.is_missing() && file != MANIFEST => {}
                text => drop(files.insert(file, text?)),
            }
        }
        Ok(files)
    }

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
            let needs = match source.kind {
                Kind::Npm if source.version.is_empty() => "a `package` that package.json pins",
                Kind::Archive if source.version.is_empty() || source.url.is_empty() => {
                    "a `version` and a `url`"
                }
                Kind::Conda | Kind::Pypi
                    if source.version.is_empty() || source.package.is_empty() =>
                {
                    "a `package` and a `version`"
                }
                _ => continue,
            };
            return Err(Failure::new(format!(
                "{}: `source[{index}]` needs {needs}",
                path.display()
            )));
        }
        Ok(Self {
            name,
            needs: manifest.needs,
            env: manifest.env,
            sources: manifest.source,
            files,
        })
    }

    /// Where a person's own parts are, which win over the shipped ones.
    pub fn own_folder(home: &Home) -> PathBuf {
        home.config.join("parts")
    }

    pub fn names(home: &Home) -> BTreeSet<String> {
        let shipped = SHIPPED
            .dirs()
            .filter_map(|dir| Some(dir.path().to_str()?.to_owned()));
        shipped
            .chain(Self::names_in(&Self::own_folder(home)))
            .collect()
    }

    pub fn names_in(folder: &Path) -> BTreeSet<String> {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let parts = entries.filter(|entry| entry.path().join(MANIFEST).exists());
        parts
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }

    /// The part and all that it needs, each before what it needs in its turn.
    pub fn with_needs(home: &Home, name: &str) -> Result<Vec<Self>> {
        Self::named(home, name)?.and_needs(home)
    }

    /// As [`Self::with_needs`], for a part that may not be stored yet.
    pub fn and_needs(self, home: &Home) -> Result<Vec<Self>> {
        let mut parts = Vec::new();
        self.gather(home, &mut BTreeSet::new(), &mut parts)?;
        parts.reverse();
        Ok(parts)
    }

    fn gather(self, home: &Home, seen: &mut BTreeSet<Id>, parts: &mut Vec<Self>) -> Result<()> {
        if seen.insert(self.name.clone()) {
            for need in self.needs.iter().rev() {
                Self::named(home, need)?.gather(home, seen, parts)?;
            }
            parts.push(self);
        }
        Ok(())
    }

    pub fn digest(&self, arch: Arch) -> String {
        digest::short(
            self.files
                .values()
                .map(String::as_str)
                .chain([&*self.name, arch.name()]),
        )
    }

    pub fn root(&self) -> String {
        format!("{PARTS}/{}", self.name)
    }

    /// The sources that serve `arch`, filled in.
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

    /// The version that a build would try first.
    pub fn version(&self, arch: Arch) -> Option<String> {
        self.sources_for(arch).next().map(|source| source.version)
    }
}
