//! Named volumes.

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListVolumesOptionsBuilder, RemoveVolumeOptions};

use super::{DockerEngine, Doing, Result, Volume, filter, found};

impl DockerEngine {
    /// The volumes that carry `label`, given as `name` or `name=value`.
    pub async fn volumes(&self, label: &str) -> Result<Vec<Volume>> {
        let options = ListVolumesOptionsBuilder::new()
            .filters(&filter("label", label))
            .build();
        let listed = self
            .docker
            .list_volumes(Some(options))
            .await
            .doing("list volumes")?;
        let volumes = listed.volumes.into_iter().flatten();
        Ok(volumes
            .map(|volume| Volume {
                name: volume.name,
                labels: volume.labels,
            })
            .collect())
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
            .doing("create a volume")
            .map(drop)
    }

    /// False if a container is using the volume, which then stays.
    pub async fn remove_volume(&self, name: &str) -> Result<bool> {
        let removed = self
            .docker
            .remove_volume(name, None::<RemoveVolumeOptions>)
            .await;
        match found(removed.doing(format!("remove volume {name}"))) {
            Err(error) if error.is_conflict() => Ok(false),
            other => other.map(|_| true),
        }
    }
}
