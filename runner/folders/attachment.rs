//! A file of the host's that the person has linked in a prompt.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use super::Folders;
use crate::base::home::resolve_existing;
use crate::workspace::fs::{DirHandle, FileKind};

const MAX_MIB: u64 = 32;
/// The most that one prompt's files may hold together.
pub const MAX_BYTES: u64 = MAX_MIB << 20;

/// A linked file, which has been located and not yet read.
pub struct Attachment {
    /// A folder whose links are resolved.
    top: PathBuf,
    /// The rest of the file's path, in which no link is followed.
    below: PathBuf,
    /// Whether it is in one of the session's folders.
    pub is_inside: bool,
}

impl Attachment {
    /// Locates the file at `path`.
    ///
    /// In the session's folders no link is followed: a stranger or an agent may have made it, and
    /// the person sees only its name.
    pub fn at(path: &Path, folders: &Folders) -> Self {
        let is_inside = |real: &Path| folders.list.iter().any(|folder| folder.holds(real));
        let parents: Vec<_> = path.ancestors().skip(1).collect();
        for parent in parents.into_iter().rev() {
            let top = resolve_existing(parent);
            if is_inside(&top)
                && let Ok(below) = path.strip_prefix(parent)
            {
                return Self {
                    top,
                    below: below.to_owned(),
                    is_inside: true,
                };
            }
        }

        let real = resolve_existing(path);
        let top = real.parent().unwrap_or(&real);
        let below = real.file_name().unwrap_or_default();
        Self {
            top: top.to_owned(),
            below: below.into(),
            is_inside: is_inside(&real),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.top.join(&self.below)
    }

    /// Reads the file, and takes its size off `room`. It fails if that is too little.
    pub fn read(&self, room: &mut u64) -> io::Result<Vec<u8>> {
        let is_plain = self
            .below
            .components()
            .all(|step| matches!(step, Component::Normal(_)));
        let opened = if is_plain {
            DirHandle::open(&self.top)?.read(&self.below)?
        } else {
            None
        };
        let Some((FileKind::File | FileKind::Executable, about, content)) = opened else {
            return Err(io::Error::other(
                "it is no plain file, or is reached through a link in the folder",
            ));
        };

        let too_large = || io::Error::other(format!("a prompt's files may hold {MAX_MIB} MiB"));
        *room = room.checked_sub(about.size).ok_or_else(too_large)?;
        let mut bytes = Vec::new();
        content.take(about.size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
