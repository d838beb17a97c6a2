//! Tells by its path what kind of file of the person's set-up one is.

use std::path::Path;

use crate::config::record::Row;
use crate::machine::overlay::HostFile;

pub fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// Returns whether a file holds the settings of a plugin, a hook or a sub-agent.
pub fn is_manifest(target: &str) -> bool {
    let path = Path::new(target);
    let is_in = |folder, ending| {
        path.parent().is_some_and(|parent| parent.ends_with(folder))
            && path
                .extension()
                .is_some_and(|extension| extension == ending)
    };
    ["mcp.json", "-extension.json"]
        .iter()
        .any(|name| target.ends_with(name))
        || is_in("hooks", "json")
        || is_in("agents", "toml")
}

/// Returns whether a link leads to the file from outside what the person meant to bring.
///
/// The person links a seed or its entries. A link further down may have come with a stranger's
/// plugin, so it has to stay in its entry, or mirror its path as a dotfile manager's does.
pub fn leads_astray(found: &HostFile, seed: &Path) -> bool {
    let resolve = |path: &Path| path.canonicalize().unwrap_or_default();
    let entry = match found.below.iter().next() {
        Some(name) => seed.join(name),
        None => seed.to_owned(),
    };
    let real = resolve(&found.path);
    let mirrored = Path::new(seed.file_name().unwrap_or_default()).join(&found.below);
    let is_meant = real.starts_with(resolve(seed))
        || real.starts_with(resolve(&entry))
        || real.ends_with(mirrored)
        || real.starts_with("/nix/store");
    !is_meant
}

/// Returns whether a file holds a sign-in. Refreshing a copied token would sign the host out.
pub fn is_login_file(source: &Path, target: &Path, row: &Row) -> bool {
    let real = source.canonicalize().unwrap_or_else(|_| source.to_owned());
    let mut on_hosts = Row::all().flat_map(|row| row.login.files.keys());
    row.login
        .files
        .values()
        .any(|in_state| target == Path::new(in_state))
        || on_hosts.any(|known| source.ends_with(known) || real.ends_with(known))
}
