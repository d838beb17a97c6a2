//! The registries that a record's own variables name.

use super::{Registries, Settings};
use crate::base::allow_entry::Ecosystem;

/// How the names of each ecosystem's variables begin.
const PREFIXES: [(&str, Ecosystem); 11] = [
    ("NPM_", Ecosystem::Npm),
    ("YARN_", Ecosystem::Npm),
    ("COREPACK_", Ecosystem::Npm),
    ("PIP_", Ecosystem::Pypi),
    ("UV_", Ecosystem::Pypi),
    ("CARGO_", Ecosystem::Cargo),
    ("GOPROXY", Ecosystem::Go),
    ("GOSUMDB", Ecosystem::Go),
    ("CONDA_", Ecosystem::Conda),
    ("MAMBA_", Ecosystem::Conda),
    ("BUNDLE_", Ecosystem::Gem),
];
const SEPARATORS: [char; 5] = [' ', '\t', '\n', ',', '|'];

impl Registries {
    /// Takes out of a variable's value what an untrusted machine must not hold. The proxy adds that
    /// to downloads, a password too, since the record has given it to this agent.
    pub fn hide_in(&mut self, name: &str, value: &mut String) {
        if !value.contains("://") {
            return;
        }
        let name = name.to_uppercase();
        let found = PREFIXES
            .into_iter()
            .find(|(prefix, _)| name.starts_with(prefix));
        let Some((_, ecosystem)) = found else {
            return;
        };
        let is_ordinary = Settings::new(ecosystem, true).register_all(value, &SEPARATORS) == *value;
        if is_ordinary {
            return;
        }
        let settings = self
            .0
            .entry(ecosystem)
            .or_insert_with(|| Settings::new(ecosystem, true));
        *value = settings.register_all(value, &SEPARATORS);
        if ecosystem == Ecosystem::Npm {
            let omit = "npm_config_omit_lockfile_registry_resolved";
            settings.variables.insert(omit.into(), "true".into());
        }
    }
}
