//! The snapshots around one turn, and what sums it up.

use std::time::Instant;

use serde_json::{Value, json};

use crate::base::text::{counted, quoted};
use crate::sandbox::machine::Machine;
use crate::sandbox::workspaces::Handle;
use crate::workspace::history::{self, Activity, Log, OpenTurn, Operation, OperationKind};
use crate::workspace::ops::Unapplied;

/// One turn in each of a machine's folders. A snapshot that fails costs the undo, and not the turn.
pub struct Snapshots {
    began: Instant,
    folders: Vec<(Handle, Operation, Option<OpenTurn>)>,
    /// What the agent has to be told.
    pub news: Option<String>,
}

/// A turn that has ended in one folder.
pub struct EndedTurn {
    pub number: u64,
    pub unapplied: Unapplied,
}

#[derive(Clone, Default)]
pub struct Summary {
    pub operation: Operation,
    /// Each changed path, with its status.
    pub files: Vec<(String, &'static str)>,
}

impl Snapshots {
    /// Adds sentences for the person to `notices`.
    pub async fn begin(
        machine: &Machine,
        prompt: &str,
        session: Option<&str>,
        notices: &mut Vec<String>,
    ) -> Self {
        let mut report =
            |failure| notices.push(format!("Turns here cannot be undone: {}.", quoted(failure)));
        let workspaces = machine
            .enter_copies(false)
            .and_then(|()| machine.workspaces());
        let mut folders = Vec::new();
        let mut news = Vec::new();
        let started_at = history::now();
        for workspace in workspaces.map_err(&mut report).unwrap_or_default() {
            let mut operation = workspace.stored.operation(OperationKind::Turn, session);
            prompt.clone_into(&mut operation.prompt);
            operation.started_at.clone_from(&started_at);
            let mut open = None;
            if let Some(link) = machine.writing_link() {
                match workspace.begin_turn(operation.clone(), link).await {
                    Ok((turn, own_news)) => {
                        open = Some(turn);
                        news.extend(own_news.for_agent());
                    }
                    Err(failure) => report(failure),
                }
            }
            folders.push((workspace, operation, open));
        }
        Self {
            began: Instant::now(),
            folders,
            news: (!news.is_empty()).then(|| news.join("\n")),
        }
    }

    /// From now on the turn stays in the log, whatever happens to it.
    pub fn commit(&mut self) {
        for turn in self
            .folders
            .iter_mut()
            .filter_map(|(_, _, open)| open.as_mut())
        {
            turn.has_begun = true;
        }
    }

    /// Returns how the turn ended in each folder too, in the order of [`Machine::workspaces`].
    pub async fn end(
        self,
        machine: &Machine,
        stop_reason: Option<String>,
        mut activity: Activity,
        notices: &mut Vec<String>,
    ) -> (Summary, Vec<Option<EndedTurn>>) {
        [activity.hosts_reached, activity.hosts_refused] = machine.hosts().since(self.began);
        let finish = |operation: Operation| Operation {
            stop_reason: stop_reason.clone(),
            activity: activity.clone(),
            ended_at: Some(history::now()),
            ..operation
        };
        let mut summary = Summary {
            operation: finish(Operation::default()),
            files: Vec::new(),
        };
        let mut turns = Vec::new();
        for (workspace, operation, open) in self.folders {
            summary.operation = finish(operation);
            let ended = if let Some(mut turn) = open {
                let number = turn.operation.number;
                summary.operation.number = number;
                turn.operation = summary.operation.clone();
                let moved = machine.take_moved_refs(workspace.top());
                let ended = workspace.end_turn(turn, moved, machine.link()).await;
                summary
                    .files
                    .extend(Summary::of(summary.operation.clone(), &workspace.log()).files);
                ended.map(|unapplied| Some(EndedTurn { number, unapplied }))
            } else {
                let noted = workspace.note_turn(summary.operation.clone());
                noted
                    .map(|number| summary.operation.number = number)
                    .map(|()| None)
            };
            // A machine that is gone has said so already.
            notices.extend(
                ended
                    .as_ref()
                    .err()
                    .filter(|_| stop_reason.is_some())
                    .map(quoted),
            );
            turns.push(ended.unwrap_or_default());
        }
        (summary, turns)
    }
}

impl Summary {
    pub fn of(operation: Operation, log: &Log) -> Self {
        let effects = log.effects(operation.number).unwrap_or_default();
        // A turn in a copy may have been applied with the work of earlier turns.
        let is_applied_turn = operation.kind == OperationKind::Turn && !effects.common.is_empty();
        let mut files = effects.volume.files;
        if !is_applied_turn {
            files.extend(effects.folder.files);
        }
        let files = files
            .iter()
            .map(|(path, delta)| (path.to_string(), delta.status()));
        Self {
            files: files.collect(),
            operation,
        }
    }

    pub fn line(&self) -> String {
        let activity = &self.operation.activity;
        let some = |count, noun, verb| (count > 0).then(|| counted(count, noun) + verb);
        let parts = [
            Some(counted(self.files.len(), "file") + " changed"),
            some(activity.commands.len(), "command", ""),
            some(activity.hosts_reached.len(), "host", " reached"),
            some(activity.hosts_refused.len(), "host", " refused"),
            some(activity.permissions_denied.len(), "permission", " denied"),
        ];
        let time = self
            .operation
            .seconds()
            .map(|seconds| format!("{seconds:.1} s"));
        let parts = parts
            .into_iter()
            .flatten()
            .chain(activity.spending())
            .chain(time);
        format!(
            "{}: {}",
            self.operation.title(),
            parts.collect::<Vec<_>>().join(", ")
        )
    }

    pub fn to_json(&self) -> Value {
        let mut all = json!(self.operation);
        if let Some(fields) = all.as_object_mut() {
            fields.shift_remove("workspace");
        }
        let file = |(path, status): &(String, &str)| json!({ "path": path, "status": status });
        all["files"] = self.files.iter().map(file).collect();
        all["text"] = self.line().into();
        all
    }
}
