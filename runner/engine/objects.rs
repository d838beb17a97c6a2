//! Machines and volumes, as every engine describes them.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, test_kill_process};

use super::Engine;
use super::plan::label;
use crate::base::digest;
use crate::link::Link;

/// No runner takes this long between creating a container and starting it.
const ABANDONED_AFTER: Duration = Duration::from_mins(10);
/// How long past its grace a guest may take before it is removed by force.
const EXIT_MARGIN: Duration = Duration::from_secs(3);

/// Names the set of processes in which this one's id means something.
static PROCESS_SPACE: LazyLock<String> = LazyLock::new(|| {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    digest::short([
        rustix::system::uname().nodename().to_bytes(),
        namespace.as_os_str().as_encoded_bytes(),
    ])
});

/// The value of [`label::OWNER`].
pub fn this_process() -> String {
    format!("{}:{}", *PROCESS_SPACE, std::process::id())
}

/// A started machine. It ends when its link is dropped.
pub struct Running {
    pub link: Link,
    pub id: String,
    pub engine: Engine,
    pub grace: Duration,
}

/// A machine as the engine lists it.
#[derive(Debug)]
pub struct Container {
    pub id: String,
    pub name: String,
    pub labels: HashMap<String, String>,
    pub age: Duration,
}

#[derive(Debug, Clone)]
pub struct Volume {
    pub name: String,
    pub labels: HashMap<String, String>,
}

impl Running {
    /// Closes the link, and returns once the machine is gone.
    pub async fn stop(&self) {
        self.link.close();
        let patience = self.grace + EXIT_MARGIN;
        let stopped = match &self.engine {
            Engine::Docker(docker) => {
                match tokio::time::timeout(patience, docker.until_removed(&self.id)).await {
                    Ok(true) => Ok(()),
                    _ => docker.remove(&self.id).await,
                }
            }
            Engine::Kubernetes(cluster) => cluster.stop(&self.id, patience).await,
        };
        if let Err(error) = stopped {
            tracing::warn!("{error}");
        }
    }

    /// Waits until the link has ended, and says why, in the engine's words where it has any.
    pub async fn ending(&self) -> String {
        let closed = self.link.closed().await;
        match &self.engine {
            Engine::Docker(_) => closed,
            Engine::Kubernetes(_) if self.link.was_filling_a_disk() => closed,
            Engine::Kubernetes(cluster) => cluster.why_ended(&self.id).await.unwrap_or(closed),
        }
    }
}

impl Container {
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// A kept system hands its machines an empty label.
    pub fn task(&self) -> Option<&str> {
        Some(self.label(label::TASK)).filter(|task| !task.is_empty())
    }

    /// The id of the process that made it, if that ran on this computer.
    pub fn local_maker(&self) -> Option<i32> {
        self.label(label::OWNER)
            .strip_prefix(&format!("{}:", *PROCESS_SPACE))?
            .parse()
            .ok()
    }

    /// Whether nobody is waiting any more for a builder, or for a container that has not started.
    pub(super) fn is_abandoned(&self) -> bool {
        if !self.labels.contains_key(label::OWNER) {
            return self.labels.contains_key(label::RECORD);
        }
        self.age > ABANDONED_AFTER || self.has_lost_its_maker()
    }

    pub fn has_lost_its_maker(&self) -> bool {
        let has_died = |pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH);
        self.local_maker()
            .and_then(Pid::from_raw)
            .is_some_and(has_died)
    }
}

impl Volume {
    pub fn task(&self) -> Option<&str> {
        self.labels.get(label::TASK).map(String::as_str)
    }

    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}
