//! What is in use, for `prune`.

use std::collections::HashMap;
use std::time::Duration;

use bollard::query_parameters::ListVolumesOptionsBuilder;

use super::{DockerEngine, Doing, Result, filter};

impl DockerEngine {
    /// The volumes with `label` that no container mounts, each with its age, give or take the
    /// engine's time zone.
    pub async fn idle_volumes(&self, label: &str) -> Result<HashMap<String, Duration>> {
        let mut filters = filter("label", label);
        filters.extend(filter("dangling", "true"));
        let options = ListVolumesOptionsBuilder::new().filters(&filters).build();
        let listed = self
            .docker
            .list_volumes(Some(options))
            .await
            .doing("list volumes")?;
        let age = |created: &str| {
            let local = created.get(.."2000-01-01T00:00:00".len())?;
            humantime::parse_rfc3339_weak(local).ok()?.elapsed().ok()
        };
        let volumes = listed.volumes.into_iter().flatten();
        Ok(volumes
            .map(|volume| {
                (
                    volume.name,
                    volume
                        .created_at
                        .and_then(|at| age(&at))
                        .unwrap_or_default(),
                )
            })
            .collect())
    }

    /// The tag that this runner's image of the guest has.
    pub fn guest_tag(&self) -> String {
        format!("acp-runner/guest:{}", self.guest_digest())
    }
}
