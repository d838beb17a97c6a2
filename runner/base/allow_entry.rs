//! What an allow list can hold.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::host::{BadHost, HostPattern};

/// One entry of an allow list.
#[derive(Debug, Clone, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum AllowEntry {
    /// `HOST`: any traffic.
    Any(HostPattern),
    /// `read:HOST`: downloads only.
    Downloads(HostPattern),
    /// `@npm` and the like, or with no ecosystem `@packages`: downloads from its registries.
    Group(Option<Ecosystem>),
}

/// A family of package managers that share their registries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ecosystem {
    Npm,
    Pypi,
    Cargo,
    Go,
    Maven,
    Conda,
    Gem,
    Nuget,
    Apt,
    Docker,
}

/// Why a text is not an entry of an allow list.
#[derive(Debug, thiserror::Error)]
pub enum BadEntry {
    #[error(transparent)]
    Host(#[from] BadHost),
    #[error("the groups are @packages, @{}", Ecosystem::ALL.map(Ecosystem::name).join(", @"))]
    Group,
}

impl Ecosystem {
    pub const ALL: [Self; 10] = [
        Self::Npm,
        Self::Pypi,
        Self::Cargo,
        Self::Go,
        Self::Maven,
        Self::Conda,
        Self::Gem,
        Self::Nuget,
        Self::Apt,
        Self::Docker,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Returns the ecosystems whose group is on the list.
    pub fn among(list: &[AllowEntry]) -> Vec<Self> {
        let has_all = list.contains(&AllowEntry::Group(None));
        Self::ALL
            .into_iter()
            .filter(|ecosystem| has_all || list.contains(&AllowEntry::Group(Some(*ecosystem))))
            .collect()
    }
}

impl AllowEntry {
    /// Returns the hosts that the entry names, unless it is a group.
    pub fn pattern(&self) -> Option<&HostPattern> {
        match self {
            Self::Any(pattern) | Self::Downloads(pattern) => Some(pattern),
            Self::Group(_) => None,
        }
    }

    /// Returns the hosts to which the entry allows any traffic.
    pub fn for_anything(&self) -> Option<&HostPattern> {
        match self {
            Self::Any(pattern) => Some(pattern),
            Self::Downloads(_) | Self::Group(_) => None,
        }
    }

    /// Returns the hosts from which the entry allows only downloads.
    pub fn for_downloads(&self) -> Option<&HostPattern> {
        match self {
            Self::Downloads(pattern) => Some(pattern),
            Self::Any(_) | Self::Group(_) => None,
        }
    }
}

impl FromStr for AllowEntry {
    type Err = BadEntry;

    fn from_str(text: &str) -> Result<Self, BadEntry> {
        let text = text.trim().to_lowercase();
        if text == "@packages" {
            return Ok(Self::Group(None));
        }
        if let Some(group) = text.strip_prefix('@') {
            let ecosystem = Ecosystem::ALL
                .into_iter()
                .find(|ecosystem| ecosystem.name() == group)
                .ok_or(BadEntry::Group)?;
            return Ok(Self::Group(Some(ecosystem)));
        }
        // `read:443` is a host and its port.
        if let Some(host) = text.strip_prefix("read:")
            && host.parse::<u16>().is_err()
        {
            return Ok(Self::Downloads(host.parse()?));
        }
        Ok(Self::Any(text.parse()?))
    }
}

impl fmt::Display for AllowEntry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Any(pattern) => pattern.fmt(out),
            Self::Downloads(pattern) => write!(out, "read:{pattern}"),
            Self::Group(Some(ecosystem)) => write!(out, "@{}", ecosystem.name()),
            Self::Group(None) => out.write_str("@packages"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_entry_reads_back_as_it_is_written() {
        for text in [
            "a.test",
            "read:*.a.test:8443",
            "read:[::1]:80",
            "@packages",
            "@pypi",
        ] {
            assert_eq!(text.parse::<AllowEntry>().unwrap().to_string(), text);
        }
        assert!(matches!("read:443".parse(), Ok(AllowEntry::Any(_))));
        for text in [
            "read:",
            "read:@npm",
            "read:https://a.test",
            "@",
            "read:read:a.test",
        ] {
            assert!(text.parse::<AllowEntry>().is_err(), "{text}");
        }
        assert!(
            "@pip"
                .parse::<AllowEntry>()
                .unwrap_err()
                .to_string()
                .contains("@pypi")
        );
    }
}
