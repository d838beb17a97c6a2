//! The part of the person's git configuration that a machine gets: how git behaves, and never a
//! credential, a signing key or a program. `settings.txt` lists the keys.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::config::{Config, ConfigEntry};
use crate::base::address::{self, Strip};
use crate::base::home::resolve_existing;

const CARRIED: &str = include_str!("settings.txt");
const LFS: &str = "lfs";
const SHA256_BYTES: usize = 32;
/// With this before an address, git runs `git-remote-acp-runner`.
const PUSH_ROUTE: &str = "acp-runner::";

/// The text of a configuration file.
#[derive(Default)]
pub struct Settings(pub String);

impl Settings {
    /// Returns the settings of `config` that a machine gets. With `is_on_own_disk`, what only
    /// describes the host's disk is left out.
    pub fn carried(config: &Config, is_on_own_disk: bool) -> Self {
        let mut settings = Self::default();
        for entry in &config.entries {
            let ConfigEntry {
                section,
                subsection,
                name,
                value,
                ..
            } = entry;
            let is_plain_alias = section == "alias" && !value.trim_start().starts_with(['!', '-']);
            let is_carried = is_plain_alias || CARRIED.split_whitespace().any(|key| entry.is(key));
            let describes_other_disk = is_on_own_disk && entry.is("core.ignorecase");
            if !is_carried || describes_other_disk {
                continue;
            }
            // A remote can be named by its address, in a value and in a heading alike.
            let subsection = subsection.as_deref().map(without_credentials);
            settings.set(
                section,
                subsection.as_deref(),
                name,
                &without_credentials(value),
            );
        }
        settings
    }

    /// Appends one setting, under a heading of its own.
    pub fn set(&mut self, section: &str, subsection: Option<&str>, name: &str, value: &str) {
        let heading = match subsection {
            Some(subsection) => format!("{section} {}", quoted(subsection)),
            None => section.to_owned(),
        };
        let _ = writeln!(self.0, "[{heading}]\n\t{name} = {}", quoted(value));
    }

    /// Sends each push to a remote outside the work tree at `top` to the host, which asks.
    pub fn route_pushes(&mut self, config: &Config, top: &Path) {
        for entry in config.push_urls() {
            let address = without_credentials(&absolute_address(&entry.value, top));
            let is_inside = Path::new(&address).starts_with(top);
            let route = if is_inside { "" } else { PUSH_ROUTE };
            let remote = entry.subsection.as_deref().map(without_credentials);
            self.set(
                "remote",
                remote.as_deref(),
                "pushurl",
                &format!("{route}{address}"),
            );
        }
    }

    /// Marks the person's filters as required, and sets up LFS if `has_lfs`. Git then fails where
    /// it would otherwise store a file unfiltered.
    pub fn require_filters(&mut self, config: &Config, has_lfs: bool) {
        for name in foreign_filters(config) {
            self.set("filter", Some(name), "required", "true");
        }
        let commands = [
            ("clean", "clean -- %f"),
            ("smudge", "smudge -- %f"),
            ("process", "filter-process"),
        ];
        for (name, command) in commands {
            let command = if has_lfs {
                format!("git-lfs {command}")
            } else {
                String::new()
            };
            self.set("filter", Some(LFS), name, &command);
        }
        self.set("filter", Some(LFS), "required", &has_lfs.to_string());
    }
}

/// Returns what a repository's own `config` must say: git takes its format from no included file.
pub fn format(config: &Config) -> Settings {
    let mut settings = Settings::default();
    let is_sha256 = config.hash_length() == SHA256_BYTES;
    let version = if is_sha256 { "1" } else { "0" };
    settings.set("core", None, "repositoryformatversion", version);
    settings.set("core", None, "logallrefupdates", "true");
    if is_sha256 {
        settings.set("extensions", None, "objectformat", "sha256");
    }
    settings
}

/// Quotes a value or a subsection as git's configuration does.
fn quoted(text: &str) -> String {
    let escaped = text
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("\"{escaped}\"")
}

/// Returns the person's filters whose programs a machine lacks, such as git-crypt's.
pub fn foreign_filters(config: &Config) -> BTreeSet<&str> {
    let cleaning = config
        .entries
        .iter()
        .filter(|entry| entry.is("filter.*.clean") || entry.is("filter.*.process"));
    cleaning
        .filter_map(|entry| entry.subsection.as_deref())
        .filter(|name| *name != LFS)
        .collect()
}

pub fn has_lfs_filter(config: &Config) -> bool {
    config
        .entries
        .iter()
        .any(|entry| entry.section == "filter" && entry.subsection.as_deref() == Some(LFS))
}

/// Returns the files, each with its content, that set up git for any repository made under `home`.
/// The machine's own settings, `more`, come last.
pub fn for_home(config: &Config, home: &Path, more: &Settings) -> [(PathBuf, Vec<u8>); 3] {
    let mut settings = Settings::carried(config, true);
    settings.set("safe", None, "directory", "*");
    let ignore = home.join(".config/git/ignore");
    let attributes = home.join(".config/git/attributes");
    settings.set("core", None, "excludesfile", &ignore.to_string_lossy());
    settings.set(
        "core",
        None,
        "attributesfile",
        &attributes.to_string_lossy(),
    );
    let nowhere = Path::new("/nonexistent");
    [
        (home.join(".gitconfig"), (settings.0 + &more.0).into()),
        (ignore, config.excludes(nowhere)),
        (attributes, config.attributes(nowhere)),
    ]
}

/// Returns an ignore rule for just this path.
pub(super) fn pattern_for(path: &str) -> String {
    let mut pattern = String::from("/");
    for letter in path.chars() {
        if letter == '\n' {
            pattern.push('?');
        } else if letter.is_alphanumeric() || letter == '/' {
            pattern.push(letter);
        } else {
            pattern.push('\\');
            pattern.push(letter);
        }
    }
    pattern
}

/// Returns a remote's address, with a path resolved from the work tree's top.
pub fn absolute_address(address: &str, top: &Path) -> String {
    let first_step = address.split('/').next().unwrap_or_default();
    if first_step.contains(':') {
        return address.to_owned();
    }
    resolve_existing(&top.join(address))
        .to_string_lossy()
        .into_owned()
}

/// Returns `value` with all that could be a token taken out of each address in it.
pub fn without_credentials(value: &str) -> String {
    let words: Vec<_> = value
        .split(' ')
        .map(|word| address::without_credentials(word, Strip::AnyToken))
        .collect();
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_credentials_and_nothing_else() {
        for (given, kept) in [
            ("https://user:to/k@en@a.test/r.git", "https://a.test/r.git"),
            ("https://token@a.test/r?key=secret", "https://a.test/r"),
            ("https://user:to?k/@a.test/r", "https://a.test/r"),
            ("https://a.test/r?key=sec@ret", "https://a.test/r"),
            (
                "https://me:word@a.test:8443/r?key=sec@ret",
                "https://a.test:8443/r",
            ),
            ("https://a.test/@team/r", "https://a.test/@team/r"),
            ("ssh://git@a.test:22/r", "ssh://git@a.test:22/r"),
            ("git@a.test:r.git", "git@a.test:r.git"),
            (
                "push https://token@a.test/r main",
                "push https://a.test/r main",
            ),
        ] {
            assert_eq!(without_credentials(given), kept);
        }
    }
}
