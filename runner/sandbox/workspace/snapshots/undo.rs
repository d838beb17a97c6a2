//! Works out what an undo writes: each change since a turn, taken back from the file as it is now.

use std::collections::BTreeMap;
use std::io;

use super::entry::Entry;
use super::log::Log;
use crate::base::failure::{Failure, Result};
use crate::sandbox::workspace::copy::ledger::{Seen, UNKNOWN, version_of};
use crate::sandbox::workspace::copy::merge::Merged;
use crate::sandbox::workspace::copy::spool::{Content, Spool};
use crate::sandbox::workspace::copy::{Change, CheckedPath};

pub const NOT_KEPT: &str = "it is past the limits of a snapshot";
pub const CHANGED_SINCE: &str = "it has been changed again, in the same place";

/// What an undo has done.
#[derive(Default)]
pub struct Undone {
    /// The turn whose start it went back to.
    pub turn: u64,
    pub done: Vec<Change>,
    /// Each with why it stays as it is.
    pub left: Vec<(CheckedPath, String)>,
    /// Whether the person's folder has some of the work that a copy has now lost.
    pub was_applied: bool,
}

pub struct Plan {
    turn: u64,
    pub steps: BTreeMap<CheckedPath, Vec<[Option<Seen>; 2]>>,
}

impl Plan {
    pub fn new(log: &Log, to: Option<u64>) -> Result<Self> {
        let entry = match to {
            None => log.last_change().ok_or_else(|| {
                Failure::new("no turn has changed a file, so there is nothing to undo")
            })?,
            Some(turn) => log.entry(turn).ok_or_else(|| {
                Failure::new(format!("there is no snapshot of a turn {turn}"))
                    .with_hint("`acp-runner log` lists the turns that are kept")
            })?,
        };
        Ok(Self {
            turn: entry.turn,
            steps: log.since(entry.turn),
        })
    }

    pub fn entry(&self) -> Entry {
        Entry {
            undoes: Some(self.turn),
            ..Entry::new(String::new())
        }
    }

    /// The result's `done` is what has to be written. `now` gives each file as it is.
    pub fn changes(
        &self,
        now: impl Fn(&CheckedPath) -> Option<Seen>,
        spool: &mut Spool,
    ) -> io::Result<Undone> {
        let mut undone = Undone {
            turn: self.turn,
            ..Undone::default()
        };
        for (path, steps) in &self.steps {
            match take_back(now(path), steps, spool)? {
                Ok(None) => {}
                Ok(Some([old, new])) => undone.done.push(Change::new(path.clone(), old, new)),
                Err(why) => undone.left.push((path.clone(), why.into())),
            }
        }
        Ok(undone)
    }
}

/// The file as it is and as it should be, unless they are the same.
type TakenBack = Result<Option<[Option<Content>; 2]>, &'static str>;

fn take_back(
    now: Option<Seen>,
    steps: &[[Option<Seen>; 2]],
    spool: &mut Spool,
) -> io::Result<TakenBack> {
    let (mut file, mut merged) = (now, None);
    for &[before, after] in steps.iter().rev() {
        if version_of(file) == version_of(after) {
            (file, merged) = (before, None);
        } else if version_of(file) != version_of(before) {
            let (Some(own), Some(before), Some(after)) = (file, before, after) else {
                return Ok(Err(CHANGED_SINCE));
            };
            let (Some(own), Some(before), Some(after)) = (
                merged.or_else(|| spool.kept(own)),
                spool.kept(before),
                spool.kept(after),
            ) else {
                return Ok(Err(NOT_KEPT));
            };
            let Merged::Clean(clean) = spool.merge(Some(after), own, before)? else {
                return Ok(Err(CHANGED_SINCE));
            };
            (file, merged) = (Some(clean.seen(UNKNOWN)), Some(clean));
        }
    }
    if version_of(file) == version_of(now) {
        return Ok(Ok(None));
    }
    // What is overwritten has to be kept too, or this undo could not be undone.
    Ok(
        match [
            now.map(|it| spool.kept(it)),
            file.map(|it| merged.or_else(|| spool.kept(it))),
        ] {
            [Some(None), _] | [_, Some(None)] => Err(NOT_KEPT),
            sides => Ok(Some(sides.map(Option::flatten))),
        },
    )
}
