//! `tools [DIR]`

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::launch::named_tools;
use super::output;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::config::record::Settings;
use crate::config::toolchain::{Tools, Wanted};
use crate::folders::Folder;
use crate::machine::SystemRecord;
use crate::part::Store;
use crate::toolchain::{Choice, Chosen, Installed, Installer, Origin, key, store};

#[derive(clap::Args)]
pub struct Args {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Install them now, so that no first call has to wait
    #[arg(long)]
    install: bool,
    /// This package of conda-forge too
    #[arg(long, value_name = "NAME[=VERSION]")]
    tool: Vec<Wanted>,
    /// Forget all that was installed here with sudo, so that the next machine starts afresh
    #[arg(long, conflicts_with_all = ["install", "tool", "json"])]
    reset_system: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Returns the tools that a session in `folder` is offered, with the flags laid over `configured`.
/// The folder's path may be empty.
pub fn choose(home: &Home, folder: &Path, flags: &[Wanted], configured: Option<Tools>) -> Choice {
    let Tools::On(named) = Tools::over(named_tools(flags), configured).unwrap_or_default() else {
        output::note("tools are turned off for this folder");
        return Choice::default();
    };
    let folders = Some(folder).filter(|folder| folder.is_absolute());
    let choice = Choice::make(&named, folders, &home.user);
    for problem in &choice.problems {
        tracing::warn!("{problem}");
    }
    choice
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let folder = PathBuf::from(Folder::open(&self.dir)?.path);
        let name = folder.to_string_lossy();
        if self.reset_system {
            return SystemRecord::forget(&Store::connect(home).await?.engine, home, &name).await;
        }
        let choice = choose(
            home,
            &folder,
            &self.tool,
            Settings::read(home)?.tools_in(&folder, home),
        );
        let connected = Store::connect(home).await;
        let mut failures = Vec::new();
        if self.install {
            let store = connected.clone()?;
            failures = Installer::install_ahead(&store, &choice, &folder, store.engine.user).await;
        }

        let present = async { store::list(&connected?).await }.await;
        let present = present
            .inspect_err(|failure| tracing::warn!("{failure}"))
            .ok();
        let installed = |set: &Chosen| present.as_ref()?.get(&key(&set.wanted))?.as_ref();
        let sets = choice
            .sets
            .iter()
            .filter(|set| set.origin != Origin::Everyday);
        let described: Vec<_> = sets
            .clone()
            .map(|set| describe(set, &folder, present.is_some(), installed(set)))
            .collect();

        if self.json {
            output::print_json(&described);
        } else if !described.is_empty() {
            output::print_table(
                ["TOOL", "VERSION", "FROM", "INSTALLED"],
                described.iter().map(row),
            );
        } else if !choice.sets.is_empty() {
            output::print("no file here calls for a toolchain; Python arrives at its first call");
        }

        let packages = Vec::from_iter(SystemRecord::read(home, &name)?.packages);
        if !self.json && !packages.is_empty() {
            output::print(format!("from apt: {}", packages.join(" ")));
        }
        for note in sets.filter_map(|set| installed(set)?.differences()) {
            output::note(&note);
        }
        output::fail_on_any(failures)
    }
}

/// Returns a tool as `--json` prints it. `is_known` says whether the store could be read.
fn describe(chosen: &Chosen, top: &Path, is_known: bool, installed: Option<&Installed>) -> Value {
    let within = |path: &Path| {
        path.strip_prefix(top)
            .unwrap_or(path)
            .to_string_lossy()
            .into_owned()
    };
    let (origin, folder, file) = match &chosen.origin {
        Origin::Found(folder, file) => ("found", Some(within(folder)), Some(within(file))),
        Origin::Named => ("named", None, None),
        Origin::Needed | Origin::Everyday => ("needed", None, None),
    };
    json!({
        "name": chosen.wanted.name,
        "version": chosen.wanted.version,
        "origin": origin,
        "folder": folder,
        "file": file,
        "installed": is_known.then_some(installed.is_some()),
        "installedVersion": installed.map(|installed| &installed.release),
    })
}

fn row(tool: &Value) -> [String; 4] {
    let from = if tool["origin"] == "named" {
        "your settings"
    } else {
        "another tool"
    };
    let absent = if tool["installed"].is_null() {
        "unknown"
    } else {
        "no"
    };
    let cell = |field: &str, otherwise: &str| tool[field].as_str().unwrap_or(otherwise).to_owned();
    [
        cell("name", ""),
        cell("version", "newest"),
        cell("file", from),
        cell("installedVersion", absent),
    ]
}
