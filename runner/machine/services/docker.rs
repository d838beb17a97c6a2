//! Docker in one machine: whether it is on, its socket, and its sidecar.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell};

use super::setting::Setting;
use super::sidecar::Sidecar;
use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::DOCKER_SET;
use crate::base::task::{self, Task};
use crate::config::answers::Permit;
use crate::config::toolchain::Wanted;
use crate::engine::plan::Limits;
use crate::link::{self, GUEST};

pub struct Docker {
    setting: Arc<Setting>,
    socket: OnceCell<Task>,
    /// The part of the machine's limits that the sidecar has.
    limits: OnceCell<Limits>,
    /// The sidecar, with the task that ends it when the machine does.
    sidecar: Mutex<Option<(Sidecar, Task)>>,
}

impl Docker {
    pub(super) fn new(setting: Arc<Setting>) -> Self {
        Self {
            setting,
            socket: OnceCell::new(),
            limits: OnceCell::new(),
            sidecar: Mutex::default(),
        }
    }

    pub fn is_on(&self) -> bool {
        let Setting {
            launcher,
            folders,
            person,
            ..
        } = &*self.setting;
        launcher.has_docker()
            || folders.trusted && person.has_agreed_to(&Permit::Docker)
            || self.socket.initialized()
    }

    /// Opens Docker's socket in the machine, for the clients that run no `docker` command.
    pub(super) async fn open_socket(&self) -> io::Result<()> {
        let open = async || {
            let mut relay = self
                .setting
                .link
                .spawn(&link::command([GUEST, "docker-socket"]))
                .await?;
            relay.next_line().await?;
            io::Result::Ok(task::spawn(async move {
                // Its complaints are the host's own, which the person has heard.
                let _ = tokio::io::copy(&mut relay.stderr, &mut tokio::io::sink()).await;
                drop(relay);
            }))
        };
        self.socket.get_or_try_init(open).await.map(drop)
    }

    /// Returns once a daemon answers at the socket.
    pub(super) async fn start(&self) -> Result<()> {
        let Setting {
            folders, person, ..
        } = &*self.setting;
        self.setting.engine_for("Docker")?;
        let is_allowed =
            self.is_on() || folders.trusted && person.agrees_to(Permit::Docker).await == Some(true);
        if !is_allowed {
            person.tell("The machine has called for Docker, which is off. `--docker` turns it on.");
            return Err(Failure::new("Docker is off in this machine")
                .with_hint("the person can turn it on by starting with `--docker`"));
        }
        let started = Box::pin(self.start_sidecar()).await;
        started.inspect_err(|failure| person.tell_failure(failure))
    }

    async fn start_sidecar(&self) -> Result<()> {
        let setting = &self.setting;
        let engine = setting.engine_for("Docker")?;
        let mut current = self.sidecar.lock().await;
        if let Some((ended, _)) = current.take_if(|(sidecar, _)| sidecar.has_ended()) {
            setting
                .person
                .tell("Docker's daemon had ended, with its containers, and starts again.");
            ended.running.stop().await;
        }
        if current.is_some() {
            return Ok(());
        }
        let toolchains = setting.toolchains.as_ref().ok_or_else(|| {
            Failure::new("Docker is one of the tools, and those are turned off")
                .with_hint("leave out `--no-tools`")
        })?;
        let set = toolchains.add(&Wanted::usual("docker")).await?;
        let limits = *self
            .limits
            .get_or_try_init(|| engine.halve_limits(&setting.container))
            .await?;
        let (sidecar, _) = tokio::join!(
            Sidecar::start(setting, &set, limits),
            engine.sweep_temporary_volumes()
        );
        let sidecar = sidecar?;
        let machine = setting.link.clone();
        let own = sidecar.running.link.clone();
        let person = setting.person.clone();
        own.tell_of_kills(move |words| {
            person.tell(&format!("In Docker's half of the machine: {words}"))
        });
        let tie = task::spawn(async move {
            machine.closed().await;
            own.close();
        });
        *current = Some((sidecar, tie));
        let connect = async {
            self.open_socket().await?;
            let mut files = setting.link.files().await?;
            files
                .symlink(Path::new(DOCKER_SET), Path::new(&set))
                .await?;
            files.flush().await
        };
        connect
            .await
            .context(|| "cannot give the machine Docker's socket")
    }

    pub(super) async fn stop(&self) {
        // A start that is under way ends with the machine's link.
        let current = self
            .sidecar
            .try_lock()
            .ok()
            .and_then(|mut current| current.take());
        if let Some((sidecar, _)) = current {
            sidecar.running.stop().await;
        }
    }
}
