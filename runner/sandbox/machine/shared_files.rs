//! Which files an editor may read and write for the agent, and the way to the others.

use std::io;
use std::path::Path;

use tokio::io::AsyncWriteExt;

use super::Machine;
use crate::link::Spawn;
use crate::sandbox::folders::Workspace;
use crate::workspace::fs::RelPath;

/// It has to fit in one message.
const MAX_TEXT: u64 = 32 << 20;
/// This goes through a link and keeps a file's mode, as the agent's own write would.
const WRITE: &str = r#"mkdir -p -- "$(dirname -- "$1")" && cat >"$1""#;

impl Machine {
    /// Whether `path` is a plain file of a live folder, or would be one, that the machine can
    /// itself see and write. Nothing on the way to it is a link.
    pub fn shares(&self, path: &Path) -> bool {
        let tops = self
            .folders
            .list
            .iter()
            .flat_map(|it| [(&it.spelled, &it.path), (&it.path, &it.path)]);
        let mut inside = tops.filter_map(|(spelled, top)| {
            let below = path.to_str()?.strip_prefix(spelled)?.strip_prefix('/')?;
            Some((Path::new(top), RelPath::parse(below.as_bytes())?))
        });
        let Some((top, below)) = inside
            .next()
            .filter(|_| self.folders.workspace() == Workspace::Live)
        else {
            return false;
        };
        let (real, mut parents) = (top.join(below.as_path()), below.parents());
        self.layout.is_open(&real, self.hidden())
            && !parents.any(|parent| top.join(parent.as_path()).is_symlink())
            && real
                .symlink_metadata()
                .map_or_else(|it| it.kind() == io::ErrorKind::NotFound, |it| it.is_file())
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
