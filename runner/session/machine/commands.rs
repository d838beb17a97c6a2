//! `/diff`, `/apply`, `/update`, `/undo`, `/port` and `/trust`, which the runner answers itself.

use std::num::NonZeroU16;
use std::path::Path;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::diffs::content_of;
use super::questions::{OwnQuestion, YES, new_tool_call_id, text_block};
use super::review::{Review, files, list_left};
use crate::base::failure::{Context, Failure, Result};
use crate::base::text::{quoted, some_of};
use crate::config::trust::Trust;
use crate::gate::{Command, OWN_META};
use crate::volumes::{self, Handle, describe_ignored, describe_undo};
use crate::workspace::fs::RelPath;
use crate::workspace::history::{Operation, OperationKind};
use crate::workspace::ops::Left;
use crate::workspace::review::Changes;

/// The slash commands that the runner adds to a session that has a folder.
pub static COMMANDS: [Command; 6] = [
    Command {
        name: "diff",
        description: "Show the copy's changes, or the last turn's in a live folder",
    },
    Command {
        name: "apply",
        description: "Write the copy's changes into your folder",
    },
    Command {
        name: "update",
        description: "Merge your folder as it is now into the copy",
    },
    Command {
        name: "undo",
        description: "Take back this session's last turn or apply, or all since the one named",
    },
    Command {
        name: "port",
        description: "Let the machine reach a port of your computer, as in /port 5432",
    },
    Command {
        name: "trust",
        description: "Trust this folder, so that new sessions work in it directly",
    },
];

