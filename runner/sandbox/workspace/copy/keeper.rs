//! A keeper is a machine with no agent, started to reach a copy that no session has open.

use std::path::Path;

use super::PrivateCopy;
use crate::base::failure::{Context, Result};
use crate::base::machine_paths::{HOME, RUN, SCRATCH};
use crate::link::Link;
use crate::sandbox::archive::Archive;
use crate::sandbox::engine::Running;
use crate::sandbox::part::{Store, base};
use crate::sandbox::plan::{Mount, Plan, Role, label};

/// A link to a machine that has the copy.
pub(super) struct Visit {
    pub link: Link,
    keeper: Option<Running>,
}

impl Visit {
    pub async fn end(self) {
        if let Some(keeper) = self.keeper {
            keeper.stop().await;
        }
    }
}

impl PrivateCopy {
    /// Starts a keeper, unless there is a `link` already.
    pub(super) async fn visit(&self, link: Option<&Link>, read_only: bool) -> Result<Visit> {
        if let Some(link) = link {
            return Ok(Visit {
                link: link.clone(),
                keeper: None,
            });
        }
        let keeper = self
            .start_keeper(self.keeper_image().await?, self.mounts(read_only))
            .await?;
        Ok(Visit {
            link: keeper.link.clone(),
            keeper: Some(keeper),
        })
    }

    /// The base image or the record's own, for the sake of git. Nothing is pulled or built for a
    /// keeper, so with neither at hand it gets an image that has only the guest.
    pub(super) async fn keeper_image(&self) -> Result<String> {
        let engine = &self.store.engine;
        if let Some(docker) = engine.builder() {
            for image in [base::tag()].into_iter().chain(self.image.clone()) {
                if docker.image_id(&image).await?.is_none() {
                    continue;
                }
                let owned = [HOME, SCRATCH, RUN, &self.state];
                match Box::pin(docker.prepare(&image, docker.user, &owned)).await {
                    Ok(prepared) => return Ok(prepared),
                    Err(error) => tracing::debug!("a keeper cannot start from {image}: {error}"),
                }
            }
        }
        Ok(engine
            .keeper_image(self.image.as_deref(), &self.volume.name)
            .await?)
    }

    /// An image that is sure to have git, which may have to be built.
    pub(super) async fn git_image(&self) -> Result<String> {
        let Some(store) = Store::of(&self.store.engine, &self.store.home) else {
            return self.keeper_image().await;
        };
        Ok(store
            .engine
            .prepare(&base::require(&store).await?, store.engine.user, &[])
            .await?)
    }

    /// Only a copy that no agent has had yet is ever in a machine that can write the shared history.
    pub(super) async fn visit_to_fill(&self) -> Result<Visit> {
        let mounts = self
            .mounts(false)
            .into_iter()
            .take(1)
            .chain(self.history_mount(false));
        let keeper = self
            .start_keeper(self.keeper_image().await?, mounts.collect())
            .await?;
        Ok(Visit {
            link: keeper.link.clone(),
            keeper: Some(keeper),
        })
    }

    pub(super) async fn start_keeper(&self, image: String, mounts: Vec<Mount>) -> Result<Running> {
        let mut plan = Plan::new(Role::Builder, image, self.store.engine.user());
        // The label has it scheduled beside a machine that has the copy mounted.
        plan.labels
            .insert(label::RECORD.into(), self.store.record().into());
        let is_written = |mount: &&Mount| {
            matches!(
                mount,
                Mount::Volume {
                    read_only: false,
                    ..
                }
            )
        };
        if mounts.iter().any(|mount| is_written(&mount)) {
            // The engine makes a new volume as root, and this gives it to the caller.
            let mut overlay = Archive::new(self.store.engine.user());
            let packed = mounts
                .iter()
                .filter(is_written)
                .try_for_each(|it| overlay.folder(Path::new(it.target())));
            plan.overlay = packed
                .and_then(|()| overlay.finish())
                .context(|| self.cannot("make"))?;
        }
        Ok(self.store.engine.start(&Plan { mounts, ..plan }).await?)
    }
}
