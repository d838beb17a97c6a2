//! Lets the person's browser reach the loopback ports that a sign-in opens.
//!
//! Which port an OAuth flow calls back to is known only once it listens.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::base::failure::{Context, Result};
use crate::base::task::{self, Task};
use crate::link::{Link, Listeners};
use crate::network::ports;

/// Well under the time that a browser takes to come back.
const INTERVAL: Duration = Duration::from_millis(50);
/// A sign-in opens one port for each attempt.
const MAX_PORTS: usize = 16;

/// Publishes each port that opens from now on, until the task is dropped.
pub async fn bridge(link: Link) -> Result<Task> {
    let listeners = Listeners::start(&link, INTERVAL, &[]).await;
    let listeners = listeners.context(|| "cannot watch the machine's ports")?;
    Ok(task::spawn(async move {
        let mut known = BTreeSet::new();
        let mut published = Vec::new();
        while let Ok(ports) = listeners.next().await {
            for port in ports {
                if port >= ports::FIRST_UNPRIVILEGED
                    && published.len() < MAX_PORTS
                    && known.insert(port)
                {
                    let listener = ports::listen(port).await;
                    let bridge =
                        listener.map(|listener| ports::publish(link.clone(), listener, port));
                    if let Err(error) = &bridge {
                        tracing::warn!("a browser cannot reach the sign-in's port {port}: {error}");
                    }
                    published.push(bridge);
                }
            }
        }
        std::future::pending::<()>().await;
    }))
}
