//! `discard AGENT [PATH…]`

use super::copy::CopyArgs;
use super::{diff, output};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::sandbox::engine::Engine;
use crate::sandbox::workspaces;
use crate::session::detached::Detached;
use crate::session::store::{Front, Record, Store};
use crate::workspace::review::Change;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        if self.copy.paths.is_empty() {
            return self.discard_whole(home).await;
        }
        self.copy.place.wait_for_run(home).await?;
        let copy = self.copy.copy(home).await?;
        let _turn = copy.take_turn().await?;
        let changes = self.copy.changes(&copy).await?;
        let unread = changes.unread.keys().map(ToString::to_string);
        let titles: Vec<_> = changes.shown().map(Change::title).chain(unread).collect();
        let can_be_undone = changes.unread.is_empty();
        let left = copy.discard(changes).await?;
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

    async fn discard_whole(&self, home: &Home) -> Result<()> {
        self.copy.take_over(home).await?;
        let engine = Engine::connect(home).await?;
        let copy = self.copy.place.find_copy(&engine, home).await?;
        let folder = copy.top().to_string_lossy();
        let run = Detached::of(home, copy.record(), &folder, copy.task());
        run.require_idle()?;
        let work = copy.discard_whole().await?;
        run.remove();
        if copy.task().is_some() {
            let id = Record::latest_in(&folder, copy.task());
            let record = Record::new(Front::Terminal, copy.record(), id, Vec::new());
            Store::open(home, Front::Terminal).remove(&record)?;
        }
        match work {
            Some(_) if copy.is_stray() => output::note(&format!("discarded {}", copy.title())),
            Some(work) => {
                output::note(&text::one_line(&format!(
                    "discarded {}, with {work}",
                    copy.title()
                )));
                output::note(&format!(
                    "for 14 days, `acp-runner undo {}` brings it back",
                    copy.arguments()
                ));
            }
            None => output::note(&format!("discarded {}, which held no work", copy.title())),
        }
        workspaces::remove_expired(&engine, home).await
    }
}
