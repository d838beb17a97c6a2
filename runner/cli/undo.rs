//! `undo [NAME] [--to TURN]`

use super::guess::{TargetArgs, Wanted};
use super::{diff, output};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::session::store::{Front, Record, Store};
use crate::volumes::{self, Handle, describe_undo};
use crate::workspace::git::refs;
use crate::workspace::history::{OperationKind, Side, Status};
use crate::workspace::ops::Undone;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Go back to before this entry of `log` [default: the last that changed anything]
    #[arg(long, value_name = "TURN")]
    to: Option<u64>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let place = self.target.place(home, Wanted::History)?;
        place.wait_for_run(home).await?;
        let named = place.arguments();
        let all = place.workspaces(home).await?;
        let undone = Box::pin(volumes::undo(&all, self.to, None, None)).await?;
        let (workspace, undone) = undone.ok_or_else(|| match self.to {
            Some(turn) => Failure::new(format!("the log has no entry {turn} of {named}"))
                .with_hint(format!(
                    "`acp-runner log {named}` lists those that are kept"
                )),
            None => Failure::new("no turn has changed a file, so there is nothing to undo"),
        })?;
        if undone.status == Some(Status::Active) {
            restore_conversation(workspace)?;
        }

        report(workspace, &undone, &named);
        require_all_undone(&undone, &named)
    }
}

/// Prints what was put back. `named` names the agent and the task in a command.
fn report(workspace: &Handle, undone: &Undone, named: &str) {
    let lines = describe_undo(undone);
    for line in &lines {
        output::print(text::one_line(line));
    }
    let first = undone.first.title();
    let has_touched = |wanted| undone.done.iter().any(|(side, _)| *side == wanted);
    let is_in_folder = has_touched(Side::Folder) || undone.first.kind == OperationKind::Branch;
    let place = match (is_in_folder, has_touched(Side::Volume)) {
        (true, true) => format!("{} and your folder", workspace.title()),
        (true, false) => workspace.top().display().to_string(),
        (false, _) => workspace.title(),
    };
    if !lines.is_empty() {
        output::note(&format!(
            "{place} went back to before {first}; another `acp-runner undo {named}` \
                 brings that work back"
        ));
    } else if undone.left.is_empty() && undone.left_refs.is_empty() {
        output::note(&format!(
            "the files are already as they were before {first}; `--to` goes further back"
        ));
    }
}

/// Fails with a list of the files and refs that stay as they are, if there are any.
fn require_all_undone(undone: &Undone, named: &str) -> Result<()> {
    let mut left = Vec::new();
    if !undone.left.is_empty() {
        left.push(diff::list_left(&undone.left));
    }
    for (kind, name) in undone
        .left_refs
        .iter()
        .map(|name| refs::kind_and_name(name))
    {
        left.push(text::one_line(&format!(
            "  {kind} {name}: it has moved on, or cannot be moved"
        )));
    }
    if left.is_empty() {
        return Ok(());
    }
    let failure = Failure::new(format!("these stay as they are:\n{}", left.join("\n")));
    let number = undone.first.number;
    Err(failure.with_hint(format!(
        "once they fit, `acp-runner undo {named} --to {number}` takes them back too"
    )))
}

/// Gives a task that is back its latest session again.
fn restore_conversation(task: &Handle) -> Result<()> {
    let latest = task
        .log()
        .latest(|operation| operation.workspace == task.stored.name && operation.session.is_some());
    let Some(operation) = latest.context(|| "cannot read the log")? else {
        return Ok(());
    };
    if task.task().is_none() {
        return Ok(());
    }
    let folder = task.top().to_string_lossy().into_owned();
    let id = Record::latest_in(&folder, task.task());
    let record = Record {
        agent_session: operation.session,
        task: operation.task,
        ..Record::new(Front::Terminal, task.record(), id, vec![folder])
    };
    Store::open(task.home(), Front::Terminal).write(&record.into())
}
