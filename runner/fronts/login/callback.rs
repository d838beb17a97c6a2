//! Lets the person's browser reach the loopback ports that a sign-in opens.
//!
//! Which port an OAuth flow calls back to is known only once it listens, so the machine's table
//! of sockets is watched.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::time::Duration;

use crate::base::failure::{Context, Result};
use crate::base::task::{self, Task};
use crate::link::{Files, Link};
use crate::sandbox::bridges::ports;

/// Well under the time that a browser takes to come back.
const INTERVAL: Duration = Duration::from_millis(100);
/// A sign-in opens one port for each attempt.
const MAX_PORTS: usize = 16;
/// A machine must not stand in for one of the host's own services.
const LOWEST_PORT: u16 = 1024;
const MAX_TABLE: u64 = 4 << 20;
/// The state of a listening socket.
const LISTEN: &str = "0A";

/// Publishes each port that opens from now on, until the task is dropped.
pub async fn bridge(link: Link) -> Result<Task> {
    let look = async {
        let mut files = link.files().await?;
        // These are the runner's own bridges, which must not be offered back to the host.
        let known = listening(&mut files).await?;
        io::Result::Ok((files, known))
    };
    let (mut files, mut known) = look.await.context(|| "cannot watch the machine's ports")?;
    Ok(task::spawn(async move {
        let mut published = Vec::new();
        while let Ok(ports) = listening(&mut files).await {
            for port in ports {
                if port >= LOWEST_PORT && published.len() < MAX_PORTS && known.insert(port) {
                    let bridge = ports::publish(link.clone(), port, port).await;
                    if let Err(error) = &bridge {
                        tracing::warn!("a browser cannot reach the sign-in's port {port}: {error}");
                    }
                    published.push(bridge);
                }
            }
            tokio::time::sleep(INTERVAL).await;
        }
        std::future::pending::<()>().await;
    }))
}

async fn listening(files: &mut Files) -> io::Result<BTreeSet<u16>> {
    let mut ports = BTreeSet::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let table = files
            .read(Path::new(table), MAX_TABLE)
            .await?
            .unwrap_or_default();
        ports.extend(
            String::from_utf8_lossy(&table)
                .lines()
                .filter_map(listening_port),
        );
    }
    Ok(ports)
}

fn listening_port(row: &str) -> Option<u16> {
    match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTEN, ..] => u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok(),
        _ => None,
    }
}
