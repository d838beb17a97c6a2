//! `image AGENT --tag NAME`

use std::path::{Path, PathBuf};

use tokio::io::AsyncWriteExt;

use super::{output, tools};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::progress::Progress;
use crate::config::record::Catalog;
use crate::config::toolchain::Wanted;
use crate::engine::POD_USER;
use crate::folders::Folder;
use crate::machine;
use crate::part::Store;
use crate::toolchain::{self, Installer};

#[derive(clap::Args)]
pub struct Args {
    /// An agent, as `agents list` names it
    agent: String,
    /// The image's name, with its registry
    #[arg(long, value_name = "NAME")]
    tag: String,
    /// Add the toolchains that this folder calls for, since a pod can install none
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Add this package of conda-forge
    #[arg(long, value_name = "NAME[=VERSION]")]
    tool: Vec<Wanted>,
    /// Push it, with your registry credentials
    #[arg(long, conflicts_with = "output")]
    push: bool,
    /// Save it as a tar archive
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let catalog = Catalog::open(home)?;
        let folder = self.folder.as_deref().map(Folder::open).transpose()?;
        let folder = PathBuf::from(folder.map(|folder| folder.path).unwrap_or_default());
        let described = catalog.describe(&self.agent)?;
        let agent = described.in_folder(&folder);
        catalog.check_machine(agent)?;

        let store = Store::connect(home).await?;
        let (prepared, parts) = Box::pin(machine::build(&store, agent, Some(POD_USER))).await?;
        let choice = tools::choose(home, &folder, &self.tool, Some(agent.machine.tools.clone()));
        output::fail_on_any(Installer::install_ahead(&store, &choice, &folder, POD_USER).await)?;

        let progress = Progress::start(&format!("making image {}", self.tag));
        let mut trees = Vec::new();
        for part in &parts {
            trees.push((part.mount(), part.root.clone()));
        }
        for wanted in choice.essential(false) {
            let mount = toolchain::mount(&store.engine.owner, true);
            trees.push((mount, toolchain::prefix(&toolchain::key(&wanted))));
        }
        Box::pin(store.engine.bake(&prepared, &trees, POD_USER, &self.tag)).await?;
        if let Some(path) = &self.output {
            let saved = save(&store, &self.tag, path).await;
            saved.context(|| format!("cannot write {}", path.display()))?;
        }
        drop(progress);

        if self.push {
            store.engine.push(&self.tag).await?;
        }
        output::print(&self.tag);
        Ok(())
    }
}

/// Writes an image to `path` as a tar archive.
async fn save(store: &Store, tag: &str, path: &Path) -> std::io::Result<()> {
    let mut file = tokio::fs::File::create(path).await?;
    tokio::io::copy(&mut store.engine.save_image(tag), &mut file).await?;
    file.flush().await
}
