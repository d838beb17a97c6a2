//! The snapshots around one turn, and what sums it up.

use std::time::Instant;

use serde_json::{Value, json};

use crate::base::failure::Result;
use crate::base::text::{counted, quoted, some_of};
use crate::machine::Machine;
use crate::volumes::Handle;
use crate::workspace::fs::RelPath;
use crate::workspace::history::{self, Activity, Log, OpenTurn, Operation, OperationKind};
use crate::workspace::ops::Unapplied;
use crate::workspace::review::flags;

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

/// Sentences for the person, as Markdown.
#[derive(Default)]
pub struct Notices {
    /// Those on how things stand, which a session needs only once.
    pub lasting: Vec<String>,
    pub of_turn: Vec<String>,
}

impl Snapshots {
    /// Brings in what the person has changed, and opens the turn. Adds sentences for the person to
    /// `notices`.
    pub async fn begin(
        machine: &Machine,
        kind: OperationKind,
        prompt: &str,
        session: Option<&str>,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        // What crosses in a live folder until now is no part of the turn.
        if !machine.folders.is_copy {
            notices.extend(machine.before_turn().await?);
        }
        let mut snapshots = Self::open(machine, kind, prompt, session, notices).await;
        if machine.folders.is_copy {
            notices.extend(machine.before_turn().await?);
        }
        let news = snapshots.news.take().into_iter();
        let news: Vec<_> = news.chain(machine.live_news().await).collect();
        snapshots.news = (!news.is_empty()).then(|| news.join("\n"));
        Ok(snapshots)
    }

    async fn open(
        machine: &Machine,
        kind: OperationKind,
        prompt: &str,
        session: Option<&str>,
        notices: &mut Vec<String>,
    ) -> Self {
        let mut report =
            |failure| notices.push(format!("Turns here cannot be undone: {}.", quoted(failure)));
        let workspaces = machine.enter_copies(false).map(|()| machine.workspaces());
        let mut folders = Vec::new();
        let mut news = Vec::new();
        let started_at = history::now();
        for workspace in workspaces.map_err(&mut report).unwrap_or_default() {
            let mut operation = workspace.stored.operation(kind, session);
            operation.is_untrusted = !machine.folders.trusted;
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

    /// Returns the turn's number in each folder.
    pub fn numbers(&self) -> Vec<Option<u64>> {
        let turns = self.folders.iter().map(|(_, _, open)| open.as_ref());
        turns.map(|turn| Some(turn?.operation.number)).collect()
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
        notices: &mut Notices,
    ) -> (Summary, Vec<Option<EndedTurn>>) {
        let mut is_delivered = true;
        if machine.writing_link().is_some() {
            match machine.pass_boundary(&self.numbers()).await {
                Ok(said) => notices.lasting.extend(said),
                Err(failure) => {
                    is_delivered = false;
                    let said = format!("{}. The agent's work is kept.", quoted(failure));
                    notices
                        .of_turn
                        .extend(stop_reason.is_some().then_some(said));
                }
            }
        }
        [activity.hosts_reached, activity.hosts_refused] = machine.hosts().since(self.began);
        activity.requests_refused = machine.person.take_refused();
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
                if !is_delivered {
                    // It stays open, so that it gets what crosses later.
                    let noted = workspace.log().end(&mut turn.operation);
                    tracing::debug!("turn {number} waits for its changes: {noted:?}");
                    turns.push(None);
                    continue;
                }
                let ended = workspace.end_turn(turn, machine.link()).await;
                if workspace.is_live() {
                    notices.of_turn.extend(describe_flagged(&workspace, number));
                }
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
            notices.of_turn.extend(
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

/// Returns a sentence on the files that a turn has written, and that a later command will run.
fn describe_flagged(live: &Handle, turn: u64) -> Option<String> {
    let written = live.log().effects(turn).ok()?.folder.files;
    let flagged = written.iter().filter(|(_, delta)| delta.after.is_some());
    let describe = |(path, _)| Some(format!("{} ({})", quoted(path), flags::of_path(path)?));
    let names: Vec<_> = flagged.filter_map(describe).collect();
    (!names.is_empty()).then(|| {
        let names = some_of(names);
        format!("This turn changed files that your computer may run later: {names}.")
    })
}

impl Summary {
    pub fn of(operation: Operation, log: &Log) -> Self {
        let effects = log.effects(operation.number).unwrap_or_default();
        // A turn in a copy may have been applied with the work of earlier turns.
        let is_applied = |path: &RelPath| {
            operation.kind == OperationKind::Turn && effects.common.contains_key(path)
        };
        let mut files = effects.volume.files;
        let written = effects.folder.files.into_iter();
        files.extend(written.filter(|(path, _)| !is_applied(path)));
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
            some(activity.requests_refused.len(), "request", " refused"),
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
