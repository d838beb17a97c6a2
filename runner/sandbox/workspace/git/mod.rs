//! Git for a machine: a git directory of its own, which follows the person's repository.
//!
//! The host runs no git. It reads the repository's files, and all else is done by git in a machine.

mod baseline;
mod command;
mod config;
mod follow;
pub mod index;
pub mod index_file;
pub mod objects;
mod pack;
mod reach;
pub mod refs;
mod reftable;
mod repository;
pub mod settings;
mod snapshot;

pub use baseline::Baseline;
pub use command::Git;
pub use config::Config;
pub use follow::{BASE_INDEX, follow};
pub use pack::Pack;
pub use reach::{Held, Roots};
pub use repository::Repository;
pub use snapshot::{SETTINGS, Snapshot, View, index_stamp};
