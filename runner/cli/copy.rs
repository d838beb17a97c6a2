//! Finds the copy that `diff`, `apply` and `discard` are about.

use std::path::{Path, PathBuf};

use super::output;
use super::place::{PlaceArgs, resolve};
use crate::base::failure::{Failure, Result};
use crate::base::home::{Home, resolve_existing};
use crate::sandbox::engine::Engine;
use crate::sandbox::plan::{Role, label};
use crate::sandbox::workspace::copy::{Changes, CheckedPath, CopyStore, PrivateCopy, Withheld};

#[derive(clap::Args)]
pub struct CopyArgs {
    #[command(flatten)]
    pub place: PlaceArgs,
    /// Only the changes at or below these
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// First give the folder the copy that was made of OLD, where it was before a move
    #[arg(long, value_name = "OLD")]
    from: Option<PathBuf>,
}

impl CopyArgs {
    pub async fn store(&self, home: &Home) -> Result<CopyStore> {
        let engine = Engine::connect(home).await?;
        if let Some(old) = &self.from {
            Box::pin(self.take(&engine, home, old, &self.place.here()?)).await?;
        }
        self.place.store(&engine, home).await
    }

    /// Gives `here` the copy of `old`, which may also be the name of a volume that `prune` showed.
    async fn take(&self, engine: &Engine, home: &Home, old: &Path, here: &Path) -> Result<()> {
        if !here.is_dir() {
            return Err(Failure::new(format!(
                "there is no folder {}",
                here.display()
            )));
        }
        let not_text = || Failure::new(format!("the name {} is not UTF-8", here.display()));
        let folder = here.to_str().ok_or_else(not_text)?;
        let place = CopyStore::new(engine, home, &self.place.agent, folder, self.place.task())
            .hold()
            .await?;
        let mut stores = CopyStore::near(engine, home, &self.place.agent, here).await?;
        stores.retain(|store| store.task() == self.place.task());
        let current = stores
            .iter()
            .find(|store| store.folder() == here && !store.is_stray());
        let mut volumes = engine
            .volumes(&format!("{}={}", label::RECORD, self.place.agent))
            .await?;
        volumes.retain(|volume| {
            volume.label(label::ROLE) == Role::Copy.name()
                && volume.task() == self.place.task()
                && engine.owner().resembles(volume.label(label::HOME))
        });
        let was_at = resolve(old)?;
        let of_old = stores
            .iter()
            .filter(|it| it.folder() == was_at)
            .max_by_key(|it| it.is_stray());
        let volume = match of_old {
            Some(store) => store.find().await?,
            None => volumes
                .into_iter()
                .map(|it| it.name)
                .find(|name| Path::new(name) == old),
        };
        let Some(volume) = volume else {
            // The same command again, or a rename that was followed unasked.
            return current
                .map(drop)
                .ok_or_else(|| self.place.no_copy(&was_at, &stores));
        };
        if current.is_some() && place.find().await?.as_ref() == Some(&volume) {
            return Ok(());
        }
        if let (Some(_), Some(owner)) = (current, of_old.filter(|store| !store.is_stray())) {
            return Err(Failure::new(format!(
                "{} and this folder each have their own copy",
                owner.folder().display()
            ))
            .with_hint("leave out --from, or discard this folder's copy first"));
        }
        if !engine
            .idle_volumes(label::ROLE)
            .await?
            .contains_key(&volume)
        {
            return Err(
                Failure::new(format!("a machine is using the copy of {}", old.display()))
                    .with_hint(format!(
                        "close its session, or run `acp-runner down {}`",
                        self.place.agent
                    )),
            );
        }
        if current.is_some() {
            place.require_idle().await?;
            if let Some(work) = place.work().await {
                return Err(Failure::new(format!("the folder already has {work}"))
                    .with_hint("apply or discard that first"));
            }
            place.clear().await?;
        }
        Withheld::carry_over(home, &was_at, here)?;
        place.anchor(&volume)?;
        output::note(&format!(
            "the copy of {} is now {}",
            old.display(),
            place.title()
        ));
        Ok(())
    }

    pub async fn copy(&self, home: &Home) -> Result<PrivateCopy> {
        self.place.open(self.store(home).await?).await
    }

    /// The changes that the paths name.
    pub async fn changes(&self, copy: &PrivateCopy) -> Result<Changes> {
        let paths = self.paths_in(copy)?;
        self.select(copy.changes(None).await?, &paths)
    }

    pub fn paths_in(&self, copy: &PrivateCopy) -> Result<Vec<CheckedPath>> {
        let here = self.place.here()?;
        let below = |given: &PathBuf| {
            let real = resolve_parents(&here.join(given));
            let inside = real.strip_prefix(copy.top()).ok().and_then(|path| {
                match path.as_os_str().as_encoded_bytes() {
                    [] => Some(CheckedPath::default()),
                    path => CheckedPath::parse(path),
                }
            });
            inside.ok_or_else(|| {
                Failure::new(format!(
                    "{} is not in {}",
                    given.display(),
                    copy.top().display()
                ))
            })
        };
        self.paths.iter().map(below).collect()
    }

    pub fn select(&self, mut changes: Changes, paths: &[CheckedPath]) -> Result<Changes> {
        changes.select(paths).map_err(|path| {
            let list = format!(
                "`acp-runner diff {} --stat` lists the changes",
                self.place.arguments()
            );
            Failure::new(format!("the copy has no change at {path}")).with_hint(list)
        })?;
        Ok(changes)
    }
}

/// Follows the links on the way to `path`, but not one that it names itself.
pub fn resolve_parents(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve_existing(parent).join(name),
        _ => resolve_existing(path),
    }
}
