//! `discard AGENT [PATH…]`

use super::copy::CopyArgs;
use super::output;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::sandbox::workspace::copy::Change;
use crate::session::detached::Detached;
use crate::session::store::{Front, Record, Store};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        if self.copy.paths.is_empty() {
            let store = self.copy.store(home).await?;
            let run = Detached::of(
                home,
                store.record(),
                &store.folder().to_string_lossy(),
                store.task(),
            );
            run.require_idle()?;
            let _lock = store.lock().await?;
            store.clear().await?;
            run.remove();
            if store.task().is_some() {
                let id = Record::latest_in(&store.folder().to_string_lossy(), store.task());
                let record = Record::new(Front::Terminal, store.record(), id, Vec::new());
                Store::open(home, Front::Terminal).remove(&record)?;
            }
            output::note(&format!("discarded {}", store.title()));
            return Ok(());
        }
        let copy = self.copy.copy(home).await?;
        let _turn = copy.take_turn().await?;
        let changes = self.copy.changes(&copy).await?;
        let unread = changes.unread.keys().map(ToString::to_string);
        let titles = changes.shown().map(Change::title).chain(unread);
        let titles: Vec<_> = titles
            .map(|title| crate::base::text::one_line(&title))
            .collect();
        copy.revert(changes).await?;
        output::note(&format!("discarded the changes to {}", titles.join(", ")));
        Ok(())
    }
}
