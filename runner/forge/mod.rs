//! The person's remotes: pushes with their own git, and requests to their own `gh`.
//!
//! Their credentials are used here, on the host, and go nowhere else. This code knows no engine.

mod address;
pub mod gh;
mod outgoing;
mod program;
mod push;
mod remote;
pub mod report;

pub use address::SshAddress;
pub use outgoing::{Advertised, Outgoing, Pushed};
pub use program::Printed;
pub use push::{Force, Kind, Plan, Planned, Update};
pub use remote::{Remote, Remotes};
