//! Puts the files that a prompt links into the machine, where it would not find them.

use std::io;
use std::path::{Path, PathBuf};

use url::Url;

use super::Machine;
use crate::base::machine_paths::RUN;
use crate::base::text::quoted;
use crate::base::{secret, task};
use crate::folders::attachment::{Attachment, MAX_BYTES};
use crate::link::Files;

const ATTACHMENT_MODE: u32 = 0o444;
const RANDOM_FOLDER_BYTES: usize = 4;

impl Machine {
    /// Changes each address to that of the file in the machine. Returns notices, as Markdown.
    pub async fn attach(&self, addresses: &mut [String]) -> Vec<String> {
        let mut notices = Vec::new();
        let mut room = MAX_BYTES;
        for address in addresses {
            let Ok(mut url) = Url::parse(address) else {
                continue;
            };
            if url.scheme() != "file" {
                continue;
            }
            let Ok(path) = url.to_file_path() else {
                continue;
            };
            match self.put(&path, &mut room).await {
                Ok(None) => {}
                Ok(Some(placed)) => {
                    if let Ok(placed) = Url::from_file_path(placed) {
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

    /// Puts one file into the machine, and returns its path there unless that is its own.
    pub async fn attach_path(&self, path: &Path) -> Option<PathBuf> {
        let mut room = MAX_BYTES;
        self.put(path, &mut room).await.ok()?
    }

    /// Lists the paths that `machine.hide` hides, in every folder.
    pub(super) fn hidden(&self) -> impl Iterator<Item = PathBuf> {
        let hide = &self.launcher.agent.machine.hide;
        let folders = self.folders.list.iter();
        folders.flat_map(move |folder| {
            hide.iter()
                .map(|below| Path::new(&folder.path).join(&below.0))
        })
    }

    /// Copies a file into the machine, and takes its size from `room`.
    ///
    /// Returns its path there, or `None` if the machine has the file at its own path.
    async fn put(&self, path: &Path, room: &mut u64) -> io::Result<Option<PathBuf>> {
        let file = Attachment::at(path, &self.folders);
        let mut files = self.link().files().await?;
        let real = file.path();
        let name = real.file_name().unwrap_or_default();
        if self.hidden().any(|hidden| real.starts_with(hidden)) {
            return Err(io::Error::other("`machine.hide` hides it"));
        }
        let mut folders = self.folders.list.iter();
        let is_top = folders.any(|folder| real == Path::new(&folder.path));
        if is_top || (file.is_inside && is_in_machine(&mut files, &real).await?) {
            return Ok(None);
        }

        let mut left = *room;
        let read = task::blocking(move || {
            let bytes = file.read(&mut left)?;
            io::Result::Ok((bytes, left))
        });
        let (bytes, left) = read.await?;
        *room = left;
        let placed = Path::new(RUN)
            .join("attachments")
            .join(secret::random_hex::<RANDOM_FOLDER_BYTES>())
            .join(name);
        files.write(&placed, ATTACHMENT_MODE, &bytes).await?;
        files.flush().await?;
        Ok(Some(placed))
    }
}

async fn is_in_machine(files: &mut Files, path: &Path) -> io::Result<bool> {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let parent = path.parent().unwrap_or(path).to_owned();
    let siblings = files.list(&[parent]).await?.pop().flatten();
    Ok(siblings
        .into_iter()
        .flatten()
        .any(|entry| entry.name == name))
}
