//! Named volumes.

use std::collections::HashMap;
use std::time::Duration;

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListVolumesOptionsBuilder, RemoveVolumeOptions};

use super::{DockerEngine, Result, Volume, WithAction, filter, found};
use crate::engine::objects::require_known_formats;

impl DockerEngine {
    /// Lists the volumes that carry `label`, given as `name` or `name=value`.
    ///
    /// Fails if one of this home's has a later format.
    pub async fn volumes(&self, label: &str) -> Result<Vec<Volume>> {
        let mut volumes = Vec::new();
        for listed in self.list_volumes(&filter("label", label)).await? {
            volumes.push(Volume {
                name: listed.name,
                labels: listed.labels,
            });
        }
        require_known_formats(&volumes, &self.owner)?;
        Ok(volumes)
    }

    /// Lists the volumes that carry `label` and that no container mounts, each with its age.
    pub async fn idle_volumes(&self, label: &str) -> Result<HashMap<String, Duration>> {
        let mut filters = filter("label", label);
        filters.extend(filter("dangling", "true"));
        let mut ages = HashMap::new();
        for listed in self.list_volumes(&filters).await? {
            let age = listed.created_at.as_deref().and_then(time_since);
            ages.insert(listed.name, age.unwrap_or_default());
        }
        Ok(ages)
    }

    async fn list_volumes(
        &self,
        filters: &HashMap<String, Vec<String>>,
    ) -> Result<Vec<bollard::models::Volume>> {
        let options = ListVolumesOptionsBuilder::new().filters(filters).build();
        let listed = self.docker.list_volumes(Some(options)).await;
        Ok(listed
            .with_action("list volumes")?
            .volumes
            .unwrap_or_default())
    }

    pub async fn create_volume(&self, volume: Volume) -> Result<()> {
        let request = VolumeCreateRequest {
            name: Some(volume.name),
            labels: Some(volume.labels),
            ..Default::default()
        };
        self.docker
            .create_volume(request)
            .await
            .with_action("create a volume")
            .map(drop)
    }

    /// Removes a volume. Returns false if a container is using it, in which case it stays.
    pub async fn remove_volume(&self, name: &str) -> Result<bool> {
        let removed = self
            .docker
            .remove_volume(name, None::<RemoveVolumeOptions>)
            .await;
        match found(removed.with_action(format!("remove volume {name}"))) {
            Err(error) if error.is_conflict() => Ok(false),
            other => other.map(|_| true),
        }
    }
}

/// Returns the time since a timestamp of the engine's, give or take the engine's time zone.
fn time_since(timestamp: &str) -> Option<Duration> {
    let without_zone = timestamp.get(.."2000-01-01T00:00:00".len())?;
    let time = humantime::parse_rfc3339_weak(without_zone).ok()?;
    time.elapsed().ok()
}
