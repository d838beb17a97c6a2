//! The package registries that the person's own settings name.
//!
//! A machine gets those settings with no credential in them. The proxy adds the credentials. An
//! untrusted machine gets no part of an address that could be a token either: see `disguise`.

mod conda;
mod disguise;
mod gem;
mod maven;
mod netrc;
mod npm;
mod npmrc;
mod nuget;
mod ordinary;
mod others;
mod python;
mod record;

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
pub use conda::CONDA_FORGE;
use disguise::{Disguise, StandIns};
pub use disguise::{Swap, Swaps};
pub use npmrc::NpmSettings;
use serde_json::Value;
use url::Url;

use crate::base::allow_entry::Ecosystem;
use crate::base::document::{self, Format};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::host::{Destination, Host};
use crate::base::net::Dialer;
use crate::base::secret::Secret;

/// A shorter password may be a word that packages hold too, and masking it would damage them.
const SHORTEST_MASKED_PASSWORD: usize = 16;

#[derive(Default)]
pub struct Registries(pub BTreeMap<Ecosystem, Settings>);

/// One ecosystem's settings, as a machine gets them.
#[derive(Default)]
pub struct Settings {
    registries: Vec<Registry>,
    /// By their paths below the home folder.
    pub files: BTreeMap<&'static str, String>,
    pub variables: BTreeMap<String, String>,
    /// PEM, for registries whose certificates the host's own roots do not cover.
    pub authorities: String,
    /// For conda, which the runner uses itself: where conda-forge is, and the proxy to reach it by.
    pub mirror: Option<String>,
    pub proxy: Option<String>,
    /// Whether the parts of addresses that could be tokens stay on the host.
    hides: bool,
    stand_ins: StandIns,
}

struct Registry {
    /// As the machine knows it.
    url: Url,
    disguise: Option<Disguise>,
    destination: Destination,
    credential: Option<Credential>,
}

/// The value of an `Authorization` header.
#[derive(Clone)]
pub struct Credential {
    scheme: &'static str,
    token: Secret,
    password: Option<Secret>,
}

/// Where settings are read from.
pub struct Surroundings<'a> {
    pub home: &'a Home,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

impl Credential {
    /// `scheme` ends with a space, unless it is empty.
    fn new(scheme: &'static str, token: &str) -> Self {
        Self {
            scheme,
            token: Secret::new(token),
            password: None,
        }
    }

    pub fn basic(user: &str, password: &str) -> Self {
        let token = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
        let password = (password.len() >= SHORTEST_MASKED_PASSWORD).then(|| Secret::new(password));
        Self {
            password,
            ..Self::new("Basic ", &token)
        }
    }

    pub fn header(&self) -> String {
        format!("{}{}", self.scheme, self.token.expose())
    }

    /// What a reply must not give away.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.password.iter().chain([&self.token])
    }
}

impl Registries {
    /// Reads the settings for a folder's machine. Those that cannot be read cost a warning, and
    /// that ecosystem its own registries.
    pub fn read(home: &Home, ecosystems: &[Ecosystem], is_trusted: bool) -> Self {
        let mut registries = Self::with_credentials(home, ecosystems, !is_trusted);
        let all = registries
            .0
            .values_mut()
            .flat_map(|settings| &mut settings.registries);
        for registry in all.filter(|_| !is_trusted) {
            registry.credential = None;
        }
        registries
    }

