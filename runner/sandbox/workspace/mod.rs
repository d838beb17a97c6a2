//! Private copies and snapshots.

pub mod copy;
pub mod git;
pub mod snapshots;
