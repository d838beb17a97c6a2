//! What `run` leaves for those who did not watch it: a failure's cause in the log, and a summary.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::forge::report;
use crate::sandbox::folders::Folders;
use crate::session::Summary;
use crate::workspace::history::{self, History, Operation, OperationKind, Status, StoredWorkspace};
use crate::workspace::store::record::Durability;

/// Gives the run's turn its `cause`. A run that failed before any is logged as an empty turn, if
/// it had come as far as a workspace.
pub fn log_failure(
    home: &Home,
    agent: &str,
    folders: &Folders,
    turn: Option<&mut Operation>,
    cause: &str,
) -> io::Result<()> {
    let Some(stored) = workspace_of(home, agent, folders)? else {
        return Ok(());
    };
    let log = stored.history.log();
    if let Some(turn) = turn {
        turn.activity.error = Some(cause.to_owned());
        return if turn.number == 0 {
            Ok(())
        } else {
            log.end(turn)
        };
    }
    let mut turn = stored.operation(OperationKind::Turn, None);
    turn.activity.error = Some(cause.to_owned());
    turn.ended_at = Some(history::now());
    log.append(turn, Durability::Cached).map(drop)
}

fn workspace_of(
    home: &Home,
    agent: &str,
    folders: &Folders,
) -> io::Result<Option<StoredWorkspace>> {
    let top = Path::new(folders.main());
    let mut histories = History::all(home, Some(top))?.into_iter();
    let history = histories.find(|history| history.top() == top && !history.is_stray());
    let mut all = history
        .map(|history| history.workspaces())
        .transpose()?
        .unwrap_or_default();
    all.retain(|StoredWorkspace { about, .. }| {
        let is_named = about.agent == agent && about.task == folders.task;
        is_named && about.is_live != folders.is_copy && about.status == Status::Active
    });
    Ok(all.into_iter().min_by_key(StoredWorkspace::idle_time))
}

pub fn add_summary(file: &Path, summary: Option<&Summary>, cause: Option<&str>) -> Result<()> {
    let turn = summary.map(|summary| &summary.operation);
    let files = summary
        .map(|summary| &summary.files[..])
        .unwrap_or_default();
    let opened = File::options().create(true).append(true).open(file);
    opened
        .and_then(|mut file| file.write_all(report::job(turn, files, cause).as_bytes()))
        .context(|| format!("cannot write {}", file.display()))
}
