//! The package clients whose hosts can be discovered, from `clients.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::allow_entry::{AllowEntry, Ecosystem};
use crate::base::document::{self, Format};

/// Each client, by its name.
pub static CLIENTS: LazyLock<BTreeMap<String, Client>> = LazyLock::new(|| {
    document::parse(Format::Toml, include_str!("clients.toml")).expect("clients.toml is valid")
});

/// A package manager, and how to make it show its hosts.
#[derive(Deserialize)]
pub struct Client {
    group: AllowEntry,
    /// The tool whose set has the client.
    pub tool: String,
    pub script: String,
    /// Whether the script prints the client's addresses, one to a line, and so need not call them.
    #[serde(default)]
    pub prints: bool,
}

impl Client {
    /// Returns whether the client belongs to one of these groups.
    pub fn is_of(&self, ecosystems: &[Ecosystem]) -> bool {
        matches!(&self.group, AllowEntry::Group(Some(own)) if ecosystems.contains(own))
    }
}
