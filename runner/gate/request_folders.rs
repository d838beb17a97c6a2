//! Finds the folders that a request of the editor's is about, and so the machine that it needs.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::jsonrpc::Call;
use super::machine::Machines;
use super::state::Gate;
use super::table::{self, OPENS_SESSION};
use crate::base::failure::{Failure, Result};
use crate::folders::{Folder, Folders};
use crate::machine::Launcher;

/// Returns the folders that a request names, and respells them in it as the machine has them.
/// Returns `None` for a call that is not routed by its folders.
pub fn resolve(gate: &Gate, machines: &dyn Machines, call: &mut Call) -> Result<Option<Folders>> {
    if call.id.is_none() {
        return Ok(None);
    }
    let launcher = &gate.launcher;
    let method = call.method.as_str();
    let opens = OPENS_SESSION.contains(&method);
    let has_cwd = call.params["cwd"].is_string();
    match method {
        "session/list" if !has_cwd => return Ok(untrusted_project(launcher, machines)),
        "session/list" | "session/options" if has_cwd => {}
        _ if opens => {}
        _ => return Ok(None),
    }
    let params = &mut call.params;
    if params.is_null() {
        *params = json!({});
    }
    if launcher.options.scratch.is_some() && launcher.options.folder.is_none() {
        return Ok(Some(Folders::NONE));
    }

    let (cwd, additional) = read_paths(params)?;
    let found = launcher.folders(cwd.as_deref(), additional.as_deref().unwrap_or_default());
    let mut folders = match found {
        Ok(folders) => folders,
        // Editors list sessions unprompted, and a folder that cannot be opened has none to hide.
        Err(_) if method == "session/list" => return Ok(Some(Folders::NONE)),
        Err(failure) => return Err(failure),
    };

    if !opens && launcher.makes_tasks() {
        // Every task of a folder has the same state, so a question about it needs no new one.
        folders.task = None;
        folders.is_copy = !folders.trusted;
    }
    if opens && let Some(session) = params["sessionId"].as_str() {
        if launcher.makes_tasks()
            && method != "session/fork"
            && let Some(task) = task_of_session(gate, machines, &folders, session)
        {
            folders.task = Some(task);
        }
        folders = machines.folders_of_session(launcher, folders, table::own_id(session));
    }

    params["cwd"] = folders.cwd().into();
    if let Some(additional) = additional {
        let mut spelled = Vec::new();
        for path in &additional {
            spelled.push(Folder::open(path)?.spelled);
        }
        params["additionalDirectories"] = spelled.into();
    }
    Ok(Some(folders))
}

/// Returns a request's `cwd` and `additionalDirectories`.
fn read_paths(params: &Value) -> Result<(Option<PathBuf>, Option<Vec<PathBuf>>)> {
    let malformed =
        |_| Failure::new("`cwd` must be a path, and `additionalDirectories` a list of paths");
    let cwd = Option::deserialize(&params["cwd"]).map_err(malformed)?;
    let additional = Option::deserialize(&params["additionalDirectories"]).map_err(malformed)?;
    Ok((cwd, additional))
}

/// Returns the task in which a session is open, or else the one in which it was stored.
fn task_of_session(
    gate: &Gate,
    machines: &dyn Machines,
    folders: &Folders,
    session: &str,
) -> Option<String> {
    let open = gate
        .table()
        .sessions
        .get(session)
        .and_then(|route| route.peer.folders.task.clone());
    open.or_else(|| machines.task_of(&gate.launcher, folders.main(), session))
}

/// Returns the folder that the editor started us in, if it has sessions that only its own machine
/// knows. Some editors list sessions without saying whose.
fn untrusted_project(launcher: &Launcher, machines: &dyn Machines) -> Option<Folders> {
    let mut here = launcher.folders(None, &[]).ok()?;
    if launcher.makes_tasks() {
        here.task = None;
    }
    if here.trusted || !machines.has_history(launcher, &here) {
        return None;
    }
    Some(here)
}
