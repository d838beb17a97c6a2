//! What is put into a container before it starts: `machine.copy`, and the folders' surroundings.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::machine_paths;
use crate::config::record::Agent;
use crate::engine::archive::Archive;
use crate::engine::plan::User;
use crate::folders::Folders;
use crate::volumes::layout::Layout;

/// The limit on what `machine.copy` brings in, and on the seeds.
const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 50_000;

/// A host file's path, its path below what was walked, and its mode.
pub struct HostFile {
    pub path: PathBuf,
    pub below: PathBuf,
    pub mode: u32,
}

/// Counts what is taken from the host against the limits.
#[derive(Default, Clone, Copy)]
pub struct Budget {
    bytes: u64,
    files: usize,
}

impl Budget {
    /// The files at or below `source`, through links. A link that leads nowhere is passed over.
    pub fn walk(&mut self, source: &Path, skips_git: bool) -> io::Result<Vec<HostFile>> {
        let mut found = Vec::new();
        let entries = walkdir::WalkDir::new(source).follow_links(true);
        for entry in entries
            .into_iter()
            .filter_entry(|it| !skips_git || it.file_name() != ".git")
        {
            let entry = match entry {
                Err(error) if error.loop_ancestor().is_some() => continue,
                Err(error)
                    if error.depth() > 0
                        && error
                            .io_error()
                            .is_some_and(|error| error.kind() == io::ErrorKind::NotFound) =>
                {
                    continue;
                }
                entry => entry?,
            };
            let about = entry.metadata()?;
            self.files += 1;
            self.bytes += about.len();
            if self.bytes > MAX_BYTES || self.files > MAX_FILES {
                return Err(io::Error::other(format!(
                    "that makes more than {} MiB or {MAX_FILES} files",
                    MAX_BYTES >> 20
                )));
            }
            if about.is_file() {
                let below = entry
                    .path()
                    .strip_prefix(source)
                    .map_err(io::Error::other)?
                    .to_owned();
                found.push(HostFile {
                    path: entry.into_path(),
                    below,
                    mode: about.permissions().mode() & 0o777 | 0o600,
                });
            }
        }
        Ok(found)
    }
}

impl HostFile {
    pub fn under(&self, target: &str) -> PathBuf {
        Path::new(target)
            .components()
            .chain(self.below.components())
            .filter(|step| *step != std::path::Component::CurDir)
            .collect()
    }
}

/// A tar archive, or no bytes if there is nothing to add.
pub fn pack(
    agent: &Agent,
    folders: &Folders,
    layout: &Layout,
    home: &Home,
    user: User,
) -> Result<Vec<u8>> {
    let mut archive = Archive::new(user);
    let mut budget = Budget::default();
    for copy in &agent.machine.copy {
        let source = home.expand(&copy.source);
        let target = copy.target.0.as_str();
        // The engine would write through the mount, into the person's own folder.
        let overlaps = |other: &str| {
            Path::new(target).starts_with(other) || Path::new(other).starts_with(target)
        };
        let mut taken = layout
            .mounts
            .keys()
            .map(String::as_str)
            .chain(
                folders
                    .list
                    .iter()
                    .flat_map(|folder| [&*folder.spelled, &folder.path]),
            )
            .chain([machine_paths::PARTS]);
        if let Some(other) = taken.find(|other| overlaps(other)) {
            return Err(Failure::new(format!(
                "`machine.copy` cannot write {target}, which overlaps {other}"
            ))
            .with_hint("choose a target outside the folder and the parts"));
        }
        add_copy(
            &mut archive,
            &mut budget,
            &source,
            target,
            &[machine_paths::HOME, &agent.machine.state],
        )
        .context(|| format!("`machine.copy` cannot read {}", source.display()))?;
    }
    add_surroundings(&mut archive, layout)
        .and_then(|()| archive.finish())
        .context(|| "cannot pack the machine's files")
}

fn add_copy(
    archive: &mut Archive,
    budget: &mut Budget,
    source: &Path,
    target: &str,
    volumes: &[&str],
) -> io::Result<()> {
    let mut folders = std::collections::BTreeSet::new();
    if source.is_dir() {
        archive.folder(target)?;
    }
    for file in budget.walk(source, false)? {
        let path = file.under(target);
        // The engine makes missing folders as root, which suits only the image's own.
        let is_ours = |folder: &&Path| {
            folder.starts_with(target) || volumes.iter().any(|volume| folder.starts_with(volume))
        };
        for folder in path
            .ancestors()
            .skip(1)
            .filter(is_ours)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            if folders.insert(folder.to_owned()) {
                archive.folder(folder)?;
            }
        }
        archive.file(&path, file.mode, &std::fs::read(&file.path)?)?;
    }
    Ok(())
}

fn add_surroundings(archive: &mut Archive, layout: &Layout) -> io::Result<()> {
    for path in layout.owned.iter().chain(&layout.private) {
        archive.folder(path)?;
    }
    layout
        .links
        .iter()
        .try_for_each(|(link, target)| archive.symlink(link, target))
}
