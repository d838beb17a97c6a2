//! End-to-end tests of the built command, on a real engine. `./x test` prepares what they need.
//!
//! Those marked `#[ignore]` are heavy, and run with `./x test --full`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod attachments;
mod autohand;
mod bad_input;
mod broker;
mod chat;
mod check;
mod comfort;
mod copies;
mod editor_files;
mod egress;
mod engines;
mod everyday;
mod faults;
mod folder_settings;
mod folders;
mod forge;
mod gate;
mod git;
mod guides;
mod hidden;
mod inspected;
mod install;
mod join;
mod keep;
mod kubernetes;
mod limits;
mod linux;
mod live;
mod login;
mod machine;
mod mcp;
mod modes;
mod own_setup;
mod parts;
mod real_agents;
mod real_work;
mod records;
mod refusals;
mod released;
mod run;
mod seeds;
mod serve;
mod setup;
#[allow(dead_code, unused_imports, reason = "each test uses a part of it")]
mod support;
mod toolchains;
mod tui;
mod untrusted;