    fn with_credentials(home: &Home, ecosystems: &[Ecosystem], hides: bool) -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let around = Surroundings {
            home,
            variable: &variable,
        };
        let read = |ecosystem: &Ecosystem| {
            let settings = Settings::read(*ecosystem, &around, hides).unwrap_or_else(|failure| {
                tracing::warn!(
                    "machines lack your @{} registries: {failure}",
                    ecosystem.name()
                );
                Settings::new(*ecosystem, hides)
            });
            (*ecosystem, settings)
        };
        Self(ecosystems.iter().map(read).collect())
    }

    /// Those of conda and of `others`, with their credentials, and the dialer that they call for.
    pub fn for_conda(home: &Home, others: &[Ecosystem]) -> (Self, Dialer) {
        // A package's record keeps its address, and every machine can read what a builder installs.
        let registries =
            Self::with_credentials(home, &[&[Ecosystem::Conda], others].concat(), true);
        let except = std::env::var("no_proxy")
            .or(std::env::var("NO_PROXY"))
            .unwrap_or_default();
        let proxy = registries.0[&Ecosystem::Conda].proxy.as_ref();
        let dialer = proxy.map_or_else(Dialer::from_environment, |it| Dialer::through(it, &except));
        let dialer = dialer.trusting(registries.authorities());
        (registries, dialer)
    }

    pub fn conda_mirror(&self) -> Option<&str> {
        self.0.get(&Ecosystem::Conda)?.mirror.as_deref()
    }

    fn all(&self) -> impl Iterator<Item = &Registry> {
        self.0.values().flat_map(|settings| &settings.registries)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Destination> {
        self.all().map(|registry| &registry.destination)
    }

    /// Whether the proxy has anything to add to downloads from the host.
    pub fn has_secret_for(&self, host: &Destination) -> bool {
        let mut here = self.all().filter(|registry| registry.destination == *host);
        here.any(|registry| registry.credential.is_some() || registry.disguise.is_some())
    }

    fn disguises_at(&self, origin: &str) -> impl Iterator<Item = &Disguise> {
        let all = self.all().filter_map(|registry| registry.disguise.as_ref());
        all.filter(move |disguise| disguise.is_at(origin))
    }

    /// The path and query that the server at `origin` gets for those that a machine asks for.
    pub fn real_request(&self, origin: &str, request: &str) -> String {
        let (path, query) = request.split_once('?').unwrap_or((request, ""));
        let paths = self
            .disguises_at(origin)
            .map(|disguise| disguise.real_path(path));
        let queries = self
            .disguises_at(origin)
            .filter_map(|one| one.real_query(path, query));
        let real_path = paths.max().map_or(path.to_owned(), |(_, real)| real);
        match queries.max() {
            Some((_, query)) => format!("{real_path}?{query}"),
            None => real_path + &request[path.len()..],
        }
    }

    /// What the reply to such a request must not show.
    pub fn swaps(&self, origin: &str, request: &str) -> Swaps {
        let mut swaps = Swaps::default();
        self.disguises_at(origin)
            .for_each(|disguise| disguise.add_swaps(request, &mut swaps));
        swaps
    }

    /// The credential of the registry at this origin whose path shares most with `path`. A
    /// registry's files are often beside its index, and not below it.
    pub fn credential(&self, origin: &str, path: &str) -> Option<&Credential> {
        let shared = |registry: &&Registry| {
            registry
                .url
                .path()
                .split('/')
                .zip(path.split('/'))
                .take_while(|(a, b)| a == b)
                .count()
        };
        let here = self
            .all()
            .filter(|it| it.destination.origin(it.url.scheme()) == origin);
        here.filter(|it| it.credential.is_some())
            .max_by_key(shared)?
            .credential
            .as_ref()
    }

    pub fn authorities(&self) -> String {
        self.0
            .values()
            .map(|settings| settings.authorities.as_str())
            .collect()
    }
}

impl Settings {
    fn new(ecosystem: Ecosystem, hides: bool) -> Self {
        Self {
            hides,
            stand_ins: StandIns::new(ecosystem.name()),
            ..Self::default()
        }
    }

    fn read(ecosystem: Ecosystem, around: &Surroundings, hides: bool) -> Result<Self> {
        let mut settings = Self::new(ecosystem, hides);
        match ecosystem {
            Ecosystem::Npm => npm::read(around, &mut settings)?,
            Ecosystem::Pypi => python::read(around, &mut settings)?,
            Ecosystem::Cargo => others::cargo(around, &mut settings)?,
            Ecosystem::Go => others::go(around, &mut settings)?,
            Ecosystem::Maven => maven::read(around, &mut settings)?,
            Ecosystem::Conda => conda::read(around, &mut settings)?,
            Ecosystem::Gem => gem::read(around, &mut settings)?,
            Ecosystem::Nuget => nuget::read(around, &mut settings)?,
            // The image has apt's sources, and an image's name has its registry.
            Ecosystem::Apt | Ecosystem::Docker => {}
        }
        let reads_netrc = matches!(
            ecosystem,
            Ecosystem::Pypi | Ecosystem::Go | Ecosystem::Conda
        );
        if reads_netrc && !settings.registries.is_empty() {
            let text = read_or_empty(&around.path("NETRC", ".netrc"))?;
            for registry in settings
                .registries
                .iter_mut()
                .filter(|it| it.credential.is_none())
            {
                registry.credential = netrc::find(&text, &registry.destination.host.to_string());
            }
        }
        Ok(settings)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Destination> {
        self.registries.iter().map(|registry| &registry.destination)
    }

    /// Notes the registry at `address`, and returns that as a machine gets it. Text before its
    /// scheme stays, as in `sparse+https://`, and so does text that is no address.
    fn take(&mut self, address: &str, credential: Option<Credential>) -> String {
        let lower = address.to_ascii_lowercase();
        let start = ["https://", "http://"]
            .iter()
            .filter_map(|scheme| lower.find(scheme))
            .min();
        let Some((prefix, written)) = start.map(|start| address.split_at(start)) else {
            // The proxy could not put back what was hidden in another kind of address.
            let stays_out = self.hides && may_hold_token(address);
            return if stays_out {
                String::new()
            } else {
                without_user(address)
            };
        };
        let parsed = Url::parse(written).ok();
        let Some((destination, url)) =
            parsed.and_then(|url| Some((Destination::of_url(&url)?, url)))
        else {
            // What cannot be parsed cannot be cleaned either.
            return String::new();
        };
        let [user, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy());
        let own = (!password.is_empty() || (!user.is_empty() && credential.is_none()))
            .then(|| Credential::basic(&user, &password));
        let disguise = self
            .hides
            .then(|| Disguise::of(&url, &destination, &mut self.stand_ins));
        let disguise = disguise.flatten();
        let seen = match &disguise {
            Some(disguise) => disguise.address(),
            // What the parser has dropped was not judged.
            None if self.hides && (written.contains(['#', '\\']) || written.contains("..")) => {
                format!("{}{}", destination.origin(url.scheme()), url.path())
            }
            None => without_user(written),
        };
        let url = Url::parse(&seen).unwrap_or(url);
        self.registries.push(Registry {
            url,
            disguise,
            destination,
            credential: own.or(credential),
        });
        format!("{prefix}{seen}")
    }

    /// As [`Self::take`], for each address in a list.
    fn take_all(&mut self, list: &str, separators: &[char]) -> String {
        let take = |piece: &str| {
            let address = piece.trim_end_matches(separators);
            self.take(address, None) + &piece[address.len()..]
        };
        list.split_inclusive(separators).map(take).collect()
    }

    /// As [`Self::take`], for each string in a document.
    fn take_within(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.take(text, None),
            Value::Array(items) => items.iter_mut().for_each(|item| self.take_within(item)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.take_within(it)),
            _ => {}
        }
    }

