//! What answers a machine's loopback ports on the host.

pub mod broker;
pub mod egress;
mod http;
mod log;
mod mask;
pub mod mcp;
pub mod ports;
mod rule;
mod upstream;

pub use log::HostLog;
pub use rule::{Network, may_ask};
pub use upstream::Upstreams;
