//! What is known of a connection to an inspected host.

use std::sync::Arc;

use super::{Egress, Pass};
use crate::base::host::Destination;
use crate::network::http::Refusal;

/// One connection of a machine's.
#[derive(Clone)]
pub struct Visit {
    pub egress: Arc<Egress>,
    pub destination: Destination,
    /// Whether the machine wrote the host in lower case, with no final dot.
    pub is_spelled_plainly: bool,
    /// With none, only some addresses are open, and each request is admitted by itself.
    pub pass: Option<Result<Pass, Refusal>>,
    pub is_tls: bool,
}
