//! Follows the ports at which a machine's programs listen.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use super::{GUEST, Link, Process, command};

/// A helper in the machine that reports each change to its listening ports.
pub struct Listeners {
    link: Link,
    reporter: Process,
}

impl Listeners {
    /// Starts the helper. It looks once in each `interval`, and passes over the programs that are
    /// in the folders `ignored`.
    pub async fn start(link: &Link, interval: Duration, ignored: &[String]) -> io::Result<Self> {
        let millis = interval.as_millis().to_string();
        let argv = [GUEST, "listeners", &millis]
            .into_iter()
            .chain(ignored.iter().map(String::as_str));
        Ok(Self {
            reporter: link.spawn(&command(argv)).await?,
            link: link.clone(),
        })
    }

    /// Waits for a change, and returns the ports. Those of the link's own bridges are left out.
    pub async fn next(&self) -> io::Result<BTreeSet<u16>> {
        let line = self.reporter.next_line().await?;
        let ports = line.split(' ').filter_map(|word| word.parse().ok());
        Ok(ports.filter(|port| !self.link.listens_at(*port)).collect())
    }
}
