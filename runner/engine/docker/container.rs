//! Starts, lists and removes containers.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use bollard::container::LogOutput;
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount as ApiMount,
    MountBindOptions, MountType, MountVolumeOptions,
};
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, CreateContainerOptionsBuilder, ListContainersOptionsBuilder,
    RemoveContainerOptionsBuilder, UploadToContainerOptionsBuilder, WaitContainerOptionsBuilder,
};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::StreamReader;

use super::{Container, DockerEngine, Doing, Error, Result, Running, Volume, filter, found};
use crate::base::{disk, secret};
use crate::engine::plan::{Confinement, Mount, Plan, Role, SHARED_MEMORY, label};
use crate::engine::{Engine, this_process};
use crate::link::{self, GUEST, Link, Transport};

/// The name of each of our containers starts with this. Labels alone do not tell: an image
/// committed from one of them hands its labels on to the user's own containers.
pub(super) const NAME_PREFIX: &str = "acp-runner-";
/// With this score the kernel kills a machine's guest before nearly any process of the host's.
/// The guest gives its own processes a higher one.
const OOM_SCORE: i64 = 500;
const OUR_DISK: &str = "/opt/acp-runner/disk";

impl DockerEngine {
    pub async fn start(&self, plan: &Plan) -> Result<Running> {
        // Podman drops the labels of a volume that it makes for a mount.
        for mount in plan.mounts.iter().filter(|_| self.is_podman) {
            if let Mount::Volume { name, labels, .. } = mount
                && !labels.is_empty()
            {
                self.create_volume(Volume {
                    name: name.clone(),
                    labels: labels.clone(),
                })
                .await?;
            }
        }
        match self.start_in_any_way(plan).await {
            // A kernel with no seccomp takes no profile, and needs none for `sudo`.
            Err(Error::Refused { reason, .. })
                if plan.confinement == Confinement::WithSudo && reason.contains("seccomp") =>
            {
                tracing::debug!("{reason}");
                let confinement = Confinement::Usual;
                self.start_in_any_way(&Plan {
                    confinement,
                    ..plan.clone()
                })
                .await
            }
            started => started,
        }
    }

    async fn start_in_any_way(&self, plan: &Plan) -> Result<Running> {
        let has_own_network = !matches!(plan.confinement, Confinement::Sidecar { .. });
        if let Some(hosts) = self.own_hosts().filter(|_| has_own_network) {
            match self.start_with(plan, Some(&hosts)).await {
                // An engine outside our own container, or in a snap, does not see the file.
                Err(error @ Error::Refused { .. }) => tracing::debug!("{error}"),
                started => return started,
            }
        }
        if let Some(plan) = self.guarding_our_disk(plan) {
            match self.start_with(&plan, None).await {
                // The virtual machine does not share the cache folder.
                Err(error @ Error::Refused { .. }) => tracing::debug!("{error}"),
                started => return started,
            }
        }
        self.start_with(plan, None)
            .await
            .map_err(|error| explain_mounts(error, plan))
    }

    /// The plan with an empty folder of ours mounted, by which the guest sees this computer's disk.
    ///
    /// A virtual machine's disk is a file that grows, and it may claim more room than we have.
    fn guarding_our_disk(&self, plan: &Plan) -> Option<Plan> {
        if !self.is_in_vm || self.is_remote() || plan.guarded_disks.is_empty() {
            return None;
        }
        let folder = self.cache.join("empty");
        disk::make_folder(&folder).ok()?;
        let source = folder.into_os_string().into_string().ok()?;
        let mut plan = plan.clone();
        plan.mounts.push(Mount::Bind {
            source,
            target: OUR_DISK.into(),
            read_only: true,
        });
        plan.guarded_disks
            .push([OUR_DISK.into(), "this computer's disk".into()]);
        Some(plan)
    }

    async fn start_with(&self, plan: &Plan, hosts: Option<&Mount>) -> Result<Running> {
        let memory = match plan.limits.memory {
            Some(limit) => Some(limit),
            None => self.default_memory_limit().await,
        };
        let mut body = body(plan, memory, hosts, self.is_remote());
        self.loosen(&mut body, &plan.confinement)?;
        let id = self.create(plan.name.as_deref(), body).await?;
        match self.attach_and_start(&id, plan).await {
            Ok(link) => Ok(Running {
                link,
                id,
                engine: Engine::Docker(self.clone()),
                grace: plan.grace,
            }),
            Err(error) => {
                let _ = self.remove(&id).await;
                Err(error)
            }
        }
    }

