//! Pushes, fetches over SSH and `gh`, which the host carries out for a machine.

mod access;
mod fetch;
mod gh;
mod jobs;
mod push;
mod remote_helper;

pub use access::Forge;
pub use fetch::fetch;
pub use gh::gh;
pub use remote_helper::{is_pushed_directly, remote_helper};
