//! Contents, trees and versioned records, as they are kept on the host.

mod blobs;
mod entry;
mod pack;
pub mod record;
mod snapshot;

pub use blobs::Blobs;
pub use entry::{BlobId, Delta, Deltas, Entry, FolderModes, Overlay, Tree, Version, copy_hashed};
pub use snapshot::{Seen, Snapshot, StoredSnapshot};
