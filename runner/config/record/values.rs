//! The values of a record that are checked as they are read.

use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::DeserializeFromStr;

use crate::base::machine_paths;

const MIN_MEMORY_BYTES: i64 = 6 << 20;
/// The letters that a size may end in, each with its power of 1024.
const SIZE_UNITS: [(char, i32); 4] = [('k', 1), ('m', 2), ('g', 3), ('t', 4)];
const CPU_RANGE: RangeInclusive<f64> = 0.01..=4096.0;

/// An absolute path in the machine, with no `..`.
#[derive(Debug, Clone, Serialize, DeserializeFromStr)]
pub struct MachinePath(pub String);

impl FromStr for MachinePath {
    type Err = &'static str;

    fn from_str(path: &str) -> Result<Self, Self::Err> {
        match tidy(path) {
            Some(path) if path.starts_with('/') => Ok(Self(path)),
            _ => Err("expected an absolute path with no `..`"),
        }
    }
}

/// Where a state volume can be mounted. At the home folder, it takes the place of that volume.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "MachinePath")]
pub struct StatePath(pub String);

impl TryFrom<MachinePath> for StatePath {
    type Error = &'static str;

    fn try_from(MachinePath(path): MachinePath) -> Result<Self, Self::Error> {
        if path != machine_paths::HOME && machine_paths::is_reserved(Path::new(&path)) {
            return Err("the machine needs that folder for itself");
        }
        Ok(Self(path))
    }
}

/// A path below the workspace's folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, DeserializeFromStr)]
pub struct InnerPath(pub String);

impl FromStr for InnerPath {
    type Err = &'static str;

    fn from_str(path: &str) -> Result<Self, Self::Err> {
        if path.contains('*') {
            return Err("expected a path; patterns with `*` are not supported");
        }
        match tidy(path) {
            Some(path) if !path.starts_with('/') => Ok(Self(path)),
            _ => Err("expected a path relative to the folder, with no `..`"),
        }
    }
}

/// Takes out `.` and stray slashes. There is no path if it climbs, or if nothing is left.
pub fn tidy(path: &str) -> Option<String> {
    let mut tidied = PathBuf::new();
    for step in Path::new(path).components() {
        match step {
            Component::CurDir => {}
            Component::ParentDir => return None,
            step => tidied.push(step),
        }
    }
    let tidied = tidied.to_str()?;
    if tidied.is_empty() || tidied.contains('\0') {
        return None;
    }
    Some(tidied.to_owned())
}

/// A port of the machine's and the host's port that reaches it, written as `[LOCAL_PORT:]PORT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Published {
    pub host: u16,
    pub machine: u16,
}

impl FromStr for Published {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, machine) = text.split_once(':').unwrap_or((text, text));
        let port = |text: &str| {
            let port = text.trim().parse::<NonZeroU16>().map(u16::from);
            port.map_err(|_| "expected PORT or LOCAL_PORT:PORT, each from 1 to 65535")
        };
        Ok(Self {
            host: port(host)?,
            machine: port(machine)?,
        })
    }
}

impl TryFrom<Value> for Published {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }
}

impl From<Published> for Value {
    fn from(Published { host, machine }: Published) -> Self {
        if host == machine {
            host.into()
        } else {
            format!("{host}:{machine}").into()
        }
    }
}

/// Bytes, written as a number or as `512m` or `4g`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Memory(pub i64);

impl TryFrom<Value> for Memory {
    type Error = &'static str;

    #[expect(
        clippy::cast_possible_truncation,
        reason = "a fraction of a byte is nothing"
    )]
    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = match value {
            Value::String(text) => text.to_lowercase(),
            other => other.to_string(),
        };
        let text = text.trim().trim_end_matches('b').trim_end_matches('i');
        let (number, power) = SIZE_UNITS
            .iter()
            .find_map(|&(unit, power)| Some((text.strip_suffix(unit)?, power)))
            .unwrap_or((text, 0));
        let number: f64 = number.trim().parse().unwrap_or_default();
        let bytes = (number * 1024_f64.powi(power)) as i64;
        if bytes < MIN_MEMORY_BYTES {
            return Err("expected a size of at least 6 MiB, such as \"4g\"");
        }
        Ok(Self(bytes))
    }
}

/// A number of CPUs, which may be a fraction.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Cpus(f64);

impl TryFrom<Value> for Cpus {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_f64().or_else(|| value.as_str()?.parse().ok()) {
            Some(count) if CPU_RANGE.contains(&count) => Ok(Self(count)),
            _ => Err("expected a number of CPUs, such as 2 or 0.5"),
        }
    }
}

impl Cpus {
    /// Returns the number in billionths of a CPU.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "the range was checked when it was read"
    )]
    pub fn billionths(self) -> i64 {
        (self.0 * 1e9) as i64
    }
}

/// A model's id, written alone or as `{ "id": … }`.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Model(pub String);

impl TryFrom<Value> for Model {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.get("id").unwrap_or(&value) {
            Value::String(id) => Ok(Self(id.clone())),
            _ => Err("expected a model's id"),
        }
    }
}

/// Values that are laid over a file in the state folder at every start.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    pub target: String,
    pub values: Value,
}
