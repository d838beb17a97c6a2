//! Relative paths, descriptor-relative I/O and ignore rules.

pub mod crash;
mod dir;
pub mod ignore;
pub mod lease;
mod path;
mod sparse;
mod stat;

pub use crate::base::spelling::folded;
pub use dir::{DirHandle, NewFile};
pub use path::{MAX_DEPTH, RelPath, folded_path};
pub use sparse::SparseWriter;
pub use stat::{FileKind, Shape, Stamp, Stat, UNKNOWN};
