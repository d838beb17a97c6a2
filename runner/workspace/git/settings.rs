//! The part of the person's git configuration that a machine gets: how git behaves, and never a
//! credential, a signing key or a program. `settings.txt` lists the keys.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::config::{Config, Entry};
use crate::base::home::resolve_existing;

const CARRIED: &str = include_str!("settings.txt");
const LFS: &str = "lfs";
/// With this before an address, git runs `git-remote-acp-runner`.
const PUSH_ROUTE: &str = "acp-runner::";

/// The text of a configuration file.
#[derive(Default)]
pub struct Settings(pub String);

impl Settings {
    /// With `is_on_own_disk`, what only describes the host's disk is left out.
    pub fn carried(config: &Config, is_on_own_disk: bool) -> Self {
        let mut settings = Self::default();
        for entry in &config.entries {
            let Entry {
                section,
                subsection,
                name,
                value,
                ..
            } = entry;
            let is_plain_alias = section == "alias" && !value.trim_start().starts_with(['!', '-']);
            let is_carried = is_plain_alias || CARRIED.split_whitespace().any(|key| entry.is(key));
            if !is_carried || is_on_own_disk && entry.is("core.ignorecase") {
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

    pub fn set(&mut self, section: &str, subsection: Option<&str>, name: &str, value: &str) {
        let quoted = |text: &str| {
            text.replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
        };
        let subsection = subsection
            .map(|it| format!(" \"{}\"", quoted(it)))
            .unwrap_or_default();
        let _ = writeln!(
            self.0,
            "[{section}{subsection}]\n\t{name} = \"{}\"",
            quoted(value)
        );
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

    /// Git then fails where it would otherwise store a file unfiltered.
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

/// What a repository's own `config` must say: git takes its format from no included file.
pub fn format(config: &Config) -> Settings {
    let mut settings = Settings::default();
    let is_sha256 = config.hash_length() == 32;
    settings.set(
        "core",
        None,
        "repositoryformatversion",
        if is_sha256 { "1" } else { "0" },
    );
    settings.set("core", None, "logallrefupdates", "true");
    if is_sha256 {
        settings.set("extensions", None, "objectformat", "sha256");
    }
    settings
}

/// The person's filters whose programs a machine lacks, such as git-crypt's.
pub fn foreign_filters(config: &Config) -> BTreeSet<&str> {
    let cleaning = config
        .entries
        .iter()
        .filter(|it| it.is("filter.*.clean") || it.is("filter.*.process"));
    cleaning
        .filter_map(|entry| entry.subsection.as_deref())
        .filter(|name| *name != LFS)
        .collect()
}

pub fn has_lfs_filter(config: &Config) -> bool {
    config
        .entries
        .iter()
        .any(|it| it.section == "filter" && it.subsection.as_deref() == Some(LFS))
}

/// The files, each with its content, that set up git for any repository made under `home`.
/// The machine's own settings, `more`, come last.
pub fn for_home(config: &Config, home: &Path, more: &Settings) -> [(PathBuf, Vec<u8>); 3] {
    let mut settings = Settings::carried(config, true);
    settings.set("safe", None, "directory", "*");
    let [ignore, attributes] = ["ignore", "attributes"].map(|it| home.join(".config/git").join(it));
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

/// An ignore rule for just this path.
pub(super) fn pattern_for(path: &str) -> String {
    let escaped = |c: char| {
        if c == '\n' {
            "?".into()
        } else if c.is_alphanumeric() || c == '/' {
            c.to_string()
        } else {
            format!("\\{c}")
        }
    };
    format!("/{}", path.chars().map(escaped).collect::<String>())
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

/// An address may carry a token as its user, its password or its query. An ssh user is no secret.
pub fn without_credentials(value: &str) -> String {
    let word = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else {
            return word.to_owned();
        };
        let (user, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let is_kept = scheme.ends_with("ssh") && !user.is_empty() && !user.contains(':');
        let place = if is_kept { rest } else { place };
        format!(
            "{scheme}://{}",
            place.split(['?', '#']).next().unwrap_or_default()
        )
    };
    value.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_credentials_and_nothing_else() {
        for (given, kept) in [
            ("https://user:to/k@en@a.test/r.git", "https://a.test/r.git"),
            ("https://token@a.test/r?key=secret", "https://a.test/r"),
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
