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
const SHA256_DIGITS: usize = 64;
/// The largest entry that is read. Real entries are under 4 KiB.
const MAX_ENTRY: usize = 64 << 10;
/// The command that finishes an npm part. Install scripts link an agent's native program into
/// place. Those that download fail, and the agent often does without them.
const RUN_INSTALL_SCRIPTS: &str = "timeout 300 npm rebuild --offline || true";

/// The form of a package: a name and a version. No flag, path, address or alias has this form.
static NPM: LazyLock<Regex> = LazyLock::new(|| pattern(r"((?:@NAME/)?NAME)(?:@(NAME))?"));
static PYPI: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(NAME(?:\[NAME(?:,NAME)*\])?)(?:(?:==|@)(NAME))?"));

fn pattern(form: &str) -> Regex {
    let form = form.replace("NAME", "[A-Za-z0-9][A-Za-z0-9._+-]*");
    Regex::new(&format!("^{form}$")).expect("it is valid")
}

/// An entry as the index has it. Fields that are not named here are passed over.
#[derive(Deserialize)]
struct RawEntry {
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
    npx: Option<Method>,
    uvx: Option<Method>,
}

/// One way to install and start an agent: a download, `npx` or `uvx`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Method {
    package: String,
    archive: String,
    sha256: Option<String>,
    cmd: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

/// An agent of the index, once it has been checked.
pub struct ListedAgent {
    pub id: Id,
    pub name: Option<String>,
    pub description: Option<String>,
    /// The ways to install it, to be tried in order until one can be reached. There is at least
    /// one.
    pub offers: Vec<Offer>,
}

/// One way to install an agent, with the arguments that start it.
pub struct Offer {
    /// The part to build, whose command has the entry's id for a name.
    pub part: Part,
    pub args: Vec<String>,
}

/// Returns the name of an entry's part. It is never that of a shipped part, which other agents
/// need.
pub(super) fn part_name(id: &str) -> String {
    format!("registry-{id}")
}

impl ListedAgent {
    /// Checks an entry. `is_local` lets it name a download with no TLS.
    pub(super) fn read(entry: &Value, is_local: bool) -> Result<Self> {
        let whole = entry.to_string();
        if whole.len() > MAX_ENTRY {
            return Err(Failure::new(format!(
                "it is larger than {} KiB",
                MAX_ENTRY >> 10
            )));
        }
        let written: RawEntry =
            document::from_value(entry).map_err(|error| Failure::new(error.to_string()))?;
        if !is_exact(&written.version) {
            return Err(Failure::new("`version` is not one version, as in 1.2.3"));
        }

        let mut offers = Vec::new();
        if let Some(offer) = written.binary(is_local)? {
            offers.push(offer);
        }
        if let Some(method) = &written.distribution.npx {
            offers.push(written.npx(method)?);
        }
        if let Some(method) = &written.distribution.uvx {
            offers.push(written.uvx(method)?);
        }
        if offers.is_empty() {
            return Err(Failure::new(
                "it has no `npx`, no `uvx` and no `binary` for Linux",
            ));
        }
        Ok(Self {
            id: written.id,
            name: written.name.as_deref().map(text::one_line),
            description: written.description.as_deref().map(text::one_line),
            offers,
        })
    }
}

impl RawEntry {
    /// Returns the offer of the entry's downloads for Linux, if it has any.
    fn binary(&self, is_local: bool) -> Result<Option<Offer>> {
        let mut sources = Vec::new();
        // The arguments and variables are those of this computer's platform, or else the first's.
        let mut preferred = None;
        for (platform, arch) in PLATFORMS {
            let Some(method) = self.distribution.binary.get(platform) else {
                continue;
            };
            let refused = |why: &str| Failure::new(format!("`binary.{platform}`: {why}"));
            let method: Method =
                document::from_value(method).map_err(|error| refused(&error.to_string()))?;
            sources.push(
                self.archive_source(&method, arch, is_local)
                    .map_err(refused)?,
            );
            if preferred.is_none() || Arch::HOST == Some(arch) {
                preferred = Some(method);
            }
        }
        let Some(method) = preferred else {
            return Ok(None);
        };
        let offer = self.offer(&method, json!({ "source": sources }), None)?;
        Ok(Some(offer))
    }

