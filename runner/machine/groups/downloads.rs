//! The addresses that groups open at the hosts of packages' makers, from `downloads.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::allow_entry::{AllowEntry, Ecosystem};
use crate::base::document::{self, Format};
use crate::base::host::Destination;
use crate::network::egress::Call;

static DOWNLOADS: LazyLock<BTreeMap<String, Download>> = LazyLock::new(|| {
    document::parse(Format::Toml, include_str!("downloads.toml")).expect("downloads.toml is valid")
});

/// Addresses at a package's maker, and the groups that open them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Download {
    groups: Vec<AllowEntry>,
    /// The beginnings of the addresses.
    below: Vec<String>,
}

/// Lists the hosts at which any group opens some addresses.
pub fn hosts() -> Vec<Destination> {
    let starts = DOWNLOADS.values().flat_map(|download| &download.below);
    starts
        .filter_map(|start| Destination::of_url(&start.parse().ok()?))
        .collect()
}

/// Returns whether the call is a download that one of these groups opens.
pub fn hold(call: &Call, ecosystems: &[Ecosystem]) -> bool {
    let Some(address) = &call.download else {
        return false;
    };
    let is_opened = |download: &&Download| {
        Ecosystem::among(&download.groups)
            .iter()
            .any(|own| ecosystems.contains(own))
    };
    let mut starts = DOWNLOADS
        .values()
        .filter(is_opened)
        .flat_map(|download| &download.below);
    starts.any(|start| address.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_entry_is_a_whole_folder_of_one_host_by_https() {
        for start in DOWNLOADS.values().flat_map(|download| &download.below) {
            let url: url::Url = start.parse().unwrap();
            assert!(url.as_str() == start && url.scheme() == "https", "{start}");
            assert!(url.path().len() > 1 && start.ends_with('/'), "{start}");
        }
    }
}
