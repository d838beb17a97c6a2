//! What the person has agreed to for good in a folder.
//!
//! It is kept with the person, so that no folder can grant itself anything.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use super::toolchain::Wanted;
use super::trust::birth_of;
use crate::base::allow_entry::AllowEntry;
use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::Result;
use crate::base::home::Home;

/// Something that a machine may have only if the person agrees. It is stored as its flag, or
/// as the command that it allows.
///
/// A new variant needs an arm in `from_str` too, which the compiler does not ask for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, DeserializeFromStr)]
#[serde(into = "String")]
pub enum Permit {
    Host(AllowEntry),
    Tool(Wanted),
    /// The machine reaches this port of the person's computer.
    Port(u16),
    /// The person's computer reaches this port of the machine.
    Publish(u16),
    Docker,
    /// Commits are added to this branch of a remote.
    Push {
        branch: String,
        address: String,
    },
}

/// The content of `answers.json`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Answers {
    version: Version1,
    /// The answers by each folder's path, with its links resolved.
    folders: BTreeMap<PathBuf, FolderAnswers>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FolderAnswers {
    /// When the folder was made. Another that takes its path has no answers.
    birth: Option<Duration>,
    permits: Vec<Permit>,
}

impl DataFile for Answers {
    const FILE: &str = "answers.json";
}

impl Answers {
    /// Returns what the person has agreed to in this very folder.
    pub fn in_folder(&self, folder: &Path) -> &[Permit] {
        match self.folders.get(folder) {
            Some(answers) if answers.birth == birth_of(folder) => &answers.permits,
            _ => &[],
        }
    }

    /// Lists the folders that have answers.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        let paths = self.folders.keys().map(PathBuf::as_path);
        paths.filter(|folder| !self.in_folder(folder).is_empty())
    }

    /// Stores a permit for a folder.
    pub fn remember(home: &Home, folder: &Path, permit: Permit) -> Result<()> {
        Self::change(home, folder, |permits| {
            if !permits.contains(&permit) {
                permits.push(permit);
            }
            Ok(())
        })
    }

    /// Edits a folder's permits, under the file's lock.
    pub fn change(
        home: &Home,
        folder: &Path,
        change: impl FnOnce(&mut Vec<Permit>) -> Result<()>,
    ) -> Result<()> {
        Self::edit(home, |answers| {
            let mut permits = answers.in_folder(folder).to_vec();
            change(&mut permits)?;
            let birth = birth_of(folder);
            answers
                .folders
                .insert(folder.to_owned(), FolderAnswers { birth, permits });
            answers.folders.retain(|_, own| !own.permits.is_empty());
            Ok(())
        })
    }
}

impl Permit {
    /// Returns the flag that gives the same for one launch.
    pub fn flag(&self) -> String {
        match self {
            Self::Host(entry) => format!("--allow {entry}"),
            Self::Tool(wanted) => format!("--tool {wanted}"),
            Self::Port(port) => format!("--port {port}"),
            Self::Publish(port) => format!("--publish {port}"),
            Self::Docker => "--docker".into(),
            Self::Push { branch, address } => format!("push {address} {branch}"),
        }
    }
}

impl From<Permit> for String {
    fn from(permit: Permit) -> Self {
        permit.flag()
    }
}

/// Reads what [`Permit::flag`] writes.
impl FromStr for Permit {
    type Err = &'static str;

    fn from_str(flag: &str) -> Result<Self, Self::Err> {
        let permit = match flag.split_once(' ').unwrap_or((flag, "")) {
            ("--allow", entry) => entry.parse().ok().map(Self::Host),
            ("--tool", wanted) => wanted.parse().ok().map(Self::Tool),
            ("--port", port) => port.parse().ok().map(Self::Port),
            ("--publish", port) => port.parse().ok().map(Self::Publish),
            ("--docker", "") => Some(Self::Docker),
            ("push", rest) => rest.rsplit_once(' ').map(|(address, branch)| Self::Push {
                branch: branch.into(),
                address: address.into(),
            }),
            _ => None,
        };
        permit.ok_or(
            "expected --allow, --tool, --port, --publish or push with its value, or --docker",
        )
    }
}

/// Writes the word by which `answers --forget` knows it.
impl fmt::Display for Permit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host(entry) => entry.fmt(out),
            Self::Tool(wanted) => wanted.fmt(out),
            Self::Port(port) | Self::Publish(port) => port.fmt(out),
            Self::Docker => out.write_str("docker"),
            Self::Push { branch, .. } => write!(out, "push:{branch}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_holds_in_its_own_folder_and_not_in_one_that_takes_its_place() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::under(&scratch.path().join("home"), scratch.path().into());
        let folder = scratch.path().join("shop");
        std::fs::create_dir_all(folder.join("inner")).unwrap();
        let permits = [
            Permit::Host("read:a.test".parse().unwrap()),
            Permit::Tool("postgresql=17".parse().unwrap()),
            Permit::Port(5432),
            Permit::Publish(5432),
            Permit::Docker,
            Permit::Push {
                branch: "fix/a".into(),
                address: "/srv/my git/a".into(),
            },
        ];
        for permit in permits.iter().chain(&permits) {
            Answers::remember(&home, &folder, permit.clone()).unwrap();
        }
        let mut answers = Answers::read(&home).unwrap();
        assert_eq!(answers.in_folder(&folder), permits);
        assert_eq!(answers.in_folder(&folder.join("inner")), []);

        answers.folders.get_mut(&folder).unwrap().birth = Some(Duration::from_secs(1));
        assert_eq!(answers.in_folder(&folder), []);
        assert_eq!(answers.folders().count(), 0);
    }
}
