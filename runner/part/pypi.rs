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

/// The Python and the packages that a part's first build chose.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lock {
    version: Version1,
    python: String,
    /// The packages in pip's format, with their hashes.
    requirements: String,
}

/// Installs the source's package as its lock says. The first build makes that lock.
pub async fn install(
    builder: &Builder,
    part: &Part,
    source: &Source,
    home: &Home,
    progress: &Progress,
) -> Result<(), Miss> {
    let uv = Uv {
        builder,
        part,
        progress,
        channel: Channel::open(builder, home, &[Ecosystem::Pypi]).await?,
        requirement: format!("{}=={}", source.package, source.version),
    };
    let lock = lock::recorded(home, part, &uv.requirement, uv.resolve()).await?;
    builder.put(REQUIREMENTS, &lock.requirements).await?;
    uv.run_step("install", &lock.python).await?;
    Ok(())
}

/// uv in a builder, which `pypi.sh` runs for one requirement.
struct Uv<'a> {
    builder: &'a Builder,
    part: &'a Part,
    progress: &'a Progress,
    channel: Channel,
    requirement: String,
}

impl Uv<'_> {
    async fn resolve(&self) -> Result<Lock, Miss> {
        let python = self.run_step("resolve", "").await?;
        let requirements = self.builder.read(REQUIREMENTS).await?;
        Ok(Lock {
            version: Version1,
            python: python.trim().to_owned(),
            requirements: String::from_utf8_lossy(&requirements).into_owned(),
        })
    }

    /// Runs one step of the script, and returns what it printed.
    async fn run_step(&self, step: &str, python: &str) -> Result<String, Miss> {
        self.progress.stage(&format!("uv: {step}"));
        let name = &self.part.name;
        let mut argv = vec!["bash", "-c", SCRIPT, "pypi"];
        argv.extend([step, &self.channel.address, &self.requirement, python]);
        let output = self.builder.output(&argv, &self.channel.env).await;
        let output = output.context(|| format!("cannot run uv for part {name}"))?;
        if output.status == Status::Code(0) {
            return Ok(output.stdout);
        }

        if let Some(fault) = self.channel.proxy.last_refusal() {
            return Err(Miss::Unreachable(format!("uv: {fault}")));
        }
        let reason = last_lines(&output.stderr);
        Err(Failure::new(format!("cannot {step} part {name}: {reason}")).into())
    }
}

/// Returns the path in the part of the command that `uvx` would run.
pub fn main_command(package: &str) -> String {
    let without_extras = package.split('[').next().unwrap_or(package);
    format!("python/bin/{without_extras}")
}
