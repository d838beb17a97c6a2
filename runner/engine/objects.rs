//! Machines and volumes, as every engine describes them.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, test_kill_process};

use super::Engine;
use super::error::{Error, Result};
use super::owner::Owner;
use super::plan::{Plan, VOLUME_FORMAT, label};
use crate::base::failure::with_causes;
use crate::base::{digest, secret};
use crate::link::Link;

/// The name of each of our containers starts with this. Labels alone do not tell: an image
/// committed from one of them hands its labels on to the user's own containers.
pub const NAME_PREFIX: &str = "acp-runner-";
const RANDOM_NAME_BYTES: usize = 4;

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

/// Labels a new container as one that this process has made.
pub fn label_with_maker(labels: &mut HashMap<String, String>) {
    let this_process = format!("{}:{}", *PROCESS_SPACE, std::process::id());
    labels.insert(label::OWNER.into(), this_process);
}

/// Returns the word for a container's name: its record, or else its role.
pub fn purpose_of(labels: &HashMap<String, String>) -> Option<&str> {
    let purpose = labels.get(label::RECORD).or(labels.get(label::ROLE))?;
    Some(purpose)
}

/// Makes up a name for a new container.
pub fn random_name(purpose: &str) -> String {
    let suffix = secret::random_hex::<RANDOM_NAME_BYTES>();
    format!("{NAME_PREFIX}{purpose}-{suffix}")
}

/// Fails if one of `owner`'s volumes has a format that this release cannot read.
///
/// A volume with no such label has format 1. Other homes on the engine may run any release.
pub fn require_known_formats(volumes: &[Volume], owner: &Owner) -> Result<()> {
    for volume in volumes {
        let format = volume.label(label::FORMAT);
        let is_known = format.is_empty() || format == VOLUME_FORMAT;
        if !is_known && owner.owns(volume.label(label::HOME)) {
            return Err(Error::LaterFormat {
                volume: volume.name.clone(),
                format: format.to_owned(),
            });
        }
    }
    Ok(())
}

/// A started machine. It ends when its link is dropped.
pub struct Running {
    pub link: Link,
    pub id: String,
    pub engine: Engine,
    /// The time between SIGTERM and SIGKILL when the link closes.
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

/// A volume as the engine lists it.
#[derive(Debug, Clone)]
pub struct Volume {
    pub name: String,
    pub labels: HashMap<String, String>,
}

impl Running {
    /// Ends a start: returns the machine if it was `linked`, and removes its container if not.
    pub(super) async fn finish_start(
        engine: Engine,
        id: String,
        plan: &Plan,
        linked: Result<Link>,
    ) -> Result<Self> {
        match linked {
            Ok(link) => Ok(Self {
                link,
                id,
                engine,
                grace: plan.grace,
            }),
            Err(error) => {
                let _ = engine.remove(&id).await;
                Err(error)
            }
        }
    }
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
            tracing::warn!("{}", with_causes(&error));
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
    /// Returns a label's value, which is empty if there is no such label.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// Returns the machine's task. A kept system hands its machines an empty label, which is none.
    pub fn task(&self) -> Option<&str> {
        Some(self.label(label::TASK)).filter(|task| !task.is_empty())
    }

    /// Returns the id of the process that made it, if that ran on this computer.
    pub fn local_maker(&self) -> Option<i32> {
        self.label(label::OWNER)
            .strip_prefix(&format!("{}:", *PROCESS_SPACE))?
            .parse()
            .ok()
    }

    /// Returns whether nobody waits any more for a builder, or for an unstarted container.
    pub(super) fn is_abandoned(&self) -> bool {
        let is_ours = self.labels.contains_key(label::OWNER);
        is_ours && (self.age > ABANDONED_AFTER || self.has_lost_its_maker())
    }

    /// Returns whether the process that made it ran on this computer, and has ended.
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

    /// Returns a label's value, which is empty if there is no such label.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::upgrade::FirstRelease;

    #[test]
    fn only_a_later_format_of_this_homes_is_refused() {
        let owner = Owner {
            id: "ours".into(),
            first_release: FirstRelease::on_cluster("ours".into()),
        };
        let check = |home: &str, format: Option<&str>| {
            let mut labels = HashMap::from([(label::HOME.to_owned(), home.to_owned())]);
            if let Some(format) = format {
                labels.insert(label::FORMAT.into(), format.into());
            }
            let name = "state".into();
            require_known_formats(&[Volume { name, labels }], &owner)
        };
        assert!(check("ours", None).is_ok());
        assert!(check("ours", Some("1")).is_ok());
        assert!(check("theirs", Some("2")).is_ok());
        assert_eq!(
            check("ours", Some("2")).unwrap_err().to_string(),
            "volume state has format 2, which needs a newer acp-runner"
        );
    }
}
