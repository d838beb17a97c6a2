//! Which parts, tools, kept systems and images go. Only an engine that builds has those.

use super::{IdleVolumes, Item, Scan, Scope, Target, is_gone};
use crate::base::failure::Result;
use crate::engine::Volume;
use crate::engine::plan::{Role, label};
use crate::part::{Claim, Store, base};
use crate::toolchain::{self, Uses};

impl Scan {
    pub(super) fn add_parts(&mut self, claims: Vec<Claim>, reach: Scope, idle: &IdleVolumes) {
        for claim in claims {
            let is_debris = claim.version.is_none() && !claim.trees.is_empty();
            if claim.is_current && !reach.all && !is_debris {
                continue;
            }
            let version = claim.version.as_deref().unwrap_or("(unfinished)");
            let name = format!("{} {version}", claim.part);
            if claim.is_shared && !claim.trees.is_empty() {
                // This home's claim on it is given up all the same.
                self.kept
                    .push(format!("part {name}: another runner home uses it"));
            } else if !claim.trees.iter().all(|tree| idle.contains_key(tree)) {
                self.kept
                    .push(format!("part {name}: a machine is using it"));
                continue;
            }
            self.add("part", name, None, Target::Part(claim));
        }
    }

    pub(super) async fn add_tools(
        &mut self,
        store: &Store,
        reach: Scope,
        idle: &IdleVolumes,
    ) -> Result<()> {
        let sets = toolchain::store::list(store).await?;
        let volume = toolchain::volume(&store.engine.owner);
        if reach.all && idle.contains_key(&volume) {
            let bytes = sets.values().flatten().map(|set| set.bytes).sum();
            let target = Target::Volume(volume);
            self.add(Role::Tools.name(), "all".into(), Some(bytes), target);
            return Ok(());
        }

        for (key, set) in sets {
            let is_of_use = set.as_ref().is_some_and(|set| {
                toolchain::key(&set.wanted) == key && !Uses::is_outlived(&store.home, &set.wanted)
            });
            if is_of_use && !reach.all {
                continue;
            }
            let name = match &set {
                Some(set) => format!("{} {}", set.wanted.name, set.release),
                None => format!("{key} (unfinished)"),
            };
            if Uses::lock_if_idle(&store.home, &key).is_none() {
                self.kept
                    .push(format!("tool {name}: a machine is using it"));
            } else {
                self.add("tool", name, set.map(|set| set.bytes), Target::Set(key));
            }
        }
        Ok(())
    }

    pub(super) async fn add_systems(&mut self, store: &Store, reach: Scope) -> Result<()> {
        for system in store.engine.kept_systems().await? {
            let folder = system.label(label::FOLDER);
            let source = system.label(label::SOURCE);
            let is_outdated = source.starts_with("acp-runner/base:") && source != base::tag();
            if reach.all || system.is_replaced || is_outdated || is_gone(folder) {
                let name = format!("{} in {folder}", system.label(label::RECORD));
                self.add(Role::System.name(), name, None, Target::Image(system.name));
            }
        }
        Ok(())
    }

    /// Adds the images that are not needed, unless a machine or another home may be using them.
    pub(super) async fn add_images(
        &mut self,
        store: &Store,
        reach: Scope,
        volumes: &[Volume],
    ) -> Result<()> {
        let is_foreign = |volume: &Volume| {
            !store.engine.owner.owns(volume.label(label::HOME))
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
        let images = unneeded_images(store, reach).await?;
        match obstacle {
            Some(reason) if !images.is_empty() => self.kept.push(format!("the images: {reason}")),
            _ => self.items.extend(images),
        }
        Ok(())
    }
}

/// Lists the images of older versions, and with them every prepared one, which is soon made again.
async fn unneeded_images(store: &Store, reach: Scope) -> Result<Vec<Item>> {
    let current = [base::tag(), store.engine.guest_tag()];
    let mut prepared = Vec::new();
    let mut handed_over = Vec::new();
    let mut originals = Vec::new();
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
            Some(("acp-runner/owned", _)) => handed_over.push(item(Some(image.size))),
            Some(("acp-runner/base" | "acp-runner/guest", _))
                if reach.all || !current.contains(&image.tag) =>
            {
                originals.push(item(Some(image.size)));
            }
            _ => {}
        }
    }
    if originals.is_empty() && !reach.all {
        return Ok(Vec::new());
    }
    Ok(prepared
        .into_iter()
        .chain(handed_over)
        .chain(originals)
        .collect())
}
