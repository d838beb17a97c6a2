//! Frees the space that one runner home has taken in the engine and no longer needs.
//!
//! [`scan`] only looks, and [`Item::remove`] carries out what it found.

mod size;
mod usage;
mod work;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

pub use usage::Usage;

use crate::base::failure::Result;
use crate::base::home::Home;
use crate::config::record::Catalog;
use crate::engine::plan::{Role, label};
use crate::engine::{Engine, Volume};
use crate::part::{Claim, Store, base};
use crate::toolchain::{self, Uses};
use crate::volumes::{self, Handle};
use crate::workspace::history::History;

/// No trial run lasts this long, in any time zone.
const SCRATCH_AGE: Duration = Duration::from_hours(24);

#[derive(Clone, Copy)]
pub struct Reach {
    /// Whether what is still of use and can be made again is removed too.
    pub all: bool,
    /// Whether sign-ins and sessions are removed too.
    pub state: bool,
    /// Whether work is removed too: tasks, copies that hold any, and all that `undo` needs.
    pub work: bool,
}

pub struct Item {
    pub kind: String,
    pub name: String,
    pub bytes: Option<u64>,
    target: Target,
}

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

#[derive(Default)]
pub struct Scan {
    /// The items are in an order in which they can be removed.
    pub items: Vec<Item>,
    /// What stays although it might be expected to go, and why.
    pub kept: Vec<String>,
}

pub async fn scan(engine: &Engine, home: &Home, reach: Reach) -> Result<Scan> {
    let mut scan = Scan::default();
    let volumes = engine.volumes(label::HOME).await?;
    let idle = engine.idle_volumes(label::ROLE).await?;
    let copies = volumes::all(engine, home, None).await?;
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

    let is_foreign = |volume: &Volume| {
        !engine.owner().owns(volume.label(label::HOME))
            && volume.label(label::ROLE) != Role::Scratch.name()
    };
    // Nothing says which images another home's version or records call for.
    let obstacle = if volumes.iter().any(is_foreign) {
        Some("another runner home uses this engine")
    } else if !store.engine.containers(label::ROLE).await?.is_empty() {
        Some("a machine is running")
    } else {
        None
    };
    let images = spare_images(store, reach).await?;
    match obstacle {
        Some(reason) if !images.is_empty() => scan.kept.push(format!("the images: {reason}")),
        _ => scan.items.extend(images),
    }
    Ok(scan)
}

impl Scan {
    fn add_volumes(
        &mut self,
        engine: &Engine,
        home: &Home,
        reach: Reach,
        volumes: &[Volume],
        idle: &HashMap<String, Duration>,
    ) -> Result<()> {
        let owner = engine.owner();
        let agents = Catalog::open(home)?.ids()?;
        for volume in volumes {
            let [role, agent, folder, id] =
                [label::ROLE, label::RECORD, label::FOLDER, label::HOME]
                    .map(|name| volume.label(name));
            let name = if folder.is_empty() {
                agent.into()
            } else if agent.is_empty() {
                folder.into()
            } else {
                format!("{agent} in {folder}")
            };
            let is_orphan = !agents.contains(agent) || is_gone(folder);
            let is_spare = if role == Role::Scratch.name() {
                idle.get(&volume.name).is_some_and(|age| *age > SCRATCH_AGE)
            } else if [Role::Copy.name(), Role::Live.name()].contains(&role) {
                false
            } else if !owner.owns(id) {
                if owner.resembles(id) && role == Role::State.name() {
                    self.kept.push(format!(
                        "the state of {name} in volume {}: its owner is {id}, another \
                         computer or a lost identity.json",
                        volume.name
                    ));
                }
                false
            } else if role == Role::State.name() {
                if !reach.state {
                    self.kept
                        .push(format!("the state of {name}: --state removes it"));
                }
                reach.state
            } else if role == Role::Docker.name() {
                // Beside images, it has the volumes in which containers keep their data.
                if !reach.state && !is_gone(folder) {
                    self.kept.push(format!(
                        "Docker's images and volumes for {name}: --state removes them"
                    ));
                }
                reach.state || is_gone(folder)
            } else if role == Role::History.name() {
                // It goes with its last copy, unless that was removed by hand.
                if !volumes
                    .iter()
                    .any(|copy| copy.label(label::HISTORY) == volume.name)
                    && idle.contains_key(&volume.name)
                {
                    let target = Target::Volume(volume.name.clone());
                    self.items.push(Item {
                        kind: role.into(),
                        name: folder.into(),
                        bytes: None,
                        target,
                    });
                }
                false
            } else {
                [Role::Home.name(), Role::Private.name()].contains(&role)
                    && (reach.all || is_orphan)
            };
            if is_spare && idle.contains_key(&volume.name) {
                let target = Target::Volume(volume.name.clone());
                self.items.push(Item {
                    kind: role.into(),
                    name,
                    bytes: None,
                    target,
                });
            } else if is_spare {
                self.kept.push(format!(
                    "the {role} volume of {name}: a machine is using it"
                ));
            }
        }
        self.items
            .sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
        Ok(())
    }

