//! `undo AGENT [--to TURN]`

use super::output;
use super::place::PlaceArgs;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::sandbox::workspace::snapshots::Timeline;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: PlaceArgs,
    /// Go back to before this turn, as `log` numbers them [default: the last that changed a file]
    #[arg(long, value_name = "TURN")]
    to: Option<u64>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let timeline = self.place.timeline(home).await?;
        let undone = timeline.undo(self.to, None).await?;
        let place = match &timeline {
            Timeline::Copy(copy) => copy.store().title(),
            Timeline::Live(folder) => folder.top().display().to_string(),
        };
        for change in &undone.done {
            let verb = if change.new.is_some() {
                "restored"
            } else {
                "removed"
            };
            output::print(text::one_line(&format!("{verb} {}", change.path)));
        }
        let (agent, turn) = (self.place.arguments(), undone.turn);
        if !undone.done.is_empty() {
            output::note(&format!(
                "{place} went back to before turn {turn}; another `acp-runner undo {agent}` brings that work back"
            ));
        } else if undone.left.is_empty() {
            output::note(&format!(
                "the files are already as they were before turn {turn}"
            ));
        }
        if undone.was_applied {
            output::note(&format!(
                "your folder has the applied work until `acp-runner apply {agent}`"
            ));
        }
        if undone.left.is_empty() {
            return Ok(());
        }
        let left = undone
            .left
            .iter()
            .map(|(path, why)| text::one_line(&format!("  {path}: {why}")));
        Err(Failure::new(format!(
            "these stay as they are:\n{}",
            left.collect::<Vec<_>>().join("\n")
        )))
    }
}
