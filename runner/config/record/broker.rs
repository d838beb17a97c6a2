//! `machine.broker`: which keys stay on the host, and where their requests go.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::Problem;
use super::env::Name;
use super::values::Setting;
use crate::base::document;
use crate::base::host::HostPattern;

/// A record's `broker` field, which is `false` or has an entry for each key variable.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Brokers {
    /// Whether what lies under this, such as the row's entries, is dropped.
    is_off: bool,
    entries: BTreeMap<Name, Entry>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    address: Option<Address>,
    upstream: Option<Address>,
    url_env: Option<Name>,
    paths: Option<Vec<String>>,
    open: Option<Vec<String>>,
    also: Option<Vec<OtherHost>>,
    follows_upstream: Option<bool>,
    unless: Option<Vec<Name>>,
    prefixes: Option<Vec<String>>,
    settings: Option<Vec<Setting>>,
    env: Option<BTreeMap<Name, String>>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address(pub Url);

/// Another host of the same vendor's that takes the key.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct OtherHost {
    pub host: HostPattern,
    pub paths: Option<Vec<String>>,
    /// Whether only a trusted folder's machine may use the key there.
    #[serde(default)]
    pub trusted: bool,
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
        };
        let url = Url::parse(text.trim()).ok().filter(is_plain);
        url.map(Self)
            .ok_or("expected an http:// or https:// address with no user or query")
    }
}

impl From<Address> for String {
    fn from(Address(url): Address) -> Self {
        url.into()
    }
}

impl TryFrom<Value> for Brokers {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        if let Value::Bool(is_on) = value {
            return Ok(Self {
                is_off: !is_on,
                entries: BTreeMap::new(),
            });
        }
        let mut entries: BTreeMap<Name, Entry> =
            document::from_value(&value).map_err(|error| error.to_string())?;
        for entry in entries.values_mut() {
            entry.upstream = entry.upstream.take().or(entry.address.clone());
        }
        Ok(Self {
            is_off: false,
            entries,
        })
    }
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Broker {
    /// What the agent dials, whose host the proxy inspects. With none, it is given a bridged port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// The record's own value for this variable is the upstream. An agent that has to be told where
    /// to dial finds that in it.
    pub url_env: Option<String>,
    pub upstream: Address,
    /// The paths that may be asked for, each with all below it. `None`: any.
    pub paths: Option<Vec<String>>,
    /// The paths at `address` that can be read with no key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<OtherHost>,
    /// Whether the agent has no vendor of its own, and so is told the upstream's address.
    #[serde(skip)]
    pub follows_upstream: bool,
    /// Variables with which the agent takes its key to another host, so that it must hold it.
    #[serde(skip)]
    pub unless: Vec<Name>,
    /// The stand-in begins with whichever of these the key does, or else with the first.
    #[serde(skip)]
    pub prefixes: Vec<String>,
    /// For an agent that is told where to dial. `{url}` stands for that, as it does in `env`.
    #[serde(skip)]
    pub settings: Vec<Setting>,
    #[serde(skip)]
    pub env: BTreeMap<Name, String>,
}

impl Entry {
    fn tells_the_agent(&self) -> bool {
        self.url_env.is_some() || self.settings.is_some() || self.env.is_some()
    }
}

impl Brokers {
    /// Lays `self` over `under`, field by field.
    pub fn over(self, mut under: Self) -> Self {
        if self.is_off {
            return self;
        }
        for (key, own) in self.entries {
            let other = under.entries.remove(&key).unwrap_or_default();
            let other_paths = match (&other.upstream, &own.upstream) {
                (Some(from), Some(to)) => other.paths.map(|paths| moved(&paths, from, to)),
                _ => other.paths,
            };
            let entry = Entry {
                // An entry that says how to tell the agent its address asks for a bridged port.
                address: own
                    .address
                    .clone()
                    .or(other.address.filter(|_| !own.tells_the_agent())),
                upstream: own.upstream.or(other.upstream),
                url_env: own.url_env.or(other.url_env),
                paths: own.paths.or(other_paths),
                open: own.open.or(other.open),
                also: own.also.or(other.also.filter(|_| own.address.is_none())),
                follows_upstream: own.follows_upstream.or(other.follows_upstream),
                unless: own.unless.or(other.unless),
                prefixes: own.prefixes.or(other.prefixes),
                settings: own.settings.or(other.settings),
                env: own.env.or(other.env),
            };
            under.entries.insert(key, entry);
        }
        under
    }

    pub(super) fn resolve(self) -> Result<BTreeMap<String, Broker>, Problem> {
        let resolve = |(Name(key), entry): (Name, Entry)| {
            let needs = |what| Problem::Broker {
                key: key.clone(),
                needs: what,
            };
            let upstream = entry
                .upstream
                .clone()
                .ok_or_else(|| needs("an `upstream` or an `address`"))?;
            let broker = Broker {
                address: entry
                    .address
                    .clone()
                    .or((!entry.tells_the_agent()).then(|| upstream.clone())),
                url_env: entry.url_env.map(|name| name.0),
                upstream,
                paths: entry.paths,
                open: entry.open.unwrap_or_default(),
                also: entry.also.unwrap_or_default(),
                follows_upstream: entry.follows_upstream.unwrap_or(false),
                unless: entry.unless.unwrap_or_default(),
                prefixes: entry.prefixes.unwrap_or_default(),
                settings: entry.settings.unwrap_or_default(),
                env: entry.env.unwrap_or_default(),
            };
            let others = broker.also.iter().filter_map(|other| other.paths.as_ref());
            let mut paths = broker
                .paths
                .iter()
                .chain(others)
                .flatten()
                .chain(&broker.open);
            if paths.any(|path| !path.starts_with('/')) {
                return Err(needs("`paths` that start with /"));
            }
            // No client asks a proxy for loopback.
            if broker.address.as_ref().is_some_and(Address::is_loopback) {
                return Err(needs("a `urlEnv`, since its address is on this computer"));
            }
            Ok((key, broker))
        };
        self.entries.into_iter().map(resolve).collect()
    }
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        crate::base::host::Destination::of_url(&self.0).is_some_and(|it| it.host.is_loopback())
    }
}

impl Broker {
    /// The same API at another upstream.
    pub fn at(&self, upstream: &str) -> Result<Self, &'static str> {
        let upstream = upstream.to_owned().try_into()?;
        let paths = self
            .paths
            .as_ref()
            .map(|paths| moved(paths, &self.upstream, &upstream));
        Ok(Self {
            upstream,
            paths,
            ..self.clone()
        })
    }
}

fn moved(paths: &[String], from: &Address, to: &Address) -> Vec<String> {
    paths
        .iter()
        .map(|path| moved_path(path, &from.0, &to.0))
        .collect()
}

/// A path below one base address, as it is below another.
pub fn moved_path(path: &str, from: &Url, to: &Url) -> String {
    let [from, to] = [from, to].map(|url| url.path().trim_end_matches('/'));
    let below = path
        .strip_prefix(from)
        .filter(|rest| rest.is_empty() || rest.starts_with('/'));
    format!("{to}/{}", below.unwrap_or(path).trim_start_matches('/'))
}
