//! Packs small tar archives in memory, the same bytes every time.

use std::io;
use std::path::Path;

use tar::{EntryType, Header};

use super::plan::User;

/// The mode of a file that its owner can write and all can read.
pub const READABLE: u32 = 0o644;
/// The mode of a program or a folder that its owner can write and all can use.
pub const EXECUTABLE: u32 = 0o755;
/// The mode of a file that only its owner can read and write.
pub const OWNER_ONLY: u32 = 0o600;
const LINK_MODE: u32 = 0o777;
const FIXED_MTIME: u64 = 1;

/// A tar archive that is being built in memory.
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

    /// Packs an archive of one file that root owns.
    pub fn of_root_file(path: &str, mode: u32, content: &[u8]) -> io::Result<Vec<u8>> {
        let mut archive = Self::new(User::ROOT);
        archive.file(path, mode, content)?;
        archive.finish()
    }

    pub fn file(&mut self, path: impl AsRef<Path>, mode: u32, content: &[u8]) -> io::Result<()> {
        let mut header = self.header(EntryType::Regular, mode, content.len());
        self.builder
            .append_data(&mut header, relative(path.as_ref()), content)
    }

    pub fn folder(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let mut header = self.header(EntryType::Directory, EXECUTABLE, 0);
        self.builder
            .append_data(&mut header, relative(path.as_ref()), io::empty())
    }

    /// Adds the folders above `path` that the engine would make as root, unless root is the owner.
    pub fn folders_above(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        if self.owner == User::ROOT {
            return Ok(());
        }
        let mut above: Vec<_> = relative(path.as_ref()).ancestors().skip(1).collect();
        // The last ancestor is the empty path.
        above.pop();
        for folder in above.iter().rev() {
            self.folder(folder)?;
        }
        Ok(())
    }

    pub fn symlink(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> io::Result<()> {
        let mut header = self.header(EntryType::Symlink, LINK_MODE, 0);
        self.builder
            .append_link(&mut header, relative(path.as_ref()), target)
    }

    /// Returns the archive, or no bytes at all if nothing was added.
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
        header.set_mtime(FIXED_MTIME);
        header
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
