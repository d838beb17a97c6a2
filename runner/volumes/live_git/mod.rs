//! Git in a live workspace: a git directory in the volume for each of the person's work trees.
//!
//! `exchange` keeps each in step with the person's. The agent's work comes back as a pack and a
//! list of moves, which a git that has nothing of the agent's takes in.

mod agent_state;
mod bring_back;
mod exchange;
mod git_dir;
mod hooks;
mod host_git;
mod lfs;
mod outer_checkout;
mod ref_moves;
mod stash;
pub mod upgrade;

pub use bring_back::Exchanged;
pub use git_dir::{Delivered, GitDir, Identity, borrowed_mounts, identity};
pub use hooks::Need;
pub use host_git::HostGit;
pub use lfs::fetch_lfs;