    async fn add_tools(
        &mut self,
        store: &Store,
        reach: Reach,
        idle: &HashMap<String, Duration>,
    ) -> Result<()> {
        let sets = toolchain::store::list(store).await?;
        let volume = toolchain::volume(&store.engine.owner);
        if reach.all && idle.contains_key(&volume) {
            let bytes = Some(sets.values().flatten().map(|it| it.bytes).sum());
            let kind = Role::Tools.name().into();
            let name = "all".into();
            self.items.push(Item {
                kind,
                name,
                bytes,
                target: Target::Volume(volume),
            });
            return Ok(());
        }
        for (key, set) in sets {
            let is_of_use = set.as_ref().is_some_and(|it| {
                toolchain::key(&it.wanted) == key && !Uses::is_outlived(&store.home, &it.wanted)
            });
            let name = set.as_ref().map_or(format!("{key} (unfinished)"), |it| {
                format!("{} {}", it.wanted.name, it.release)
            });
            if is_of_use && !reach.all {
                continue;
            }
            if Uses::lock_if_idle(&store.home, &key).is_none() {
                self.kept
                    .push(format!("tool {name}: a machine is using it"));
            } else {
                let bytes = set.map(|it| it.bytes);
                self.items.push(Item {
                    kind: "tool".into(),
                    name,
                    bytes,
                    target: Target::Set(key),
                });
            }
        }
        Ok(())
    }

    async fn add_systems(&mut self, store: &Store, reach: Reach) -> Result<()> {
        for system in store.engine.kept_systems().await? {
            let [agent, folder, source] =
                [label::RECORD, label::FOLDER, label::SOURCE].map(|name| system.label(name));
            let is_outdated = source.starts_with("acp-runner/base:") && source != base::tag();
            if reach.all || system.is_replaced || is_outdated || is_gone(folder) {
                self.items.push(Item {
                    kind: Role::System.name().into(),
                    name: format!("{agent} in {folder}"),
                    bytes: None,
                    target: Target::Image(system.name),
                });
            }
        }
        Ok(())
    }

    fn add_parts(&mut self, claims: Vec<Claim>, reach: Reach, idle: &HashMap<String, Duration>) {
        for claim in claims {
            let is_debris = claim.version.is_none() && !claim.trees.is_empty();
            if claim.is_current && !reach.all && !is_debris {
                continue;
            }
            let name = format!(
                "{} {}",
                claim.part,
                claim.version.as_deref().unwrap_or("(unfinished)")
            );
            if claim.is_shared && !claim.trees.is_empty() {
                self.kept
                    .push(format!("part {name}: another runner home uses it"));
            } else if !claim.trees.iter().all(|tree| idle.contains_key(tree)) {
                self.kept
                    .push(format!("part {name}: a machine is using it"));
                continue;
            }
            self.items.push(Item {
                kind: "part".into(),
                name,
                bytes: None,
                target: Target::Part(claim),
            });
        }
    }
}

fn is_gone(folder: &str) -> bool {
    !folder.is_empty() && matches!(Path::new(folder).try_exists(), Ok(false))
}

/// Those of older versions, and with them every prepared image, which is soon made again.
async fn spare_images(store: &Store, reach: Reach) -> Result<Vec<Item>> {
    let current = [base::tag(), store.engine.guest_tag()];
    let [mut prepared, mut owned, mut others] = [(); 3].map(|()| Vec::new());
    for image in store.engine.images("acp-runner/*").await? {
        let item = |bytes| Item {
            kind: "image".into(),
            name: image.tag.clone(),
            bytes,
            target: Target::Image(image.tag.clone()),
        };
        match image.tag.split_once(':') {
            // The engine's size for it counts the image that it was made from.
            Some(("acp-runner/machine", _)) => prepared.push(item(None)),
            Some(("acp-runner/owned", _)) => owned.push(item(Some(image.size))),
            Some(("acp-runner/base" | "acp-runner/guest", _))
                if reach.all || !current.contains(&image.tag) =>
            {
                others.push(item(Some(image.size)));
            }
            _ => {}
        }
    }
    if others.is_empty() && !reach.all {
        return Ok(Vec::new());
    }
    Ok(prepared.into_iter().chain(owned).chain(others).collect())
}

impl Item {
    /// False for a claim that is only given up.
    pub fn frees_space(&self) -> bool {
        !matches!(&self.target, Target::Part(claim) if claim.is_shared || claim.trees.is_empty())
    }

    /// False if it has come into use since the scan, and stays.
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
            } => {
                // Measuring takes long enough for a turn to have run. No machine starts under the
                // lock, so a copy that is idle first cannot change between the check and its end.
                let copy = copy.hold().await?;
                if copy.require_idle().await.is_err()
                    || !may_hold_work && copy.work().await.is_some()
                {
                    return Ok(false);
                }
                Ok(copy.remove().await.is_ok())
            }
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

    fn volumes(&self) -> &[String] {
        match &self.target {
            Target::Volume(name) => std::slice::from_ref(name),
            Target::Copy { volumes, .. } => volumes,
            Target::Part(claim) if self.frees_space() => &claim.trees,
            _ => &[],
        }
    }
}
