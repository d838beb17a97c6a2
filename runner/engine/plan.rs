//! What a machine is: image, mounts, user and limits. Plain values, made with no I/O.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::Path;
use std::time::Duration;

use crate::link::services::OTHER_IDS;

/// Threads count too. Agents use a few hundred, and a parallel build some more.
const PROCESS_LIMIT: i64 = 4096;
/// The size of `/dev/shm`, which takes memory only as it is used.
/// Browsers crash in Docker's 64 MiB.
pub const SHARED_MEMORY: i64 = 2 << 30;

/// The value of [`label::FORMAT`] on what this release makes, and the latest that it can read.
pub const VOLUME_FORMAT: &str = "1";

/// The names of the labels on machines, volumes and images.
pub mod label {
    /// The id of the agent's record.
    pub const RECORD: &str = "acp-runner.record";
    /// The name of a [`super::Role`].
    pub const ROLE: &str = "acp-runner.role";
    /// The id of the runner home.
    pub const HOME: &str = "acp-runner.home";
    /// The path of the folder on the host.
    pub const FOLDER: &str = "acp-runner.folder";
    /// The name of the task. The default copy has none.
    pub const TASK: &str = "acp-runner.task";
    /// The volume that has the history which a copy was made with.
    pub const HISTORY: &str = "acp-runner.history";
    /// The mark of a live workspace whose folder is not trusted.
    pub const UNTRUSTED: &str = "acp-runner.untrusted";
    /// The process that created a container.
    pub const OWNER: &str = "acp-runner.owner";
    /// The image that a kept system began as.
    pub const SOURCE: &str = "acp-runner.source";
    /// The version of a volume's layout.
    pub const FORMAT: &str = "acp-runner.format";
}

/// What a container or a volume is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Agent,
    Builder,
    Lock,
    Part,
    State,
    Home,
    Private,
    Copy,
    Live,
    History,
    Scratch,
    Tools,
    /// A sidecar, and the volume of its images.
    Docker,
    /// The image that has what a folder's machines installed.
    System,
    /// A volume that ends with its machine.
    Temporary,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Builder => "builder",
            Self::Lock => "lock",
            Self::Part => "part",
            Self::State => "state",
            Self::Home => "home",
            Self::Private => "private",
            Self::Copy => "copy",
            Self::Live => "live",
            Self::History => "history",
            Self::Scratch => "scratch",
            Self::Tools => "tools",
            Self::Docker => "docker",
            Self::System => "system",
            Self::Temporary => "temporary",
        }
    }

    /// Returns the labels of what belongs to one record and folder of one runner home.
    pub fn labels_for(self, record: &str, home: &str, folder: &str) -> HashMap<String, String> {
        let mut labels = self.labels();
        labels.insert(label::RECORD.into(), record.into());
        labels.insert(label::HOME.into(), home.into());
        labels.insert(label::FOLDER.into(), folder.into());
        labels
    }

    /// Returns the filter that lists what has this role.
    pub fn filter(self) -> String {
        format!("{}={}", label::ROLE, self.name())
    }

    /// Returns the labels that everything with this role has.
    pub fn labels(self) -> HashMap<String, String> {
        HashMap::from([
            (label::ROLE.into(), self.name().into()),
            (label::FORMAT.into(), VOLUME_FORMAT.into()),
        ])
    }
}

/// A numeric user and group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };

    /// Returns who runs this process.
    pub fn caller() -> Self {
        Self {
            uid: rustix::process::getuid().as_raw(),
            gid: rustix::process::getgid().as_raw(),
        }
    }
}

/// Writes `uid:gid`. Images' names are digests of that.
impl fmt::Display for User {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.uid, self.gid)
    }
}

/// Who the users of a machine's user namespace are outside it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IdMap {
    pub root: User,
    /// The id that stands for 1. The others follow.
    pub first_other: u32,
}

