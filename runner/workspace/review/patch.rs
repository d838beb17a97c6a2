//! Changes as a person reads them.

use serde::Serialize;

use super::changes::{Change, Changes, Conflict};
use crate::base::diff::Diff;
use crate::workspace::fs::FileKind;
use crate::workspace::store::{Delta, Entry, Version};

/// One entry of `diff --json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Patch {
    pub path: String,
    pub status: &'static str,
    pub old_path: Option<String>,
    pub old_mode: Option<String>,
    pub new_mode: Option<String>,
    pub size: Option<u64>,
    pub binary: bool,
    pub flag: Option<&'static str>,
    pub conflict: Option<&'static str>,
    pub additions: usize,
    pub deletions: usize,
    /// The hunks of a unified diff.
    pub hunks: String,
}

impl Change {
    pub fn status(&self) -> &'static str {
        match self.twin {
            Some(_) => "renamed",
            None => Delta {
                before: self.old,
                after: self.new,
            }
            .status(),
        }
    }

    /// Returns its path, with the old one before it if it was renamed.
    pub fn title(&self) -> String {
        match &self.twin {
            Some(old) => format!("{old} -> {}", self.path),
            None => self.path.to_string(),
        }
    }

    /// Returns what is changed that its text would not show.
    pub fn remark(&self) -> Option<&'static str> {
        use FileKind::{Executable, File, Link};
        match [self.old, self.new].map(|version| version.map(|entry| entry.kind)) {
            [_, Some(Link)] => Some("a link"),
            [old, Some(Executable)] if old != Some(Executable) => Some("executable"),
            [Some(Executable), Some(File)] => Some("no longer executable"),
            _ => self.is_merged().then_some("merged with your edits"),
        }
    }
}

impl Changes {
    /// Returns a version's text, which is empty where there is no file. `None` if it has no lines.
    pub(super) fn text(&self, version: Version) -> Option<Vec<u8>> {
        version.map_or(Some(Vec::new()), |entry| self.blobs.text(&entry.blob))
    }

    /// Returns the old text and the new. `None` if either is not text.
    pub fn texts(&self, change: &Change) -> Option<[String; 2]> {
        let text = |version| String::from_utf8(self.text(version)?).ok();
        Some([text(change.old)?, text(change.new)?])
    }

    pub fn size(&self, change: &Change) -> Option<u64> {
        self.blobs.size(&change.new?.blob)
    }

    pub fn patch(&self, change: &Change) -> Patch {
        let texts = self.texts(change);
        let binary = texts.is_none();
        let [old, new] = texts.filter(|_| change.twin.is_none()).unwrap_or_default();
        let Diff {
            additions,
            deletions,
            hunks,
        } = Diff::between(&old, &new);
        let mode = |entry: Entry| format!("{:o}", entry.kind.git_mode());
        Patch {
            path: change.path.to_string(),
            status: change.status(),
            old_path: change.twin.as_ref().map(ToString::to_string),
            old_mode: change
                .twin
                .as_ref()
                .map_or(change.old, |_| change.new)
                .map(mode),
            new_mode: change.new.map(mode),
            size: self.size(change),
            binary,
            flag: change.flag,
            conflict: change.conflict.map(Conflict::reason),
            additions,
            deletions,
            hunks,
        }
    }
}
