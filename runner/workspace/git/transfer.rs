//! The one way in which an agent's commits leave its machine.
//!
//! The agent's git obeys the agent's settings, so all that it exports is a pack. A git that has
//! nothing of the agent's imports that, with the checks of a strict fetch.

use std::io;
use std::path::Path;

use tokio::fs::File;
use tokio::io::AsyncSeekExt;

use super::Git;
use super::refs::is_id;
use crate::base::disk;

/// The most that one export may hold.
pub const MAX_PACK: u64 = 16 << 30;

/// Old histories have these flaws, and none can harm a checkout.
const CHECKS: &str = "--strict=zeroPaddedFilemode=ignore,zeroPaddedDate=ignore,badTimezone=ignore,\
    missingEmail=ignore,badEmail=ignore,missingSpaceBeforeDate=ignore,\
    missingSpaceBeforeEmail=ignore,missingNameBeforeEmail=ignore,missingTaggerEntry=ignore";

/// Returns the input that makes `git rev-list --stdin` list what `wanted` reach and `known` do not.
pub fn revisions<'a>(
    wanted: impl IntoIterator<Item = &'a str>,
    known: impl IntoIterator<Item = &'a str>,
) -> Vec<u8> {
    let wanted = wanted.into_iter().map(|id| ("", id));
    let known = known.into_iter().map(|id| ("^", id));
    let lines = wanted.chain(known).filter(|(_, id)| is_id(id));
    lines
        .flat_map(|(sign, id)| [sign, id, "\n"])
        .collect::<String>()
        .into_bytes()
}

impl Git {
    /// Packs the objects of these [`revisions`] that this git directory has itself, into a file in
    /// the folder `cache`. `None` if there are none.
    pub async fn export(&self, revisions: &[u8], cache: &Path) -> io::Result<Option<File>> {
        let list = [
            "rev-list",
            "--objects",
            "--missing=allow-any",
            "--ignore-missing",
            "--stdin",
        ];
        let objects = self.run(&list, revisions).await?;

        let mut pack = File::from_std(disk::scratch_file(cache)?);
        let make = [
            "pack-objects",
            "--quiet",
            "--local",
            "--non-empty",
            "--stdout",
        ];
        self.transfer(&make, &objects[..], &mut pack, MAX_PACK)
            .await?;
        let is_empty = pack.stream_position().await? == 0;
        pack.rewind().await?;
        Ok((!is_empty).then_some(pack))
    }

    /// Takes in a pack that an agent's git has exported.
    pub async fn import(&self, pack: File, is_partial: bool) -> io::Result<()> {
        // A partial clone lacks objects that new trees name, so only the objects themselves are
        // checked.
        let checks = if is_partial { "--fsck-objects" } else { CHECKS };
        self.transfer(
            &["index-pack", "--stdin", checks],
            pack,
            tokio::io::sink(),
            1 << 20,
        )
        .await
    }
}