    pub(super) async fn create(
        &self,
        name: Option<&str>,
        mut body: ContainerCreateBody,
    ) -> Result<String> {
        let labels = body.labels.get_or_insert_default();
        labels.insert(label::OWNER.into(), this_process());
        let name = name.map_or_else(
            || {
                let purpose = labels
                    .get(label::RECORD)
                    .or(labels.get(label::ROLE))
                    .map_or("scratch", String::as_str);
                format!("{NAME_PREFIX}{purpose}-{}", secret::random_hex::<4>())
            },
            str::to_owned,
        );
        let options = CreateContainerOptionsBuilder::new().name(&name).build();
        Ok(self
            .docker
            .create_container(Some(options), body)
            .await
            .doing("create a machine")?
            .id)
    }

    async fn attach_and_start(&self, id: &str, plan: &Plan) -> Result<Link> {
        if !plan.overlay.is_empty() {
            self.upload(id, plan.overlay.clone()).await?;
        }
        if plan.is_image_kept {
            self.renew_guest(id).await?;
        }
        // Attached first: from here on, the runner's death closes the guest's stdin.
        let options = AttachContainerOptionsBuilder::new()
            .stdin(true)
            .stdout(true)
            .stderr(true)
            .stream(true)
            .build();
        let attached = self
            .docker
            .attach_container(id, Some(options))
            .await
            .doing("attach to the machine")?;
        let output = attached
            .output
            .map_err(io::Error::other)
            .map_ok(|output| match output {
                LogOutput::StdOut { message } => message,
                other => {
                    tracing::warn!("guest: {}", other.to_string().trim_end());
                    bytes::Bytes::new()
                }
            });
        let link = Link::new(
            Transport::new(StreamReader::new(output), attached.input),
            self.is_remote(),
        );
        link.guard_disks(&plan.guarded_disks);
        self.docker
            .start_container(id, None)
            .await
            .doing("start the machine")?;
        Ok(link)
    }

    /// Unpacks a tar archive over the container's root.
    pub(super) async fn upload(&self, id: &str, archive: Vec<u8>) -> Result<()> {
        let options = UploadToContainerOptionsBuilder::new().path("/").build();
        let archive = bollard::body_full(archive.into());
        self.docker
            .upload_to_container(id, Some(options), archive)
            .await
            .doing("copy files into the machine")
    }

    /// Kills and removes a container, and returns once it is gone.
    pub async fn remove(&self, id: &str) -> Result<()> {
        let options = RemoveContainerOptionsBuilder::new()
            .force(true)
            .v(true)
            .build();
        match found(
            self.docker
                .remove_container(id, Some(options))
                .await
                .doing("remove a machine"),
        ) {
            // The engine is already removing it.
            Err(error) if error.is_conflict() => {
                self.until_removed(id).await;
            }
            other => drop(other?),
        }
        Ok(())
    }

    /// Asks a machine's guest to end its processes, and removes it by force after `patience`.
    pub async fn stop(&self, id: &str, patience: Duration) -> Result<()> {
        let options = bollard::query_parameters::KillContainerOptionsBuilder::new()
            .signal("SIGTERM")
            .build();
        if self.docker.kill_container(id, Some(options)).await.is_ok() {
            let _ = tokio::time::timeout(patience, self.until_removed(id)).await;
        }
        self.remove(id).await
    }

    /// False if the engine did not say that it is gone.
    pub async fn until_removed(&self, id: &str) -> bool {
        let options = WaitContainerOptionsBuilder::new()
            .condition("removed")
            .build();
        matches!(
            self.docker.wait_container(id, Some(options)).next().await,
            Some(Ok(_))
        )
    }

    /// The running containers that carry `label`, given as `name` or `name=value`.
    pub async fn containers(&self, label: &str) -> Result<Vec<Container>> {
        self.list(false, &filter("label", label)).await
    }

