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
    /// Builds the image and the parts, as [`Launcher::build`] does.
    ///
    /// If that takes long, it also begins to install what the folder `top` calls for. Those
    /// installs go on for as long as their tasks are kept.
    pub(super) async fn build_with_tools(
        &self,
        choice: Option<&Choice>,
        top: &Path,
    ) -> Result<(String, Vec<Built>, Vec<Task>)> {
        let mut build = Box::pin(self.build());
        if let Ok(built) = tokio::time::timeout(LONG_BUILD, &mut build).await {
            let (image, parts) = built?;
            return Ok((image, parts, Vec::new()));
        }

        let mut installs = Vec::new();
        let mut bars = Vec::new();
        // An image of the person's may have the tools already.
        if let Some(store) = Store::of(self.engine().await?, self.home())
            && self.agent.machine.image.is_none()
            && let Some(choice) = choice
        {
            for Chosen { wanted, .. } in choice.sets.iter().filter(|chosen| is_due(chosen, top)) {
                bars.push(Progress::start(&format!("installing {}", wanted.title())));
                installs.push(task::spawn(install(store.clone(), wanted.clone())));
            }
        }
        let (image, parts) = build.await?;
        drop(bars);
        Ok((image, parts, installs))
    }
}

fn is_due(chosen: &Chosen, top: &Path) -> bool {
    chosen.origin == Origin::Named || chosen.folder() == Some(top)
}

/// Installs a set. A failure is only logged, since the machine asks again and reports it then.
async fn install(store: Store, wanted: Wanted) {
    if let Err(failure) = Box::pin(Installer::install(&store, &wanted)).await {
        tracing::debug!("{failure}");
    }
}
