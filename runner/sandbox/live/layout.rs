//! What the folders add to a machine, as a plain value.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::sandbox::folders::Folders;
use crate::sandbox::plan::Mount;
use crate::workspace::fs::folded;

#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// The key is the target, since a later decision about a path replaces an earlier one.
    pub mounts: BTreeMap<String, Mount>,
    /// Paths that the machine has its own of, each on a volume.
    pub private: Vec<String>,
    /// Links, from a folder's spelling to the folder.
    pub links: Vec<(String, String)>,
    /// The top of each repository of which only a folder is mounted, and that folder.
    pub partial_checkouts: Vec<(String, String)>,
}

pub(super) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

pub(super) fn bind(source: &Path, target: &Path, read_only: bool) -> Mount {
    Mount::Bind {
        source: text(source),
        target: text(target),
        read_only,
    }
}

/// Whether it shows the host's own files, at their own path.
fn is_hosts(mount: &Mount) -> bool {
    matches!(mount, Mount::Bind { source, target, .. } if source == target)
}

impl Layout {
    pub fn add(&mut self, mount: Mount) {
        self.mounts.insert(mount.target().to_owned(), mount);
    }

    /// The engine would write a link through a mount, into the person's own folder.
    pub fn link_unless_taken(&mut self, folders: &Folders, link: &Path, target: &Path) {
        let own = folders
            .list
            .iter()
            .flat_map(|folder| [&folder.path, &folder.spelled]);
        let taken = own
            .chain(self.mounts.keys())
            .chain(self.links.iter().map(|(link, _)| link));
        let taken: Vec<_> = taken.map(Path::new).collect();
        if !taken
            .iter()
            .any(|it| link.starts_with(it) || it.starts_with(link))
        {
            self.links.push((text(link), text(target)));
        }
    }

    /// Whether the machine can write the host's own file at `path`, which has its links resolved.
    /// A disk may ignore case, so another spelling of what is covered or `hidden` is covered too.
    pub fn is_open(&self, path: &Path, hidden: impl Iterator<Item = PathBuf>) -> bool {
        let fold = |path: &Path| {
            path.iter()
                .map(|it| folded(it.as_encoded_bytes()))
                .collect::<PathBuf>()
        };
        let is_writable = |mount: &&Mount| {
            is_hosts(mount)
                && matches!(
                    mount,
                    Mount::Bind {
                        read_only: false,
                        ..
                    }
                )
        };
        let (open, closed): (Vec<_>, Vec<_>) = self.mounts.values().partition(is_writable);
        let closed = closed
            .into_iter()
            .map(Mount::target)
            .chain(self.private.iter().map(String::as_str));
        open.iter().any(|mount| path.starts_with(mount.target()))
            && !closed
                .map(PathBuf::from)
                .chain(hidden)
                .any(|it| fold(path).starts_with(fold(&it)))
    }

    /// Mounts over a path of the folders, and keeps the machine from moving it aside.
    pub(super) fn cover(&mut self, mount: Mount) {
        let path = Path::new(mount.target());
        if !is_hosts(&mount) {
            // A folder that was pinned below it would show the host's files through it.
            self.mounts
                .retain(|target, it| !(is_hosts(it) && Path::new(target).starts_with(path)));
        }
        self.pin_parents(path);
        self.add(mount);
    }

    /// `path` exists and has its links resolved.
    pub(super) fn make_read_only(&mut self, path: &Path) {
        for (target, mount) in &mut self.mounts {
            if let Mount::Bind {
                source, read_only, ..
            } = mount
            {
                *read_only |= source == target && Path::new(target).starts_with(path);
            }
        }
        self.cover(bind(path, path, true));
    }

    /// `path` exists and has its links resolved.
    pub(super) fn hide(&mut self, path: &Path) {
        self.clear(path);
        if !self.is_hidden(path) {
            let target = text(path);
            self.cover(if path.is_dir() {
                Mount::EmptyFolder { target }
            } else {
                Mount::EmptyFile { target }
            });
        }
    }

    pub(super) fn make_private(&mut self, path: &Path) {
        self.clear(path);
        self.pin_parents(path);
        self.private.push(text(path));
    }

    fn clear(&mut self, path: &Path) {
        self.mounts
            .retain(|target, _| !Path::new(target).starts_with(path));
    }

    pub(super) fn is_hidden(&self, path: &Path) -> bool {
        let hides = |mount: &Mount| match mount {
            Mount::EmptyFolder { target } => path.starts_with(target),
            _ => false,
        };
        self.mounts.values().any(hides)
    }

    /// A mount point cannot be renamed. Without this, moving a parent aside would free the path.
    fn pin_parents(&mut self, path: &Path) {
        let enclosing = |parent: &Path| parent.to_str().and_then(|parent| self.mounts.get(parent));
        let Some(Mount::Bind {
            read_only,
            target,
            source,
        }) = path.ancestors().skip(1).find_map(enclosing).cloned()
        else {
            return;
        };
        // A machine's own git directory has none of the host's folders in it.
        let parents = path.ancestors().skip(1).filter(|_| source == target);
        for parent in parents.take_while(|parent| *parent != Path::new(&target)) {
            self.add(bind(parent, parent, read_only));
        }
    }
}
