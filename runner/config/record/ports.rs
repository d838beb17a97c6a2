//! The ports that a machine shares with the host.

use serde::{Deserialize, Serialize};

use super::format::MachineBlock;
use super::values::Published;

/// Ports to bridge: those of the host's that the machine reaches, and the machine's to publish.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ports {
    pub reached: Vec<u16>,
    pub published: Vec<Published>,
}

impl Ports {
    pub(super) fn of(block: &MachineBlock) -> Self {
        Self {
            reached: block
                .ports
                .iter()
                .flatten()
                .map(|port| port.get())
                .collect(),
            published: block.publish.clone().unwrap_or_default(),
        }
    }

    /// Joins two sets of ports. Where both publish on one port of the host's, `self` wins.
    #[must_use]
    pub fn over(mut self, under: Self) -> Self {
        self.reached.extend(under.reached);
        self.reached.sort_unstable();
        self.reached.dedup();
        self.published.extend(under.published);
        self.published.sort_by_key(|port| port.host);
        self.published.dedup_by_key(|port| port.host);
        self
    }
}
