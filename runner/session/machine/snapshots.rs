//! The snapshots around one turn, and what sums it up.

use std::time::Instant;

use serde_json::{Value, json};

use crate::base::failure::{Failure, Result};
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
    folders: Vec<FolderTurn>,
    /// What the agent has to be notified.
    pub news: Option<String>,
}

/// The turn in one folder.
struct FolderTurn {
    workspace: Handle,
    operation: Operation,
    /// The turn as it is open in the log, if it could be opened.
    open: Option<OpenTurn>,
}

/// A turn that has ended in one folder.
pub struct EndedTurn {
    pub number: u64,
    pub unapplied: Unapplied,
}

/// An operation of the log, with the files that it changed.
#[derive(Clone, Default)]
pub struct Summary {
    pub operation: Operation,
    /// Each changed path, with its status.
    pub files: Vec<(String, &'static str)>,
}

/// Sentences for the person, as Markdown.
#[derive(Default)]
pub struct Notices {
    /// The notices on how things stand, which a session needs only once.
    pub lasting: Vec<String>,
    /// The notices on this turn alone.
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

        let mut news = Vec::from_iter(snapshots.news.take());
        news.extend(machine.live_news().await);
        snapshots.news = join_lines(&news);
        Ok(snapshots)
    }

    /// Opens the turn in each workspace. A failure becomes a notice.
    async fn open(
        machine: &Machine,
        kind: OperationKind,
        prompt: &str,
        session: Option<&str>,
        notices: &mut Vec<String>,
    ) -> Self {
        let mut report = |failure: Failure| {
            let cause = failure.to_markdown();
            notices.push(format!("Turns here cannot be undone: {cause}."));
        };
        let workspaces = match machine.enter_copies(false) {
            Ok(()) => machine.workspaces(),
            Err(failure) => {
                report(failure);
                Vec::new()
            }
        };

        let mut folders = Vec::new();
        let mut news = Vec::new();
        let started_at = history::now();
        for workspace in workspaces {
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
            folders.push(FolderTurn {
                workspace,
                operation,
                open,
            });
        }
        Self {
            began: Instant::now(),
            folders,
            news: join_lines(&news),
        }
    }

    /// Returns the turn's number in each folder.
    pub fn numbers(&self) -> Vec<Option<u64>> {
        let turns = self.folders.iter().map(|folder| folder.open.as_ref());
        turns.map(|turn| Some(turn?.operation.number)).collect()
    }

    /// Keeps the turn in the log from now on, whatever happens to it.
    pub fn commit(&mut self) {
        for turn in self
            .folders
            .iter_mut()
            .filter_map(|folder| folder.open.as_mut())
        {
            turn.has_begun = true;
        }
    }

    /// Lets the turn's last changes cross in each live folder. Returns false if that fails, which
    /// is a notice only if the agent `has_answered`.
    async fn deliver(&self, machine: &Machine, has_answered: bool, notices: &mut Notices) -> bool {
        if machine.writing_link().is_none() {
            return true;
        }
        match machine.pass_boundary(&self.numbers()).await {
            Ok(lasting) => {
                notices.lasting.extend(lasting);
                true
            }
            Err(failure) => {
                if has_answered {
                    let notice = format!("{}. The agent's work is kept.", failure.to_markdown());
                    notices.of_turn.push(notice);
                }
                false
            }
        }
    }

    /// Ends the turn in each folder, and sums it up. Returns how the turn ended in each folder too,
    /// in the order of [`Machine::workspaces`].
    pub async fn end(
        self,
        machine: &Machine,
        stop_reason: Option<String>,
        mut activity: Activity,
        notices: &mut Notices,
    ) -> (Summary, Vec<Option<EndedTurn>>) {
        let is_delivered = self.deliver(machine, stop_reason.is_some(), notices).await;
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
        for FolderTurn {
            workspace,
            operation,
            open,
        } in self.folders
        {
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
                if workspace.is_live()
                    && let Some(notice) = describe_flagged(&workspace, number)
                {
                    notices.of_turn.push(notice);
                }
                let files = Summary::of(summary.operation.clone(), &workspace.log()).files;
                summary.files.extend(files);
                ended.map(|unapplied| Some(EndedTurn { number, unapplied }))
            } else {
                match workspace.note_turn(summary.operation.clone()) {
                    Ok(number) => {
                        summary.operation.number = number;
                        Ok(None)
                    }
                    Err(failure) => Err(failure),
                }
            };
            // A machine that is gone has said so already.
            if let Err(failure) = &ended
                && stop_reason.is_some()
            {
                notices.of_turn.push(failure.to_markdown());
            }
            turns.push(ended.unwrap_or_default());
        }
        (summary, turns)
    }
}

fn join_lines(lines: &[String]) -> Option<String> {
    if lines.is_empty() {
        return None;
    }
    Some(lines.join("\n"))
}

/// Returns a sentence on the files that a turn has written, and that a later command will run.
fn describe_flagged(live: &Handle, turn: u64) -> Option<String> {
    let written = live.log().effects(turn).ok()?.folder.files;
    let flagged = written.iter().filter(|(_, delta)| delta.after.is_some());
    let describe = |(path, _)| Some(format!("{} ({})", quoted(path), flags::of_path(path)?));
    let names: Vec<_> = flagged.filter_map(describe).collect();
    if names.is_empty() {
        return None;
    }
    let names = some_of(names);
    Some(format!(
        "This turn changed files that your computer may run later: {names}."
    ))
}

impl Summary {
    /// Sums up an operation from the effects that the log has of it.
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

    /// Returns the operation's title and its counts, as one line.
    pub fn line(&self) -> String {
        let activity = &self.operation.activity;
        let mut parts = vec![counted(self.files.len(), "file") + " changed"];
        for (count, noun, verb) in [
            (activity.commands.len(), "command", ""),
            (activity.hosts_reached.len(), "host", " reached"),
            (activity.hosts_refused.len(), "host", " refused"),
            (activity.requests_refused.len(), "request", " refused"),
            (activity.permissions_denied.len(), "permission", " denied"),
        ] {
            if count > 0 {
                parts.push(counted(count, noun) + verb);
            }
        }
        parts.extend(activity.spending());
        if let Some(seconds) = self.operation.seconds() {
            parts.push(format!("{seconds:.1} s"));
        }
        format!("{}: {}", self.operation.title(), parts.join(", "))
    }

    /// Returns it in the form that `--json` prints.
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
