//! A plan as the body of Docker's request to create a container. Pure functions.

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount as ApiMount,
    MountBindOptions, MountType, MountVolumeOptions,
};

use crate::engine::plan::{Mount, Plan, Role, SHARED_MEMORY};
use crate::link::{self, GUEST};

/// With this score the kernel kills a machine's guest before nearly any process of the host's.
/// The guest gives its own processes a higher one.
const OOM_SCORE: i64 = 500;

/// Describes a machine. With `hosts` mounted as its `/etc/hosts`, no network is set up for it.
pub fn machine(
    plan: &Plan,
    memory: Option<i64>,
    hosts: Option<&Mount>,
    is_remote: bool,
) -> ContainerCreateBody {
    let lasting = plan.mounts.iter().chain(hosts).map(mount);
    let temporary = plan.temporary.iter().map(|folder| temporary_mount(folder));
    let host_config = HostConfig {
        security_opt: Some(vec!["no-new-privileges".into()]),
        pids_limit: Some(plan.limits.processes),
        shm_size: Some(SHARED_MEMORY),
        memory,
        memory_swap: memory,
        oom_score_adj: Some(OOM_SCORE),
        nano_cpus: plan.limits.nano_cpus,
        runtime: plan.runtime.clone(),
        mounts: Some(lasting.chain(temporary).collect()),
        ..HostConfig::default()
    };
    ContainerCreateBody {
        image: Some(plan.image.clone()),
        entrypoint: Some(vec![GUEST.into()]),
        cmd: Some(link::guest_arguments("init", plan.grace, is_remote)),
        user: Some(plan.user.to_string()),
        working_dir: Some("/".into()),
        hostname: Some("localhost".into()),
        network_disabled: hosts.is_some().then_some(true),
        labels: Some(plan.labels.clone()),
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        tty: Some(false),
        stop_signal: Some("SIGTERM".into()),
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".into()]),
            ..HealthConfig::default()
        }),
        host_config: Some(isolated(host_config)),
        ..ContainerCreateBody::default()
    }
}

/// Describes a container that is never started, through which an image's files are reached.
pub fn idle(image: &str, mounts: &[Mount]) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.to_owned()),
        entrypoint: Some(vec![GUEST.into()]),
        labels: Some(Role::Builder.labels()),
        host_config: Some(HostConfig {
            network_mode: Some("none".into()),
            mounts: Some(mounts.iter().map(mount).collect()),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    }
}

/// Adds the settings of every container in which the guest runs.
pub fn isolated(host: HostConfig) -> HostConfig {
    HostConfig {
        auto_remove: Some(true),
        network_mode: Some("none".into()),
        cap_drop: Some(vec!["ALL".into()]),
        // The default driver would keep a copy of everything that crosses the link.
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        }),
        // The guest must be pid 1, whatever the engine's default.
        init: Some(false),
        ..host
    }
}

/// Describes a mount in the API's terms.
pub fn mount(mount: &Mount) -> ApiMount {
    let mut described = ApiMount {
        target: Some(mount.target().to_owned()),
        ..ApiMount::default()
    };
    match mount {
        Mount::Volume {
            name,
            read_only,
            labels,
            ..
        } => {
            described.typ = Some(MountType::VOLUME);
            described.source = Some(name.clone());
            described.read_only = Some(*read_only);
            // A new volume takes its owner from the image's folder, unless `no_copy` is set.
            described.volume_options = Some(MountVolumeOptions {
                labels: Some(labels.clone()),
                no_copy: Some(*read_only),
                ..Default::default()
            });
        }
        Mount::Bind {
            source, read_only, ..
        } => {
            described.typ = Some(MountType::BIND);
            described.source = Some(source.clone());
            described.read_only = Some(*read_only);
            // A disk that is mounted below a read-only bind would be writable.
            if *read_only {
                described.bind_options = Some(MountBindOptions {
                    non_recursive: Some(true),
                    ..Default::default()
                });
            }
        }
    }
    described
}

/// Describes an anonymous volume, which ends with its container.
fn temporary_mount(folder: &str) -> ApiMount {
    let volume = Mount::Volume {
        name: String::new(),
        target: folder.to_owned(),
        read_only: false,
        labels: Role::Temporary.labels(),
    };
    ApiMount {
        source: None,
        ..mount(&volume)
    }
}
