//! Network destinations, normalised when parsed.

use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

/// The limits of DNS, in bytes.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A lower-case ASCII name with no trailing dot, or an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

/// A host and a port.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

/// A set of destinations, written as `host`, `*.host` or either with `:port`.
#[derive(Debug, Clone, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct HostPattern {
    host: Host,
    subdomains: bool,
    port: Option<u16>,
}

/// The error for a text that is no host or pattern of hosts.
#[derive(Debug, thiserror::Error)]
#[error("expected `host`, `*.host` or `host:port`, with no scheme or path")]
pub struct BadHost;

impl FromStr for Host {
    type Err = BadHost;

    fn from_str(text: &str) -> Result<Self, BadHost> {
        let text = text.strip_suffix('.').unwrap_or(text);
        match url::Host::parse(text).map_err(|_| BadHost)? {
            url::Host::Domain(name) if is_dns_name(&name) => Ok(Self::Name(name)),
            url::Host::Domain(_) => Err(BadHost),
            url::Host::Ipv4(address) => Ok(Self::Address(address.into())),
            url::Host::Ipv6(address) => Ok(Self::Address(address.to_canonical())),
        }
    }
}

fn is_dns_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_label =
        |label: &str| (1..=MAX_LABEL).contains(&label.len()) && label.bytes().all(is_allowed);
    name.len() <= MAX_NAME && name.split('.').all(is_label)
}

impl Host {
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => address.is_loopback(),
        }
    }
}

impl Destination {
    pub fn of_url(url: &url::Url) -> Option<Self> {
        Some(Self {
            host: url.host_str()?.parse().ok()?,
            port: url.port_or_known_default()?,
        })
    }

    /// Returns the start of an address, which leaves out the scheme's usual port.
    pub fn origin(&self, scheme: &str) -> String {
        match (scheme, self.port) {
            ("https", 443) | ("http", 80) => format!("{scheme}://{}", self.host),
            _ => format!("{scheme}://{self}"),
        }
    }
}

impl FromStr for HostPattern {
    type Err = BadHost;

    fn from_str(text: &str) -> Result<Self, BadHost> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                let port: NonZeroU16 = port.parse().map_err(|_| BadHost)?;
                (host, Some(port.get()))
            }
            _ => (text, None),
        };
        let parent = host.strip_prefix("*.");
        match parent.unwrap_or(host).parse()? {
            Host::Address(_) if parent.is_some() => Err(BadHost),
            host => Ok(Self {
                host,
                subdomains: parent.is_some(),
                port,
            }),
        }
    }
}

impl HostPattern {
    /// Returns whether the destination is one of these.
    pub fn matches(&self, destination: &Destination) -> bool {
        let is_below = match (&self.host, &destination.host) {
            (Host::Name(parent), Host::Name(name)) if self.subdomains => name
                .strip_suffix(parent.as_str())
                .is_some_and(|front| front.ends_with('.')),
            _ => false,
        };
        self.names(destination) || (is_below && self.covers_port(destination))
    }

    /// Returns whether the entry names this very host, and not a family of them.
    pub fn names(&self, destination: &Destination) -> bool {
        !self.subdomains && self.host == destination.host && self.covers_port(destination)
    }

    /// Returns whether every host of `other` is one of these, at some port that both have.
    pub fn covers(&self, other: &Self) -> bool {
        let port = other.port.or(self.port).unwrap_or_default();
        let sample = Destination {
            host: other.host.clone(),
            port,
        };
        let is_same = self.host == other.host && self.subdomains == other.subdomains;
        (is_same && self.covers_port(&sample)) || (self.subdomains && self.matches(&sample))
    }

    /// Returns the host, or the one whose subdomains are meant.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Returns the same hosts, at `usual` if it names no port.
    #[must_use]
    pub fn or_at(&self, usual: u16) -> Self {
        Self {
            port: self.port.or(Some(usual)),
            ..self.clone()
        }
    }

    /// Returns the one host and port that it names, if it names no more.
    pub fn destination(&self) -> Option<Destination> {
        if self.subdomains {
            return None;
        }
        Some(Destination {
            host: self.host.clone(),
            port: self.port?,
        })
    }

    fn covers_port(&self, destination: &Destination) -> bool {
        self.port.is_none_or(|port| port == destination.port)
    }
}

impl From<Destination> for HostPattern {
    fn from(destination: Destination) -> Self {
        Self {
            host: destination.host,
            subdomains: false,
            port: Some(destination.port),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => out.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(out),
            Self::Address(IpAddr::V6(address)) => write!(out, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.subdomains {
            out.write_str("*.")?;
        }
        write!(out, "{}", self.host)?;
        if let Some(port) = self.port {
            write!(out, ":{port}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, host: &str, port: u16) -> bool {
        pattern
            .parse::<HostPattern>()
            .unwrap()
            .matches(&Destination {
                host: host.parse().unwrap(),
                port,
            })
    }

    #[test]
    fn spellings_of_one_host_match() {
        assert!(matches("API.Example.test.", "api.example.TEST", 443));
        assert!(matches("bücher.test", "xn--bcher-kva.test", 80));
        assert!(matches("127.0.0.1", "0x7f.1", 80));
        assert!(matches("127.0.0.1:80", "[::ffff:127.0.0.1]", 80));
        assert!(matches("[::1]:80", "[0::1]", 80));
    }

    #[test]
    fn a_wildcard_covers_subdomains_only() {
        assert!(matches("*.example.test", "a.b.example.test", 443));
        assert!(!matches("*.example.test", "example.test", 443));
        assert!(!matches("*.example.test", "badexample.test", 443));
        assert!(!matches("example.test", "a.example.test", 443));
        assert!(!matches("*.example.test:443", "a.example.test", 22));
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in [
            "",
            "*",
            "https://a.test",
            "a.test/x",
            "a.test:0",
            "a.test:x",
            "a b",
            "*.1.2.3.4",
            "a.*.test",
            "a$(x).test",
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
