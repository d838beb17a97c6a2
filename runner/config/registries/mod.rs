//! The package registries that the person's own settings name.
//!
//! A machine gets those settings with no credential in them. The proxy adds the credentials. An
//! untrusted machine gets no part of an address that could be a token either: see `disguise`.

mod cargo;
mod conda;
mod disguise;
mod gem;
mod go;
mod maven;
mod netrc;
mod npm;
mod npmrc;
mod nuget;
mod ordinary;
mod python;
mod record;
mod xml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
pub use conda::CONDA_FORGE;
use disguise::{Disguise, StandIns};
pub use disguise::{Swap, Swaps};
pub use npmrc::NpmSettings;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use crate::base::address::{Strip, without_credentials};
use crate::base::allow_entry::Ecosystem;
use crate::base::document::{self, Format};
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::host::{Destination, Host};
use crate::base::net::Dialer;
use crate::base::secret::Secret;

/// The length from which a password is masked. A shorter one may be a word that packages hold too,
/// and masking it would damage them.
const SHORTEST_MASKED_PASSWORD: usize = 16;

/// The person's settings for each of a machine's ecosystems.
#[derive(Default)]
pub struct Registries(pub BTreeMap<Ecosystem, Settings>);

/// One ecosystem's settings, as a machine gets them.
#[derive(Default)]
pub struct Settings {
    registries: Vec<Registry>,
    /// The files to write, by their paths below the home folder.
    pub files: BTreeMap<&'static str, String>,
    pub variables: BTreeMap<String, String>,
    /// The certificates, as PEM, for registries that the host's own roots do not cover.
    pub authorities: String,
    /// Where conda-forge is, if conda's settings move it. The runner uses conda itself.
    pub mirror: Option<String>,
    /// The proxy that conda's settings name.
    pub proxy: Option<String>,
    /// Whether the parts of addresses that could be tokens stay on the host.
    hides: bool,
    stand_ins: StandIns,
}

/// One registry that the settings name.
struct Registry {
    /// Its address, as the machine knows it.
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

/// The person's home and variables, from which settings are read.
pub struct UserEnv<'a> {
    pub home: &'a Home,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

impl Credential {
    /// Makes a credential of a token. `scheme` ends with a space, unless it is empty.
    fn new(scheme: &'static str, token: &str) -> Self {
        Self {
            scheme,
            token: Secret::new(token),
            password: None,
        }
    }

    pub fn basic(user: &str, password: &str) -> Self {
        let token = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
        let mut credential = Self::new("Basic ", &token);
        if password.len() >= SHORTEST_MASKED_PASSWORD {
            credential.password = Some(Secret::new(password));
        }
        credential
    }

    pub fn header(&self) -> String {
        format!("{}{}", self.scheme, self.token.expose())
    }

    /// Returns what a reply must not give away.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.password.iter().chain([&self.token])
    }
}

impl Registries {
    /// Reads the settings for a folder's machine. Those that cannot be read cost a warning, and
    /// that ecosystem its own registries.
    pub fn read(home: &Home, ecosystems: &[Ecosystem], is_trusted: bool) -> Self {
        let hides = !is_trusted;
        let mut registries = Self::with_credentials(home, ecosystems, hides);
        if !is_trusted {
            for settings in registries.0.values_mut() {
                for registry in &mut settings.registries {
                    registry.credential = None;
                }
            }
        }
        registries
    }

