//! Which folder a history belongs to. A path alone cannot say: the folder may be renamed, and
//! another may take its place.

use std::fs::Metadata;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::disk::since_1970;
use crate::base::document::Version1;
use crate::base::home::resolve_existing;

/// What a folder keeps through a rename.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mark {
    device: u64,
    inode: u64,
    /// When the folder was made, if its disk records that. A new one often gets a deleted one's
    /// inode.
    birth: Option<Duration>,
}

impl Mark {
    pub fn of(folder: &Path) -> Option<Self> {
        let about = folder.symlink_metadata().ok().filter(Metadata::is_dir)?;
        Some(Self {
            device: about.dev(),
            inode: about.ino(),
            birth: since_1970(about.created()),
        })
    }

    /// Says whether the folder is still at its own path. A restart may renumber the device, so that
    /// is left out.
    pub fn is_at(self, folder: &Path) -> bool {
        Self::of(folder).is_some_and(|now| (now.inode, now.birth) == (self.inode, self.birth))
    }

    /// Says whether the folder is now at another path, which takes more proof.
    fn has_moved_to(self, folder: &Path) -> bool {
        self.birth.is_some()
            && self.is_at(folder)
            && Self::of(folder).is_some_and(|now| now.device == self.device)
    }
}

/// A folder's path, with the proof that it is still the same folder.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Anchor {
    version: Version1,
    pub path: String,
    mark: Option<Mark>,
}

impl Anchor {
    pub fn to(path: &str) -> Self {
        Self {
            version: Version1,
            path: path.into(),
            mark: Mark::of(Path::new(path)),
        }
    }

    /// Returns an anchor that holds no folder.
    pub fn lost(path: &str) -> Self {
        Self {
            mark: None,
            ..Self::to(path)
        }
    }

    /// Returns the anchor of a folder that was at `path` when the file `witness` was last written.
    /// A folder that was made later is another.
    pub fn guess(path: &str, witness: &Path) -> Self {
        let mut anchor = Self::to(path);
        if let Some(written) = since_1970(witness.metadata().and_then(|stat| stat.modified())) {
            anchor
                .mark
                .take_if(|mark| mark.birth.is_some_and(|birth| birth > written));
        }
        anchor
    }

    /// Says whether the folder is where the note says, and not behind a link that was left there.
    pub fn holds(&self) -> bool {
        let path = Path::new(&self.path);
        self.mark.is_some_and(|mark| mark.is_at(path)) && resolve_existing(path) == path
    }

    /// Returns the folder's new path, if it has been renamed to `near` or to a folder above that.
    pub fn renamed_to<'a>(&self, near: &'a Path) -> Option<&'a Path> {
        let mark = self
            .mark
            .filter(|mark| !mark.is_at(Path::new(&self.path)))?;
        near.ancestors().find(|folder| mark.has_moved_to(folder))
    }

    /// Looks for the folder at and above `near`, behind a link at its old path, and beside that.
    pub fn follow(&self, near: Option<&Path>) -> Option<Self> {
        let mark = self.mark?;
        let siblings = Path::new(&self.path)
            .parent()
            .and_then(|parent| parent.read_dir().ok());
        let siblings = siblings.into_iter().flatten().flatten();
        let renamed = siblings
            .filter(|entry| entry.ino() == mark.inode)
            .map(|entry| entry.path());
        let around = near
            .into_iter()
            .flat_map(Path::ancestors)
            .map(Path::to_owned);
        let linked = resolve_existing(Path::new(&self.path));
        let found = around
            .chain([linked])
            .chain(renamed)
            .find(|folder| mark.has_moved_to(folder))?;
        Some(Self::to(resolve_existing(&found).to_str()?))
    }
}
