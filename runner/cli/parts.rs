//! `parts list | build | import | bump`

use std::path::PathBuf;

use serde_json::{Value, json};

use super::output;
use crate::base::arch::Arch;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::config::part::{Part, is_exact};
use crate::part::bump::{Bumped, Draft};
use crate::part::{Store, base};
use crate::upkeep::bundle;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the parts, and say which are built
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Build parts and the base image now, so that no start has to
    Build {
        /// The parts, as `parts list` names them
        #[arg(value_name = "PART", required_unless_present = "all")]
        parts: Vec<String>,
        /// Build every part
        #[arg(long, conflicts_with = "parts")]
        all: bool,
        /// Also write them and your installed tools to a bundle, for `parts import` on a
        /// computer with no network
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Load a bundle, or the very archive that a part pins
    Import {
        /// The bundle or the archive
        file: PathBuf,
    },
    /// Move pins to the latest versions. A shipped part becomes one of your own
    Bump(Bump),
}

#[derive(clap::Args)]
pub struct Bump {
    /// The parts, as `parts list` names them
    #[arg(value_name = "PART", required_unless_present = "all")]
    parts: Vec<String>,
    /// Every npm part of your own, or of the folder that --dir names
    #[arg(long, conflicts_with_all = ["parts", "to"])]
    all: bool,
    /// This version instead of the latest
    #[arg(long, value_name = "VERSION", value_parser = exact_version)]
    to: Option<String>,
    /// Work on this folder of parts, such as a checkout's parts/
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

impl Command {
    pub async fn run(self, home: &Home) -> Result<()> {
        match self {
            Self::List { json } => list(home, json).await,
            Self::Build { parts, all, output } => {
                let names = if all {
                    Part::names(home).into_iter().collect()
                } else {
                    parts
                };
                Box::pin(build(home, &names, output)).await
            }
            Self::Bump(bump) => bump.run(home).await,
            Self::Import { file } => {
                let imported = bundle::import(&Store::connect(home).await?, &file).await?;
                for name in imported {
                    output::print(format_args!("imported {name}"));
                }
                Ok(())
            }
        }
    }
}

async fn list(home: &Home, as_json: bool) -> Result<()> {
    let store = Store::connect(home)
        .await
        .inspect_err(|failure| tracing::warn!("{failure}"))
        .ok();
    let arch = store
        .as_ref()
        .map(|store| store.engine.arch)
        .or(Arch::HOST)
        .unwrap_or(Arch::X64);

    let mut parts = Vec::new();
    for name in Part::names(home) {
        let (version, state) = match (Part::named(home, &name), &store) {
            (Err(failure), _) => {
                tracing::warn!("{failure}");
                (None, "invalid")
            }
            (Ok(part), None) => (part.version(arch), "unknown"),
            (Ok(part), Some(store)) => match store.find(&part).await? {
                Some(built) => (Some(built.version), "built"),
                None => (part.version(arch), "missing"),
            },
        };
        parts.push(json!({ "name": name, "version": version, "state": state }));
    }

    if as_json {
        output::print_json(&parts);
    } else {
        let row = |part: &Value| {
            ["name", "version", "state"].map(|field| part[field].as_str().unwrap_or("-").to_owned())
        };
        output::print_table(["PART", "VERSION", "STATE"], parts.iter().map(row));
    }
    Ok(())
}

/// Builds the base image and these parts, and with `output` writes them to a bundle.
async fn build(home: &Home, names: &[String], output: Option<PathBuf>) -> Result<()> {
    // A typo in the last name should not come to light after the first build.
    let wanted = names
        .iter()
        .map(|name| Part::with_needs(home, name))
        .collect::<Result<Vec<_>>>()?;
    let store = Store::connect(home).await?;
    base::require(&store).await?;

    let mut done = std::collections::BTreeMap::new();
    let mut failures = Vec::new();
    for parts in wanted {
        match store.require(&parts[0].name).await {
            Ok(built) => {
                output::print(format_args!("{} {}", parts[0].name, built[0].version));
                for (part, built) in parts.into_iter().zip(built) {
                    done.insert(part.name.clone(), (part, built));
                }
            }
            Err(failure) => failures.push(failure),
        }
    }
    output::fail_on_any(failures)?;

    match output {
        Some(file) => {
            let built: Vec<_> = done.into_values().collect();
            Box::pin(bundle::export(&store, &built, &file)).await
        }
        None => Ok(()),
    }
}

impl Bump {
    async fn run(self, home: &Home) -> Result<()> {
        let own = Part::own_folder(home);
        let dir = self.dir.as_deref();
        let folder = dir.unwrap_or(&own);
        let names = if self.all {
            Part::names_in(folder).into_iter().collect()
        } else {
            self.parts
        };
        if names.is_empty() {
            return Err(Failure::new(format!(
                "there are no parts in {}",
                folder.display()
            )));
        }

        let drafts = names.iter().map(|name| Draft::open(home, dir, name));
        let mut failures = Vec::new();
        for draft in drafts.collect::<Result<Vec<_>>>()? {
            let name = draft.name();
            if self.all && !draft.knows_latest() {
                output::note(&format!(
                    "{name} has no registry to ask, and moves only with --to"
                ));
                continue;
            }
            let line = match Box::pin(draft.bump(home, self.to.as_deref())).await {
                Ok(Bumped {
                    from,
                    to,
                    folder: Some(folder),
                }) => {
                    format!("{name} {from} -> {to} in {}", folder.display())
                }
                Ok(Bumped { to, .. }) => format!("{name} stays at {to}"),
                Err(failure) => {
                    failures.push(failure);
                    continue;
                }
            };
            output::print(crate::base::text::one_line(&line));
        }
        output::fail_on_any(failures)
    }
}

fn exact_version(given: &str) -> Result<String, &'static str> {
    if is_exact(given) {
        Ok(given.to_owned())
    } else {
        Err("expected one version, as in 1.2.3")
    }
}
