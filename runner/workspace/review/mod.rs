//! Changes as a person sees them: against their own base, with flags, conflicts, hunks and patches.

mod changes;
mod compare;
pub mod flags;
mod git_patch;
mod patch;
mod pick;
mod reverts;

pub use changes::{Change, Changes, Conflict, OtherBranch};
pub use compare::compare;
pub use patch::Patch;
