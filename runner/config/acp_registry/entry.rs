//! Checks one entry, and makes a part of each way in which it can be installed.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::base::arch::Arch;
use crate::base::document::{self, Format};
use crate::base::failure::{Context, Failure, Result};
use crate::base::text;
use crate::config::id::Id;
use crate::config::part::{MANIFEST, PACKAGE, Part, is_exact};

const PLATFORMS: [(&str, Arch); 2] = [("linux-x86_64", Arch::X64), ("linux-aarch64", Arch::Arm64)];
/// Real entries are under 4 KiB.
const MAX_ENTRY: usize = 64 << 10;
/// Install scripts link an agent's native program into place. Those that download fail, and the
/// agent often does without them.
const RUN_INSTALL_SCRIPTS: &str = "timeout 300 npm rebuild --offline || true";

/// A name and a version. No flag, path, address or alias has this form.
static NPM: LazyLock<Regex> = LazyLock::new(|| pattern(r"((?:@NAME/)?NAME)(?:@(NAME))?"));
static PYPI: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(NAME(?:\[NAME(?:,NAME)*\])?)(?:(?:==|@)(NAME))?"));

fn pattern(form: &str) -> Regex {
    let form = form.replace("NAME", "[A-Za-z0-9][A-Za-z0-9._+-]*");
    Regex::new(&format!("^{form}$")).expect("it is valid")
}

/// Fields that are not named here are passed over.
#[derive(Deserialize)]
struct Written {
    id: Id,
    name: Option<String>,
    version: String,
    description: Option<String>,
    distribution: Distribution,
}

