//! Starts, lists and removes containers.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use bollard::container::LogOutput;
use bollard::models::{ContainerCreateBody, ContainerSummary};
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, CreateContainerOptionsBuilder, KillContainerOptionsBuilder,
    ListContainersOptionsBuilder, RemoveContainerOptionsBuilder, WaitContainerOptionsBuilder,
};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::StreamReader;

use super::{
    Container, DockerEngine, Error, Result, Running, Volume, WithAction, body, filter, found,
};
use crate::base::disk;
use crate::engine::Engine;
use crate::engine::objects::{NAME_PREFIX, label_with_maker, purpose_of, random_name};
use crate::engine::plan::{Confinement, Mount, Plan, Role, label};
use crate::link::{Link, Transport};

/// How Docker, Docker Desktop and Podman say that they do not see a mount's source.
const UNSHARED_PHRASES: [&str; 3] = [
    "bind source path does not exist",
    "is not shared from the host",
    "statfs",
];
/// Where a machine mounts the empty folder through which it sees this computer's disk.
const OUR_DISK: &str = "/opt/acp-runner/disk";

impl DockerEngine {
    /// Creates a container, attaches to it and starts it.
    pub async fn start(&self, plan: &Plan) -> Result<Running> {
        // Podman drops the labels of a volume that it makes for a mount.
        if self.is_podman {
            self.create_labelled_volumes(plan).await?;
        }
        match self.start_with_optional_mounts(plan).await {
            // A kernel with no seccomp takes no profile, and needs none for `sudo`.
            Err(Error::Refused { reason, .. })
                if plan.confinement == Confinement::WithSudo && reason.contains("seccomp") =>
            {
                tracing::debug!("{reason}");
                let without_profile = Plan {
                    confinement: Confinement::Usual,
                    ..plan.clone()
                };
                self.start_with_optional_mounts(&without_profile).await
            }
            started => started,
        }
    }

    async fn create_labelled_volumes(&self, plan: &Plan) -> Result<()> {
        for mount in &plan.mounts {
            if let Mount::Volume { name, labels, .. } = mount
                && !labels.is_empty()
            {
                let volume = Volume {
                    name: name.clone(),
                    labels: labels.clone(),
                };
                self.create_volume(volume).await?;
            }
        }
        Ok(())
    }

    /// Starts with the mount of ours that helps on this engine, or without it if that is refused.
    async fn start_with_optional_mounts(&self, plan: &Plan) -> Result<Running> {
        let has_own_network = !matches!(plan.confinement, Confinement::Sidecar { .. });
        if let Some(hosts) = self.own_hosts()
            && has_own_network
        {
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

    /// Adds to the plan a mount by which the guest sees this computer's disk, if it needs one.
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
        let mut body = body::machine(plan, memory, hosts, self.is_remote());
        self.loosen(&mut body, &plan.confinement)?;
        let id = self.create(plan.name.as_deref(), body).await?;
        let linked = self.attach_and_start(&id, plan).await;
        Running::finish_start(Engine::Docker(self.clone()), id, plan, linked).await
    }

    /// Creates a container, and returns its id. A name is made up if none is given.
    pub(super) async fn create(
        &self,
        name: Option<&str>,
        mut body: ContainerCreateBody,
    ) -> Result<String> {
        let labels = body.labels.get_or_insert_default();
        label_with_maker(labels);
        let name = match name {
            Some(name) => name.to_owned(),
            None => random_name(purpose_of(labels).unwrap_or("scratch")),
        };
        let options = CreateContainerOptionsBuilder::new().name(&name).build();
        let created = self.docker.create_container(Some(options), body).await;
        Ok(created.with_action("create a machine")?.id)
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
            .with_action("attach to the machine")?;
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
            .with_action("start the machine")?;
        Ok(link)
    }

    /// Creates a container, gives its id to `work`, and removes it afterwards.
    pub(super) async fn with_container<T, F>(
        &self,
        body: ContainerCreateBody,
        work: impl FnOnce(String) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let id = self.create(None, body).await?;
        let result = work(id.clone()).await;
        self.remove(&id).await?;
        result
    }

    /// Kills and removes a container, and returns once it is gone.
    pub async fn remove(&self, id: &str) -> Result<()> {
        let options = RemoveContainerOptionsBuilder::new()
            .force(true)
            .v(true)
            .build();
        let removed = self.docker.remove_container(id, Some(options)).await;
        match found(removed.with_action("remove a machine")) {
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
        let options = KillContainerOptionsBuilder::new().signal("SIGTERM").build();
        if self.docker.kill_container(id, Some(options)).await.is_ok() {
            let _ = tokio::time::timeout(patience, self.until_removed(id)).await;
        }
        self.remove(id).await
    }

    /// Waits until a container is gone. Returns false if the engine did not say so.
    pub async fn until_removed(&self, id: &str) -> bool {
        let options = WaitContainerOptionsBuilder::new()
            .condition("removed")
            .build();
        let answer = self.docker.wait_container(id, Some(options)).next().await;
        matches!(answer, Some(Ok(_)))
    }

    /// Lists the running containers that carry `label`, given as `name` or `name=value`.
    pub async fn containers(&self, label: &str) -> Result<Vec<Container>> {
        self.list(false, &filter("label", label)).await
    }

    /// Lists our containers that pass the filters. With `all`, they need not be running.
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
            .with_action("list machines")?;
        Ok(listed
            .into_iter()
            .map(describe)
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

/// Turns a refusal into [`Error::Unshared`] if the engine does not see a path that is there.
///
/// An engine in a virtual machine, or outside our own container, has only some of our folders.
fn explain_mounts(error: Error, plan: &Plan) -> Error {
    let Error::Refused { reason, .. } = &error else {
        return error;
    };
    if !UNSHARED_PHRASES
        .iter()
        .any(|phrase| reason.contains(phrase))
    {
        return error;
    }
    let named = plan.mounts.iter().filter_map(|mount| match mount {
        Mount::Bind { source, .. } if reason.contains(source) => Some(source),
        _ => None,
    });
    match named.max_by_key(|source| source.len()) {
        Some(source) if Path::new(source).exists() => Error::Unshared(source.clone()),
        _ => error,
    }
}

fn describe(summary: ContainerSummary) -> Container {
    let names = summary.names.unwrap_or_default().concat();
    let seconds = summary.created.unwrap_or_default().unsigned_abs();
    let created = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    Container {
        id: summary.id.unwrap_or_default(),
        name: names.trim_start_matches('/').to_owned(),
        labels: summary.labels.unwrap_or_default(),
        age: created.elapsed().unwrap_or_default(),
    }
}
