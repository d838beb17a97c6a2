//! What a running machine shares with its sidecar: mounts, and its limits.

use std::collections::HashMap;
use std::time::Duration;

use bollard::models::{ContainerUpdateBody, MountPoint};
use bollard::query_parameters::StatsOptionsBuilder;
use futures_util::StreamExt;

use super::{DockerEngine, Result, WithAction};
use crate::engine::plan::{Limits, Mount, Role};

/// A volume may be made a moment before its container.
const MIN_ABANDONED_VOLUME_AGE: Duration = Duration::from_mins(1);
/// The kinds of memory that the kernel cannot take back, under cgroup v2 and then under v1.
const HELD_MEMORY: [&str; 4] = ["anon", "shmem", "total_rss", "total_shmem"];

impl DockerEngine {
    /// Lists a container's mounts, outer ones first.
    pub async fn mounts_of(&self, container: &str) -> Result<Vec<Mount>> {
        let inspected = self.docker.inspect_container(container, None).await;
        let points = inspected
            .with_action("inspect the machine")?
            .mounts
            .unwrap_or_default();
        let of_point = |point: MountPoint| {
            let target = point.destination?;
            let read_only = point.rw != Some(true);
            Some(match point.name.filter(|name| !name.is_empty()) {
                Some(name) => Mount::Volume {
                    name,
                    target,
                    read_only,
                    labels: HashMap::new(),
                },
                None => Mount::Bind {
                    source: point.source?,
                    target,
                    read_only,
                },
            })
        };
        let mut mounts: Vec<_> = points.into_iter().filter_map(of_point).collect();
        mounts.sort_by_key(|mount| mount.target().len());
        Ok(mounts)
    }

    /// Takes from a machine half of its processes, its CPUs and the memory that it is not using,
    /// and returns that half.
    pub async fn halve_limits(&self, machine: &str) -> Result<Limits> {
        let inspected = self.docker.inspect_container(machine, None).await;
        let whole = inspected
            .with_action("inspect the machine")?
            .host_config
            .unwrap_or_default();
        let limited = |limit: Option<i64>| limit.filter(|limit| *limit > 0);
        let in_use = self.memory_in_use(machine).await;
        let half = Limits {
            processes: whole.pids_limit.unwrap_or_default() / 2,
            memory: limited(whole.memory).map(|memory| (memory - in_use) / 2),
            nano_cpus: limited(whole.nano_cpus).map(|cpus| cpus / 2),
        };
        let memory = whole
            .memory
            .zip(half.memory)
            .map(|(whole, given)| whole - given);
        let limits_swap = limited(whole.memory_swap).is_some();
        let update = ContainerUpdateBody {
            pids_limit: limited(Some(half.processes)),
            memory,
            memory_swap: if limits_swap { memory } else { None },
            nano_cpus: half.nano_cpus,
            ..ContainerUpdateBody::default()
        };
        self.docker
            .update_container(machine, update)
            .await
            .with_action("share the machine's limits")?;
        Ok(half)
    }

    /// Returns the bytes that the kernel could not take back from a container.
    async fn memory_in_use(&self, container: &str) -> i64 {
        let options = StatsOptionsBuilder::new()
            .stream(false)
            .one_shot(true)
            .build();
        let stats = self.docker.stats(container, Some(options)).next().await;
        let kinds = stats
            .and_then(|stats| stats.ok()?.memory_stats?.stats)
            .unwrap_or_default();
        let held: u64 = HELD_MEMORY.iter().filter_map(|kind| kinds.get(*kind)).sum();
        held.try_into().unwrap_or_default()
    }

    /// Removes the temporary volumes that a killed machine's sidecar has outlasted.
    pub async fn sweep_temporary_volumes(&self) -> Result<()> {
        let temporary = Role::Temporary.filter();
        for (name, age) in self.idle_volumes(&temporary).await? {
            if age > MIN_ABANDONED_VOLUME_AGE {
                self.remove_volume(&name).await?;
            }
        }
        Ok(())
    }
}
