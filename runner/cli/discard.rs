//! `discard AGENT [PATH…]`

use super::copy::CopyArgs;
use super::output;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::sandbox::workspace::copy::Change;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        if self.copy.paths.is_empty() {
            let store = self.copy.store(home).await?;
            let _lock = store.lock().await?;
            store.clear().await?;
            output::note(&format!(
                "discarded {}'s copy of {}",
                store.record(),
                store.folder().display()
            ));
            return Ok(());
        }
        let copy = self.copy.copy(home).await?;
        let _turn = copy.take_turn().await?;
        let changes = self.copy.changes(&copy).await?;
        let unread = changes.unread.keys().map(ToString::to_string);
        let titles = changes.shown().map(Change::title).chain(unread);
        let titles: Vec<_> = titles.map(|title| crate::base::text::one_line(&title)).collect();
        copy.revert(changes).await?;
        output::note(&format!("discarded the changes to {}", titles.join(", ")));
        Ok(())
    }
}
