//! The person's git configuration, read as git reads it, with no git run.

use std::io;
use std::path::{Path, PathBuf};

use gix_config::file::{Metadata, includes, init};
use gix_config::{Boolean, File, Source};

use super::Repository;
use crate::base::home::resolve_existing;
use crate::workspace::fs::DirHandle;

const MAX_FILE: u64 = 16 << 20;
/// Where Linux and Homebrew install the system's file.
const SYSTEM: [&str; 3] = [
    "/etc/gitconfig",
    "/usr/local/etc/gitconfig",
    "/opt/homebrew/etc/gitconfig",
];
/// Variables that outrank every file.
const VARIABLES: [(&str, &str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "author", "name"),
    ("GIT_AUTHOR_EMAIL", "author", "email"),
    ("GIT_COMMITTER_NAME", "committer", "name"),
    ("GIT_COMMITTER_EMAIL", "committer", "email"),
];

#[derive(Clone, PartialEq, Eq)]
pub struct ConfigEntry {
    /// The section and the name are in lower case.
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
    pub value: String,
    /// Whether the repository says it, and not the person's own files.
    pub is_local: bool,
}

#[derive(Clone, Default)]
pub struct Config {
    /// The entries are in git's order, in which the last value of a key wins.
    pub entries: Vec<ConfigEntry>,
    /// The files that git reads, or would read if they existed or their condition held.
    pub files: Vec<PathBuf>,
    user: PathBuf,
}

impl ConfigEntry {
    /// Returns its key, as `git config` spells it.
    pub fn key(&self) -> String {
        let parts = [
            Some(&self.section),
            self.subsection.as_ref(),
            Some(&self.name),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().map(String::as_str).collect();
        parts.join(".")
    }

    /// Says whether its key matches. `pattern` is `section.name`, or `section.*.name` for any
    /// subsection.
    pub fn is(&self, pattern: &str) -> bool {
        let middle = if self.subsection.is_some() {
            ".*."
        } else {
            "."
        };
        let rest = pattern
            .strip_prefix(&self.section)
            .and_then(|rest| rest.strip_prefix(middle));
        rest == Some(&self.name)
    }
}

impl Config {
    /// Reads the person's settings and the repository's. `user` is the home folder. An untrusted
    /// repository's includes are not followed.
    pub fn read(
        user: &Path,
        repository: Option<&Repository>,
        is_trusted: bool,
    ) -> io::Result<Self> {
        let mut config = Self {
            user: user.to_owned(),
            ..Self::default()
        };
        let mut all = File::new(Metadata::api());
        for path in config.personal_files() {
            // Git also passes over a file that it may not read.
            if let Ok(bytes) = std::fs::read(&path) {
                all.append(parse(&bytes, &path, Source::User)?)
                    .map_err(io::Error::other)?;
            }
            config.files.push(path);
        }
        let places = repository.iter().flat_map(|repository| {
            [
                (&repository.common, "config"),
                (&repository.own, "config.worktree"),
            ]
        });
        for (directory, name) in places {
            let bytes = DirHandle::open(directory)?.read_file(Path::new(name), MAX_FILE)?;
            let mut local = parse(&bytes, &directory.join(name), Source::Local)?;
            if !is_trusted {
                let includes: Vec<_> = local
                    .sections_and_ids()
                    .filter(|(section, _)| is_include(section.header().name()))
                    .map(|(_, id)| id)
                    .collect();
                for id in includes {
                    local.remove_section_by_id(id);
                }
            }
            all.append(local).map_err(io::Error::other)?;
        }

        let head = repository
            .map(|repository| super::ref_files::head(&repository.own))
            .transpose()?
            .flatten();
        let branch = head
            .as_ref()
            .and_then(|head| head.strip_prefix(super::refs::SYMBOLIC));
        let conditions = includes::conditional::Context {
            git_dir: repository.map(|repository| repository.own.as_path()),
            branch_name: branch.and_then(|name| name.try_into().ok()),
        };
        let paths = gix_config::path::interpolate::Context {
            home_dir: Some(user),
            ..Default::default()
        };
        let options = init::Options {
            includes: includes::Options::follow(paths, conditions),
            ..Default::default()
        };
        all.resolve_includes(options).map_err(io::Error::other)?;
        config.take_entries(&all);
        Ok(config)
    }

    fn personal_files(&self) -> Vec<PathBuf> {
        let mut files = match (
            variable("GIT_CONFIG_NOSYSTEM"),
            variable("GIT_CONFIG_SYSTEM"),
        ) {
            (Some(no), _) if is_true(&no) => Vec::new(),
            (_, Some(path)) => vec![path.into()],
            _ => SYSTEM.map(PathBuf::from).into(),
        };
        match variable("GIT_CONFIG_GLOBAL") {
            Some(path) => files.push(path.into()),
            None => files.extend([self.folder().join("config"), self.user.join(".gitconfig")]),
        }
        files
    }

    fn folder(&self) -> PathBuf {
        variable("XDG_CONFIG_HOME")
            .map_or_else(|| self.user.join(".config"), PathBuf::from)
            .join("git")
    }

