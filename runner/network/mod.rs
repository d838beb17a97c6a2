//! What answers a machine's loopback ports on the host.

pub mod broker;
pub mod egress;
mod http;
mod log;
mod mask;
pub mod mcp;
mod model_calls;
pub mod ports;
mod rule;
mod upstream;

pub use log::HostLog;
pub use rule::{Network, may_ask};
pub use upstream::Upstreams;
