//! Puts the files that a prompt links into the machine, where it would not find them.

use std::io;
use std::path::{Path, PathBuf};

use url::Url;

use super::Machine;
use crate::base::machine_paths::RUN;
use crate::base::text::quoted;
use crate::base::{secret, task};
use crate::folders::attachment::{Attachment, MAX_BYTES};

impl Machine {
    /// Changes each address to that of the file in the machine. Returns notices, as Markdown.
    pub async fn attach(&self, addresses: &mut [String]) -> Vec<String> {
        let mut notices = Vec::new();
        let mut room = MAX_BYTES;
        for address in addresses {
            let Some(mut url) = Url::parse(address)
                .ok()
                .filter(|url| url.scheme() == "file")
            else {
                continue;
            };
            let Ok(path) = url.to_file_path() else {
                continue;
            };
            match self.put(&path, &mut room).await {
                Ok(placed) => {
                    if let Some(placed) = placed.and_then(|path| Url::from_file_path(path).ok()) {
                        // A fragment may name some of its lines.
                        url.set_path(placed.path());
                        *address = url.into();
                    }
                }
                Err(error) => notices.push(format!(
                    "{} is not attached: {}.",
                    quoted(path.display()),
                    quoted(error)
                )),
            }
        }
        notices
    }

    /// Does so for one file, and returns its path there unless that is its own.
    pub async fn attach_path(&self, path: &Path) -> Option<PathBuf> {
        let mut room = MAX_BYTES;
        self.put(path, &mut room).await.ok()?
    }

    pub(super) fn hidden(&self) -> impl Iterator<Item = PathBuf> {
        let hide = &self.launcher.agent.machine.hide;
        let folders = self.folders.list.iter();
        folders.flat_map(move |folder| hide.iter().map(|it| Path::new(&folder.path).join(&it.0)))
    }

    /// `None` if the machine has the file at its own path.
    async fn put(&self, path: &Path, room: &mut u64) -> io::Result<Option<PathBuf>> {
        let file = Attachment::at(path, &self.folders);
        let mut files = self.link().files().await?;
        let real = file.path();
        let name = real.file_name().unwrap_or_default();
        if self.hidden().any(|hidden| real.starts_with(hidden)) {
            return Err(io::Error::other("`machine.hide` hides it"));
        }
        if self
            .folders
            .list
            .iter()
            .any(|folder| real == Path::new(&folder.path))
        {
            return Ok(None);
        } else if file.is_inside {
            let beside = files
                .list(&[real.parent().unwrap_or(&real).to_owned()])
                .await?
                .pop()
                .flatten();
            if beside
                .into_iter()
                .flatten()
                .any(|it| it.name == name.as_encoded_bytes())
            {
                return Ok(None);
            }
        }
        let mut left = *room;
        let (bytes, left) =
            task::blocking(move || file.read(&mut left).map(|it| (it, left))).await?;
        *room = left;
        let placed = Path::new(RUN)
            .join("attachments")
            .join(secret::random_hex::<4>())
            .join(name);
        files.write(&placed, 0o444, &bytes).await?;
        files.flush().await.map(|()| Some(placed))
    }
}
