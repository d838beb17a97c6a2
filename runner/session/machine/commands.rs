//! `/diff`, `/apply` and `/undo`, which the runner answers in the agent's place.

use serde_json::json;

use super::review::{Review, content_of, files};
use crate::base::failure::{Failure, Result};
use crate::base::secret;
use crate::base::text::{quoted, some_of};
use crate::gate::{Command, OWN_META};
use crate::sandbox::workspace::copy::Changes;
use crate::sandbox::workspace::snapshots::Timeline;

pub static COMMANDS: [Command; 3] = [
    Command {
        name: "diff",
        description: "Show the copy's changes, or the last turn's in a live folder",
    },
    Command {
        name: "apply",
        description: "Write the copy's changes into your folder",
    },
    Command {
        name: "undo",
        description: "Put the files back as they were before the last turn, or the one named",
    },
];

impl Review<'_> {
    pub async fn obey(&self, name: &str, rest: &str) {
        let obeyed = match (name, rest.parse().ok()) {
            ("undo", turn) if turn.is_some() || rest.is_empty() => self.undo(turn).await,
            ("undo", _) => Err(Failure::new("/undo takes the number of a turn, or nothing")),
            _ if !rest.is_empty() => Err(Failure::new(format!("/{name} takes nothing after it"))),
            ("diff", _) => self.diff().await,
            _ => self.apply_all().await,
        };
        if let Err(failure) = obeyed {
            self.tell(&quoted(failure));
        }
    }

    fn tell(&self, markdown: &str) {
        self.voice.tell(self.session, markdown);
    }

    /// The folders that the latest turn to change a file changed, or all if there was none.
    fn last_changed(&self) -> Vec<Timeline> {
        let time = |timeline: &Timeline| timeline.log().last_change().map(|it| it.started_at);
        let mut all = self.machine.timelines();
        let latest = all.iter().filter_map(time).max();
        all.retain(|timeline| time(timeline) == latest);
        all
    }

    async fn diff(&self) -> Result<()> {
        if self.machine.folders.is_copy {
            for (copy, _) in self.machine.copies() {
                let changes = copy.changes(Some(self.machine.link())).await?;
                copy.note_shown(&changes).await?;
                self.show(&changes, "The copy has");
            }
            return Ok(());
        }
        for timeline in self.last_changed() {
            match timeline.log().last_change().map(|entry| entry.turn) {
                Some(turn) => self.show(&timeline.changes_of(turn)?, &format!("Turn {turn} has")),
                None => self.tell("No turn has changed a file."),
            }
        }
        Ok(())
    }

    fn show(&self, changes: &Changes, whose: &str) {
        let names = changes.shown().map(|change| quoted(change.title()));
        let names = some_of(names.chain(changes.unread.keys().map(quoted)).collect());
        if changes.is_empty() {
            return self.tell(&format!("{whose} no changed file."));
        }
        let said = format!("{whose} {}: {names}.", files(changes.count()));
        let Some(content) = content_of(changes) else {
            return self.tell(&format!("{said} That is too much to show here."));
        };
        let call = json!({
            "sessionUpdate": "tool_call",
            "toolCallId": format!("acp-runner-{}", secret::random_hex::<16>()),
            "title": format!("acp-runner: {}", files(changes.count())),
            "kind": "edit",
            "status": "completed",
            "content": content,
            "_meta": { OWN_META: { "command": "diff" } },
        });
        self.voice.channel.update(self.session, &call);
        self.tell(&said);
    }

    async fn apply_all(&self) -> Result<()> {
        if !self.machine.folders.is_copy {
            self.tell("This folder is live, so the changes are in it already.");
        }
        for (copy, _) in self.machine.copies() {
            let _turn = copy.take_turn().await?;
            let changes = copy.changes(Some(self.machine.link())).await?;
            if let Some(change) = copy.unseen(&changes)? {
                let path = &change.path;
                return Err(Failure::new(format!(
                    "{path} is not as /diff last showed it, so nothing was applied"
                )));
            }
            if changes.is_empty() {
                self.tell("The copy has no changed file.");
            }
            self.offer(copy, changes, None).await?;
        }
        Ok(())
    }

    async fn undo(&self, to: Option<u64>) -> Result<()> {
        let link = Some(self.machine.link()).filter(|_| !self.machine.folders.is_read_only);
        let timelines = if to.is_some() {
            self.machine.timelines()
        } else {
            self.last_changed()
        };
        if to.is_some() && timelines.len() > 1 {
            return Err(Failure::new(
                "each folder counts its own turns, so use `acp-runner undo --to` in one",
            ));
        }
        for timeline in timelines {
            let undone = timeline.undo(to, link).await?;
            let names = some_of(
                undone
                    .done
                    .iter()
                    .map(|change| quoted(&change.path))
                    .collect(),
            );
            let mut said = vec![if undone.done.is_empty() {
                "No file was put back.".to_owned()
            } else {
                format!(
                    "Back to before turn {}: {names}. Another `/undo` brings that work back.",
                    undone.turn
                )
            }];
            let left = undone
                .left
                .iter()
                .map(|(path, why)| format!("{} ({})", quoted(path), quoted(why)));
            said.extend(
                (!undone.left.is_empty())
                    .then(|| format!("Left as it is: {}.", some_of(left.collect()))),
            );
            said.extend(
                undone
                    .was_applied
                    .then(|| "Your folder has the applied work until `/apply`.".into()),
            );
            self.tell(&said.join(" "));
        }
        Ok(())
    }
}
