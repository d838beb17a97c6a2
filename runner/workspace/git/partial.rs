//! Repositories that lack some of their objects.

use super::config::{Config, ConfigEntry};
use super::settings::Settings;

/// The remote that promises all that a copy lacks.
const PROMISOR: &str = "acp-runner";
/// Git runs this in the place of that remote's server, and adds an argument.
const REFUSAL: &str = "echo 'acp-runner: this copy lacks an object and cannot fetch it' >&2; false";
/// Without `--keep`, a small fetch leaves no pack by which to notice it.
const FETCH_ALL: &str = "git fetch --refetch --no-filter --keep";

/// Says whether a setting makes git fetch from its remote whenever an object is missing.
pub fn names_promisor(entry: &ConfigEntry) -> bool {
    entry.is("remote.*.promisor") || entry.is("remote.*.partialclonefilter")
}

/// Lets git work without some objects, and fail at once when it needs one.
///
/// A real remote could keep it waiting: for the network, a password or the person's approval.
pub fn never_fetch(settings: &mut Settings) {
    let keys = [
        ("url", "."),
        ("uploadpack", REFUSAL),
        ("promisor", "true"),
        ("partialclonefilter", "blob:none"),
        ("skipfetchall", "true"),
    ];
    for (name, value) in keys {
        settings.set("remote", Some(PROMISOR), name, value);
    }
}

/// Returns the sentences that say what a partial clone lacks, and how the person gets it.
pub fn limit(config: &Config) -> String {
    let lacking = left_out_by(
        config
            .get("remote.*.partialclonefilter")
            .unwrap_or_default(),
    );
    format!(
        "This is a partial clone: the agent's git lacks {lacking} that yours has not fetched. \
         `{FETCH_ALL}` in your folder fetches them."
    )
}

/// Names the objects that a clone with this filter does not get.
fn left_out_by(filter: &str) -> &'static str {
    match filter {
        "blob:none" | "blob:limit=0" => "the contents of files (blobs)",
        _ if filter.starts_with("blob:limit=") => "the contents of large files (blobs)",
        _ if filter.starts_with("tree:") => "the folders and files of commits (trees and blobs)",
        _ => "the objects",
    }
}

#[cfg(test)]
mod tests {
    use crate::workspace::git::testing::Sandbox;

    #[test]
    fn the_message_names_what_the_clones_filter_leaves_out() {
        let filters = [
            ("blob:none", "lacks the contents of files"),
            ("blob:limit=1m", "lacks the contents of large files"),
            ("tree:0", "lacks the folders and files"),
            ("combine:blob:none+tree:3", "lacks the objects"),
        ];
        for (filter, words) in filters {
            let sandbox = Sandbox::new();
            sandbox.sh(&format!(
                "git init -q ../origin; git -C ../origin commit -qm first --allow-empty
                git -C ../origin config uploadpack.allowFilter true
                git clone -q --filter={filter} file://$PWD/../origin ."
            ));
            let limits = sandbox.carried().limits().unwrap().concat();
            assert!(limits.contains(words), "{limits}");
        }
    }
}
