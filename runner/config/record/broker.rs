//! `machine.broker`: which keys stay on the host, and where their requests go.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use url::Url;

use super::Problem;
use super::env::Name;
use super::values::Setting;
use crate::base::document;
use crate::base::host::{Destination, HostPattern};

/// A record's `broker` field, which is `false` or has an entry for each key variable.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Brokers {
    /// Whether what lies under this, such as the row's entries, is dropped.
    is_off: bool,
    entries: BTreeMap<Name, BrokerBlock>,
}

/// One key's broker, as it is written. [`Broker`] describes the fields.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct BrokerBlock {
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

/// An `http://` or `https://` address with no user or query.
#[derive(Debug, Clone, PartialEq, DeserializeFromStr, SerializeDisplay)]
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

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
        };
        match Url::parse(text.trim()) {
            Ok(url) if is_plain(&url) => Ok(Self(url)),
            _ => Err("expected an http:// or https:// address with no user or query"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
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
        let mut entries: BTreeMap<Name, BrokerBlock> =
            document::from_value(&value).map_err(|error| error.to_string())?;
        for entry in entries.values_mut() {
            if entry.upstream.is_none() {
                entry.upstream.clone_from(&entry.address);
            }
        }
        Ok(Self {
            is_off: false,
            entries,
        })
    }
}

/// How one key is kept on the host, and where the requests that carry it may go.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Broker {
    /// What the agent dials, whose host the proxy inspects. With none, it is given a bridged port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// The variable that gives the address. The record's own value for it is the upstream, and an
    /// agent that has to be told where to dial finds that in it.
    pub url_env: Option<String>,
    /// Where the requests go.
    pub upstream: Address,
    /// The paths that may be asked for, each with all below it. With `None`, any may.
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
    /// How keys may begin. The stand-in begins with whichever of these the key does, or else with
    /// the first.
    #[serde(skip)]
    pub prefixes: Vec<String>,
    /// The settings for an agent that is told where to dial. `{url}` stands for that, as it does in
    /// `env`.
    #[serde(skip)]
    pub settings: Vec<Setting>,
    #[serde(skip)]
    pub env: BTreeMap<Name, String>,
}

impl BrokerBlock {
    /// Returns whether it says how to tell the agent where to dial.
    fn tells_the_agent(&self) -> bool {
        self.url_env.is_some() || self.settings.is_some() || self.env.is_some()
    }

    /// Lays `self` over `under`, field by field.
    fn over(self, mut under: Self) -> Self {
        if let Some(from) = &under.upstream
            && let Some(to) = &self.upstream
        {
            under.paths = under.paths.map(|paths| moved(&paths, from, to));
        }
        // An entry that says how to tell the agent its address asks for a bridged port.
        if self.tells_the_agent() {
            under.address = None;
        }
        if self.address.is_some() {
            under.also = None;
        }
        Self {
            address: self.address.or(under.address),
            upstream: self.upstream.or(under.upstream),
            url_env: self.url_env.or(under.url_env),
            paths: self.paths.or(under.paths),
            open: self.open.or(under.open),
            also: self.also.or(under.also),
            follows_upstream: self.follows_upstream.or(under.follows_upstream),
            unless: self.unless.or(under.unless),
            prefixes: self.prefixes.or(under.prefixes),
            settings: self.settings.or(under.settings),
            env: self.env.or(under.env),
        }
    }

    /// Fills in the defaults. The error is what the block still needs.
    fn resolve(self) -> Result<Broker, &'static str> {
        let tells_the_agent = self.tells_the_agent();
        let upstream = self.upstream.ok_or("an `upstream` or an `address`")?;
        let address = match self.address {
            None if !tells_the_agent => Some(upstream.clone()),
            address => address,
        };
        let broker = Broker {
            address,
            url_env: self.url_env.map(|name| name.0),
            upstream,
            paths: self.paths,
            open: self.open.unwrap_or_default(),
            also: self.also.unwrap_or_default(),
            follows_upstream: self.follows_upstream.unwrap_or(false),
            unless: self.unless.unwrap_or_default(),
            prefixes: self.prefixes.unwrap_or_default(),
            settings: self.settings.unwrap_or_default(),
            env: self.env.unwrap_or_default(),
        };

        let own_paths = broker.paths.iter().flatten();
        let other_paths = broker
            .also
            .iter()
            .flat_map(|other| other.paths.iter().flatten());
        let mut paths = own_paths.chain(other_paths).chain(&broker.open);
        if paths.any(|path| !path.starts_with('/')) {
            return Err("`paths` that start with /");
        }
        // No client asks a proxy for loopback.
        if broker.address.as_ref().is_some_and(Address::is_loopback) {
            return Err("a `urlEnv`, since its address is on this computer");
        }
        Ok(broker)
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
            under.entries.insert(key, own.over(other));
        }
        under
    }

    /// Checks each broker, and fills in its defaults.
    pub(super) fn resolve(self) -> Result<BTreeMap<String, Broker>, Problem> {
        let mut brokers = BTreeMap::new();
        for (Name(key), block) in self.entries {
            match block.resolve() {
                Ok(broker) => brokers.insert(key, broker),
                Err(needs) => return Err(Problem::Broker { key, needs }),
            };
        }
        Ok(brokers)
    }
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        Destination::of_url(&self.0).is_some_and(|destination| destination.host.is_loopback())
    }
}

impl Broker {
    /// Returns the same API at another upstream.
    pub fn at(&self, upstream: &str) -> Result<Self, &'static str> {
        let upstream = upstream.parse()?;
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

/// Returns a path below the address `from` as it is below the address `to`.
pub fn moved_path(path: &str, from: &Url, to: &Url) -> String {
    let from = from.path().trim_end_matches('/');
    let to = to.path().trim_end_matches('/');
    let below = match path.strip_prefix(from) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => rest,
        _ => path,
    };
    format!("{to}/{}", below.trim_start_matches('/'))
}
