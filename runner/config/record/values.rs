//! The values of a record that are checked as they are read.

use std::num::NonZeroU16;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::machine_paths;

/// An absolute path in the machine, with no `..`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MachinePath(pub String);

impl TryFrom<String> for MachinePath {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        tidy(&path)
            .filter(|path| path.starts_with('/'))
            .map(Self)
            .ok_or("expected an absolute path with no `..`")
    }
}

/// Where a state volume can be mounted. At the home folder, it takes the place of that volume.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "MachinePath")]
pub struct StatePath(pub String);

impl TryFrom<MachinePath> for StatePath {
    type Error = &'static str;

    fn try_from(MachinePath(path): MachinePath) -> Result<Self, Self::Error> {
        (path == machine_paths::HOME || !machine_paths::is_reserved(Path::new(&path)))
            .then_some(Self(path))
            .ok_or("the machine needs that folder for itself")
    }
}

/// A path below the workspace's folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct InnerPath(pub String);

impl TryFrom<String> for InnerPath {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        if path.contains('*') {
            return Err("expected a path; patterns with `*` are not supported");
        }
        tidy(&path)
            .filter(|path| !path.starts_with('/'))
            .map(Self)
            .ok_or("expected a path relative to the folder, with no `..`")
    }
}

/// Takes out `.` and stray slashes. There is no path if it climbs, or if nothing is left.
pub fn tidy(path: &str) -> Option<String> {
    let steps = Path::new(path)
        .components()
        .filter(|step| *step != Component::CurDir);
    let tidied: PathBuf = steps
        .map(|step| (step != Component::ParentDir).then_some(step))
        .collect::<Option<_>>()?;
    tidied
        .to_str()
        .filter(|path| !path.is_empty() && !path.contains('\0'))
        .map(str::to_owned)
}

/// A port of the machine's and the host's port that reaches it, written as `[HOST_PORT:]PORT`.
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
            port.map_err(|_| "expected PORT or HOST_PORT:PORT, each from 1 to 65535")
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
        value
            .as_str()
            .map_or_else(|| value.to_string().parse(), str::parse)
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
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_lowercase);
        let text = text.trim().trim_end_matches('b').trim_end_matches('i');
        let units = [('k', 1), ('m', 2), ('g', 3), ('t', 4)];
        let (number, power) = units
            .iter()
            .find_map(|&(unit, power)| Some((text.strip_suffix(unit)?, power)))
            .unwrap_or((text, 0));
        let bytes = number
            .trim()
            .parse::<f64>()
            .map_or(0, |number| (number * 1024_f64.powi(power)) as i64);
        (bytes >= 6 << 20)
            .then_some(Self(bytes))
            .ok_or("expected a size of at least 6 MiB, such as \"4g\"")
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Cpus(f64);

impl TryFrom<Value> for Cpus {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let count = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        count
            .filter(|count| (0.01..=4096.0).contains(count))
            .map(Self)
            .ok_or("expected a number of CPUs, such as 2 or 0.5")
    }
}

impl Cpus {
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
        value
            .get("id")
            .unwrap_or(&value)
            .as_str()
            .map(|id| Self(id.to_owned()))
            .ok_or("expected a model's id")
    }
}

/// Values that are laid over a file in the state folder at every start.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    pub target: String,
    pub values: Value,
}
