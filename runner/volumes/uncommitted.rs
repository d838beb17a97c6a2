//! Finds the files in which a copy has work that the person has not committed.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::{Handle, Reach};
use crate::base::failure::Result;
use crate::workspace::fs::RelPath;
use crate::workspace::merge::Texts;
use crate::workspace::store::Version;

impl Handle {
    /// Returns those of `paths` at which the copy started from a version that the person has not
    /// committed. They are paths in the repository at `top`.
    pub async fn uncommitted_among(
        &self,
        top: &Path,
        paths: BTreeSet<RelPath>,
    ) -> Result<Vec<RelPath>> {
        let in_copy = |path: &RelPath| RelPath::below(self.top(), &top.join(path.as_path()));
        let mut left: Vec<_> = paths.iter().filter_map(in_copy).collect();
        let find = self.run("read", Reach::Reading, move |workspace, sides| {
            // With no version of theirs there is nothing to publish.
            left.retain(|path| workspace.bases(path).base.is_some());
            for commit in workspace.base_commits(&sides.folder_info.refs) {
                let committed = sides.git.committed(&commit, &left, &workspace.blobs)?.files;
                let mut differing = Vec::new();
                for path in left {
                    let base = workspace.bases(&path).base;
                    if let Some(&version) = committed.get(&path)
                        && !is_same_text(base, version, &*workspace.blobs)?
                    {
                        differing.push(path);
                    }
                }
                left = differing;
            }
            Ok(left)
        });
        find.await
    }
}

/// Says whether two texts differ at most in their line endings. Git may have converted the line
/// endings of what it checked out.
fn is_same_text(one: Version, other: Version, texts: &dyn Texts) -> io::Result<bool> {
    let (Some(one), Some(other)) = (one, other) else {
        return Ok(one == other);
    };
    if one.blob == other.blob {
        return Ok(true);
    }
    let (Some(one), Some(other)) = (texts.text(&one.blob)?, texts.text(&other.blob)?) else {
        return Ok(false);
    };
    let is_kept = |byte: &u8| *byte != b'\r';
    Ok(one
        .into_iter()
        .filter(is_kept)
        .eq(other.into_iter().filter(is_kept)))
}
