//! What `run` leaves for those who did not watch it: a failure's cause in the log, and a summary.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::folders::Folders;
use crate::forge::report;
use crate::session::Summary;
use crate::workspace::history::{self, Operation, OperationKind, StoredWorkspace};
use crate::workspace::store::record::Durability;

/// Gives the run's turn its exit code, and the cause of a failure. A run that failed before any
/// turn is logged as an empty one, if it had come as far as a workspace.
pub fn log_ending(
    home: &Home,
    agent: &str,
    folders: &Folders,
    turn: Option<&mut Operation>,
    exit_code: u8,
    cause: Option<&str>,
) -> io::Result<()> {
    let top = Path::new(folders.main());
    let task = folders.task.as_deref();
    let Some(stored) = StoredWorkspace::find(home, top, agent, task, !folders.is_copy)? else {
        return Ok(());
    };
    let log = stored.history.log();
    let conclude = |turn: &mut Operation| {
        turn.exit_code = Some(exit_code);
        turn.activity.error = cause.map(str::to_owned);
    };
    if let Some(turn) = turn {
        conclude(turn);
        return if turn.number == 0 {
            Ok(())
        } else {
            log.end(turn)
        };
    }
    if cause.is_none() {
        return Ok(());
    }

    let mut turn = stored.operation(OperationKind::Turn, None);
    conclude(&mut turn);
    turn.ended_at = Some(history::now());
    log.append(turn, Durability::Cached)?;
    Ok(())
}

/// Appends the turn's summary to `file`, as Markdown.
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
