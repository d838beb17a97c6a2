//! Files that hold one value: a line with the format's name and version, and then the value as
//! postcard encodes it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::disk;
use crate::base::failure::Failure;
use crate::workspace::fs::crash;

#[derive(Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    pub version: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// It outlasts a power cut.
    Synced,
    /// It outlasts the process.
    Cached,
}

impl Format {
    pub fn header(self) -> String {
        format!("acp-runner {} {}\n", self.name, self.version)
    }

    pub fn encode(self, value: &impl Serialize) -> io::Result<Vec<u8>> {
        postcard::to_extend(value, self.header().into_bytes()).map_err(io::Error::other)
    }

    pub fn decode<T: DeserializeOwned>(self, path: &Path, bytes: &[u8]) -> io::Result<T> {
        postcard::from_bytes(self.body(path, bytes)?).map_err(|_| damaged(path))
    }

    /// Returns what follows the header, and fails if that names another format or version.
    pub fn body<'a>(self, path: &Path, bytes: &'a [u8]) -> io::Result<&'a [u8]> {
        if let Some(body) = bytes.strip_prefix(self.header().as_bytes()) {
            return Ok(body);
        }
        let is_later = bytes.starts_with(format!("acp-runner {} ", self.name).as_bytes());
        Err(if is_later {
            too_new(path)
        } else {
            damaged(path)
        })
    }

    /// Reads the file's value. `None` if there is no such file.
    pub fn read<T: DeserializeOwned>(self, path: &Path) -> io::Result<Option<T>> {
        read_if_there(path)?
            .map(|bytes| self.decode(path, &bytes))
            .transpose()
    }
}

/// Reads a JSON file whose field `version` is 1. `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let Some(bytes) = read_if_there(path)? else {
        return Ok(None);
    };
    serde_json::from_slice(&bytes).map(Some).map_err(|_| {
        let value: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let is_later = value["version"].as_u64().is_some_and(|version| version > 1);
        if is_later {
            too_new(path)
        } else {
            damaged(path)
        }
    })
}

pub fn write_json(path: &Path, value: &impl Serialize, durability: Durability) -> io::Result<()> {
    write(path, &serde_json::to_vec(value)?, durability)
}

pub fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| naming(path, &error)),
    }
}

/// Replaces the file in one step.
pub fn write(path: &Path, bytes: &[u8], durability: Durability) -> io::Result<()> {
    let write = || {
        crash::before_write()?;
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let mut file = disk::partial_file(folder)?;
        file.write_all(bytes)?;
        if durability == Durability::Synced {
            crash::sync(file.as_file())?;
        }
        file.persist(path)?;
        if durability == Durability::Synced {
            crash::sync(&File::open(folder)?)?;
        }
        Ok(())
    };
    write().map_err(|error| naming(path, &error))
}

/// Removes the file if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    crash::before_write()?;
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(naming(path, &error)),
        _ => Ok(()),
    }
}

/// Lists the names in a folder that need not exist.
pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|error| naming(folder, &error))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        names.extend(entry?.file_name().into_string());
    }
    names.sort();
    Ok(names)
}

/// Returns the error of a file that cannot be decoded. Its kind is `InvalidData`.
pub fn damaged(path: &Path) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("{} is damaged", path.display()),
    )
}

pub fn too_new(path: &Path) -> io::Error {
    Failure::new(format!("{} needs a newer acp-runner", path.display()))
        .with_hint("it is left as it is; upgrade acp-runner to open it")
        .into()
}

/// Returns `None` for a file that is damaged, where a power cut can do that and nothing is lost.
pub fn unless_damaged<T>(read: io::Result<Option<T>>) -> io::Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::debug!("{error}");
            Ok(None)
        }
        read => read,
    }
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
