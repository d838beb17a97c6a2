//! Runs any coding agent that speaks the Agent Client Protocol in a container that sees one folder
//! and reaches only the hosts it was given.
//!
//! The product is the `acp-runner` command. The library's one interface is [`Host`], for a program
//! that embeds an Agent Host Protocol host.

mod ahp;
mod archive;
mod autohand;
mod bridges;
mod chat;
mod check;
#[doc(hidden)]
pub mod cli;
mod client;
mod digest;
mod disk;
mod document;
mod engine;
mod failure;
mod gate;
mod grants;
mod home;
mod host;
mod link;
mod lock;
mod login;
mod machine;
mod net;
mod part;
mod plan;
mod progress;
mod prune;
mod record;
mod secret;
mod setup;
mod task;
mod terminal;
mod text;
mod vault;
mod workspace;

pub use ahp::{Agent, Builder, Error, Host};
#[cfg(fuzzing)]
pub use {gate::invariants::check as check_gate, link::invariants::check as check_link};
