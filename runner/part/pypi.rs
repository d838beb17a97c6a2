//! Installs a package of Python's index, with a Python of its own from conda-forge.

use serde::{Deserialize, Serialize};

use super::{Builder, Channel, Miss, last_lines, lock};
use crate::base::allow_entry::Ecosystem;
use crate::base::document::Version1;
use crate::base::failure::{Context, Failure};
use crate::base::home::Home;
use crate::base::progress::Progress;
use crate::config::part::{Part, Source};
use crate::link::Status;

const SCRIPT: &str = include_str!("pypi.sh");
const REQUIREMENTS: &str = "/tmp/requirements.txt";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lock {
    version: Version1,
    python: String,
    /// In pip's format, with hashes.
    requirements: String,
}

pub async fn install(
    builder: &Builder,
    part: &Part,
    source: &Source,
    home: &Home,
    progress: &Progress,
) -> Result<(), Miss> {
    let channel = Channel::open(builder, home, &[Ecosystem::Pypi]).await?;
    let requirement = format!("{}=={}", source.package, source.version);
    let step = async |name: &'static str, python: &str| {
        progress.stage(&format!("uv: {name}"));
        let argv = [
            "bash",
            "-c",
            SCRIPT,
            "pypi",
            name,
            &channel.address,
            &requirement,
            python,
        ];
        let output = async { builder.spawn(&argv, &channel.env).await?.output().await }.await;
        let output = output.context(|| format!("cannot run uv for part {}", part.name))?;
        let said = last_lines(&output.stderr);
        match channel.egress.last_fault() {
            _ if output.status == Status::Code(0) => Ok(output.checked().unwrap_or_default()),
            Some(fault) => Err(Miss::Unreachable(format!("uv: {fault}"))),
            None => Err(Failure::new(format!("cannot {name} part {}: {said}", part.name)).into()),
        }
    };
    let resolve = async {
        let python = step("resolve", "").await?.trim().to_owned();
        let requirements = String::from_utf8_lossy(&builder.read(REQUIREMENTS).await?).into_owned();
        Ok(Lock {
            version: Version1,
            python,
            requirements,
        })
    };
    let lock = lock::recorded(home, part, &requirement, resolve).await?;
    builder.put(REQUIREMENTS, &lock.requirements).await?;
    step("install", &lock.python).await.map(drop)
}

/// The path in the part of the command that `uvx` would run.
pub fn main_command(package: &str) -> String {
    format!(
        "python/bin/{}",
        package.split('[').next().unwrap_or(package)
    )
}