    fn with_credentials(home: &Home, ecosystems: &[Ecosystem], hides: bool) -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let user_env = UserEnv {
            home,
            variable: &variable,
        };
        let read = |ecosystem: &Ecosystem| {
            let settings = Settings::read(*ecosystem, &user_env, hides).unwrap_or_else(|failure| {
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

    /// Reads the settings of conda and of `others` with their credentials, and returns them with
    /// the dialer that they call for.
    pub fn for_conda(home: &Home, others: &[Ecosystem]) -> (Self, Dialer) {
        // A package's record keeps its address, and every machine can read what a builder installs.
        let hides = true;
        let ecosystems = [&[Ecosystem::Conda], others].concat();
        let registries = Self::with_credentials(home, &ecosystems, hides);

        let except = std::env::var("no_proxy")
            .or(std::env::var("NO_PROXY"))
            .unwrap_or_default();
        let dialer = match &registries.0[&Ecosystem::Conda].proxy {
            Some(proxy) => Dialer::through(proxy, &except),
            None => Dialer::from_environment(),
        };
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

    /// Returns whether the proxy has anything to add to downloads from the host.
    pub fn has_secret_for(&self, host: &Destination) -> bool {
        let mut here = self.all().filter(|registry| registry.destination == *host);
        here.any(|registry| registry.credential.is_some() || registry.disguise.is_some())
    }

    fn disguises_at(&self, origin: &str) -> impl Iterator<Item = &Disguise> {
        let all = self.all().filter_map(|registry| registry.disguise.as_ref());
        all.filter(move |disguise| disguise.is_at(origin))
    }

    /// Returns the path and query that the server at `origin` gets for those that a machine asks
    /// for.
    pub fn real_request(&self, origin: &str, request: &str) -> String {
        let (path, query) = request.split_once('?').unwrap_or((request, ""));
        let paths = self
            .disguises_at(origin)
            .map(|disguise| disguise.real_path(path));
        let queries = self
            .disguises_at(origin)
            .filter_map(|disguise| disguise.real_query(path, query));
        // Of several addresses at one origin, the one that matches furthest wins.
        let real_path = match paths.max() {
            Some((_, real)) => real,
            None => path.to_owned(),
        };
        match queries.max() {
            Some((_, query)) => format!("{real_path}?{query}"),
            None => real_path + &request[path.len()..],
        }
    }

    /// Returns what the reply to such a request must not show.
    pub fn swaps(&self, origin: &str, request: &str) -> Swaps {
        let mut swaps = Swaps::default();
        for disguise in self.disguises_at(origin) {
            disguise.add_swaps(request, &mut swaps);
        }
        swaps
    }

    /// Returns the credential of the registry at this origin whose path shares most with `path`. A
    /// registry's files are often beside its index, and not below it.
    pub fn credential(&self, origin: &str, path: &str) -> Option<&Credential> {
        let shared_segments = |registry: &&Registry| {
            let pairs = registry.url.path().split('/').zip(path.split('/'));
            pairs.take_while(|(own, asked)| own == asked).count()
        };
        let nearest = self
            .all()
            .filter(|registry| registry.destination.origin(registry.url.scheme()) == origin)
            .filter(|registry| registry.credential.is_some())
            .max_by_key(shared_segments)?;
        nearest.credential.as_ref()
    }

    /// Returns the certificates that all the settings name, as PEM.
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

    fn read(ecosystem: Ecosystem, user_env: &UserEnv, hides: bool) -> Result<Self> {
        let mut settings = Self::new(ecosystem, hides);
        match ecosystem {
            Ecosystem::Npm => npm::read(user_env, &mut settings)?,
            Ecosystem::Pypi => python::read(user_env, &mut settings)?,
            Ecosystem::Cargo => cargo::read(user_env, &mut settings)?,
            Ecosystem::Go => go::read(user_env, &mut settings)?,
            Ecosystem::Maven => maven::read(user_env, &mut settings)?,
            Ecosystem::Conda => conda::read(user_env, &mut settings)?,
            Ecosystem::Gem => gem::read(user_env, &mut settings)?,
            Ecosystem::Nuget => nuget::read(user_env, &mut settings)?,
            // The image has apt's sources, and an image's name has its registry.
            Ecosystem::Apt | Ecosystem::Docker => {}
        }
        let reads_netrc = matches!(
            ecosystem,
            Ecosystem::Pypi | Ecosystem::Go | Ecosystem::Conda
        );
        if reads_netrc && !settings.registries.is_empty() {
            let text = read_or_empty(&user_env.path("NETRC", ".netrc"))?;
            for registry in settings
                .registries
                .iter_mut()
                .filter(|registry| registry.credential.is_none())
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
    fn register(&mut self, address: &str, credential: Option<Credential>) -> String {
        let Some((prefix, written)) = split_at_web_scheme(address) else {
            // The proxy could not put back what was hidden in another kind of address.
            if self.hides && may_hold_token(address) {
                return String::new();
            }
            return without_credentials(address, Strip::UserInfo);
        };
        // What cannot be parsed cannot be cleaned either.
        let Ok(url) = Url::parse(written) else {
            return String::new();
        };
        let Some(destination) = Destination::of_url(&url) else {
            return String::new();
        };

        let credential = choose_credential(&url, credential);
        let disguise = if self.hides {
            Disguise::of(&url, &destination, &mut self.stand_ins)
        } else {
            None
        };
        let seen = match &disguise {
            Some(disguise) => disguise.address(),
            // What the parser has dropped was not judged.
            None if self.hides && (written.contains(['#', '\\']) || written.contains("..")) => {
                format!("{}{}", destination.origin(url.scheme()), url.path())
            }
            // The rest stays as it was written, since lock files repeat it.
            None => without_credentials(written, Strip::UserInfo),
        };

        self.registries.push(Registry {
            url: Url::parse(&seen).unwrap_or(url),
            disguise,
            destination,
            credential,
        });
        format!("{prefix}{seen}")
    }

    /// Does as [`Self::register`] does, for each address in a list.
    fn register_all(&mut self, list: &str, separators: &[char]) -> String {
        let register = |piece: &str| {
            let address = piece.trim_end_matches(separators);
            self.register(address, None) + &piece[address.len()..]
        };
        list.split_inclusive(separators).map(register).collect()
    }

    /// Does as [`Self::register`] does, for each string in a document.
    fn register_within(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.register(text, None),
            Value::Array(items) => items.iter_mut().for_each(|item| self.register_within(item)),
            Value::Object(fields) => fields
                .values_mut()
                .for_each(|field| self.register_within(field)),
            _ => {}
        }
    }

    /// Gives the machine a file that holds `value`, unless that has no fields.
    fn put(&mut self, path: &'static str, format: Format, value: &Value) {
        let has_fields = value.as_object().is_some_and(|fields| !fields.is_empty());
        if has_fields && let Ok(text) = format.print(value) {
            self.files.insert(path, text);
        }
    }

    /// Adds text to the end of one of the machine's files.
    fn append(&mut self, path: &'static str, text: &str) {
        self.files.entry(path).or_default().push_str(text);
    }
}

/// Returns whether a text that is no web address is a remote address of another kind, with a part
/// that could be a token. A path on a disk, or behind SSH, holds none.
fn may_hold_token(text: &str) -> bool {
    let text = without_credentials(text, Strip::UserInfo);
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

/// Splits `address` where its first `http://` or `https://` begins.
fn split_at_web_scheme(address: &str) -> Option<(&str, &str)> {
    let lower = address.to_ascii_lowercase();
    let start = ["https://", "http://"]
        .iter()
        .filter_map(|scheme| lower.find(scheme))
        .min()?;
    Some(address.split_at(start))
}

/// Returns the credential that is written in `url`, or else `given`. A user with no password does
/// not win over `given`.
fn choose_credential(url: &Url, given: Option<Credential>) -> Option<Credential> {
    let user = percent_decode_str(url.username()).decode_utf8_lossy();
    let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
    if !password.is_empty() || (!user.is_empty() && given.is_none()) {
        Some(Credential::basic(&user, &password))
    } else {
        given
    }
}

/// Returns a file's text, which is empty if the file is missing.
fn read_or_empty(path: &Path) -> Result<String> {
    match document::read_text(path) {
        Err(error) if error.is_missing() => Ok(String::new()),
        text => Ok(text?),
    }
}

fn read_document(path: &Path, format: Format) -> Result<Value> {
    let text = read_or_empty(path)?;
    let value = format
        .parse(&text)
        .map_err(|problem| problem.in_file(path))?;
    Ok(value)
}

/// Returns an object with those of the named fields that `value` has.
fn pick(value: &Value, names: &[&str]) -> Value {
    names
        .iter()
        .filter_map(|name| Some((*name, value.get(name)?.clone())))
        .collect()
}

impl UserEnv<'_> {
    /// Returns the path that a variable gives, or else one below the home folder.
    fn path(&self, variable: &str, usual: &str) -> PathBuf {
        let path = (self.variable)(variable).unwrap_or_else(|| usual.to_owned());
        self.home.expand(&path)
    }

    /// Returns the folder in which most programs keep the person's settings.
    fn config_home(&self) -> PathBuf {
        self.path("XDG_CONFIG_HOME", ".config")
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
