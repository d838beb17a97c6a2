//! Finds the copy and the paths that `diff`, `apply` and `discard` are about.

use std::path::{Path, PathBuf};

use super::guess::{TargetArgs, Wanted};
use super::place::{Place, resolve};
use crate::base::failure::{Failure, Result};
use crate::base::home::{Home, resolve_existing};
use crate::engine::Engine;
use crate::volumes::{self, Handle};
use crate::workspace::fs::RelPath;
use crate::workspace::review::Changes;

#[derive(clap::Args)]
pub struct CopyArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Only the changes at or below these
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// First give the folder the copy that was made of OLD, where it was before a move
    #[arg(long, value_name = "OLD")]
    from: Option<PathBuf>,
}

/// The copy and the paths that those arguments mean.
pub struct Selection {
    pub place: Place,
    pub paths: Vec<PathBuf>,
    from: Option<PathBuf>,
}

impl CopyArgs {
    /// Finds the agent, the task and the paths that these arguments mean. The name may be a path
    /// too.
    pub fn selection(&self, home: &Home, wanted: Wanted) -> Result<Selection> {
        let mut target = self.target.clone();
        let first = target.take_path(home)?;
        let paths: Vec<_> = first
            .into_iter()
            .chain(self.paths.iter().cloned())
            .collect();
        let wanted = if paths.is_empty() {
            wanted
        } else {
            Wanted::Changes
        };
        Ok(Selection {
            place: target.place(home, wanted)?,
            paths,
            from: self.from.clone(),
        })
    }
}

impl Selection {
    /// Gives the folder the copy that `--from` names, if it names one.
    pub async fn take_over(&self, home: &Home) -> Result<()> {
        let Some(old) = &self.from else { return Ok(()) };
        let here = self.place.here()?;
        if !here.is_dir() {
            return Err(Failure::new(format!(
                "there is no folder {}",
                here.display()
            )));
        }
        let not_text = || Failure::new(format!("the name {} is not UTF-8", here.display()));
        let folder = here.to_str().ok_or_else(not_text)?;

        let engine = Engine::connect(home).await?;
        let old = resolve(old)?;
        let name = (&*self.place.agent, self.place.task());
        if Box::pin(volumes::hand_over(&engine, home, name, &old, folder)).await? {
            return Ok(());
        }
        let mut copies = volumes::copies(&engine, home, None).await?;
        copies.retain(|copy| copy.is_active() && copy.record() == self.place.agent);
        Err(self.place.no_copy(&old, &copies))
    }

    /// Returns the copy, or for an agent that has none here its live workspace.
    pub async fn copy(&self, home: &Home) -> Result<Handle> {
        self.take_over(home).await?;
        let failure = match self.place.copy(home).await {
            Ok(copy) => return Ok(copy),
            Err(failure) => failure,
        };

        let engine = Engine::connect(home).await?;
        let copies = volumes::copies(&engine, home, Some(&self.place.here()?)).await?;
        // The failure names the tasks and the lost copies that may be meant.
        let may_be_meant = |copy: &Handle| copy.is_active() && copy.record() == self.place.agent;
        if copies.iter().any(may_be_meant) {
            return Err(failure);
        }
        self.place.find_live(&engine, home).await?.ok_or(failure)
    }

    /// Returns the changes that the paths name.
    pub async fn changes(&self, copy: &Handle) -> Result<Changes> {
        let paths = self.paths_in(copy)?;
        self.select(copy.changes(None).await?, &paths)
    }

    /// Returns the paths relative to the copy's folder, and fails if one is outside it.
    pub fn paths_in(&self, copy: &Handle) -> Result<Vec<RelPath>> {
        let here = self.place.here()?;
        let below = |given: &PathBuf| {
            let real = resolve_parents(&here.join(given));
            let inside = if real == copy.top() {
                Some(RelPath::default())
            } else {
                RelPath::below(copy.top(), &real)
            };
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

    /// Keeps the changes at or below `paths`, and fails if one of those has none.
    pub fn select(&self, mut changes: Changes, paths: &[RelPath]) -> Result<Changes> {
        if let Some(path) = changes.lacks(paths) {
            let list = format!(
                "`acp-runner diff {} --stat` lists the changes",
                self.place.arguments()
            );
            return Err(Failure::new(format!("the copy has no change at {path}")).with_hint(list));
        }
        changes.select(paths);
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
