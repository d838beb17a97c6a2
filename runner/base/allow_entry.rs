//! What an allow list can hold.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::host::{BadHost, HostPattern};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum AllowEntry {
    /// `HOST`: any traffic.
    Any(HostPattern),
    /// `read:HOST`: downloads only.
    Downloads(HostPattern),
    /// `@npm` and the like, or with no ecosystem `@packages`: downloads from its registries.
    Group(Option<Ecosystem>),
}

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

    /// Those whose group is on the list.
    pub fn among(list: &[AllowEntry]) -> Vec<Self> {
        let is_listed = |ecosystem: &Self| {
            [None, Some(*ecosystem)]
                .into_iter()
                .any(|it| list.contains(&AllowEntry::Group(it)))
        };
        Self::ALL.into_iter().filter(is_listed).collect()
    }
}

impl AllowEntry {
    pub fn pattern(&self) -> Option<&HostPattern> {
        match self {
            Self::Any(pattern) | Self::Downloads(pattern) => Some(pattern),
            Self::Group(_) => None,
        }
    }

    pub fn for_anything(&self) -> Option<&HostPattern> {
        self.pattern().filter(|_| matches!(self, Self::Any(_)))
    }

    pub fn for_downloads(&self) -> Option<&HostPattern> {
        self.pattern()
            .filter(|_| matches!(self, Self::Downloads(_)))
    }
}

impl FromStr for AllowEntry {
    type Err = BadEntry;

    fn from_str(text: &str) -> Result<Self, BadEntry> {
        let text = text.trim().to_lowercase();
        if let Some(group) = text.strip_prefix('@') {
            let one = Ecosystem::ALL
                .into_iter()
                .find(|ecosystem| ecosystem.name() == group);
            let is_known = one.is_some() || group == "packages";
            return is_known.then_some(Self::Group(one)).ok_or(BadEntry::Group);
        }
        // `read:443` is a host and its port.
        Ok(
            match text
                .strip_prefix("read:")
                .filter(|rest| rest.parse::<u16>().is_err())
            {
                Some(host) => Self::Downloads(host.parse()?),
                None => Self::Any(text.parse()?),
            },
        )
    }
}

impl TryFrom<String> for AllowEntry {
    type Error = BadEntry;

    fn try_from(text: String) -> Result<Self, BadEntry> {
        text.parse()
    }
}

impl From<AllowEntry> for String {
    fn from(entry: AllowEntry) -> Self {
        entry.to_string()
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
