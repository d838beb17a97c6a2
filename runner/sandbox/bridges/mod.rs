//! What answers a machine's loopback ports on the host.

pub mod broker;
pub mod egress;
mod http;
pub mod mcp;
pub mod ports;
