//! What `--resume` does before a session is opened, for `run` and for the chat.

use crate::base::failure::Result;
use crate::folders::Folders;
use crate::fronts::terminal::Resume;
use crate::machine::Launcher;
use crate::session;
use crate::session::detached::Detached;

/// Returns the folders in which the resumed session goes on, or `folders` if none is resumed.
pub fn folders(launcher: &Launcher, folders: Folders, resume: Option<&Resume>) -> Folders {
    match resume {
        Some(resume) => session::folders_of_session(launcher, folders, resume.session.as_deref()),
        None => folders,
    }
}

/// Fails if a detached run is at work in these folders, since the session would be opened without
/// the turn that is still running in it.
pub fn require_idle(launcher: &Launcher, folders: &Folders) -> Result<()> {
    Detached::in_folders(launcher.home(), &launcher.agent.id, folders).require_idle()
}
