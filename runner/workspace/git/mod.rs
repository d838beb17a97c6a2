//! Git for a machine: a git directory of its own, which follows the person's repository.
//!
//! The runner reads the repository's files itself. Nearly all else is done by git in a machine.

mod baseline;
pub mod branch;
mod carried;
mod command;
mod committed;
mod config;
mod deliver;
mod follow;
pub mod index;
pub mod index_file;
pub mod lfs;
mod modules;
pub mod objects;
pub mod operation;
mod pack;
mod partial;
pub mod programs;
mod reach;
pub mod ref_files;
pub mod refs;
mod reftable;
mod repository;
mod scratch;
mod send;
pub mod settings;
mod snapshot;
mod staging;
mod state;
mod subfolder;
mod submodules;
#[cfg(test)]
mod testing;
pub mod transfer;
mod varint;

pub use baseline::Baseline;
pub use carried::{Carried, HOST_REF};
pub use command::Git;
pub use committed::{Committed, committed};
pub use config::{Config, ConfigEntry};
pub use deliver::deliver;
pub use follow::{BASE_INDEX, follow};
pub use modules::{Module, Modules};
pub use pack::Pack;
pub use reach::{Held, Roots};
pub use repository::Repository;
pub use scratch::Scratch;
pub use send::send_lacking;
pub use snapshot::{SETTINGS, Snapshot, View};
pub use staging::Staging;
pub use state::{GitState, can_be_undone};
pub use submodules::Submodules;
