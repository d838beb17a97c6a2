//! Installs a folder's toolchains while its first machine's image and parts are being built.

use std::path::Path;
use std::time::Duration;

use super::launcher::Launcher;
use crate::base::failure::Result;
use crate::base::progress::Progress;
use crate::base::task::{self, Task};
use crate::config::toolchain::Wanted;
use crate::part::{Built, Store};
use crate::toolchain::{Choice, Chosen, Installer, Origin};

/// A start that has nothing to build gets its image and parts far sooner than this.
const LONG_BUILD: Duration = Duration::from_secs(3);

impl Launcher {
    /// Does as [`Launcher::build`] does. If that takes long, it also begins to install what the
    /// folder `top` calls for. Those installs go on for as long as their tasks are kept.
    pub(super) async fn build_with_tools(
        &self,
        choice: Option<&Choice>,
        top: &Path,
    ) -> Result<(String, Vec<Built>, Vec<Task>)> {
        let mut build = Box::pin(self.build());
        let mut installs = Vec::new();
        let (image, parts) = if let Ok(built) = tokio::time::timeout(LONG_BUILD, &mut build).await {
            built?
        } else {
            // An image of the person's may have the tools already.
            let store = Store::of(self.engine().await?, self.home());
            let mut bars = Vec::new();
            if let Some(store) = store.filter(|_| self.agent.machine.image.is_none()) {
                let chosen = choice.iter().flat_map(|choice| &choice.sets);
                for Chosen { wanted, .. } in chosen.filter(|chosen| is_due(chosen, top)) {
                    bars.push(Progress::start(&format!("installing {}", wanted.title())));
                    installs.push(task::spawn(install(store.clone(), wanted.clone())));
                }
            }
            let built = build.await;
            drop(bars);
            built?
        };
        Ok((image, parts, installs))
    }
}

fn is_due(chosen: &Chosen, top: &Path) -> bool {
    chosen.origin == Origin::Named || chosen.folder() == Some(top)
}

/// The machine asks for the same set before its first turn, and reports any failure then.
async fn install(store: Store, wanted: Wanted) {
    if let Err(failure) = Box::pin(Installer::install(&store, &wanted)).await {
        tracing::debug!("{failure}");
    }
}
