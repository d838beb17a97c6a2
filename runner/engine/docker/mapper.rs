//! The containers that make a machine's user namespace, and map its ids.
//!
//! They may do more than a machine, so each holds the guest and nothing else, and ends at once.

use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::AttachContainerOptionsBuilder;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use super::{DockerEngine, Error, Result, WithAction, body};
use crate::engine::plan::{Confinement, IdMap, Mount, Role, User};
use crate::link::GUEST;
use crate::link::services::LENT;

impl DockerEngine {
    /// Maps the namespace of process `pid` in `machine`.
    ///
    /// `lent` are mounts of the machine's that root owns, outer ones first. Its namespace's root
    /// becomes the owner of the volumes among them.
    pub async fn map_ids(&self, machine: &str, pid: u32, ids: IdMap, lent: &[Mount]) -> Result<()> {
        let mut capabilities = vec!["SETUID", "SETGID"];
        let mut options = vec!["no-new-privileges"];
        if ids.root == User::ROOT {
            capabilities.push("SETFCAP");
        }
        if !lent.is_empty() {
            capabilities.extend(["SYS_ADMIN", "SYS_CHROOT"]);
            options.extend(["seccomp=unconfined", "apparmor=unconfined"]);
        }
        let numbers = [pid, ids.root.uid, ids.root.gid, ids.first_other];
        let mut arguments = vec!["map-ids".to_owned()];
        arguments.extend(numbers.map(|number| number.to_string()));
        arguments.extend(lent.iter().map(|mount| match mount {
            Mount::Volume { target, .. } => format!("+{target}"),
            Mount::Bind { target, .. } => target.clone(),
        }));
        let numbered = lent.iter().enumerate();
        let mounts =
            numbered.map(|(number, mount)| mount.clone().with_target(format!("{LENT}/{number}")));
        let host = HostConfig {
            pid_mode: Some(format!("container:{machine}")),
            cap_add: Some(capabilities.into_iter().map(Into::into).collect()),
            security_opt: Some(options.into_iter().map(Into::into).collect()),
            mounts: Some(mounts.map(|mount| body::mount(&mount)).collect()),
            ..HostConfig::default()
        };
        match self.run_guest(arguments, host).await?.trim() {
            "" => Ok(()),
            complaint => Err(Error::Unmapped(complaint.to_owned())),
        }
    }

    /// Makes a user namespace for a machine whose `AppArmor` profile forbids that, as the engine's
    /// own does under `AppArmor` 4. `enter` is given the id of a process in it, which then ends.
    /// There is no result if the machine has no profile.
    pub async fn lend_namespace<T>(
        &self,
        machine: &str,
        enter: impl AsyncFnOnce(&str) -> T,
    ) -> Result<Option<T>> {
        let inspected = self.docker.inspect_container(machine, None).await;
        let profile = inspected
            .with_action("inspect a machine")?
            .app_armor_profile;
        let Some(profile) = profile.filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let host = HostConfig {
            pid_mode: Some(format!("container:{machine}")),
            security_opt: Some(vec![
                "no-new-privileges".into(),
                "apparmor=unconfined".into(),
            ]),
            ..HostConfig::default()
        };
        let mut body = self
            .guest_alone(vec!["make-namespace".into(), profile], host)
            .await?;
        body.user = Some(self.user.to_string());
        self.loosen(&mut body, &Confinement::WithSudo)?;
        self.with_container(body, async |id| {
            let line = self
                .start_attached(&id)
                .await?
                .next()
                .await
                .unwrap_or_default();
            match line.trim() {
                pid if pid.parse::<u32>().is_ok() => Ok(Some(enter(pid).await)),
                complaint => Err(Error::Unmapped(complaint.to_owned())),
            }
        })
        .await
    }

    /// Returns whether containers have every id. They do unless the engine is in a user namespace.
    pub(super) async fn has_every_id(&self) -> Result<bool> {
        let map = self
            .run_guest(vec!["own-ids".into()], HostConfig::default())
            .await?;
        Ok(map.split_whitespace().eq(["0", "0", &u32::MAX.to_string()]))
    }

    /// Runs the guest alone in a container, and returns all that it printed.
    async fn run_guest(&self, arguments: Vec<String>, host: HostConfig) -> Result<String> {
        let body = self.guest_alone(arguments, host).await?;
        self.with_container(body, async |id| {
            Ok(self.start_attached(&id).await?.collect().await)
        })
        .await
    }

    /// Describes a container that runs the guest with these arguments, and has nothing else.
    async fn guest_alone(
        &self,
        arguments: Vec<String>,
        host: HostConfig,
    ) -> Result<ContainerCreateBody> {
        Ok(ContainerCreateBody {
            image: Some(self.guest_image().await?),
            entrypoint: Some(vec![GUEST.into()]),
            cmd: Some(arguments),
            labels: Some(Role::Builder.labels()),
            network_disabled: Some(self.own_hosts().is_some()),
            host_config: Some(body::isolated(host)),
            ..ContainerCreateBody::default()
        })
    }

    /// Starts a container, and returns what it prints.
    async fn start_attached(&self, id: &str) -> Result<BoxStream<'static, String>> {
        let options = AttachContainerOptionsBuilder::new()
            .stdout(true)
            .stderr(true)
            .stream(true);
        let attached = self
            .docker
            .attach_container(id, Some(options.build()))
            .await;
        let output = attached.with_action("attach to a helper")?.output;
        self.docker
            .start_container(id, None)
            .await
            .with_action("start a helper")?;
        Ok(output
            .map(|piece| piece.map(|piece| piece.to_string()).unwrap_or_default())
            .boxed())
    }
}
