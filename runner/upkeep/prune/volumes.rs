//! Which of the volumes go that hold neither a workspace, a part nor the tools.

use super::{IdleVolumes, Scan, Scope, Target, is_gone};
use std::time::Duration;

use crate::base::failure::Result;
use crate::base::home::Home;
use crate::config::record::Catalog;
use crate::engine::plan::{Role, label};
use crate::engine::{Engine, Owner, Volume};

/// No trial run lasts this long, in any time zone.
const SCRATCH_AGE: Duration = Duration::from_hours(24);

/// What becomes of one volume.
enum Verdict {
    /// It goes, unless a machine is using it.
    Remove,
    /// It stays, and the person is told so in these words.
    Keep(String),
    /// It stays, or is dealt with elsewhere.
    Skip,
}

impl Scan {
    pub(super) fn add_volumes(
        &mut self,
        engine: &Engine,
        home: &Home,
        reach: Scope,
        volumes: &[Volume],
        idle: &IdleVolumes,
    ) -> Result<()> {
        let owner = engine.owner();
        let agents = Catalog::open(home)?.ids()?;
        for volume in volumes {
            let role = volume.label(label::ROLE);
            let folder = volume.label(label::FOLDER);
            let is_idle = idle.contains_key(&volume.name);
            let target = Target::Volume(volume.name.clone());

            let verdict = if has_role(volume, Role::Scratch) {
                remove_if(idle.get(&volume.name).is_some_and(|age| *age > SCRATCH_AGE))
            } else if !owner.owns(volume.label(label::HOME)) {
                judge_foreign(volume, owner)
            } else if has_role(volume, Role::History) {
                // It goes with its last copy, unless that was removed by hand.
                let has_copy = volumes
                    .iter()
                    .any(|copy| copy.label(label::HISTORY) == volume.name);
                if is_idle && !has_copy {
                    self.add(role, folder.to_owned(), None, target);
                }
                continue;
            } else {
                let has_agent = agents.contains(volume.label(label::RECORD));
                judge_own(volume, reach, has_agent)
            };

            let title = title_of(volume);
            match verdict {
                Verdict::Remove if is_idle => self.add(role, title, None, target),
                Verdict::Remove => {
                    let reason = format!("the {role} volume of {title}: a machine is using it");
                    self.kept.push(reason);
                }
                Verdict::Keep(reason) => self.kept.push(reason),
                Verdict::Skip => {}
            }
        }
        self.items
            .sort_by_key(|item| (item.kind.clone(), item.name.clone()));
        Ok(())
    }
}

/// Judges a volume of this home's. `has_agent` says whether its record still exists.
fn judge_own(volume: &Volume, reach: Scope, has_agent: bool) -> Verdict {
    let title = title_of(volume);
    let has_lost_folder = is_gone(volume.label(label::FOLDER));
    if has_role(volume, Role::State) {
        if reach.state {
            return Verdict::Remove;
        }
        Verdict::Keep(format!("the state of {title}: --state removes it"))
    } else if has_role(volume, Role::Docker) {
        if reach.state || has_lost_folder {
            return Verdict::Remove;
        }
        // Beside images, it has the volumes in which containers keep their data.
        Verdict::Keep(format!(
            "Docker's images and volumes for {title}: --state removes them"
        ))
    } else if has_role(volume, Role::Home) || has_role(volume, Role::Private) {
        remove_if(reach.all || !has_agent || has_lost_folder)
    } else {
        Verdict::Skip
    }
}

/// Judges a volume of another owner's. It never goes, but a state that may be ours is named.
fn judge_foreign(volume: &Volume, owner: &Owner) -> Verdict {
    let id = volume.label(label::HOME);
    if !has_role(volume, Role::State) || !owner.first_release.would_take_for_ours(id) {
        return Verdict::Skip;
    }
    Verdict::Keep(format!(
        "the state of {} in volume {}: its owner is {id}, another computer or a lost identity.json",
        title_of(volume),
        volume.name
    ))
}

fn remove_if(is_unneeded: bool) -> Verdict {
    if is_unneeded {
        Verdict::Remove
    } else {
        Verdict::Skip
    }
}

fn has_role(volume: &Volume, role: Role) -> bool {
    volume.label(label::ROLE) == role.name()
}

/// Names a volume by its agent and its folder, as far as it has those.
fn title_of(volume: &Volume) -> String {
    let agent = volume.label(label::RECORD);
    let folder = volume.label(label::FOLDER);
    if folder.is_empty() {
        agent.to_owned()
    } else if agent.is_empty() {
        folder.to_owned()
    } else {
        format!("{agent} in {folder}")
    }
}
