//! Lets the person's browser reach the loopback ports that a sign-in opens.
//!
//! Which port an OAuth flow calls back to is known only once it listens.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::base::failure::{Context, Result};
use crate::base::task::{self, Task};
use crate::link::{Link, Listeners};
use crate::network::ports;

/// How often the machine's ports are listed. It is well under the time that a browser takes to come
/// back.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How many ports are tried at most. A sign-in opens one port for each attempt.
const MAX_PORTS: usize = 16;

/// Publishes each port that opens from now on, until the task is dropped.
pub async fn bridge(link: Link) -> Result<Task> {
    let listeners = Listeners::start(&link, POLL_INTERVAL, &[]).await;
    let listeners = listeners.context(|| "cannot watch the machine's ports")?;
    Ok(task::spawn(async move {
        let mut known = BTreeSet::new();
        let mut published = Vec::new();
        while let Ok(ports) = listeners.next().await {
            for port in ports {
                let is_allowed = port >= ports::FIRST_UNPRIVILEGED && known.len() < MAX_PORTS;
                if !is_allowed || !known.insert(port) {
                    continue;
                }
                match ports::listen(port).await {
                    Ok(listener) => published.push(ports::publish(link.clone(), listener, port)),
                    Err(error) => {
                        tracing::warn!("a browser cannot reach the sign-in's port {port}: {error}");
                    }
                }
            }
        }
        // The ports stay published for as long as the task lives.
        std::future::pending::<()>().await;
    }))
}
