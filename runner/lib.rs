//! Runs any coding agent that speaks the Agent Client Protocol in a container that sees one folder
//! and reaches only the hosts it was given.
//!
//! The product is the `acp-runner` command. The library's one interface is [`Host`], for a program
//! that embeds an Agent Host Protocol host.

mod base;
#[doc(hidden)]
pub mod cli;
mod config;
mod engine;
mod folders;
mod forge;
mod fronts;
mod gate;
mod link;
mod machine;
mod network;
mod part;
mod session;
mod toolchain;
mod upkeep;
mod volumes;
mod workspace;

pub use fronts::ahp::{Agent, Builder, Error, Host};
#[cfg(fuzzing)]
pub use {gate::invariants::check as check_gate, link::invariants::check as check_link};