    /// Returns a download as a `source` of a part's manifest, or why it is refused.
    fn archive_source(
        &self,
        method: &Method,
        arch: Arch,
        is_local: bool,
    ) -> Result<Value, &'static str> {
        let is_safe = |url: &Url| url.scheme() == "https" || (is_local && url.scheme() == "http");
        let url = match Url::parse(&method.archive) {
            Ok(url) if is_safe(&url) => url,
            _ => return Err("`archive` is not an https:// address"),
        };
        if !is_inner(&method.cmd) {
            return Err("`cmd` is not a path inside the archive");
        }
        let mut source = json!({
            "kind": "archive",
            "arch": arch,
            "version": self.version,
            "url": url.as_str(),
            "bin": { &*self.id: method.cmd },
        });
        if let Some(sha256) = &method.sha256 {
            if sha256.len() != SHA256_DIGITS || hex::decode(sha256).is_err() {
                return Err("`sha256` is not 64 hexadecimal digits");
            }
            source["sha256"] = sha256.as_str().into();
        }
        Ok(source)
    }

    fn npx(&self, method: &Method) -> Result<Offer> {
        let (package, version) = self.package(method, &NPM)?;
        let finish = [["sh", "-c", RUN_INSTALL_SCRIPTS]];
        let source =
            json!({ "kind": "npm", "package": package, "main": self.id, "finish": finish });
        let pins = json!({ "private": true, "dependencies": { package: version } });
        self.offer(
            method,
            json!({ "needs": ["node"], "source": [source] }),
            Some(&pins),
        )
    }

    fn uvx(&self, method: &Method) -> Result<Offer> {
        let (package, version) = self.package(method, &PYPI)?;
        let source =
            json!({ "kind": "pypi", "package": package, "version": version, "main": self.id });
        self.offer(method, json!({ "source": [source] }), None)
    }

    /// Returns the name and the version of the package to install. A tag such as `latest` gives way
    /// to the entry's own version.
    fn package<'a>(&'a self, method: &'a Method, form: &Regex) -> Result<(&'a str, &'a str)> {
        let malformed = || Failure::new("`package` is not a name with an optional version");
        let captures = form.captures(&method.package).ok_or_else(malformed)?;
        let name = captures.get(1).ok_or_else(malformed)?.as_str();
        let version = match captures.get(2) {
            Some(version) if is_exact(version.as_str()) => version.as_str(),
            _ => &self.version,
        };
        // npm reads such a version as a file.
        let lower = version.to_lowercase();
        if [".tgz", ".tar", ".tar.gz"]
            .iter()
            .any(|end| lower.ends_with(end))
        {
            return Err(Failure::new("its version is the name of a file"));
        }
        Ok((name, version))
    }

    /// Checks a method's arguments and variables, and makes its part. `pins` is the part's
    /// `package.json`.
    fn offer(&self, method: &Method, mut manifest: Value, pins: Option<&Value>) -> Result<Offer> {
        if let Some(name) = method.env.keys().find(|name| !is_variable_name(name)) {
            return Err(Failure::new(format!(
                "`env` has {}, which is no variable's name",
                text::quoted(name)
            )));
        }
        let mut texts = method.args.iter().chain(method.env.values());
        if texts.any(|text| text.contains('\0')) {
            return Err(Failure::new("`args` or `env` holds a NUL byte"));
        }
        if !method.env.is_empty() {
            manifest["env"] = json!(method.env);
        }
        let name: Id = part_name(&self.id)
            .parse()
            .map_err(|_| Failure::new("`id` is too long"))?;
        let manifest = Format::Toml
            .print(&manifest)
            .context(|| "cannot write its part")?;
        let mut files = BTreeMap::from([(MANIFEST, manifest)]);
        if let Some(pins) = pins {
            files.insert(PACKAGE, format!("{pins:#}\n"));
        }
        let part = Part::parse(name.clone(), files, Path::new(&*name))?;
        Ok(Offer {
            part,
            args: method.args.clone(),
        })
    }
}

/// Returns whether `path` stays inside an archive. It may have no brace, since a part fills in what
/// is between braces, which could make the path absolute.
fn is_inner(path: &str) -> bool {
    let steps = || {
        Path::new(path)
            .components()
            .filter(|step| *step != Component::CurDir)
    };
    steps().next().is_some()
        && steps().all(|step| matches!(step, Component::Normal(_)))
        && !path.contains(|letter: char| letter == '{' || letter.is_control())
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}
