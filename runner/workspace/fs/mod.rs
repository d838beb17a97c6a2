//! Relative paths, descriptor-relative I/O and ignore rules.

pub mod crash;
mod dir;
pub mod ignore;
mod path;
mod sparse;
mod stat;

pub use crate::base::spelling::folded;
pub use dir::{DirHandle, NewFile};
pub use path::{MAX_DEPTH, RelPath, is_dot_git};
pub use sparse::SparseWriter;
pub use stat::{FileKind, Shape, Stamp, Stat, UNKNOWN};
