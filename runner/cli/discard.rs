//! `discard [NAME] [PATH…]`

use super::copy::{CopyArgs, Selection};
use super::guess::Wanted;
use super::place::Place;
use super::{diff, output};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::engine::Engine;
use crate::session::detached::Detached;
use crate::session::store::{Front, Record, Store};
use crate::volumes::{self, Handle};
use crate::workspace::review::Change;
use crate::workspace::store::Overlay;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,
    /// Keep nothing for `undo`; if a discarded copy of this name is kept, free only that
    #[arg(long, conflicts_with = "paths")]
    purge: bool,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let wanted = if self.purge {
            Wanted::History
        } else {
            Wanted::Workspace
        };
        let selection = self.copy.selection(home, wanted)?;
        if selection.paths.is_empty() {
            return self.discard_whole(&selection, home).await;
        } else if self.purge {
            return Err(Failure::new(
                "--purge is for a whole copy, and takes no path",
            ));
        }

        selection.place.wait_for_run(home).await?;
        let copy = selection.copy(home).await?;
        let _turn = copy.take_turn().await?;
        let changes = selection.changes(&copy).await?;
        let unread = changes.unread.keys().map(ToString::to_string);
        let titles: Vec<_> = changes.shown().map(Change::title).chain(unread).collect();
        let can_be_undone = changes.unread.is_empty();
        let left = copy.discard(changes, Overlay::new()).await?;
        if !left.is_empty() {
            return Err(Failure::new(format!(
                "these stay as they are:\n{}",
                diff::list_left(&left)
            )));
        }
        output::note(&text::one_line(&format!(
            "discarded the changes to {}",
            titles.join(", ")
        )));
        if can_be_undone {
            output::note(&format!(
                "`acp-runner undo {}` brings them back",
                copy.arguments()
            ));
        }
        Ok(())
    }

    /// Discards the whole copy or live workspace, with its detached run and its task's
    /// conversation.
    async fn discard_whole(&self, selection: &Selection, home: &Home) -> Result<()> {
        selection.take_over(home).await?;
        let engine = Engine::connect(home).await?;
        // Whoever follows an earlier discard's hint must not lose the copy that came after it.
        if self.purge && Self::purge_discarded(&selection.place, &engine, home).await? {
            return Ok(());
        }

        let place = &selection.place;
        let copy = match place.find_copy(&engine, home).await {
            Ok(copy) => copy,
            Err(failure) => place.find_live(&engine, home).await?.ok_or(failure)?,
        };

        let folder = copy.top().to_string_lossy();
        let run = Detached::of(home, copy.record(), &folder, copy.task());
        run.require_idle()?;
        let work = copy.discard_whole(self.purge).await?;
        run.remove();
        if copy.task().is_some() {
            let id = Record::latest_in(&folder, copy.task());
            let record = Record::new(Front::Terminal, copy.record(), id, Vec::new());
            Store::open(home, Front::Terminal).remove(&record)?;
        }
        self.report_discarded(&copy, work.as_deref());
        volumes::remove_expired(&engine, home).await
    }

    /// Says that a copy is gone. `work` is a phrase on what it held.
    fn report_discarded(&self, copy: &Handle, work: Option<&str>) {
        let title = copy.title();
        let Some(work) = work else {
            output::note(&format!("discarded {title}, which held no work"));
            return;
        };
        if copy.is_stray() {
            output::note(&format!("discarded {title}"));
            return;
        }
        output::note(&text::one_line(&format!("discarded {title}, with {work}")));
        if !self.purge {
            let named = copy.arguments();
            output::note(&format!(
                "for 14 days, `acp-runner undo {named}` brings it back; `acp-runner \
                 discard {named} --purge` frees its room now"
            ));
        }
    }

    /// Removes the copies of this name that were kept for an undo, and says whether there were any.
    async fn purge_discarded(place: &Place, engine: &Engine, home: &Home) -> Result<bool> {
        let here = place.here()?;
        let mut copies = volumes::all(engine, home, Some(&here)).await?;
        copies.retain(|copy| {
            let is_named = copy.record() == place.agent && copy.task() == place.task();
            is_named && here.starts_with(copy.top())
        });
        let nearest = copies.iter().map(|copy| copy.top().to_owned()).max();
        copies.retain(|copy| !copy.is_active() && Some(copy.top()) == nearest.as_deref());
        for copy in &copies {
            copy.remove().await?;
            output::note(&format!("freed {}, which was discarded", copy.title()));
        }
        Ok(!copies.is_empty())
    }
}
