//! A plan as a pod and its claims. Pure functions.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::MANAGED_BY;
use crate::config::record::KubernetesSettings;
use crate::engine::plan::{Mount, Plan, SHARED_MEMORY, label};
use crate::link::GUEST;

/// A claim's annotations name its volume, and an image with a guest that can read it.
pub const VOLUME: &str = "acp-runner.volume";
pub const IMAGE: &str = "acp-runner.image";

/// Makes a name that Kubernetes allows. Each of ours ends in a digest, which keeps them apart.
pub fn name_for(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

fn metadata(name: &str, annotations: &HashMap<String, String>) -> Value {
    let is_label =
        |value: &str| value.len() < 64 && value.ends_with(|c: char| c.is_ascii_alphanumeric());
    let mut labels = Map::from_iter([(MANAGED_BY.0.to_owned(), MANAGED_BY.1.into())]);
    for name in [label::ROLE, label::RECORD, label::HOME] {
        labels.extend(
            annotations
                .get(name)
                .filter(|it| is_label(it))
                .map(|it| (name.into(), json!(it))),
        );
    }
    json!({ "name": name_for(name), "labels": labels, "annotations": annotations })
}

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

/// `scratch` are folders to make writable, empty at first. `arguments` are the guest's.
pub fn pod(name: &str, plan: &Plan, scratch: &[String], arguments: &[String]) -> Value {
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
    let mut limits = Map::new();
    limits.extend(
        plan.limits
            .memory
            .map(|bytes| ("memory".into(), bytes.to_string().into())),
    );
    limits.extend(plan.limits.nano_cpus.map(|nanos| {
        (
            "cpu".into(),
            format!("{}m", (nanos / 1_000_000).max(1)).into(),
        )
    }));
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
