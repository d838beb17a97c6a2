//! Reads what a machine's git directory says, with no git: the agent may have broken that.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::stash::Stash;
use crate::base::{disk, task};
use crate::link::{Answer, Files};
use crate::workspace::fs::{RelPath, Shape, Stamp};
use crate::workspace::git::operation::{self, Operation};
use crate::workspace::git::refs::{self, Refs};
use crate::workspace::git::{SETTINGS, ref_files};

/// The most that is read of a git directory. A million refs take less.
const MAX_BYTES: u64 = 512 << 20;
const MAX_FILES: usize = 1_000_000;
const STASH_LOG: &str = "logs/refs/stash";

/// The refs, the stash and the unfinished operation of a machine's git directory.
#[derive(Default)]
pub struct AgentState {
    /// Every ref but the stash. With no `HEAD` among them, this is no git directory.
    pub refs: Refs,
    pub stash: Stash,
    pub operation: Operation,
    /// The stamp of the index, if there is one.
    pub index_stamp: Option<Stamp>,
    pub has_settings: bool,
    /// Whether a git of the agent's is changing the index.
    pub is_locked: bool,
}

impl AgentState {
    /// Reads a git directory in a machine.
    ///
    /// Its files are copied into a scratch folder in `cache`, and read as the person's are.
    pub async fn read(files: &mut Files, directory: &Path, cache: &Path) -> io::Result<Self> {
        let mut state = Self::default();
        let wanted = state.scan(files, directory).await?;

        let mut contents = Vec::new();
        let paths = below(directory, &wanted);
        let answers = files.read_into(&paths, MAX_BYTES, &mut contents).await?;
        let cache = cache.to_owned();
        task::blocking(move || {
            disk::make_folder(&cache)?;
            let scratch = tempfile::tempdir_in(cache)?;
            write_all(scratch.path(), &wanted, &answers, &contents)?;
            state.parse(scratch.path())?;
            Ok(state)
        })
        .await
    }

    /// Lists the git directory, notes its index and settings, and returns the files to read.
    async fn scan(&mut self, files: &mut Files, directory: &Path) -> io::Result<Vec<RelPath>> {
        let mut wanted = Vec::new();
        let mut folders = vec![RelPath::default()];
        while !folders.is_empty() {
            let listings = files.list(&below(directory, &folders)).await?;
            for (folder, listing) in std::mem::take(&mut folders).into_iter().zip(listings) {
                let unreadable = || io::Error::other(format!("`.git/{folder}` cannot be read"));
                for entry in listing.ok_or_else(unreadable)? {
                    let Some(path) = folder.child(&entry.name) else {
                        continue;
                    };
                    self.is_locked |= path.bytes() == b"index.lock";
                    self.has_settings |= path.as_path() == Path::new(SETTINGS);
                    if path.bytes() == b"index" {
                        self.index_stamp = Some(entry.stamp);
                    }
                    match Shape::of_mode(entry.mode) {
                        Shape::Folder if is_entered(path.as_path()) => folders.push(path),
                        Shape::Leaf(_) if is_read(path.as_path()) => wanted.push(path),
                        _ => {}
                    }
                }
            }
            if wanted.len() + folders.len() > MAX_FILES {
                return Err(io::Error::other(format!("it has over {MAX_FILES} refs")));
            }
        }
        Ok(wanted)
    }

    /// Reads a git directory on the host.
    pub fn parse(&mut self, directory: &Path) -> io::Result<()> {
        self.refs = ref_files::read(directory, directory)?;
        let newest_stash = self.refs.remove(refs::STASH);
        self.stash = Stash::read(directory, newest_stash.as_ref())?;
        self.operation = Operation::read(directory)?;
        Ok(())
    }

    pub fn has_head(&self) -> bool {
        self.refs.contains_key(refs::HEAD)
    }
}

fn below(directory: &Path, paths: &[RelPath]) -> Vec<PathBuf> {
    let absolute = |path: &RelPath| directory.join(path.as_path());
    paths.iter().map(absolute).collect()
}

/// Returns whether a folder of the git directory is listed.
fn is_entered(folder: &Path) -> bool {
    let leads_to = |file: &str| Path::new(file).starts_with(folder);
    folder.starts_with("refs")
        || leads_to(STASH_LOG)
        || leads_to(SETTINGS)
        || operation::FOLDERS.iter().any(|own| folder == *own)
}

/// Returns whether a file of the git directory is copied to the host.
fn is_read(file: &Path) -> bool {
    let first = file.iter().next().map(OsStr::as_bytes).unwrap_or_default();
    let first = String::from_utf8_lossy(first);
    ["refs", "packed-refs", refs::HEAD].contains(&&*first)
        || file == Path::new(STASH_LOG)
        || operation::is_part(&first)
}

/// Writes each of `paths` below `directory`. `contents` has their bytes in a row, and `answers`
/// their sizes.
fn write_all(
    directory: &Path,
    paths: &[RelPath],
    answers: &[Answer],
    mut contents: &[u8],
) -> io::Result<()> {
    for (path, answer) in paths.iter().zip(answers) {
        let size = match answer {
            Answer::Size(size) => usize::try_from(*size).map_err(io::Error::other)?,
            // A ref that seems gone would be deleted, and `git pack-refs` may only have moved it.
            _ => return Err(io::Error::other(format!("`.git/{path}` cannot be read"))),
        };
        let file = directory.join(path.as_path());
        fs::create_dir_all(file.parent().unwrap_or(directory))?;
        let content = contents.split_off(..size);
        fs::write(file, content.ok_or(io::ErrorKind::UnexpectedEof)?)?;
    }
    Ok(())
}
