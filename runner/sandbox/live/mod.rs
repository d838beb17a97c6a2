//! A live workspace: the host's folders, mounted at their own paths.
//!
//! `plan` covers all that the host's git obeys, `guard` notices when a cover has come off, and
//! `exchange` keeps the machine's own git directories in step with the person's.

mod bring_back;
mod exchange;
mod finder;
mod git_dir;
mod guard;
mod host_git;
mod janitor;
mod layout;
mod lfs;
mod mount_point;
mod operation;
mod plan;
mod programs;
mod ref_moves;
mod running;
mod stash;
mod surroundings;

use std::path::{Path, PathBuf};

pub use git_dir::GitDir;
pub use host_git::HostGit;
pub use janitor::{COMMAND, tidy};
pub use layout::Layout;
pub use running::Live;

use super::folders::{Folder, Folders};
use crate::base::failure::Result;
use crate::base::home::{Home, resolve_existing};
use crate::config::record::Agent;
use crate::workspace::worktree::Outline;

/// Where the folders are copied, this leaves their own mounts to the caller. In a live folder
/// the machine has its own of each of `environments`.
pub fn lay_out(
    folders: &Folders,
    agent: &Agent,
    environments: &[PathBuf],
    home: &Home,
) -> Result<(Layout, Option<Live>)> {
    let is_seen = |path: &str| {
        folders
            .list
            .iter()
            .any(|folder| folder.holds(Path::new(path)))
    };
    let mut links: Vec<_> = folders
        .list
        .iter()
        .filter_map(link_for)
        .filter(|(from, _)| !is_seen(from))
        .collect();
    links.sort();
    links.dedup();
    let mut layout = Layout {
        links,
        ..Layout::default()
    };
    if folders.is_copy || folders.list.is_empty() {
        for folder in folders.outermost() {
            link_repository_top(Path::new(folder), folders, home, &mut layout);
        }
        let private = plan::private(folders, agent)
            .map(|path| layout::text(&path))
            .collect();
        return Ok((Layout { private, ..layout }, None));
    }
    Live::plan(folders, agent, environments, home, layout)
        .map(|(layout, live)| (layout, Some(live)))
}

/// Lets git find a subfolder's history from the repository's top too, where tools often run it.
fn link_repository_top(folder: &Path, folders: &Folders, home: &Home, layout: &mut Layout) {
    if let Ok(outline) = Outline::read(folder, None, home) {
        let link = outline.work_tree().join(".git");
        layout.link_unless_taken(folders, &link, &folder.join(".git"));
    }
}

/// The shortest link that makes a folder's spelling lead to the folder.
fn link_for(folder: &Folder) -> Option<(String, String)> {
    let spelled = Path::new(&folder.spelled);
    // A name in another case needs a link too, since a machine's disk tells the two apart.
    let first_link = spelled
        .ancestors()
        .filter(|step| resolve_existing(step) != *step)
        .last()?;
    let target = resolve_existing(first_link);
    // Linking a system folder, as macOS does `/tmp`, would take the machine's own away.
    let is_whole_way = first_link.parent() != Some(Path::new("/"))
        && target.join(spelled.strip_prefix(first_link).ok()?) == Path::new(&folder.path);
    Some(if is_whole_way {
        (first_link.to_str()?.to_owned(), target.to_str()?.to_owned())
    } else {
        (folder.spelled.clone(), folder.path.clone())
    })
}
