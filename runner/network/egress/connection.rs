//! What is known of a connection to an inspected host.

use std::sync::Arc;

use super::{Admission, Egress};
use crate::base::host::Destination;
use crate::network::http::Refusal;

/// One connection of a machine's, on which each request is judged.
#[derive(Clone)]
pub struct InspectedConnection {
    pub egress: Arc<Egress>,
    pub destination: Destination,
    /// Whether the machine wrote the host in lower case, with no final dot.
    pub is_spelled_plainly: bool,
    /// What the machine may do there. With none, only some addresses are open, and each request is
    /// admitted by itself.
    pub admission: Option<Result<Admission, Refusal>>,
    pub is_tls: bool,
}
