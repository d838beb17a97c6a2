//! `update [NAME]`

use super::guess::{TargetArgs, Wanted};
use super::{diff, output};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::workspace::store::Delta;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let place = self.target.place(home, Wanted::Workspace)?;
        place.wait_for_run(home).await?;
        let copy = place.copy(home).await?;
        let _turn = copy.take_turn().await?;
        let updated = copy.update(None, None).await?;

        for edit in &updated.files {
            let delta = Delta {
                before: edit.expected,
                after: edit.new,
            };
            let status = if updated.marked.contains(&edit.path) {
                "conflict"
            } else {
                delta.status()
            };
            output::print(text::one_line(&format!("{status} {}", edit.path)));
        }
        output::notes(&copy.describe_all(&updated.notices));
        if updated.files.is_empty() && updated.left.is_empty() {
            output::note(&format!("{} has all of your changes already", copy.title()));
        }

        let named = copy.arguments();
        let mut failures = Vec::new();
        if !updated.marked.is_empty() {
            let count = text::counted(updated.marked.len(), "file");
            let message = format!("the copy has conflict markers in {count}");
            let hint = format!(
                "the agent is told of them in its next turn; `acp-runner undo {named}` takes the \
                 update back"
            );
            failures.push(Failure::new(message).with_hint(hint));
        }
        if !updated.left.is_empty() {
            let message = format!(
                "your changes to these did not go in:\n{}",
                diff::list_left(&updated.left)
            );
            let hint = format!("`acp-runner discard {named} PATH` and another update take yours");
            failures.push(Failure::new(message).with_hint(hint));
        }
        output::fail_on_any(failures)
    }
}
