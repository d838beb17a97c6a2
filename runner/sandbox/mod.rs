//! Machines: how one is planned, built, started, reached and given a folder.
//!
//! `guest` is a program of its own, which `build.rs` compiles.

pub mod archive;
pub mod bridges;
pub mod bundle;
pub mod engine;
pub mod folders;
pub mod join;
pub mod layout;
pub mod live_git;
pub mod machine;
pub mod part;
pub mod plan;
pub mod prune;
pub mod toolchain;
pub mod workspaces;
