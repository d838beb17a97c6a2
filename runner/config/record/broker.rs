//! `machine.broker`: which keys stay on the host, and where their requests go.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::env::Name;
use super::{Problem, Setting};
use crate::base::document;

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
    url_env: Option<Name>,
    upstream: Option<Upstream>,
    paths: Option<Vec<String>>,
    settings: Option<Vec<Setting>>,
    env: Option<BTreeMap<Name, String>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
struct Upstream(Url);

impl TryFrom<String> for Upstream {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
        };
        let url = Url::parse(text.trim()).ok().filter(is_plain);
        url.map(Self).ok_or("expected an http:// or https:// address with no user or query")
    }
}

impl TryFrom<Value> for Brokers {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        if let Value::Bool(is_on) = value {
            return Ok(Self { is_off: !is_on, entries: BTreeMap::new() });
        }
        let entries = document::from_value(&value).map_err(|error| error.to_string())?;
        Ok(Self { is_off: false, entries })
    }
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Broker {
    /// The variable that gets the bridged address. The record's own value for it is the upstream.
    pub url_env: Option<String>,
    #[serde(serialize_with = "as_text")]
    pub upstream: Url,
    /// The paths that may be asked for, each with all below it. `None`: any.
    pub paths: Option<Vec<String>>,
    /// `{url}` stands for the bridged address here, as it does in `env`.
    #[serde(skip)]
    pub settings: Vec<Setting>,
    #[serde(skip)]
    pub env: BTreeMap<Name, String>,
}

fn as_text<S: serde::Serializer>(url: &Url, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(url.as_str())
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
                (Some(from), Some(to)) => other.paths.map(|paths| moved(&paths, &from.0, &to.0)),
                _ => other.paths,
            };
            let entry = Entry {
                url_env: own.url_env.or(other.url_env),
                upstream: own.upstream.or(other.upstream),
                paths: own.paths.or(other_paths),
                settings: own.settings.or(other.settings),
                env: own.env.or(other.env),
            };
            under.entries.insert(key, entry);
        }
        under
    }

    pub(super) fn resolve(self) -> Result<BTreeMap<String, Broker>, Problem> {
        let resolve = |(Name(key), entry): (Name, Entry)| {
            let needs = |what| Problem::Broker { key: key.clone(), needs: what };
            let broker = Broker {
                url_env: entry.url_env.map(|name| name.0),
                upstream: entry.upstream.ok_or_else(|| needs("an `upstream`"))?.0,
                paths: entry.paths,
                settings: entry.settings.unwrap_or_default(),
                env: entry.env.unwrap_or_default(),
            };
            if broker.url_env.is_none() && broker.settings.is_empty() && broker.env.is_empty() {
                return Err(needs("a `urlEnv`"));
            }
            if broker.paths.iter().flatten().any(|path| !path.starts_with('/')) {
                return Err(needs("`paths` that start with /"));
            }
            Ok((key, broker))
        };
        self.entries.into_iter().map(resolve).collect()
    }
}

impl Broker {
    /// The same API at another address.
    pub fn at(&self, address: &str) -> Result<Self, &'static str> {
        let Upstream(upstream) = address.to_owned().try_into()?;
        let paths = self.paths.as_ref().map(|paths| moved(paths, &self.upstream, &upstream));
        Ok(Self { upstream, paths, ..self.clone() })
    }
}

fn moved(paths: &[String], from: &Url, to: &Url) -> Vec<String> {
    let [from, to] = [from, to].map(|url| url.path().trim_end_matches('/'));
    let below = paths.iter().map(|path| path.strip_prefix(from).unwrap_or(path));
    below.map(|path| format!("{to}/{}", path.trim_start_matches('/'))).collect()
}
