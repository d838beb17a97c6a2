//! A folder, the workspaces in which agents change it, and a history that loses nothing.
//!
//! Every operation is one three-way merge of trees, written to one side by one writer. Each module
//! uses only those before it here:
//!
//! | Module | Holds |
//! |---|---|
//! | [`fs`] | Relative paths, descriptor-relative I/O, ignore rules |
//! | [`store`] | Contents, trees and versioned records |
//! | [`merge`] | The one three-way decision |
//! | [`git`] | Reading a repository, following it, and the export and import of commits |
//! | [`worktree`] | The files of a folder or a volume, and their scans and snapshots |
//! | [`history`] | A folder's log and the state of its workspaces |
//! | [`review`] | Changes as a person sees them: flags, hunks and patches |
//! | [`ops`] | Turns, sync, diff, apply, discard and undo |
//!
//! Apart from git in a machine, all of it blocks, and runs on a thread of its own.

pub mod fs;
pub mod git;
pub mod history;
pub mod merge;
pub mod ops;
pub mod review;
pub mod store;
pub mod worktree;
