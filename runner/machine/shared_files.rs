//! Which files an editor may read and write for the agent, and the way to the others.

use std::io;
use std::path::{Path, PathBuf};

use tokio::io::AsyncWriteExt;

use super::Machine;
use crate::link::{self, Spawn};
use crate::volumes::{Access, Barrier};
use crate::workspace::fs::RelPath;

/// The most bytes of a text that is read. It has to fit in one message.
const MAX_TEXT: u64 = 32 << 20;
/// Writes a file through any link and keeps its mode, as the agent's own write would.
const WRITE: &str = r#"mkdir -p -- "$(dirname -- "$1")" && cat >"$1""#;

impl Machine {
    /// Returns whether the editor may read or write this file for the agent. That is so for a plain
    /// file of a live folder, or a new one, that crosses at once. A write has to be followed by
    /// [`Machine::take_back_file`].
    pub async fn lend_file(&self, path: &Path, access: Access) -> bool {
        let Some((barrier, top, below)) = self.find_live(path) else {
            return false;
        };

        barrier.wait().await;
        // No link that leads out, or to a hidden path, crosses. So none can appear after this
        // check.
        is_plain_or_absent(top, &below) && barrier.lend(below, access).await
    }

    /// Waits until the workspace has what the editor has written.
    pub async fn take_back_file(&self, path: &Path) {
        if let Some((barrier, _, below)) = self.find_live(path) {
            barrier.take_back(below).await;
        }
    }

    /// Returns the barrier of the live folder that has this path, its top, and the way from there.
    fn find_live(&self, path: &Path) -> Option<(Barrier, &Path, RelPath)> {
        let real = self.real_path(path)?;
        self.live_folders().iter().find_map(|live| {
            let top = live.handle.top();
            Some((live.barrier()?, top, RelPath::below(top, &real)?))
        })
    }

    /// Returns a path in one of the folders with the folder's real path, however it was spelled.
    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        let path = path.to_str()?;
        let below = |top: &str| {
            let rest = path.strip_prefix(top)?.strip_prefix('/')?;
            RelPath::parse(rest.as_bytes())
        };
        self.folders.list.iter().find_map(|folder| {
            let rest = below(&folder.spelled).or_else(|| below(&folder.path))?;
            Some(Path::new(&folder.path).join(rest.as_path()))
        })
    }

    /// Reads a text in the machine, or with `content` writes it.
    pub async fn text_file(
        &self,
        path: &Path,
        content: Option<String>,
    ) -> io::Result<Option<String>> {
        if let Some(content) = content {
            self.write_text(path, &content).await?;
            return Ok(None);
        }
        let mut files = self.link().files().await?;
        let bytes = files.read(path, MAX_TEXT).await?;
        let bytes = bytes.ok_or(io::ErrorKind::NotFound)?;
        String::from_utf8(bytes).map(Some).map_err(io::Error::other)
    }

    async fn write_text(&self, path: &Path, content: &str) -> io::Result<()> {
        let command = Spawn {
            cwd: self.template.cwd.clone(),
            ..link::command(["sh", "-c", WRITE, "sh", &path.to_string_lossy()])
        };
        let writer = self.link().spawn(&command).await?;
        let mut stdin = writer.stdio.clone();
        // If it has gone already, its own words say why.
        let _ = stdin.write_all(content.as_bytes()).await;
        let _ = stdin.shutdown().await;
        writer.output().await?.checked().map(drop)
    }
}

/// Returns whether a path is a plain file or nothing, with no link on the way from `top`.
fn is_plain_or_absent(top: &Path, below: &RelPath) -> bool {
    let mut parents = below.parents();
    if parents.any(|parent| top.join(parent.as_path()).is_symlink()) {
        return false;
    }
    match top.join(below.as_path()).symlink_metadata() {
        Ok(about) => about.is_file(),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}
