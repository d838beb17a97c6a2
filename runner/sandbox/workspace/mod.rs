//! How the person's folders get into a machine, and how the work gets out.

pub mod attachment;
pub mod copy;
mod folders;
pub mod git;
pub mod live;
pub mod snapshots;
mod task;

pub use folders::{Folder, Folders, Scope, Workspace};
pub use live::{Layout, Live, lay_out};
pub use task::Task;
