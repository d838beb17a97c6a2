//! A file of the host's that the person has linked in a prompt.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use super::Folders;
use crate::base::home::resolve_existing;
use crate::workspace::fs::DirHandle;
use crate::workspace::fs::FileKind;

/// The most that one prompt's files may hold together.
pub const MAX_BYTES: u64 = 32 << 20;

pub struct Attachment {
    top: PathBuf,
    below: PathBuf,
    /// Whether it is in one of the session's folders.
    pub is_inside: bool,
}

impl Attachment {
    /// In the session's folders no link is followed: a stranger or an agent may have made it, and
    /// the person sees only its name.
    pub fn at(path: &Path, folders: &Folders) -> Self {
        let mut around: Vec<_> = path.ancestors().skip(1).collect();
        around.reverse();
        let is_inside = |top: &PathBuf| folders.list.iter().any(|folder| folder.holds(top));
        let inside = around.into_iter().find_map(|step| {
            Some((
                Some(resolve_existing(step)).filter(is_inside)?,
                path.strip_prefix(step).ok()?,
            ))
        });
        if let Some((top, below)) = inside {
            return Self {
                top,
                below: below.to_owned(),
                is_inside: true,
            };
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

    /// Takes its size off `room`.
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
        let too_large =
            || io::Error::other(format!("a prompt's files may hold {} MiB", MAX_BYTES >> 20));
        *room = room.checked_sub(about.size).ok_or_else(too_large)?;
        let mut bytes = Vec::new();
        content
            .take(about.size)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    }
}
