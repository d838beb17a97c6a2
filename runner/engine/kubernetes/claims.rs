//! Volumes as persistent volume claims.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{DeleteParams, PostParams};

use super::{Cluster, Result, age_of, call, carries, found, labels_of, ours, pods, spec};
use crate::engine::Volume;
use crate::engine::objects::require_known_formats;
use crate::engine::plan::{Mount, Plan};

impl Cluster {
    /// Creates a claim for each of the plan's volumes that has none.
    pub(super) async fn create_claims(&self, plan: &Plan) -> Result<()> {
        for mount in &plan.mounts {
            let Mount::Volume { name, labels, .. } = mount else {
                continue;
            };
            let claim =
                serde_json::from_value(spec::claim(name, labels, &plan.image, &self.settings));
            let claim = claim.expect("it has the shape of a claim");
            let params = PostParams::default();
            match call("create a volume claim", self.claims.create(&params, &claim)).await {
                Err(error) if error.is_conflict() => {}
                created => drop(created?),
            }
        }
        Ok(())
    }

    /// Lists the volumes that carry `label` and are not being removed, each with its age.
    async fn listed_claims(&self, label: &str) -> Result<Vec<(Volume, Duration)>> {
        let listed = call("list volume claims", self.claims.list(&ours())).await?;
        let volume = |claim: PersistentVolumeClaim| {
            let labels = labels_of(&claim.metadata);
            let is_wanted = claim.metadata.deletion_timestamp.is_none() && carries(&labels, label);
            if !is_wanted {
                return None;
            }
            let name = labels.get(spec::VOLUME)?.clone();
            Some((Volume { name, labels }, age_of(&claim.metadata)))
        };
        Ok(listed.into_iter().filter_map(volume).collect())
    }

    /// Lists the volumes that carry `label`. Fails if one of this home's has a later format.
    pub async fn volumes(&self, label: &str) -> Result<Vec<Volume>> {
        let listed = self.listed_claims(label).await?;
        let volumes: Vec<_> = listed.into_iter().map(|(volume, _)| volume).collect();
        require_known_formats(&volumes, &self.owner)?;
        Ok(volumes)
    }

    /// Returns the image that the volume was made with.
    pub async fn image_of(&self, volume: &str) -> Result<String> {
        let claim = call(
            "read a volume claim",
            self.claims.get(&spec::name_for(volume)),
        )
        .await?;
        Ok(labels_of(&claim.metadata)
            .remove(spec::IMAGE)
            .unwrap_or_default())
    }

    /// Lists the names of the claims of every pod that has not ended.
    async fn mounted_claims(&self) -> Result<Vec<String>> {
        let live = self
            .listed_pods()
            .await?
            .into_iter()
            .filter(|pod| !pods::has_ended(pod));
        let volumes = live.filter_map(|pod| pod.spec?.volumes).flatten();
        Ok(volumes
            .filter_map(|volume| Some(volume.persistent_volume_claim?.claim_name))
            .collect())
    }

    /// Lists the volumes that carry `label` and that no pod mounts, each with its age.
    pub async fn idle_volumes(&self, label: &str) -> Result<HashMap<String, Duration>> {
        let (listed, mounted) = tokio::try_join!(self.listed_claims(label), self.mounted_claims())?;
        let named = listed.into_iter().map(|(volume, age)| (volume.name, age));
        Ok(named
            .filter(|(name, _)| !mounted.contains(&spec::name_for(name)))
            .collect())
    }

    /// Removes a volume. Returns false if a pod is using it, in which case it stays.
    pub async fn remove_volume(&self, name: &str) -> Result<bool> {
        let name = spec::name_for(name);
        if self.mounted_claims().await?.contains(&name) {
            return Ok(false);
        }
        // A pod that has ended would keep it from going.
        self.sweep().await?;
        let params = DeleteParams::default();
        found(call("remove a volume claim", self.claims.delete(&name, &params)).await)?;
        Ok(true)
    }
}
