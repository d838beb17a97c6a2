//! What the folders add to a machine, as a plain value.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::base::home::{Home, resolve_existing};
use crate::config::record::Agent;
use crate::engine::plan::Mount;
use crate::folders::{Folder, Folders};
use crate::workspace::worktree::FolderInfo;

#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// The key is the target, since a later decision about a path replaces an earlier one.
    pub mounts: BTreeMap<String, Mount>,
    /// Paths that the machine has its own of, each on a volume.
    pub private: Vec<String>,
    /// Links, from a folder's spelling to the folder.
    pub links: Vec<(String, String)>,
    /// The folders that are given to the machine's user. The engine would make them as root.
    pub owned: Vec<String>,
    /// The tops of the repositories whose rest the machine checks out, around a live subfolder.
    pub checkouts: BTreeSet<String>,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Layout {
    /// Lays out all but the workspaces' own mounts.
    pub fn of(folders: &Folders, agent: &Agent, home: &Home) -> Self {
        let is_seen = |path: &str| {
            let mut list = folders.list.iter();
            list.any(|folder| folder.holds(Path::new(path)))
        };
        let links = folders.list.iter().filter_map(link_for);
        let mut links: Vec<_> = links.filter(|(from, _)| !is_seen(from)).collect();
        links.sort();
        links.dedup();
        let private = agent.machine.private.iter();
        let private = private.filter(|_| !folders.list.is_empty());
        let mut layout = Self {
            links,
            private: private
                .map(|path| text(&Path::new(folders.main()).join(&path.0)))
                .collect(),
            ..Self::default()
        };
        for folder in folders.outermost() {
            layout.add_repository_top(Path::new(folder), folders, home);
        }
        layout
    }

    pub fn add(&mut self, mount: Mount) {
        self.mounts.insert(mount.target().to_owned(), mount);
    }

    /// Adds a link, unless the engine would write it into a mount or over another.
    pub fn link_unless_taken(&mut self, folders: &Folders, link: &Path, target: &Path) {
        let own = folders
            .list
            .iter()
            .flat_map(|folder| [&folder.path, &folder.spelled]);
        let mut taken = own
            .chain(self.mounts.keys())
            .chain(self.links.iter().map(|(link, _)| link))
            .map(Path::new);
        let is_taken = taken.any(|other| link.starts_with(other) || other.starts_with(link));
        drop(taken);
        if !is_taken {
            self.links.push((text(link), text(target)));
        }
    }

    /// Lets git find a subfolder's history from the repository's top too, where tools often run it.
    fn add_repository_top(&mut self, folder: &Path, folders: &Folders, home: &Home) {
        let Ok(folder_info) = FolderInfo::read(folder, None, home) else {
            return;
        };
        let top = match &folder_info.repository {
            _ if folders.is_copy => folder_info.work_tree(),
            Some(carried) if folders.trusted => &carried.repository.top,
            _ => return,
        };
        self.link_unless_taken(folders, &top.join(".git"), &folder.join(".git"));
        if !folders.is_copy {
            // The machine checks the rest of the repository out there.
            let above = folder.ancestors().skip(1);
            let between: Vec<_> = above.take_while(|step| step.starts_with(top)).collect();
            self.checkouts.extend(between.last().copied().map(text));
            self.owned.extend(between.into_iter().rev().map(text));
        }
    }
}

/// Returns the shortest link that makes a folder's spelling lead to the folder.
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
