//! Frees the space that one runner home has taken in the engine and no longer needs.
//!
//! [`scan`] only looks, and [`Item::remove`] carries out what it found.

mod rebuildable;
mod size;
mod usage;
mod volumes;
mod work;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

pub use usage::Usage;

use crate::base::failure::Result;
use crate::base::home::Home;
use crate::engine::Engine;
use crate::engine::plan::label;
use crate::part::{Claim, Store};
use crate::toolchain::{self, Uses};
use crate::volumes::Handle;
use crate::workspace::history::History;

/// The age of each volume that no machine mounts, by its name.
type IdleVolumes = HashMap<String, Duration>;

/// How much a prune removes, beyond what is no longer of any use.
#[derive(Clone, Copy)]
pub struct Scope {
    /// Whether what is still of use and can be made again is removed too.
    pub all: bool,
    /// Whether sign-ins and sessions are removed too.
    pub state: bool,
    /// Whether work is removed too: tasks, copies that hold any, and all that `undo` needs.
    pub work: bool,
}

/// One thing that a prune can remove.
pub struct Item {
    pub kind: String,
    pub name: String,
    /// Its size, if that is known.
    pub bytes: Option<u64>,
    target: Target,
}

/// What an item is in the engine or on the disk.
enum Target {
    Volume(String),
    Part(Claim),
    Image(String),
    /// A set of the store of tools, by its key.
    Set(String),
    /// A history, with the names of its copies that have no volume.
    History(History, HashSet<String>),
    Copy {
        copy: Box<Handle>,
        volumes: Vec<String>,
        may_hold_work: bool,
    },
}

/// What a prune would remove, and what it would keep.
#[derive(Default)]
pub struct Scan {
    /// What can go, in an order in which it can be removed.
    pub items: Vec<Item>,
    /// What stays although it might be expected to go, and why.
    pub kept: Vec<String>,
}

/// Finds what a prune would remove.
pub async fn scan(engine: &Engine, home: &Home, reach: Scope) -> Result<Scan> {
    let mut scan = Scan::default();
    let volumes = engine.volumes(label::HOME).await?;
    let idle = engine.idle_volumes(label::ROLE).await?;
    let copies = crate::volumes::all(engine, home, None).await?;
    scan.add_volumes(engine, home, reach, &volumes, &idle)?;
    scan.note_foreign_copies(engine, &volumes, &copies);
    let staying = scan.add_copies(copies, reach, &idle).await;
    scan.add_histories(home, reach, &staying)?;
    let Some(store) = &Store::of(engine, home) else {
        return Ok(scan);
    };
    scan.add_parts(store.claims().await?, reach, &idle);
    size::measure(store, &mut scan.items).await;
    scan.add_tools(store, reach, &idle).await?;
    scan.add_systems(store, reach).await?;
    store.engine.sweep_temporary_volumes().await?;

    scan.add_images(store, reach, &volumes).await?;
    Ok(scan)
}

impl Scan {
    fn add(&mut self, kind: &str, name: String, bytes: Option<u64>, target: Target) {
        self.items.push(Item {
            kind: kind.to_owned(),
            name,
            bytes,
            target,
        });
    }
}

/// Returns whether a label names a folder that is known not to exist any more.
fn is_gone(folder: &str) -> bool {
    !folder.is_empty() && matches!(Path::new(folder).try_exists(), Ok(false))
}

impl Item {
    /// Returns whether its removal frees any space. That of a claim which is only given up does
    /// not.
    pub fn frees_space(&self) -> bool {
        !matches!(&self.target, Target::Part(claim) if claim.is_shared || claim.trees.is_empty())
    }

    /// Removes it. Returns false if it has come into use since the scan, in which case it stays.
    pub async fn remove(&self, engine: &Engine, home: &Home) -> Result<bool> {
        let store =
            || Store::of(engine, home).expect("only an engine that builds has parts and images");
        match &self.target {
            Target::Volume(name) => Ok(engine.remove_volume(name).await?),
            Target::Part(claim) => store().release(claim).await,
            Target::Copy {
                copy,
                may_hold_work,
                ..
            } => work::remove_copy(copy, *may_hold_work).await,
            Target::Set(key) => {
                let Some(_idle) = Uses::lock_if_idle(home, key) else {
                    return Ok(false);
                };
                let is_gone = Box::pin(toolchain::store::remove(&store(), key)).await?;
                if is_gone {
                    Uses::forget(home, key);
                }
                Ok(is_gone)
            }
            Target::History(history, lost) => work::remove_history(history, lost),
            Target::Image(tag) => Ok(store().engine.remove_image(tag).await?),
        }
    }

    /// Returns the volumes whose space its removal frees.
    fn volumes(&self) -> &[String] {
        match &self.target {
            Target::Volume(name) => std::slice::from_ref(name),
            Target::Copy { volumes, .. } => volumes,
            Target::Part(claim) if self.frees_space() => &claim.trees,
            _ => &[],
        }
    }
}
