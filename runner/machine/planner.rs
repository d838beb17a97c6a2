//! Makes the plan of an agent's machine from the agent and its folders, with no I/O.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use crate::base::digest;
use crate::base::machine_paths::{HOME, SCRATCH, TMP};
use crate::config::record::{Agent, Cpus};
use crate::engine::Owner;
use crate::engine::plan::{Confinement, Mount, Plan, Role, User, label};
use crate::folders::Folders;
use crate::part::Built;
use crate::volumes::layout::Layout;

/// What the plan of an agent's machine follows from.
pub struct Planner<'a> {
    pub agent: &'a Agent,
    pub folders: &'a Folders,
    pub owner: &'a Owner,
    /// The names of the record's volumes, among which the first release's are looked for.
    pub existing: &'a [String],
    /// The name that keeps a trial run's volumes apart.
    pub scratch: Option<&'a str>,
}

/// What the person is told a volume's disk is.
pub const ENGINES_DISK: &str = "the engine's disk";

impl Planner<'_> {
    /// Returns the plan of the machine.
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
        if self.scratch.is_some() {
            mounts.push(self.volume(Role::Scratch, "", "", SCRATCH));
        }
        mounts.extend(parts.iter().map(Built::mount));
        mounts.extend(layout.mounts.values().cloned());
        mounts.extend(self.private(layout));

        let mut plan = Plan::new(Role::Agent, image, user);
        plan.labels = self.labels(Role::Agent, folder);
        plan.limits.memory = machine.memory.map(|memory| memory.0);
        plan.limits.nano_cpus = machine.cpus.map(Cpus::billionths);
        plan.temporary = temporary_folders(layout, &mounts);
        plan.guarded_disks = writable_disks(&mounts);
        plan.mounts = mounts;
        plan.overlay = overlay;
        plan.grace = self.agent.kill_grace_ms.duration();
        plan.runtime.clone_from(&machine.runtime);
        if machine.runtime.is_none() {
            plan.confinement = Confinement::WithSudo;
        }
        plan
    }

    /// Returns a volume for each path, such as `.venv`, that is not shared with the host.
    pub fn private(&self, layout: &Layout) -> Vec<Mount> {
        let task = match &self.folders.task {
            Some(task) => format!("\0{task}"),
            None => String::new(),
        };
        let volume = |path: &String| {
            let detail = format!("{}{path}{task}", self.trust());
            self.volume(Role::Private, self.folders.main(), &detail, path)
        };
        layout.private.iter().map(volume).collect()
    }

    /// Returns the word that keeps an untrusted folder's volumes apart.
    ///
    /// What an untrusted machine left behind must not run once the folder is trusted.
    fn trust(&self) -> &'static str {
        // The word is part of the names of stored volumes.
        if self.folders.trusted {
            ""
        } else {
            "unvouched"
        }
    }

    /// Returns the mount of one of the agent's volumes. `detail` tells those of one role apart.
    fn volume(&self, role: Role, folder: &str, detail: &str, target: &str) -> Mount {
        let agent = &self.agent.id;
        let name_for = |owner: &str| {
            let key = digest::short([owner, agent, folder, detail]);
            format!("acp-runner-{}-{agent}-{key}", role.name())
        };
        let mut name = name_for(self.owner_id());
        let is_trial = self.scratch.is_some();
        if !is_trial
            && !self.existing.contains(&name)
            && let Some(left) = self
                .owner
                .first_release
                .left_volume(name_for, self.existing)
        {
            name = left;
        }
        let labelled_as = if is_trial { Role::Scratch } else { role };
        Mount::Volume {
            name,
            target: target.to_owned(),
            read_only: false,
            labels: self.labels(labelled_as, folder),
        }
    }

    fn labels(&self, role: Role, folder: &str) -> HashMap<String, String> {
        let mut labels = role.labels_for(&self.agent.id, self.owner_id(), folder);
        if let Some(task) = &self.folders.task
            && matches!(role, Role::Agent | Role::Private)
        {
            labels.insert(label::TASK.to_owned(), task.clone());
        }
        labels
    }

    fn owner_id(&self) -> &str {
        self.scratch.unwrap_or(&self.owner.id)
    }
}

/// Returns the folders that end with the machine, but for those that have a mount already.
fn temporary_folders(layout: &Layout, mounts: &[Mount]) -> BTreeSet<String> {
    let is_mounted = |folder: &str| {
        mounts
            .iter()
            .any(|mount| Path::new(mount.target()) == Path::new(folder))
    };
    let checkouts = layout.checkouts.iter().map(String::as_str);
    let folders = [TMP, "/run"].into_iter().chain(checkouts);
    folders
        .filter(|folder| !is_mounted(folder))
        .map(str::to_owned)
        .collect()
}

/// Returns a path on each disk that the machine can write to, with its name for the person.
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
