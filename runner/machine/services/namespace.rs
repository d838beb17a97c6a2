//! Gives a running container a user namespace, whose root is the container's own user.

use std::io;
use std::path::Path;

use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::RUN;
use crate::engine::DockerEngine;
use crate::engine::archive::READABLE;
use crate::engine::plan::{Confinement, IdMap, Mount, Plan, Role};
use crate::link::services::NAMESPACE;
use crate::link::{self, GUEST, Link, Namespaces, Process, Spawn};
use crate::part::base;

/// A user namespace in a container. It lasts until this is dropped, or its last process ends.
pub struct Namespace {
    holder: Process,
}

impl Namespace {
    /// Makes a namespace, maps its ids, and writes the file by which programs find it.
    ///
    /// See [`DockerEngine::map_ids`] for `lent`.
    pub async fn open(
        engine: &DockerEngine,
        container: &str,
        link: &Link,
        ids: IdMap,
        lent: &[Mount],
    ) -> Result<Self> {
        let (holder, described) = Box::pin(start_holder(engine, container, link)).await?;
        let pid = described.split(' ').next().unwrap_or_default().parse();
        let pid = pid.context(|| "the machine has not named its user namespace")?;
        engine.map_ids(container, pid, ids, lent).await?;
        let announce = async {
            let mut files = link.files().await?;
            files
                .write(Path::new(NAMESPACE), READABLE, described.as_bytes())
                .await?;
            files.flush().await
        };
        announce
            .await
            .context(|| format!("cannot write {NAMESPACE}"))?;
        Ok(Self { holder })
    }

    pub fn has_ended(&self) -> bool {
        futures_util::FutureExt::now_or_never(self.holder.exit.wait()).is_some()
    }
}

/// Returns a process in a new namespace, with the line in which it says who it is.
async fn start_holder(
    engine: &DockerEngine,
    container: &str,
    link: &Link,
) -> Result<(Process, String)> {
    let start = async |command: Spawn| {
        let holder = link.spawn(&command).await?;
        let described = holder.next_line().await?;
        io::Result::Ok((holder, described))
    };
    let making = Spawn {
        namespaces: Namespaces::NewUser,
        ..link::command([GUEST, "hold-namespace"])
    };
    let started = match start(making).await {
        Err(refusal) => {
            let enter =
                async |pid: &str| start(link::command([GUEST, "hold-namespace", pid])).await;
            engine
                .lend_namespace(container, enter)
                .await?
                .unwrap_or(Err(refusal))
        }
        started => started,
    };
    started.map_err(|error| {
        Failure::new(format!(
            "the engine's kernel gives a machine no user namespace: {error}"
        ))
        .with_hint(
            "there, `sysctl user.max_user_namespaces` must be above 0, and \
                 `kernel.unprivileged_userns_clone` must not be 0",
        )
    })
}

/// Checks that machines on this engine can have `sudo`. The base image must be there.
pub async fn try_sudo(engine: &DockerEngine) -> Result<()> {
    let image = engine.prepare(&base::tag(), engine.user, &[RUN]).await?;
    let plan = Plan {
        confinement: Confinement::WithSudo,
        ..Plan::new(Role::Builder, image, engine.user)
    };
    let machine = engine.start(&plan).await?;
    let ids = IdMap::with_root(engine.user);
    let opened = Namespace::open(engine, &machine.id, &machine.link, ids, &[]).await;
    machine.stop().await;
    opened.map(drop)
}
