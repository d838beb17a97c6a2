//! Packs small tar archives in memory, the same bytes every time.

use std::io;
use std::path::Path;

use tar::{EntryType, Header};

use super::plan::User;

pub struct Archive {
    builder: tar::Builder<Vec<u8>>,
    /// Who owns the entries that follow.
    pub owner: User,
}

impl Archive {
    pub fn new(owner: User) -> Self {
        Self {
            builder: tar::Builder::new(Vec::new()),
            owner,
        }
    }

    pub fn file(&mut self, path: impl AsRef<Path>, mode: u32, content: &[u8]) -> io::Result<()> {
        let mut header = self.header(EntryType::Regular, mode, content.len());
        self.builder
            .append_data(&mut header, relative(path.as_ref()), content)
    }

    pub fn folder(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let mut header = self.header(EntryType::Directory, 0o755, 0);
        self.builder
            .append_data(&mut header, relative(path.as_ref()), io::empty())
    }

    /// Adds the folders above `path` that the engine would make as root, unless root is the owner.
    pub fn folders_above(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        if self.owner == User::ROOT {
            return Ok(());
        }
        let above: Vec<_> = relative(path.as_ref()).ancestors().skip(1).collect();
        above
            .iter()
            .rev()
            .skip(1)
            .try_for_each(|folder| self.folder(folder))
    }

    pub fn symlink(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> io::Result<()> {
        let mut header = self.header(EntryType::Symlink, 0o777, 0);
        self.builder
            .append_link(&mut header, relative(path.as_ref()), target)
    }

    /// No bytes at all if nothing was added.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        if self.builder.get_ref().is_empty() {
            Ok(Vec::new())
        } else {
            self.builder.into_inner()
        }
    }

    fn header(&self, kind: EntryType, mode: u32, size: usize) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_uid(self.owner.uid.into());
        header.set_gid(self.owner.gid.into());
        header.set_mtime(1);
        header
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