    fn take_entries(&mut self, all: &File) {
        for section in all.sections() {
            if is_include(section.header().name()) {
                let folder = section.meta().path.as_deref().and_then(Path::parent);
                for path in section.values("path") {
                    self.files
                        .push(self.path(folder.unwrap_or(&self.user), &path.to_string()));
                }
            }
            for (name, value) in section.body() {
                // A name with no `=` is true.
                let is_bare = value.is_empty() && section.value_implicit(&name) == Some(None);
                self.entries.push(ConfigEntry {
                    section: section.header().name().to_string().to_lowercase(),
                    subsection: section.header().subsection_name().map(ToString::to_string),
                    name: name.to_lowercase(),
                    value: if is_bare {
                        "true".into()
                    } else {
                        value.to_string()
                    },
                    is_local: section.meta().source == Source::Local,
                });
            }
        }
        for (source, section, name) in VARIABLES {
            let section = section.to_owned();
            let name = name.to_owned();
            let entry = |value| ConfigEntry {
                section,
                subsection: None,
                name,
                value,
                is_local: false,
            };
            self.entries.extend(variable(source).map(entry));
        }
    }

    pub fn get(&self, pattern: &str) -> Option<&str> {
        self.entries
            .iter()
            .rfind(|entry| entry.is(pattern))
            .map(|entry| entry.value.as_str())
    }

    /// Returns the value of `section.subsection.name`.
    pub fn get_in(&self, section: &str, subsection: &str, name: &str) -> Option<&str> {
        let entry = self.entries.iter().rfind(|entry| {
            entry.section == section
                && entry.subsection.as_deref() == Some(subsection)
                && entry.name == name
        });
        entry.map(|entry| entry.value.as_str())
    }

    /// Lists each address to which a push to one of the remotes would go.
    pub fn push_urls(&self) -> impl Iterator<Item = &ConfigEntry> {
        self.entries.iter().filter(|entry| {
            let remote = entry.subsection.as_deref().unwrap_or_default();
            let has_no_other = || self.get_in("remote", remote, "pushurl").is_none();
            entry.is("remote.*.pushurl") || entry.is("remote.*.url") && has_no_other()
        })
    }

    pub fn is_on(&self, pattern: &str) -> bool {
        self.get(pattern).is_some_and(is_true)
    }

    pub fn hash_length(&self) -> usize {
        if self.get("extensions.objectformat") == Some("sha256") {
            32
        } else {
            20
        }
    }

    /// Says whether the repository may lack objects that its remote promises.
    pub fn is_partial(&self) -> bool {
        self.get("extensions.partialclone").is_some() || self.is_on("remote.*.promisor")
    }

    /// Returns a path as a setting spells it. Git resolves a relative one against the work tree's
    /// top.
    pub fn path(&self, top: &Path, value: &str) -> PathBuf {
        value
            .strip_prefix("~/")
            .map_or_else(|| top.join(value), |rest| self.user.join(rest))
    }

    /// Returns the file of ignore rules that git reads for every path of the work tree at `top`.
    pub fn excludes_file(&self, top: &Path) -> PathBuf {
        let named = self.get("core.excludesfile");
        named.map_or_else(|| self.folder().join("ignore"), |path| self.path(top, path))
    }

    /// Returns the person's ignore rules for every repository, as a machine may have them.
    pub fn excludes(&self, top: &Path) -> Vec<u8> {
        self.rules(top, "core.excludesfile", "ignore")
    }

    pub fn attributes(&self, top: &Path) -> Vec<u8> {
        self.rules(top, "core.attributesfile", "attributes")
    }

    /// Reads the ignore or attribute file that a setting names. The file goes into a machine, so a
    /// folder must not get to choose just any file of the host's.
    fn rules(&self, top: &Path, pattern: &str, usual: &str) -> Vec<u8> {
        let named = self.entries.iter().rev().filter(|entry| entry.is(pattern));
        let mut paths = named.map(|entry| (entry.is_local, self.path(top, &entry.value)));
        let is_safe = |(is_local, path): &(bool, PathBuf)| {
            let real = resolve_existing(path);
            let name = real
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            !is_local && !path.starts_with(top) || name.contains(usual) || name.contains("exclude")
        };
        let path = paths
            .find(is_safe)
            .map_or_else(|| self.folder().join(usual), |(_, path)| path);
        let is_fit = path
            .metadata()
            .is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE);
        if !is_fit {
            return Vec::new();
        }
        std::fs::read(path).unwrap_or_default()
    }
}

fn is_include(section: &[u8]) -> bool {
    section.to_ascii_lowercase().starts_with(b"include")
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_true(value: &str) -> bool {
    Boolean::try_from(value).is_ok_and(|flag| flag.0)
}

fn parse(bytes: &[u8], path: &Path, source: Source) -> io::Result<File> {
    File::from_bytes_no_includes(
        bytes,
        Metadata::from(source).at(path),
        init::Options::default(),
    )
    .map_err(|error| {
        io::Error::other(format!(
            "{}: {}",
            path.display(),
            crate::base::failure::with_causes(&error)
        ))
    })
}