    /// Nothing is written if there is nothing to say.
    fn put(&mut self, path: &'static str, format: Format, value: &Value) {
        if value.as_object().is_some_and(|fields| !fields.is_empty()) {
            self.files
                .extend(format.print(value).ok().map(|text| (path, text)));
        }
    }
}

/// Whether text that is no address of the web is one of another kind, and not an ordinary one. A
/// path on a disk, or behind SSH, holds no token.
fn may_hold_token(text: &str) -> bool {
    let text = without_user(text);
    let (scheme, rest) = text.split_once("://").unwrap_or(("", &text));
    let segments: Vec<_> = rest.split(['/', '?', '#']).collect();
    let host = Host::Name(segments[0].to_owned());
    let is_remote = match scheme {
        "" => segments[0].trim_matches('.').contains('.') && !rest.starts_with("git@"),
        scheme => !scheme.ends_with("ssh") && !scheme.ends_with("file"),
    };
    is_remote
        && segments
            .windows(2)
            .any(|pair| !ordinary::is_ordinary(pair[1], pair[0], &host))
}

/// The rest stays as it was written, since lock files repeat it.
fn without_user(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else {
        return address.to_owned();
    };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    format!(
        "{scheme}://{}",
        &rest[authority.rfind('@').map_or(0, |at| at + 1)..]
    )
}

/// A file that is missing is empty.
fn read_or_empty(path: &Path) -> Result<String> {
    match document::read_text(path) {
        Err(error) if error.is_missing() => Ok(String::new()),
        text => Ok(text?),
    }
}

fn read_document(path: &Path, format: Format) -> Result<Value> {
    Ok(format
        .parse(&read_or_empty(path)?)
        .map_err(|problem| problem.in_file(path))?)
}

fn parse_xml<'a>(text: &'a str, path: &Path) -> Result<roxmltree::Document<'a>> {
    let parsed = roxmltree::Document::parse(text.trim_start());
    let parsed = parsed.context(|| path.display().to_string())?;
    document::check_xml(&parsed).context(|| path.display().to_string())?;
    Ok(parsed)
}

/// These fields of an object, where it has them.
fn pick(value: &Value, names: &[&str]) -> Value {
    names
        .iter()
        .filter_map(|name| Some((*name, value.get(name)?.clone())))
        .collect()
}

impl Surroundings<'_> {
    /// The path that a variable gives, or else one below the home folder.
    fn path(&self, variable: &str, usual: &str) -> std::path::PathBuf {
        self.home
            .expand(&(self.variable)(variable).unwrap_or_else(|| usual.to_owned()))
    }

    /// Fills in `${NAME}`, `${NAME:-default}` and Maven's `${env.NAME}`.
    fn expand(&self, text: &str) -> String {
        npmrc::substitute(text, |name| {
            let (name, default) = name.split_once(":-").unwrap_or((name, ""));
            (self.variable)(name.trim_start_matches("env.")).or(Some(default.to_owned()))
        })
    }
}

#[cfg(test)]
mod tests;