impl IdMap {
    /// The first of the ids that no account has.
    pub const UNUSED: u32 = 2_000_000_000;

    /// Returns the map whose root is `user`. Real root needs none, and a rootless engine has no
    /// other ids to give.
    pub fn with_root(user: User) -> Self {
        let first_other = if user == User::ROOT { 1 } else { Self::UNUSED };
        Self {
            root: user,
            first_other,
        }
    }

    /// Returns who a user inside the namespace is outside it.
    pub fn outside(self, inside: User) -> User {
        let shift = |id, root| match id {
            0 => root,
            1..=OTHER_IDS => self.first_other + id - 1,
            _ => id,
        };
        User {
            uid: shift(inside.uid, self.root.uid),
            gid: shift(inside.gid, self.root.gid),
        }
    }
}

/// Which of the engine's usual barriers a container does without.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Confinement {
    #[default]
    Usual,
    /// Its guest may make a user namespace, for `sudo`.
    WithSudo,
    /// It shares the loopback of `machine`, and may make namespaces and mounts of every kind.
    Sidecar {
        machine: String,
        app_armor: &'static str,
    },
}

/// A volume or a path of the host's that a container mounts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mount {
    /// A named volume, which is created with its labels if it does not exist.
    Volume {
        name: String,
        target: String,
        read_only: bool,
        labels: HashMap<String, String>,
    },
    Bind {
        source: String,
        target: String,
        read_only: bool,
    },
}

impl Mount {
    pub fn bind(source: &Path, target: &Path, read_only: bool) -> Self {
        Self::Bind {
            source: source.to_string_lossy().into_owned(),
            target: target.to_string_lossy().into_owned(),
            read_only,
        }
    }

    #[must_use]
    pub fn with_target(mut self, path: String) -> Self {
        let (Self::Volume { target, .. } | Self::Bind { target, .. }) = &mut self;
        *target = path;
        self
    }

    pub fn target(&self) -> &str {
        match self {
            Self::Volume { target, .. } | Self::Bind { target, .. } => target,
        }
    }
}

/// The most that a container may use.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub processes: i64,
    /// The limit in bytes. With none, the engine's size or the cluster's own default decides.
    pub memory: Option<i64>,
    pub nano_cpus: Option<i64>,
}

/// All that an engine needs to start a container.
///
/// Every machine also has no network, no capabilities and no way to gain privileges.
#[derive(Clone)]
pub struct Plan {
    /// The machine's name. One is made up if there is none.
    pub name: Option<String>,
    pub image: String,
    pub user: User,
    pub labels: HashMap<String, String>,
    pub mounts: Vec<Mount>,
    /// Folders that end with the machine, and are no part of an image that is made of it.
    pub temporary: BTreeSet<String>,
    pub confinement: Confinement,
    /// Whether a machine made the image, which then gets today's guest before it starts.
    pub is_image_kept: bool,
    /// A tar archive to unpack over the root before the start, or nothing.
    pub overlay: Vec<u8>,
    pub limits: Limits,
    /// The disks that the machine is stopped before it fills: a path on each, and its name.
    pub guarded_disks: Vec<[String; 2]>,
    pub runtime: Option<String>,
    /// The time between SIGTERM and SIGKILL when the link closes.
    pub grace: Duration,
}

impl Plan {
    /// Returns the plan of a container with no mounts and the usual limits.
    pub fn new(role: Role, image: String, user: User) -> Self {
        Self {
            name: None,
            image,
            user,
            labels: role.labels(),
            mounts: Vec::new(),
            temporary: BTreeSet::new(),
            confinement: Confinement::Usual,
            is_image_kept: false,
            overlay: Vec::new(),
            limits: Limits {
                processes: PROCESS_LIMIT,
                memory: None,
                nano_cpus: None,
            },
            guarded_disks: Vec::new(),
            runtime: None,
            grace: Duration::ZERO,
        }
    }
}