    async fn list(
        &self,
        all: bool,
        filters: &HashMap<String, Vec<String>>,
    ) -> Result<Vec<Container>> {
        let options = ListContainersOptionsBuilder::new()
            .all(all)
            .filters(filters)
            .build();
        let listed = self
            .docker
            .list_containers(Some(options))
            .await
            .doing("list machines")?;
        let containers = listed.into_iter().map(|container| {
            let created = Duration::from_secs(container.created.unwrap_or_default().unsigned_abs());
            Container {
                id: container.id.unwrap_or_default(),
                name: container
                    .names
                    .unwrap_or_default()
                    .concat()
                    .trim_start_matches('/')
                    .to_owned(),
                labels: container.labels.unwrap_or_default(),
                age: (SystemTime::UNIX_EPOCH + created)
                    .elapsed()
                    .unwrap_or_default(),
            }
        });
        Ok(containers
            .filter(|container| container.name.starts_with(NAME_PREFIX))
            .collect())
    }

    /// Removes the containers of runners that were killed between creating and starting them,
    /// which the engine would keep for ever.
    pub async fn sweep(&self) -> Result<usize> {
        let mut abandoned = self.list(true, &filter("status", "created")).await?;
        abandoned.retain(Container::is_abandoned);
        for container in &abandoned {
            self.remove(&container.id).await?;
        }
        Ok(abandoned.len())
    }

    /// Removes the builders that killed runners left holding `volume`, started or not.
    pub async fn sweep_builders_of(&self, volume: &str) -> Result<()> {
        for holder in self.list(true, &filter("volume", volume)).await? {
            if holder.label(label::ROLE) == Role::Builder.name() && holder.is_abandoned() {
                self.remove(&holder.id).await?;
            }
        }
        Ok(())
    }
}

/// An engine in a virtual machine, or outside our own container, has only some of our folders.
fn explain_mounts(error: Error, plan: &Plan) -> Error {
    // As Docker, Docker Desktop and Podman say it.
    let words = [
        "bind source path does not exist",
        "is not shared from the host",
        "statfs",
    ];
    let Error::Refused { reason, .. } = &error else {
        return error;
    };
    let named = plan.mounts.iter().filter_map(|mount| match mount {
        Mount::Bind { source, .. } if reason.contains(source) => Some(source),
        _ => None,
    });
    match named.max_by_key(|source| source.len()) {
        Some(source)
            if words.iter().any(|it| reason.contains(it)) && Path::new(source).exists() =>
        {
            Error::Unshared(source.clone())
        }
        _ => error,
    }
}

fn body(
    plan: &Plan,
    memory: Option<i64>,
    hosts: Option<&Mount>,
    is_remote: bool,
) -> ContainerCreateBody {
    let lasting = plan.mounts.iter().chain(hosts).map(mount);
    let temporary = plan.temporary.iter().map(|folder| ApiMount {
        source: None,
        ..mount(&Mount::Volume {
            name: String::new(),
            target: folder.clone(),
            read_only: false,
            labels: Role::Temporary.labels(),
        })
    });
    let host_config = HostConfig {
        auto_remove: Some(true),
        network_mode: Some("none".into()),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        // The default driver would keep a copy of everything that crosses the link.
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        }),
        // The guest must be pid 1, whatever the engine's default.
        init: Some(false),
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
        user: Some(format!("{}:{}", plan.user.uid, plan.user.gid)),
        working_dir: Some("/".into()),
        hostname: Some("localhost".into()),
        network_disabled: hosts.map(|_| true),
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
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    }
}

pub(super) fn mount(mount: &Mount) -> ApiMount {
    let (typ, source, read_only) = match mount {
        Mount::Volume {
            name, read_only, ..
        } => (MountType::VOLUME, Some(name.clone()), *read_only),
        Mount::Bind {
            source, read_only, ..
        } => (MountType::BIND, Some(source.clone()), *read_only),
    };
    ApiMount {
        typ: Some(typ),
        source,
        target: Some(mount.target().to_owned()),
        read_only: Some(read_only),
        volume_options: match mount {
            // A new volume takes its owner from the image's folder, unless `no_copy` is set.
            Mount::Volume { labels, .. } => Some(MountVolumeOptions {
                labels: Some(labels.clone()),
                no_copy: Some(read_only),
                ..Default::default()
            }),
            Mount::Bind { .. } => None,
        },
        // A disk that is mounted below a read-only bind would be writable.
        bind_options: (typ == MountType::BIND && read_only).then(|| MountBindOptions {
            non_recursive: Some(true),
            ..Default::default()
        }),
        ..ApiMount::default()
    }
}
