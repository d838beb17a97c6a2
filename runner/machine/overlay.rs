//! What is put into a container before it starts: `machine.copy`, and the folders' surroundings.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::machine_paths;
use crate::config::record::Agent;
use crate::engine::archive::{Archive, OWNER_ONLY};
use crate::engine::plan::User;
use crate::folders::Folders;
use crate::volumes::layout::Layout;

/// The limit on what `machine.copy` brings in, and on the seeds.
const MAX_BYTES: u64 = 256 * MIB;
const MAX_FILES: usize = 50_000;
const MIB: u64 = 1 << 20;
const PERMISSION_BITS: u32 = 0o777;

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
    /// Lists the files at or below `source`, following links but for those that lead nowhere.
    pub fn walk(&mut self, source: &Path, skips_git: bool) -> io::Result<Vec<HostFile>> {
        let is_wanted = |entry: &walkdir::DirEntry| !skips_git || entry.file_name() != ".git";
        let entries = walkdir::WalkDir::new(source).follow_links(true);
        let mut found = Vec::new();
        for entry in entries.into_iter().filter_entry(is_wanted) {
            let entry = match entry {
                Err(error) if is_bad_link(&error) => continue,
                entry => entry?,
            };
            let about = entry.metadata()?;
            self.spend(about.len())?;
            if about.is_file() {
                let below = entry
                    .path()
                    .strip_prefix(source)
                    .map_err(io::Error::other)?;
                let permissions = about.permissions().mode() & PERMISSION_BITS;
                found.push(HostFile {
                    below: below.to_owned(),
                    path: entry.into_path(),
                    mode: permissions | OWNER_ONLY,
                });
            }
        }
        Ok(found)
    }

    /// Counts one more file, and fails if that is beyond a limit.
    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.files += 1;
        self.bytes += bytes;
        if self.bytes > MAX_BYTES || self.files > MAX_FILES {
            return Err(io::Error::other(format!(
                "that makes more than {} MiB or {MAX_FILES} files",
                MAX_BYTES / MIB
            )));
        }
        Ok(())
    }
}

/// Returns whether the error is that of a link which leads in a circle, or to nothing.
fn is_bad_link(error: &walkdir::Error) -> bool {
    let is_missing = error
        .io_error()
        .is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound);
    error.loop_ancestor().is_some() || (is_missing && error.depth() > 0)
}

impl HostFile {
    /// Returns the file's path once what was walked has been put at `target`.
    pub fn under(&self, target: &str) -> PathBuf {
        Path::new(target)
            .components()
            .chain(self.below.components())
            .filter(|step| *step != std::path::Component::CurDir)
            .collect()
    }
}

/// Packs the overlay as a tar archive, which has no bytes if there is nothing to add.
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
        require_free(target, folders, layout)?;
        let volumes = [machine_paths::HOME, &agent.machine.state];
        add_copy(&mut archive, &mut budget, &source, target, &volumes)
            .context(|| format!("`machine.copy` cannot read {}", source.display()))?;
    }
    add_surroundings(&mut archive, layout)
        .and_then(|()| archive.finish())
        .context(|| "cannot pack the machine's files")
}

/// Fails if `target` overlaps a mount, a folder or the parts.
///
/// The engine would write through a mount, into the person's own folder.
fn require_free(target: &str, folders: &Folders, layout: &Layout) -> Result<()> {
    let overlaps =
        |other: &str| Path::new(target).starts_with(other) || Path::new(other).starts_with(target);
    let mounts = layout.mounts.keys().map(String::as_str);
    let spellings = folders
        .list
        .iter()
        .flat_map(|folder| [&*folder.spelled, &folder.path]);
    let mut taken = mounts.chain(spellings).chain([machine_paths::PARTS]);
    let Some(other) = taken.find(|other| overlaps(other)) else {
        return Ok(());
    };
    let message = format!("`machine.copy` cannot write {target}, which overlaps {other}");
    Err(Failure::new(message).with_hint("choose a target outside the folder and the parts"))
}

/// Adds `source` at `target`, with the folders above each file that are in it or in `volumes`.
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
        let parents: Vec<_> = path.ancestors().skip(1).filter(is_ours).collect();
        for folder in parents.into_iter().rev() {
            if folders.insert(folder.to_owned()) {
                archive.folder(folder)?;
            }
        }
        archive.file(&path, file.mode, &std::fs::read(&file.path)?)?;
    }
    Ok(())
}

/// Adds the folders that the machine's user must own, and the layout's links.
fn add_surroundings(archive: &mut Archive, layout: &Layout) -> io::Result<()> {
    for path in layout.owned.iter().chain(&layout.private) {
        archive.folder(path)?;
    }
    for (link, target) in &layout.links {
        archive.symlink(link, target)?;
    }
    Ok(())
}
