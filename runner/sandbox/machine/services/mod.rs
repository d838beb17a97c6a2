//! What makes a machine ordinary Linux: `sudo`, a system that lasts, Docker and ports.
//!
//! Nothing here costs a machine anything until it is used.

mod docker;
mod namespace;
mod ports;
mod setting;
mod sidecar;
mod system;

use std::sync::Arc;

use docker::Docker;
pub use namespace::try_sudo;
pub use ports::Ports;
pub(super) use setting::Setting;
pub use sidecar::try_sidecar;
use system::System;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::base::failure::{Context, Failure, Result};
use crate::base::task::Task;
use crate::link::services::{FOR_DOCKER, FOR_KEEPING, FOR_SUDO, GRANTED};
use crate::link::{Listener, Stream};

/// No request's name is longer.
const MAX_REQUEST: u64 = 64;

pub struct Services {
    pub system: Arc<System>,
    pub docker: Arc<Docker>,
    pub ports: Arc<Ports>,
    _requests: Task,
}

impl Services {
    /// Serves the `requests` of the machine's programs until this is dropped.
    pub(super) async fn open(setting: Setting, requests: Listener) -> Result<Self> {
        let setting = Arc::new(setting);
        let system = Arc::new(System::new(setting.clone()));
        let docker = Arc::new(Docker::new(setting.clone()));
        if docker.is_on() && setting.has_session {
            docker
                .open_socket()
                .await
                .context(|| "cannot open Docker's socket in the machine")?;
        }
        let served = (system.clone(), docker.clone());
        Ok(Self {
            system,
            docker,
            ports: Arc::new(Ports::new(setting)),
            _requests: requests.serve(move |caller| Box::pin(answer(served.clone(), caller))),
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

async fn answer((system, docker): (Arc<System>, Arc<Docker>), mut caller: Stream) {
    let mut name = String::new();
    let _ = BufReader::new((&mut caller).take(MAX_REQUEST))
        .read_line(&mut name)
        .await;
    let outcome = match name.trim() {
        FOR_SUDO => system.open_namespace().await,
        FOR_KEEPING => {
            system.keep().await;
            Ok(None)
        }
        FOR_DOCKER => docker.start().await.map(|()| None),
        _ => Err(Failure::new("there is no such request")),
    };
    let reply = match outcome {
        Ok(remark) => {
            let line = remark.map(|remark| format!("acp-runner: {remark}\n"));
            [line.unwrap_or_default().as_bytes(), &[GRANTED]].concat()
        }
        Err(failure) => format!("acp-runner: {}\n", failure.report()).into(),
    };
    let _ = caller.write_all(&reply).await;
    let _ = caller.shutdown().await;
}