impl Review<'_> {
    /// Runs one of [`COMMANDS`], and tells the person if it fails. `rest` is what follows its name.
    pub async fn run_command(&self, name: &str, rest: &str) {
        let outcome = match (name, rest.parse().ok()) {
            ("undo", turn) if turn.is_some() || rest.is_empty() => self.undo(turn).await,
            ("undo", _) => Err(Failure::new("/undo takes the number of a turn, or nothing")),
            ("port", _) => self.open_port(rest).await,
            _ if !rest.is_empty() => Err(Failure::new(format!("/{name} takes nothing after it"))),
            ("trust", _) => self.trust().await,
            ("diff", _) => self.diff().await,
            ("update", _) => self.update().await,
            _ => self.apply_all().await,
        };
        if let Err(failure) = outcome {
            self.notify_failure(&failure);
        }
    }

    /// Runs `/trust`. A prompt may have been written by a program, so the person is asked.
    async fn trust(&self) -> Result<()> {
        let launcher = self.notifier.channel.launcher();
        let Some(folder) = launcher.scope.first_untrusted(&self.machine.folders)? else {
            self.notify("This folder is trusted already.");
            return Ok(());
        };
        if !self.asks || self.notifier.channel.is_served() {
            return Err(Failure::new("a folder cannot be trusted from here")
                .with_hint("run `acp-runner trust` in it"));
        }

        let question = OwnQuestion {
            about: "trust",
            title: format!("acp-runner: trust {}?", quoted(&folder.path)),
            kind: "other",
            content: vec![text_block(
                "Agents run a folder's own hooks and scripts. In a trusted one those can use your \
                 sign-in and your MCP servers, and edits arrive with no question.",
            )],
            yes: vec![(YES, "Trust it")],
            no: "No",
        };
        if self.confirm(question).await == Some(true) {
            Trust::add(launcher.home(), Path::new(&folder.path), false)?;
            self.notify("New sessions work in the folder itself. This one keeps its copy.");
        }
        Ok(())
    }

    async fn open_port(&self, word: &str) -> Result<()> {
        let port = word.parse::<NonZeroU16>();
        let port = port
            .map_err(|_| Failure::new("/port takes a number from 1 to 65535, as in /port 5432"))?;
        self.machine.services.ports.reach_host(port.get()).await?;
        self.notify(&format!(
            "The machine's 127.0.0.1:{port} now reaches yours."
        ));
        Ok(())
    }

    /// Lists the workspaces that the latest operation to change anything changed, each with that
    /// operation. With `session`, only its operations count.
    fn last_changed(&self, session: Option<&str>) -> Result<Vec<(Handle, Operation)>> {
        let mut changed = Vec::new();
        for workspace in self.machine.workspaces() {
            let log = workspace.log();
            let latest = log.latest(|operation| {
                operation.workspace == workspace.stored.name
                    && operation.kind != OperationKind::Background
                    && log.has_effects(operation.number)
                    && session.is_none_or(|session| operation.session.as_deref() == Some(session))
            });
            if let Some(operation) = latest.context(|| "cannot read the log")? {
                changed.push((workspace, operation));
            }
        }

        // One turn begins at the same moment in every folder.
        let latest = changed
            .iter()
            .map(|(_, operation)| operation.started_at.clone())
            .max();
        changed.retain(|(_, operation)| Some(&operation.started_at) == latest.as_ref());
        Ok(changed)
    }

    /// Runs `/diff`.
    async fn diff(&self) -> Result<()> {
        self.show_copies().await?;
        if !self.machine.folders.is_copy {
            self.show_live_folders().await?;
        }
        Ok(())
    }

    async fn show_copies(&self) -> Result<()> {
        for (copy, _) in self.machine.copies() {
            let changes = copy.changes(self.machine.writing_link()).await?;
            copy.note_shown(&changes).await?;
            self.show(&changes, "The copy has");
            if let Some(ignored) = describe_ignored(&changes) {
                let ignored = quoted(ignored);
                let command = quoted(format!("acp-runner apply {} PATH", copy.arguments()));
                self.notify(&format!("It also holds {ignored}. {command} takes one."));
            }
        }
        Ok(())
    }

    /// Shows what waits in each live workspace, and then the changes of the latest turn.
    async fn show_live_folders(&self) -> Result<()> {
        self.machine.barriers().wait().await;
        for live in self.machine.live_folders() {
            let waiting = live.handle.changes_as_seen().await?;
            if !waiting.is_empty() {
                live.handle.note_shown(&waiting).await?;
                self.show(&waiting, "Your folder lacks the workspace's");
            }
        }

        let changed = self.last_changed(None)?;
        if changed.is_empty() {
            self.notify("No turn has changed a file.");
        }
        for (workspace, Operation { number, .. }) in changed {
            let changes = workspace.changes_of(number).await?;
            self.show(&changes, &format!("Turn {number} has"));
        }
        Ok(())
    }

    /// Shows changes as a tool call, with a sentence that begins with `subject`.
    fn show(&self, changes: &Changes, subject: &str) {
        let names = changes.shown().map(|change| quoted(change.title()));
        let names = some_of(names.chain(changes.unread.keys().map(quoted)).collect());
        if changes.is_empty() {
            return self.notify(&format!("{subject} no changed file."));
        }
        let summary = format!("{subject} {}: {names}.", files(changes.count()));
        let Some(content) = content_of(changes, &self.notifier.channel) else {
            return self.notify(&format!("{summary} That is too much to show here."));
        };

        let call = json!({
            "sessionUpdate": "tool_call",
            "toolCallId": new_tool_call_id(),
            "title": format!("acp-runner: {}", files(changes.count())),
            "kind": "edit",
            "status": "completed",
            "content": content,
            "_meta": { OWN_META: { "command": "diff" } },
        });
        self.notifier.channel.update(self.session, &call);
        self.notify(&summary);
    }

    /// Runs `/apply`.
    async fn apply_all(&self) -> Result<()> {
        self.machine.barriers().wait().await;
        for live in self.machine.live_folders() {
            let waiting = live.describe_waiting();
            if waiting.is_empty() && live.held().is_empty() {
                self.notify("This folder is live, so the changes are in it already.");
            }
            for notice in &waiting {
                self.notify(notice);
            }
            self.offer_held(live, None, &CancellationToken::new()).await;
        }
        for (copy, _) in self.machine.copies() {
            let _turn = copy.take_turn().await?;
            let changes = copy.changes(self.machine.writing_link()).await?;
            if let Some(change) = copy.unseen(&changes)? {
                let path = &change.path;
                return Err(Failure::new(format!(
                    "{path} is not as /diff last showed it, so nothing was applied"
                )));
            }
            if changes.is_empty() {
                self.notify("The copy has no changed file.");
            }
            self.offer(copy, changes, None).await?;
        }
        Ok(())
    }

    /// Runs `/update`.
    async fn update(&self) -> Result<()> {
        if !self.machine.folders.is_copy {
            self.notify("This folder is live, so the agent has your changes already.");
        }
        for (copy, _) in self.machine.copies() {
            let _turn = copy.take_turn().await?;
            let updated = copy
                .update(self.machine.writing_link(), Some(self.session))
                .await?;

            let mut sentences = vec![match updated.files.len() {
                0 => "The copy has your files as they are.".to_owned(),
                count => format!("The copy has your {}.", files(count)),
            }];
            if !updated.marked.is_empty() {
                let paths = some_of(updated.marked.iter().map(quoted).collect());
                sentences.push(format!(
                    "The agent will be told of the conflict markers in {paths}."
                ));
            }
            if !updated.left.is_empty() {
                sentences.push(describe_left(&updated.left));
            }
            sentences.extend(copy.describe_all(&updated.notices));
            self.notify(&sentences.join(" "));
        }
        Ok(())
    }

    /// Runs `/undo`, back to before the turn `to` or else this session's latest change.
    async fn undo(&self, to: Option<u64>) -> Result<()> {
        self.machine.barriers().wait().await;
        let all = match to {
            Some(_) => self.machine.workspaces(),
            None => self
                .last_changed(Some(self.session))?
                .into_iter()
                .map(|(workspace, _)| workspace)
                .collect(),
        };
        if to.is_some() && all.len() > 1 {
            return Err(Failure::new(
                "each folder counts its own turns, so use `acp-runner undo --to` in one",
            ));
        }

        let mut has_found = false;
        for workspace in all.chunks(1) {
            let undoing = volumes::undo(
                workspace,
                to,
                Some(self.session),
                self.machine.writing_link(),
            );
            let Some((_, undone)) = Box::pin(undoing).await? else {
                continue;
            };
            has_found = true;

            let done = some_of(describe_undo(&undone).iter().map(quoted).collect());
            let mut sentences = vec![if done.is_empty() {
                "No file was put back.".to_owned()
            } else {
                let first = undone.first.title();
                format!("Back to before {first}: {done}. Another `/undo` brings that work back.")
            }];
            if !undone.left.is_empty() {
                sentences.push(describe_left(&undone.left));
            }
            if !undone.left_refs.is_empty() {
                let names = some_of(undone.left_refs.iter().map(quoted).collect());
                sentences.push(format!("These have moved on, and stay: {names}."));
            }
            self.notify(&sentences.join(" "));
        }

        if has_found {
            return Ok(());
        }
        let agent = &self.notifier.channel.launcher().agent.id;
        Err(
            Failure::new("this session has nothing of that kind to undo").with_hint(format!(
                "`acp-runner undo {agent}` takes back the work of any session"
            )),
        )
    }
}

fn describe_left(left: &[(RelPath, Left)]) -> String {
    format!("Left as it is: {}.", some_of(list_left(left)))
}
