//! A plan as a pod and its claims. Pure functions.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{MANAGED_BY_LABEL, MANAGER};
use crate::config::record::KubernetesSettings;
use crate::engine::plan::{Limits, Mount, Plan, SHARED_MEMORY, label};
use crate::link::GUEST;

/// A claim's annotations name its volume, and an image with a guest that can read it.
pub const VOLUME: &str = "acp-runner.volume";
pub const IMAGE: &str = "acp-runner.image";

const MAX_LABEL_LENGTH: usize = 63;
const NANOS_PER_MILLI: i64 = 1_000_000;

/// Makes a name that Kubernetes allows. Each of ours ends in a digest, which keeps them apart.
pub fn name_for(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

/// Describes an object. All our labels become annotations, and a few become labels too.
fn metadata(name: &str, annotations: &HashMap<String, String>) -> Value {
    let mut labels = Map::new();
    labels.insert(MANAGED_BY_LABEL.into(), MANAGER.into());
    for name in [label::ROLE, label::RECORD, label::HOME] {
        if let Some(value) = annotations.get(name)
            && is_label_value(value)
        {
            labels.insert(name.into(), json!(value));
        }
    }
    json!({ "name": name_for(name), "labels": labels, "annotations": annotations })
}

fn is_label_value(value: &str) -> bool {
    value.len() <= MAX_LABEL_LENGTH && value.ends_with(|last: char| last.is_ascii_alphanumeric())
}

/// Describes the claim that stands for the volume `name`.
pub fn claim(
    name: &str,
    labels: &HashMap<String, String>,
    image: &str,
    settings: &KubernetesSettings,
) -> Value {
    let mut annotations = labels.clone();
    annotations.extend([(VOLUME.into(), name.into()), (IMAGE.into(), image.into())]);
    json!({
        "metadata": metadata(name, &annotations),
        "spec": {
            "accessModes": [settings.access_mode],
            "storageClassName": settings.storage_class,
            "resources": { "requests": { "storage": settings.volume_size } },
        },
    })
}

/// Describes a pod's volumes, and its container's mounts of them.
fn volumes_and_mounts(plan: &Plan, scratch: &[String]) -> (Vec<Value>, Vec<Value>) {
    let mut volumes = Vec::new();
    let mut mounts = Vec::new();
    for mount in &plan.mounts {
        if let Mount::Volume {
            name,
            target,
            read_only,
            ..
        } = mount
        {
            let key = format!("v{}", volumes.len());
            volumes.push(
                json!({ "name": key, "persistentVolumeClaim": { "claimName": name_for(name) } }),
            );
            // The top of a disk has `lost+found`, which a copy would take for the agent's work.
            mounts.push(json!({
                "name": key,
                "mountPath": target,
                "subPath": "data",
                "readOnly": read_only,
            }));
        }
    }
    for folder in scratch {
        let key = format!("v{}", volumes.len());
        volumes.push(json!({ "name": key, "emptyDir": {} }));
        mounts.push(json!({ "name": key, "mountPath": folder }));
    }
    let shared = json!({ "medium": "Memory", "sizeLimit": SHARED_MEMORY.to_string() });
    volumes.push(json!({ "name": "shm", "emptyDir": shared }));
    mounts.push(json!({ "name": "shm", "mountPath": "/dev/shm" }));
    (volumes, mounts)
}

fn resource_limits(limits: Limits) -> Map<String, Value> {
    let mut described = Map::new();
    if let Some(bytes) = limits.memory {
        described.insert("memory".into(), bytes.to_string().into());
    }
    if let Some(nanos) = limits.nano_cpus {
        let millis = (nanos / NANOS_PER_MILLI).max(1);
        described.insert("cpu".into(), format!("{millis}m").into());
    }
    described
}

/// Describes a machine's pod.
///
/// `scratch` are folders to make writable, empty at first. `arguments` are the guest's.
pub fn pod(name: &str, plan: &Plan, scratch: &[String], arguments: &[String]) -> Value {
    let (volumes, mounts) = volumes_and_mounts(plan, scratch);
    let limits = resource_limits(plan.limits);
    let metadata = metadata(name, &plan.labels);
    // A claim can often be mounted on only one node, and a record's machines share theirs.
    let mut siblings = metadata["labels"].as_object().cloned().unwrap_or_default();
    siblings.shift_remove(label::ROLE);
    let near_siblings = json!({
        "weight": 100,
        "podAffinityTerm": {
            "labelSelector": { "matchLabels": siblings },
            "topologyKey": "kubernetes.io/hostname",
        },
    });
    json!({
        "metadata": metadata,
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "dnsPolicy": "Default",
            "runtimeClassName": plan.runtime,
            "terminationGracePeriodSeconds": plan.grace.as_secs() + 1,
            "affinity": {
                "podAffinity": {
                    "preferredDuringSchedulingIgnoredDuringExecution": [near_siblings],
                },
            },
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": plan.user.uid,
                "runAsGroup": plan.user.gid,
                "fsGroup": plan.user.gid,
                // Otherwise each start would touch every file, and a copy's would all seem changed.
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": { "type": "RuntimeDefault" },
            },
            "volumes": volumes,
            "containers": [{
                "name": "machine",
                "image": plan.image,
                "imagePullPolicy": "IfNotPresent",
                "command": [GUEST],
                "args": arguments,
                "workingDir": "/",
                "volumeMounts": mounts,
                "resources": { "limits": limits },
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": { "drop": ["ALL"] },
                },
            }],
        },
    })
}
