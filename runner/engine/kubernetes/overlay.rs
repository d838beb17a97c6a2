//! A plan's overlay. Nothing can be put into a pod before it starts, so it goes over the link.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Error, Result};
use crate::base::machine_paths;
use crate::engine::plan::{self, Plan};
use crate::link::Link;

/// Covering one of these with an empty folder would break the image.
const SYSTEM_FOLDERS: [&str; 4] = ["/etc", "/usr", "/bin", "/lib"];

/// The files that a pod gets once it runs.
#[derive(Default)]
pub struct Overlay {
    entries: Vec<(PathBuf, Node)>,
    /// The folders that must be volumes, for the agent's user to write them.
    pub scratch: Vec<String>,
}

/// What an overlay puts at one path.
enum Node {
    Folder,
    File { mode: u32, content: Vec<u8> },
    Link(PathBuf),
}

impl Overlay {
    /// Reads the plan's archive. Fails if a file would need a volume over the image's own files.
    pub fn of(plan: &Plan) -> Result<Self> {
        let lost = |error: io::Error| Error::Lost {
            action: "read the machine's files".into(),
            source: error.into(),
        };
        let mut overlay = Self::default();
        for (path, entry) in read(&plan.overlay).map_err(lost)? {
            let folder = if matches!(entry, Node::Folder) {
                &path
            } else {
                path.parent().unwrap_or(&path)
            };
            if !overlay.is_writable(plan, folder) {
                if !is_images_own(folder) {
                    overlay.scratch.push(folder.to_string_lossy().into_owned());
                } else if matches!(entry, Node::Link(_)) {
                    // A second spelling of a folder is the one thing that can be done without.
                    continue;
                } else {
                    return Err(Error::Uncopyable(path.display().to_string()));
                }
            }
            overlay.entries.push((path, entry));
        }
        Ok(overlay)
    }

    /// Returns whether `folder` is in `/tmp` or in one of the pod's volumes so far.
    fn is_writable(&self, plan: &Plan, folder: &Path) -> bool {
        let mounts = plan.mounts.iter().map(plan::Mount::target);
        let scratch = self.scratch.iter().map(String::as_str);
        folder.starts_with("/tmp") || mounts.chain(scratch).any(|top| folder.starts_with(top))
    }

    /// Sends the files, which also shows that the guest answers.
    pub async fn send(self, link: &Link) -> io::Result<()> {
        let mut files = link.files().await?;
        for (path, entry) in self.entries {
            match entry {
                Node::Folder => files.make_folder(&path).await?,
                Node::File { mode, content } => files.write(&path, mode, &content).await?,
                Node::Link(target) => files.symlink(&path, &target).await?,
            }
        }
        files.flush().await
    }
}

fn is_images_own(folder: &Path) -> bool {
    machine_paths::is_reserved(folder) || SYSTEM_FOLDERS.iter().any(|top| folder.starts_with(top))
}

/// Lists what a tar archive holds, by absolute paths.
fn read(archive: &[u8]) -> io::Result<Vec<(PathBuf, Node)>> {
    let mut entries = Vec::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        let kind = match entry.link_name()? {
            Some(target) => Node::Link(target.into_owned()),
            None if entry.header().entry_type().is_dir() => Node::Folder,
            None => Node::File {
                mode: entry.header().mode()?,
                content,
            },
        };
        entries.push((Path::new("/").join(entry.path()?), kind));
    }
    Ok(entries)
}
