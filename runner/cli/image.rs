//! `image AGENT --tag NAME`

use std::path::PathBuf;

use tokio::io::AsyncWriteExt;

use super::output;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::progress::Progress;
use crate::config::record::Catalog;
use crate::sandbox::engine::POD_USER;
use crate::sandbox::machine;
use crate::sandbox::part::{Built, Store};

#[derive(clap::Args)]
pub struct Args {
    agent: String,
    /// The image's name, with its registry
    #[arg(long, value_name = "NAME")]
    tag: String,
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
        let agent = catalog.describe(&self.agent)?;
        catalog.check_machine(&agent)?;
        let store = Store::connect(home).await?;
        let (prepared, parts) = Box::pin(machine::build(&store, &agent, POD_USER)).await?;
        let progress = Progress::start(&format!("making image {}", self.tag));
        let parts: Vec<_> = parts.iter().map(Built::mount).collect();
        Box::pin(store.engine.bake(&prepared, &parts, POD_USER, &self.tag)).await?;
        if let Some(path) = &self.output {
            let save = async {
                let mut file = tokio::fs::File::create(path).await?;
                tokio::io::copy(&mut store.engine.save_image(&self.tag), &mut file).await?;
                file.flush().await
            };
            save.await.context(|| format!("cannot write {}", path.display()))?;
        }
        drop(progress);
        if self.push {
            store.engine.push(&self.tag).await?;
        }
        output::print(&self.tag);
        Ok(())
    }
}
