//! Agent + folders + trust → the plan of its machine. A pure function.

use std::path::Path;

use crate::base::digest;
use crate::base::machine_paths::{HOME, SCRATCH, TMP};
use crate::config::record::Agent;
use crate::engine::Owner;
use crate::engine::plan::{Confinement, Mount, Plan, Role, User, label};
use crate::folders::Folders;
use crate::part::Built;
use crate::volumes::layout::Layout;

pub struct Design<'a> {
    pub agent: &'a Agent,
    pub folders: &'a Folders,
    pub owner: &'a Owner,
    /// The record's volumes. They matter only to an owner that inherits the first release's.
    pub existing: &'a [String],
    /// The name that keeps a trial run's volumes apart.
    pub scratch: Option<&'a str>,
}

pub const ENGINES_DISK: &str = "the engine's disk";

impl Design<'_> {
    pub fn plan(
        &self,
        image: String,
        user: User,
        parts: &[Built],
        layout: &Layout,
        overlay: Vec<u8>,
    ) -> Plan {
        let machine = &self.agent.machine;
        let folder = self.folders.main();
        // Sharing the record's state would let a folder plant settings in it, or read a sign-in.
        let state_folder = if self.folders.trusted { "" } else { folder };
        let mut mounts = vec![self.volume(Role::State, state_folder, "", &machine.state)];
        if machine.state != HOME {
            mounts.push(self.volume(Role::Home, folder, self.trust(), HOME));
        }
        mounts.extend(
            self.scratch
                .map(|_| self.volume(Role::Scratch, "", "", SCRATCH)),
        );
        mounts.extend(parts.iter().map(Built::mount));
        mounts.extend(layout.mounts.values().cloned());
        mounts.extend(self.private(layout));

        let mut plan = Plan::new(Role::Agent, image, user);
        plan.labels = self.labels(Role::Agent, folder);
        plan.limits.memory = machine.memory.map(|memory| memory.0);
        plan.limits.nano_cpus = machine.cpus.map(crate::config::record::Cpus::billionths);
        let temporary = [TMP, "/run"]
            .into_iter()
            .chain(layout.checkouts.iter().map(String::as_str));
        let is_free = |folder: &&str| {
            mounts
                .iter()
                .all(|mount| Path::new(mount.target()) != Path::new(folder))
        };
        let has_sudo = machine.runtime.is_none();
        Plan {
            temporary: temporary.filter(is_free).map(str::to_owned).collect(),
            confinement: if has_sudo {
                Confinement::WithSudo
            } else {
                Confinement::Usual
            },
            guarded_disks: writable_disks(&mounts),
            mounts,
            overlay,
            runtime: machine.runtime.clone(),
            grace: self.agent.kill_grace_ms.duration(),
            ..plan
        }
    }

    /// A volume for each path, such as `.venv`, that the machine does not share with the host.
    pub fn private(&self, layout: &Layout) -> Vec<Mount> {
        let task: String = self
            .folders
            .task
            .iter()
            .flat_map(|task| ["\0", task])
            .collect();
        let volume = |path: &String| {
            let detail = format!("{}{path}{task}", self.trust());
            self.volume(Role::Private, self.folders.main(), &detail, path)
        };
        layout.private.iter().map(volume).collect()
    }

    /// What an untrusted machine left behind must not run once the folder is trusted.
    fn trust(&self) -> &'static str {
        // The word is part of the names of stored volumes.
        if self.folders.trusted {
            ""
        } else {
            "unvouched"
        }
    }

    fn volume(&self, role: Role, folder: &str, detail: &str, target: &str) -> Mount {
        let id = &self.agent.id;
        let name_for = |owner: &str| {
            format!(
                "acp-runner-{}-{id}-{}",
                role.name(),
                digest::short([owner, id, folder, detail])
            )
        };
        let own = name_for(self.owner_id());
        let former = name_for(&self.owner.former);
        let is_inherited = self.owner.inherits
            && self.scratch.is_none()
            && self.existing.contains(&former)
            && !self.existing.contains(&own);
        let name = if is_inherited { former } else { own };
        let labels = self.labels(self.scratch.map_or(role, |_| Role::Scratch), folder);
        Mount::Volume {
            name,
            target: target.to_owned(),
            read_only: false,
            labels,
        }
    }

    fn labels(&self, role: Role, folder: &str) -> std::collections::HashMap<String, String> {
        let mut labels = role.labels_for(&self.agent.id, self.owner_id(), folder);
        let task = self
            .folders
            .task
            .clone()
            .filter(|_| matches!(role, Role::Agent | Role::Private));
        labels.extend(task.map(|task| (label::TASK.to_owned(), task)));
        labels
    }

    fn owner_id(&self) -> &str {
        self.scratch.unwrap_or(&self.owner.id)
    }
}

/// A path on each disk that the machine can write to, with its name for the person.
///
/// Only an agent's machine is guarded: the helpers that apply its work must run on any disk.
fn writable_disks(mounts: &[Mount]) -> Vec<[String; 2]> {
    let of_mount = |mount: &Mount| match mount {
        Mount::Bind {
            source,
            target,
            read_only: false,
        } => Some([target.clone(), format!("the disk that holds {source}")]),
        Mount::Volume {
            target,
            read_only: false,
            ..
        } => Some([target.clone(), ENGINES_DISK.to_owned()]),
        _ => None,
    };
    let own_layer = ["/".to_owned(), ENGINES_DISK.to_owned()];
    mounts
        .iter()
        .filter_map(of_mount)
        .chain([own_layer])
        .collect()
}
