//! Looks after what a runner home has in the engine: frees its space, or carries it elsewhere.

pub mod bundle;
pub mod prune;
