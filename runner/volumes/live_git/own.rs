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

/// A million refs take less.
const MAX_BYTES: u64 = 512 << 20;
const MAX_FILES: usize = 1_000_000;

#[derive(Default)]
pub struct Own {
    /// Every ref but the stash. With no `HEAD` among them, this is no git directory.
    pub refs: Refs,
    pub stash: Stash,
    pub operation: Operation,
    /// There is none if it has no index.
    pub index_stamp: Option<Stamp>,
    pub has_settings: bool,
    /// Whether a git of the agent's is changing the index.
    pub is_locked: bool,
}

impl Own {
    /// The files are copied into a scratch folder in `cache`, and read as the person's are.
    pub async fn read(files: &mut Files, directory: &Path, cache: &Path) -> io::Result<Self> {
        let mut own = Self::default();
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
                    own.is_locked |= path.bytes() == b"index.lock";
                    own.has_settings |= path.as_path() == Path::new(SETTINGS);
                    if path.bytes() == b"index" {
                        own.index_stamp = Some(entry.stamp);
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

        let mut contents = Vec::new();
        let paths = below(directory, &wanted);
        let answers = files.read_into(&paths, MAX_BYTES, &mut contents).await?;
        let cache = cache.to_owned();
        task::blocking(move || {
            disk::make_folder(&cache)?;
            let scratch = tempfile::tempdir_in(cache)?;
            write_all(scratch.path(), &wanted, &answers, &contents)?;
            own.parse(scratch.path()).map(|()| own)
        })
        .await
    }

    /// Reads a git directory on the host.
    pub fn parse(&mut self, directory: &Path) -> io::Result<()> {
        self.refs = ref_files::read(directory, directory)?;
        self.stash = Stash::read(directory, self.refs.remove(refs::STASH).as_ref())?;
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

fn is_entered(folder: &Path) -> bool {
    let leads_to = |file: &str| Path::new(file).starts_with(folder);
    folder.starts_with("refs")
        || leads_to("logs/refs/stash")
        || leads_to(SETTINGS)
        || operation::FOLDERS.iter().any(|own| folder == *own)
}

fn is_read(file: &Path) -> bool {
    let first = file.iter().next().map(OsStr::as_bytes).unwrap_or_default();
    let first = String::from_utf8_lossy(first);
    ["refs", "packed-refs", refs::HEAD].contains(&&*first)
        || file == Path::new("logs/refs/stash")
        || operation::is_part(&first)
}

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
