//! What a machine is: image, mounts, user and limits. Plain values, made with no I/O.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

/// Threads count too. Agents use a few hundred, and a parallel build some more.
const PROCESS_LIMIT: i64 = 4096;
/// The size of `/dev/shm`, which takes memory only as it is used.
/// Browsers crash in Docker's 64 MiB.
pub const SHARED_MEMORY: i64 = 2 << 30;

pub mod label {
    pub const RECORD: &str = "acp-runner.record";
    pub const ROLE: &str = "acp-runner.role";
    /// The id of the runner home.
    pub const HOME: &str = "acp-runner.home";
    pub const FOLDER: &str = "acp-runner.folder";
    /// The default task has none.
    pub const TASK: &str = "acp-runner.task";
    /// The volume that has the history which a copy was made with.
    pub const HISTORY: &str = "acp-runner.history";
    /// A live workspace has this if its folder is not trusted.
    pub const UNTRUSTED: &str = "acp-runner.untrusted";
    /// The process that created a container.
    pub const OWNER: &str = "acp-runner.owner";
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
        }
    }

    /// The labels of what belongs to one record and folder of one runner home.
    pub fn labels_for(self, record: &str, home: &str, folder: &str) -> HashMap<String, String> {
        let own = [
            (label::RECORD, record),
            (label::HOME, home),
            (label::FOLDER, folder),
        ];
        let own = own.map(|(name, value)| (name.to_owned(), value.to_owned()));
        self.labels().into_iter().chain(own).collect()
    }

    pub fn labels(self) -> HashMap<String, String> {
        HashMap::from([
            (label::ROLE.into(), self.name().into()),
            (label::FORMAT.into(), "1".into()),
        ])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };

    pub fn caller() -> Self {
        Self {
            uid: rustix::process::getuid().as_raw(),
            gid: rustix::process::getgid().as_raw(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mount {
    /// Created with its labels if it does not exist.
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

    pub fn target(&self) -> &str {
        match self {
            Self::Volume { target, .. } | Self::Bind { target, .. } => target,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub processes: i64,
    /// With none, the engine's size or the cluster's own default decides.
    pub memory: Option<i64>,
    pub nano_cpus: Option<i64>,
}

/// Every machine also has no network, no capabilities and no way to gain privileges.
#[derive(Clone)]
pub struct Plan {
    /// The machine's name. One is made up if there is none.
    pub name: Option<String>,
    pub image: String,
    pub user: User,
    pub labels: HashMap<String, String>,
    pub mounts: Vec<Mount>,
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
    pub fn new(role: Role, image: String, user: User) -> Self {
        Self {
            name: None,
            image,
            user,
            labels: role.labels(),
            mounts: Vec::new(),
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
