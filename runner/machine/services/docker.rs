//! Docker in one machine: whether it is on, its socket, and its sidecar.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell};

use super::context::MachineContext;
use super::sidecar::Sidecar;
use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::DOCKER_SET;
use crate::base::task::{self, Task};
use crate::config::answers::Permit;
use crate::config::toolchain::Wanted;
use crate::engine::plan::Limits;
use crate::link::{self, GUEST};

/// Docker in one machine. Its sidecar starts at the first use.
pub struct Docker {
    machine: Arc<MachineContext>,
    socket: OnceCell<Task>,
    /// The part of the machine's limits that the sidecar has.
    limits: OnceCell<Limits>,
    /// The sidecar, with the task that ends it when the machine does.
    sidecar: Mutex<Option<(Sidecar, Task)>>,
}

impl Docker {
    pub(super) fn new(machine: Arc<MachineContext>) -> Self {
        Self {
            machine,
            socket: OnceCell::new(),
            limits: OnceCell::new(),
            sidecar: Mutex::default(),
        }
    }

    /// Returns whether Docker was turned on by a flag, the record or the person's answer.
    pub fn is_on(&self) -> bool {
        let MachineContext {
            launcher,
            folders,
            person,
            ..
        } = &*self.machine;
        launcher.has_docker()
            || (folders.trusted && person.has_agreed_to(&Permit::Docker))
            || self.socket.initialized()
    }

    /// Opens Docker's socket in the machine, for the clients that run no `docker` command.
    pub(super) async fn open_socket(&self) -> io::Result<()> {
        let open = async || {
            let command = link::command([GUEST, "docker-socket"]);
            let mut relay = self.machine.link.spawn(&command).await?;
            relay.next_line().await?;
            io::Result::Ok(task::spawn(async move {
                // Its complaints are the host's own, which the person has been told.
                let _ = tokio::io::copy(&mut relay.stderr, &mut tokio::io::sink()).await;
                drop(relay);
            }))
        };
        self.socket.get_or_try_init(open).await.map(drop)
    }

    /// Starts Docker if the person allows it, and returns once a daemon answers at the socket.
    pub(super) async fn start(&self) -> Result<()> {
        let MachineContext {
            folders, person, ..
        } = &*self.machine;
        self.machine.engine_for("Docker")?;
        let is_allowed = self.is_on()
            || (folders.trusted && person.agrees_to(Permit::Docker).await == Some(true));
        if !is_allowed {
            person.tell("The machine has called for Docker, which is off. `--docker` turns it on.");
            return Err(Failure::new("Docker is off in this machine")
                .with_hint("the person can turn it on by starting with `--docker`"));
        }
        let started = Box::pin(self.start_sidecar()).await;
        started.inspect_err(|failure| person.tell_failure(failure))
    }

    /// Starts the sidecar unless one is running.
    async fn start_sidecar(&self) -> Result<()> {
        let machine = &self.machine;
        let engine = machine.engine_for("Docker")?;
        let mut current = self.sidecar.lock().await;
        if let Some((ended, _)) = current.take_if(|(sidecar, _)| sidecar.has_ended()) {
            machine
                .person
                .tell("Docker's daemon had ended, with its containers, and starts again.");
            ended.running.stop().await;
        }
        if current.is_some() {
            return Ok(());
        }

        let toolchains = machine.toolchains.as_ref().ok_or_else(|| {
            Failure::new("Docker is one of the tools, and those are turned off")
                .with_hint("leave out `--no-tools`")
        })?;
        let set = toolchains.add(&Wanted::usual("docker")).await?;
        let limits = *self
            .limits
            .get_or_try_init(|| engine.halve_limits(&machine.container))
            .await?;
        let (sidecar, _) = tokio::join!(
            Sidecar::start(machine, &set, limits),
            engine.sweep_temporary_volumes()
        );
        let sidecar = sidecar?;
        let tie = self.tie_to_machine(&sidecar);
        *current = Some((sidecar, tie));

        let connected = self.connect_clients(&set).await;
        connected.context(|| "cannot give the machine Docker's socket")
    }

    /// Reports the sidecar's kills to the person, and returns a task that ends it with the machine.
    fn tie_to_machine(&self, sidecar: &Sidecar) -> Task {
        let machines_link = self.machine.link.clone();
        let sidecars_link = sidecar.running.link.clone();
        let person = self.machine.person.clone();
        sidecars_link.on_memory_kill(move |words| {
            person.tell(&format!("In Docker's half of the machine: {words}"))
        });
        task::spawn(async move {
            machines_link.closed().await;
            sidecars_link.close();
        })
    }

    /// Gives the machine Docker's socket, and the clients of the set at `set`.
    async fn connect_clients(&self, set: &str) -> io::Result<()> {
        self.open_socket().await?;
        let mut files = self.machine.link.files().await?;
        files.symlink(Path::new(DOCKER_SET), Path::new(set)).await?;
        files.flush().await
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
