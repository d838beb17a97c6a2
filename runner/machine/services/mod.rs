//! What makes a machine ordinary Linux: `sudo`, a system that lasts, Docker, ports and pushes.
//!
//! Nothing here costs a machine anything until it is used.

mod caller;
mod context;
mod docker;
mod forge;
mod namespace;
mod ports;
mod sidecar;
mod system;

use std::sync::Arc;

use caller::Caller;
pub(super) use context::MachineContext;
use docker::Docker;
use forge::Forge;
pub use namespace::try_sudo;
pub use ports::Ports;
pub use sidecar::try_sidecar;
use system::System;

use crate::base::failure::{Context, Failure, Result};
use crate::base::task::Task;
use crate::link::services::{
    FOR_DIRECT_PUSH, FOR_DOCKER, FOR_FETCH, FOR_FETCH_BY_QUESTION, FOR_GH, FOR_KEEPING, FOR_PUSH,
    FOR_SUDO,
};
use crate::link::{Listener, Stream};

/// The services of one machine.
pub struct Services {
    pub system: Arc<System>,
    pub docker: Arc<Docker>,
    pub ports: Arc<Ports>,
    _requests: Task,
}

impl Services {
    /// Serves the `requests` of the machine's programs until this is dropped.
    pub(super) async fn open(machine: MachineContext, requests: Listener) -> Result<Self> {
        let machine = Arc::new(machine);
        let system = Arc::new(System::new(machine.clone()));
        let docker = Arc::new(Docker::new(machine.clone()));
        if docker.is_on() && machine.has_session {
            docker
                .open_socket()
                .await
                .context(|| "cannot open Docker's socket in the machine")?;
        }
        let router = Router {
            system: system.clone(),
            docker: docker.clone(),
            forge: Arc::new(Forge::new(machine.clone())),
        };
        Ok(Self {
            system,
            docker,
            ports: Arc::new(Ports::new(machine)),
            _requests: requests.serve(move |stream| Box::pin(router.clone().answer(stream))),
        })
    }

    /// Keeps what is to last, and ends what would otherwise outlive the machine by a moment.
    pub(super) async fn close(&self) {
        tokio::join!(self.system.keep_if_changed(), self.docker.stop());
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        // The watcher has the machine's link, which would keep the machine alive.
        self.ports.stop();
    }
}

/// Passes each request of a machine's programs to its service.
#[derive(Clone)]
struct Router {
    system: Arc<System>,
    docker: Arc<Docker>,
    forge: Arc<Forge>,
}

impl Router {
    async fn answer(self, stream: Stream) {
        if let Ok((mut caller, words)) = Caller::accept(stream).await {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let outcome = self.serve(&words, &mut caller).await;
            caller.exit(outcome).await;
        }
    }

    /// Carries out one request, and returns the caller's exit code.
    async fn serve(&self, words: &[&str], caller: &mut Caller) -> Result<u8> {
        let forge = &self.forge;
        match *words {
            [FOR_SUDO] => {
                if let Some(remark) = self.system.open_namespace().await? {
                    caller.remark(&remark).await;
                }
                Ok(0)
            }
            [FOR_KEEPING] => {
                self.system.keep().await;
                Ok(0)
            }
            [FOR_DOCKER] => {
                self.docker.start().await?;
                Ok(0)
            }
            [FOR_PUSH, directory, git_directory, remote, address] => {
                let helper =
                    forge::remote_helper(forge, caller, directory, git_directory, remote, address);
                Box::pin(helper).await
            }
            [FOR_DIRECT_PUSH, address] => {
                let is_direct = forge::is_pushed_directly(forge, address);
                // As for `test`, 0 means yes.
                Ok(u8::from(!is_direct))
            }
            [
                name @ (FOR_FETCH | FOR_FETCH_BY_QUESTION),
                directory,
                address,
            ] => {
                let may_ask = name == FOR_FETCH_BY_QUESTION;
                Box::pin(forge::fetch(forge, caller, directory, address, may_ask)).await
            }
            [FOR_GH, directory, ref arguments @ ..] => {
                Box::pin(forge::gh(forge, caller, directory, arguments)).await
            }
            _ => Err(Failure::new("there is no such request")),
        }
    }
}
