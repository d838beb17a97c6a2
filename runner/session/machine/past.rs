//! What a folder's log says of an agent's earlier sessions there.

use std::path::Path;

use crate::folders::Folders;
use crate::machine::Launcher;
use crate::session::store::{Front, Record, Store};
use crate::workspace::history::{History, Operation, OperationKind};

/// Returns the agent's last turn in the main folder, or the last of one session.
pub fn last_turn(
    launcher: &Launcher,
    folders: &Folders,
    session: Option<&str>,
) -> Option<(History, Operation)> {
    let history = History::existing(launcher.home(), Path::new(folders.main())).ok()??;
    let turn = history.log().latest(|turn| {
        let is_meant = session.is_none_or(|session| turn.session.as_deref() == Some(session));
        turn.kind == OperationKind::Turn && turn.agent == *launcher.agent.id && is_meant
    });
    Some((history, turn.ok()??))
}

/// Returns the folders in which a session goes on. With none named, it is the terminal's latest.
///
/// One that began before the folder was trusted stays in that kind of machine, whose state has it.
/// That state is never given to a trusted machine, since a stranger's code may have written it.
pub fn folders_of_session(
    launcher: &Launcher,
    mut folders: Folders,
    session: Option<&str>,
) -> Folders {
    let latest = || {
        let id = Record::latest_in(folders.main(), folders.task.as_deref());
        let store = Store::open(launcher.home(), Front::Terminal);
        let transcript = store.read(&launcher.agent.id, &id).ok().flatten()?;
        transcript.record.agent_session
    };
    if folders.trusted
        && let Some(session) = session.map(str::to_owned).or_else(latest)
        && let Some((history, turn)) = last_turn(launcher, &folders, Some(&session))
        && turn.is_untrusted
    {
        let workspace = history.workspace(&turn.workspace).ok().flatten();
        folders.trusted = false;
        folders.is_copy = workspace.is_none_or(|workspace| !workspace.about.is_live);
    }
    folders
}
