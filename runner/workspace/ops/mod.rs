//! The operations on a workspace. Each plans with the one merge, and writes through the one writer.
//!
//! They know no engine and no front: they reach both sides through [`Sides`], and return typed
//! results that a front puts into words. The caller holds the workspace's lock.

mod advance;
mod apply;
mod discard;
pub mod mirror;
mod observe;
mod source;
mod sync;
#[cfg(test)]
mod tests;
mod turn;
mod undo;
mod writer;

use std::io;

pub use apply::{Applied, Applying, apply, changes};
pub use discard::{discard, discard_whole};
pub use observe::{refresh, refresh_if_stale, refresh_with};
pub use source::scan_folder;
pub use sync::{Updated, sync, update};
pub use turn::{Unapplied, begin_turn, end_turn};
pub use undo::{Selection, Undone, undo};
pub use writer::{Left, Recovered, recover};

use super::fs::RelPath;
use super::git::refs::{RefDeltas, Refs};
use super::git::{Committed, GitState, Staging};
use super::history::{Rebase, Side};
use super::review::OtherBranch;
use super::store::Blobs;
use super::worktree::{FolderInfo, Volume, Worktree};

/// All that an operation can reach.
pub struct Sides<'a> {
    pub folder_info: &'a FolderInfo,
    pub folder: &'a mut dyn Worktree,
    pub volume: &'a mut dyn Volume,
    pub git: &'a mut dyn Repositories,
}

/// The person's repository, and the one in a copy.
pub trait Repositories {
    /// Reads what a commit of the person's holds at these paths.
    fn committed(
        &mut self,
        commit: &str,
        paths: &[RelPath],
        blobs: &Blobs,
    ) -> io::Result<Committed>;

    /// Finds out what the agent has done in the copy's git.
    fn state(&mut self) -> io::Result<GitState>;

    /// Says whether the person's repository has something that the copy's has not followed.
    fn has_news(&mut self) -> io::Result<bool>;

    /// Begins to send a first copy's history, which then travels beside its files.
    fn send_ahead(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Lets the copy's repository follow the person's. Returns sentences for the person.
    fn follow(&mut self) -> io::Result<Vec<String>>;

    /// Returns the person's refs as the copy's repository last followed them.
    fn followed(&mut self) -> io::Result<Refs>;

    /// Makes the copy's repository remember another state as the one that it last followed.
    fn shift_followed(&mut self, rebase: &Rebase) -> io::Result<()>;

    /// Moves refs on one side, and returns those that have moved on since and so stay.
    fn shift_refs(&mut self, side: Side, deltas: &RefDeltas) -> io::Result<Vec<String>>;

    /// Changes the person's index and unfinished merge. Returns the part that could be made.
    fn restage(&mut self, staging: Staging) -> io::Result<Staging>;
}

/// Something that the person should know.
#[derive(Debug)]
pub enum Notice {
    /// These were ignored once, and stay out.
    Withheld(Vec<RelPath>),
    /// Nothing was known of the copy, so it was compared with the folder afresh.
    ComparedAfresh,
    /// The copy holds work, and so does not follow the person to another branch.
    StaysOnBranch(OtherBranch),
    /// The folder has changed since a task's base.
    MovedOn { files: usize },
    /// The person has dropped applied work, and so has the copy, by this operation.
    Dropped { paths: Vec<RelPath>, operation: u64 },
    /// A sentence of git's, as Markdown.
    Git(String),
}

impl Sides<'_> {
    fn worktree(&mut self, side: Side) -> &mut dyn Worktree {
        match side {
            Side::Folder => self.folder,
            Side::Volume => self.volume,
        }
    }
}
