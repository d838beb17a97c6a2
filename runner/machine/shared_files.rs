//! Which files an editor may read and write for the agent, and the way to the others.

use std::io;
use std::path::Path;

use tokio::io::AsyncWriteExt;

use super::Machine;
use crate::link::Spawn;
use crate::volumes::{Access, Barrier};
use crate::workspace::fs::RelPath;

/// It has to fit in one message.
const MAX_TEXT: u64 = 32 << 20;
/// This goes through a link and keeps a file's mode, as the agent's own write would.
const WRITE: &str = r#"mkdir -p -- "$(dirname -- "$1")" && cat >"$1""#;

impl Machine {
    /// Says whether the editor may read or write this file for the agent. That is so for a plain
    /// file of a live folder, or a new one, that crosses at once. A write has to be followed by
    /// [`Machine::take_back_file`].
    pub async fn lend_file(&self, path: &Path, access: Access) -> bool {
        let Some((barrier, top, below)) = self.find_live(path) else {
            return false;
        };
        // No link that leads out, or to a hidden path, crosses. So none can appear after this look.
        let is_plain = || {
            let found = top.join(below.as_path()).symlink_metadata();
            let is_absent = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
            let mut parents = below.parents();
            !parents.any(|parent| top.join(parent.as_path()).is_symlink())
                && found.map_or_else(is_absent, |stat| stat.is_file())
        };
        barrier.wait().await;
        is_plain() && barrier.lend(below, access).await
    }

    /// Waits until the workspace has what the editor has written.
    pub async fn take_back_file(&self, path: &Path) {
        if let Some((barrier, _, below)) = self.find_live(path) {
            barrier.take_back(below).await;
        }
    }

    /// Returns the barrier of the live folder that has this path, its top, and the way from there.
    fn find_live(&self, path: &Path) -> Option<(Barrier, &Path, RelPath)> {
        let folders = self.folders.list.iter();
        let mut tops =
            folders.flat_map(|folder| [&folder.spelled, &folder.path].map(|top| (top, folder)));
        let real = tops.find_map(|(top, folder)| {
            let below = path.to_str()?.strip_prefix(top)?.strip_prefix('/')?;
            Some(Path::new(&folder.path).join(RelPath::parse(below.as_bytes())?.as_path()))
        })?;
        self.live_folders().iter().find_map(|live| {
            let top = live.handle.top();
            Some((live.barrier()?, top, RelPath::below(top, &real)?))
        })
    }

    /// Reads a text in the machine, or with `content` writes it.
    pub async fn text_file(
        &self,
        path: &Path,
        content: Option<String>,
    ) -> io::Result<Option<String>> {
        let Some(content) = content else {
            let bytes = self
                .link()
                .files()
                .await?
                .read(path, MAX_TEXT)
                .await?
                .ok_or(io::ErrorKind::NotFound)?;
            return String::from_utf8(bytes).map(Some).map_err(io::Error::other);
        };
        let argv = ["sh", "-c", WRITE, "sh", &path.to_string_lossy()]
            .map(str::to_owned)
            .into();
        let writer = self
            .link()
            .spawn(&Spawn {
                argv,
                cwd: self.template.cwd.clone(),
                ..Spawn::default()
            })
            .await?;
        let mut stdin = writer.stdio.clone();
        // If it has gone already, its own words say why.
        let _ = stdin.write_all(content.as_bytes()).await;
        let _ = stdin.shutdown().await;
        writer.output().await?.checked().map(|_| None)
    }
}
