//! A plan's overlay. Nothing can be put into a pod before it starts, so it goes over the link.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Error, Result};
use crate::base::machine_paths;
use crate::engine::plan::{self, Plan};
use crate::link::Link;

/// Covering one of these with an empty folder would break the image.
const SYSTEM: [&str; 4] = ["/etc", "/usr", "/bin", "/lib"];

#[derive(Default)]
pub struct Overlay {
    entries: Vec<(PathBuf, Entry)>,
    /// The folders that must be volumes, for the agent's user to write them.
    pub scratch: Vec<String>,
}

enum Entry {
    Folder,
    File { mode: u32, content: Vec<u8> },
    Link(PathBuf),
}

impl Overlay {
    pub fn of(plan: &Plan) -> Result<Self> {
        let lost = |error: io::Error| Error::Lost {
            action: "read the machine's files".into(),
            source: error.into(),
        };
        let mut overlay = Self::default();
        for (path, entry) in read(&plan.overlay).map_err(lost)? {
            let folder = if matches!(entry, Entry::Folder) {
                &path
            } else {
                path.parent().unwrap_or(&path)
            };
            let mounts = plan.mounts.iter().map(plan::Mount::target);
            let is_writable = mounts
                .chain(["/tmp"])
                .chain(overlay.scratch.iter().map(String::as_str))
                .any(|it| folder.starts_with(it));
            if !is_writable
                && (machine_paths::is_reserved(folder)
                    || SYSTEM.iter().any(|it| folder.starts_with(it)))
            {
                // A second spelling of a folder is the one thing that can be done without.
                if matches!(entry, Entry::Link(_)) {
                    continue;
                }
                return Err(Error::Uncopyable(path.display().to_string()));
            }
            overlay
                .scratch
                .extend((!is_writable).then(|| folder.to_string_lossy().into_owned()));
            overlay.entries.push((path, entry));
        }
        Ok(overlay)
    }

    /// Sends the files, which also shows that the guest answers.
    pub async fn send(self, link: &Link) -> io::Result<()> {
        let mut files = link.files().await?;
        for (path, entry) in self.entries {
            match entry {
                Entry::Folder => files.make_folder(&path).await?,
                Entry::File { mode, content } => files.write(&path, mode, &content).await?,
                Entry::Link(target) => files.symlink(&path, &target).await?,
            }
        }
        files.flush().await
    }
}

fn read(archive: &[u8]) -> io::Result<Vec<(PathBuf, Entry)>> {
    let mut entries = Vec::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        let kind = match entry.link_name()? {
            Some(target) => Entry::Link(target.into_owned()),
            None if entry.header().entry_type().is_dir() => Entry::Folder,
            None => Entry::File {
                mode: entry.header().mode()?,
                content,
            },
        };
        entries.push((Path::new("/").join(entry.path()?), kind));
    }
    Ok(entries)
}
