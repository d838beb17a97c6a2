//! Machines as pods. Only this folder knows `kube`.
//!
//! A pod's first process writes nothing, since the cluster would keep it as a log. The link runs
//! over an exec stream instead, which `guest join` passes to that process.

mod claims;
mod isolation;
mod overlay;
mod pods;
mod spec;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim, Pod};
use kube::api::{Api, ListParams, ObjectMeta};
use kube::client::UpgradeConnectionError::ProtocolSwitch;
use kube::config::KubeConfigOptions;

use super::error::found;
use super::plan::User;
use super::{Error, Owner, Result};
use crate::base::home::Home;
use crate::base::net;
use crate::config::record::KubernetesSettings;

/// Who agents run as in a pod. The `restricted` standard has no root, and a pod's files never meet
/// the caller's.
pub const POD_USER: User = User {
    uid: 1000,
    gid: 1000,
};
/// The label that all our pods and claims have, and its value.
const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
const MANAGER: &str = "acp-runner";
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection to one namespace of a Kubernetes cluster.
#[derive(Clone)]
pub struct Cluster {
    pods: Api<Pod>,
    claims: Api<PersistentVolumeClaim>,
    events: Api<Event>,
    settings: Arc<KubernetesSettings>,
    cache: PathBuf,
    /// The server and the namespace.
    pub address: String,
    pub owner: Owner,
}

impl Cluster {
    pub async fn connect(
        home: &Home,
        settings: KubernetesSettings,
    ) -> crate::base::failure::Result<Self> {
        net::choose_cryptography();
        let config = match &settings.context {
            Some(context) => {
                let options = KubeConfigOptions {
                    context: Some(context.clone()),
                    ..Default::default()
                };
                kube::Config::from_kubeconfig(&options)
                    .await
                    .map_err(Into::into)
            }
            None => kube::Config::infer().await.map_err(Into::into),
        };
        let config = config.map_err(Error::NoCluster)?;
        let namespace = settings
            .namespace
            .clone()
            .unwrap_or_else(|| config.default_namespace.clone());
        let address = format!("{}, namespace {namespace}", config.cluster_url);
        let client =
            kube::Client::try_from(config).map_err(|error| Error::NoCluster(error.into()))?;
        Ok(Self {
            pods: Api::namespaced(client.clone(), &namespace),
            claims: Api::namespaced(client.clone(), &namespace),
            events: Api::namespaced(client, &namespace),
            settings: settings.into(),
            cache: home.cache.clone(),
            address,
            owner: Owner::on_cluster(home)?,
        })
    }
}

/// Gives a request its time limit, and its failure the cluster's own words.
async fn call<T>(action: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let action = action.to_owned();
    match tokio::time::timeout(CALL_TIMEOUT, Box::pin(request)).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(Error::Cluster {
            action,
            status: status.code,
            reason: status.message,
        }),
        // A refused upgrade comes with no words of the cluster's.
        Ok(Err(kube::Error::UpgradeConnection(ProtocolSwitch(status)))) if status == 403 => {
            Err(Error::Cluster {
                action,
                status: 403,
                reason: "it is forbidden".into(),
            })
        }
        Ok(Err(other)) => Err(Error::Lost {
            action,
            source: other.into(),
        }),
        Err(late) => Err(Error::Lost {
            action,
            source: late.into(),
        }),
    }
}

/// Returns the parameters that list only what runners have made.
fn ours() -> ListParams {
    ListParams::default().labels(&format!("{MANAGED_BY_LABEL}={MANAGER}"))
}

/// Returns our labels, which are kept as annotations since a label cannot hold a path.
fn labels_of(meta: &ObjectMeta) -> HashMap<String, String> {
    meta.annotations.clone().into_iter().flatten().collect()
}

/// Returns whether `labels` has `label`, which is given as `name` or `name=value`.
fn carries(labels: &HashMap<String, String>, label: &str) -> bool {
    match label.split_once('=') {
        Some((name, value)) => labels.get(name).is_some_and(|found| found == value),
        None => labels.contains_key(label),
    }
}

fn age_of(meta: &ObjectMeta) -> Duration {
    let created = meta
        .creation_timestamp
        .as_ref()
        .map_or(0, |time| time.0.as_second());
    (SystemTime::UNIX_EPOCH + Duration::from_secs(created.unsigned_abs()))
        .elapsed()
        .unwrap_or_default()
}