#[derive(Deserialize)]
struct Distribution {
    #[serde(default)]
    binary: BTreeMap<String, Value>,
    npx: Option<Way>,
    uvx: Option<Way>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Way {
    package: String,
    archive: String,
    sha256: Option<String>,
    cmd: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

pub struct Entry {
    pub id: Id,
    pub name: Option<String>,
    pub description: Option<String>,
    /// To be tried in order, until one can be reached. There is at least one.
    pub offers: Vec<Offer>,
}

pub struct Offer {
    /// Its command has the entry's id for a name.
    pub part: Part,
    pub args: Vec<String>,
}

/// No entry can take the name of a shipped part, which other agents need.
pub(super) fn part_name(id: &str) -> String {
    format!("registry-{id}")
}

impl Entry {
    pub(super) fn read(entry: &Value, is_local: bool) -> Result<Self> {
        let whole = entry.to_string();
        if whole.len() > MAX_ENTRY {
            return Err(Failure::new(format!(
                "it is larger than {} KiB",
                MAX_ENTRY >> 10
            )));
        }
        let written: Written =
            document::from_value(entry).map_err(|it| Failure::new(it.to_string()))?;
        if !is_exact(&written.version) {
            return Err(Failure::new("`version` is not one version, as in 1.2.3"));
        }
        let Distribution { npx, uvx, .. } = &written.distribution;
        let mut offers = Vec::from_iter(written.binary(is_local)?);
        offers.extend(npx.as_ref().map(|way| written.npx(way)).transpose()?);
        offers.extend(uvx.as_ref().map(|way| written.uvx(way)).transpose()?);
        if offers.is_empty() {
            return Err(Failure::new(
                "it has no `npx`, no `uvx` and no `binary` for Linux",
            ));
        }
        let [name, description] =
            [written.name, written.description].map(|it| it.as_deref().map(text::one_line));
        Ok(Self {
            id: written.id,
            name,
            description,
            offers,
        })
    }
}

impl Written {
    fn binary(&self, is_local: bool) -> Result<Option<Offer>> {
        let mut sources = Vec::new();
        let mut nearest = None;
        for (platform, arch) in PLATFORMS {
            let Some(way) = self.distribution.binary.get(platform) else {
                continue;
            };
            let refused = |why: &str| Failure::new(format!("`binary.{platform}`: {why}"));
            let way: Way = document::from_value(way).map_err(|it| refused(&it.to_string()))?;
            let is_safe =
                |url: &Url| url.scheme() == "https" || (is_local && url.scheme() == "http");
            let url = Url::parse(&way.archive).ok().filter(is_safe);
            let url = url.ok_or_else(|| refused("`archive` is not an https:// address"))?;
            if !is_inner(&way.cmd) {
                return Err(refused("`cmd` is not a path inside the archive"));
            }
            let bin = json!({ &*self.id: way.cmd });
            let mut source = json!({
                "kind": "archive",
                "arch": arch,
                "version": self.version,
                "url": url.as_str(),
                "bin": bin,
            });
            if let Some(sha256) = &way.sha256 {
                if sha256.len() != 64 || hex::decode(sha256).is_err() {
                    return Err(refused("`sha256` is not 64 hexadecimal digits"));
                }
                source["sha256"] = sha256.as_str().into();
            }
            sources.push(source);
            if nearest.is_none() || Arch::HOST == Some(arch) {
                nearest = Some(way);
            }
        }
        nearest
            .map(|way| self.offer(&way, json!({ "source": sources }), None))
            .transpose()
    }

    fn npx(&self, way: &Way) -> Result<Offer> {
        let (package, version) = self.package(way, &NPM)?;
        let finish = [["sh", "-c", RUN_INSTALL_SCRIPTS]];
        let source =
            json!({ "kind": "npm", "package": package, "main": self.id, "finish": finish });
        let pins = json!({ "private": true, "dependencies": { package: version } });
        self.offer(
            way,
            json!({ "needs": ["node"], "source": [source] }),
            Some(&pins),
        )
    }

    fn uvx(&self, way: &Way) -> Result<Offer> {
        let (package, version) = self.package(way, &PYPI)?;
        let source =
            json!({ "kind": "pypi", "package": package, "version": version, "main": self.id });
        self.offer(way, json!({ "source": [source] }), None)
    }

    /// A tag such as `latest` gives way to the entry's own version.
    fn package<'a>(&'a self, way: &'a Way, form: &Regex) -> Result<(&'a str, &'a str)> {
        let found = form
            .captures(&way.package)
            .and_then(|it| Some((it.get(1)?, it.get(2))));
        let (name, version) = found
            .ok_or_else(|| Failure::new("`package` is not a name with an optional version"))?;
        let version = version.map(|it| it.as_str()).filter(|it| is_exact(it));
        // npm reads such a version as a file.
        let is_file = |it: &str| {
            [".tgz", ".tar", ".tar.gz"]
                .iter()
                .any(|end| it.to_lowercase().ends_with(end))
        };
        let version = version.unwrap_or(&self.version);
        if is_file(version) {
            return Err(Failure::new("its version is the name of a file"));
        }
        Ok((name.as_str(), version))
    }

    fn offer(&self, way: &Way, mut manifest: Value, pins: Option<&Value>) -> Result<Offer> {
        let is_name = |name: &String| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if let Some(name) = way.env.keys().find(|name| !is_name(name)) {
            return Err(Failure::new(format!(
                "`env` has {}, which is no variable's name",
                text::quoted(name)
            )));
        }
        if way
            .args
            .iter()
            .chain(way.env.values())
            .any(|it| it.contains('\0'))
        {
            return Err(Failure::new("`args` or `env` holds a NUL byte"));
        }
        if !way.env.is_empty() {
            manifest["env"] = json!(way.env);
        }
        let name =
            Id::try_from(part_name(&self.id)).map_err(|_| Failure::new("`id` is too long"))?;
        let manifest = Format::Toml
            .print(&manifest)
            .context(|| "cannot write its part")?;
        let mut files = BTreeMap::from([(MANIFEST, manifest)]);
        files.extend(pins.map(|pins| (PACKAGE, format!("{pins:#}\n"))));
        let part = Part::parse(name.clone(), files, Path::new(&*name))?;
        Ok(Offer {
            part,
            args: way.args.clone(),
        })
    }
}

/// A part fills in what is between braces, which could make the path absolute.
fn is_inner(path: &str) -> bool {
    let steps = || {
        Path::new(path)
            .components()
            .filter(|step| *step != Component::CurDir)
    };
    steps().next().is_some()
        && steps().all(|step| matches!(step, Component::Normal(_)))
        && !path.contains(|c: char| c == '{' || c.is_control())
}
