//! How the person's folders get into a machine, and how the work gets out.

pub mod copy;
pub mod git;
pub mod live;
mod place;

pub use live::{Layout, Live, lay_out};
pub use place::{Folder, Place, Scope, Workspace};
