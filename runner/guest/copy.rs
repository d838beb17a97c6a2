//! The file operations that keep a private copy in step with its folder.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::file_op::{ABSENT, ANYTHING, UNUSED, is_conditional, partial_name, stamp};
use crate::paths::{as_path, is_absent, is_out_of_reach, make_parents, make_room, remove};
use crate::relay::drain;
use crate::sys::{self, Rename};
use crate::wire::push_field;

/// Two writes this close together may leave the same times.
const TICK: Duration = Duration::from_millis(20);
/// A file up to this size is received in one piece.
const SMALL: u64 = 1 << 20;
/// The mode that makes [`put`] create a symbolic link.
const LINK: u32 = 0o120_000;
const PERMISSION_BITS: u32 = 0o777;
const OWNER_ONLY_FILE: u32 = 0o600;
const OWNER_ONLY_FOLDER: u32 = 0o700;

/// The name that a file has until it is whole. Whatever still has it at the end is removed.
pub struct Partial(pub PathBuf);

impl Partial {
    pub fn beside(path: &Path) -> Self {
        Self(path.with_file_name(partial_name()))
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Lists a folder in the form of [`crate::file_op::FileOp::List`]. One that is missing is empty.
pub fn list(folder: &Path) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    let now = SystemTime::now();
    let entries = match fs::read_dir(folder) {
        Err(error) if is_absent(&error) => return Ok(out),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let metadata = match entry.metadata() {
            Err(error) if is_absent(&error) => continue,
            metadata => metadata?,
        };
        let target = if metadata.is_symlink() {
            fs::read_link(entry.path())?
        } else {
            PathBuf::new()
        };
        push_field(&mut out, entry.file_name().as_bytes());
        push_field(&mut out, &encode_numbers(&metadata, now)?);
        push_field(&mut out, target.as_os_str().as_bytes());
    }
    Ok(out)
}

/// Encodes the five numbers that a listing has for each entry.
fn encode_numbers(metadata: &Metadata, now: SystemTime) -> io::Result<Vec<u8>> {
    let modified = metadata.modified()?;
    let exact = stamp_of(metadata);
    let lasting = if modified + TICK > now {
        // It could change again unseen, so this stamp must match no later one.
        let time = since_epoch(now);
        stamp(&[exact, time.as_secs(), time.subsec_nanos().into()])
    } else {
        exact
    };
    let written = u64::try_from(since_epoch(modified).as_nanos()).unwrap_or(u64::MAX);
    let numbers = [
        metadata.mode().into(),
        metadata.size(),
        lasting,
        exact,
        written,
    ];
    Ok(numbers.into_iter().flat_map(u64::to_be_bytes).collect())
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

/// Returns a file's stamp. It leaves out the inode's number, which gVisor makes up anew for each
/// machine.
fn stamp_of(metadata: &Metadata) -> u64 {
    stamp(&[
        metadata.mtime().cast_unsigned(),
        metadata.mtime_nsec().cast_unsigned(),
        metadata.ctime().cast_unsigned(),
        metadata.ctime_nsec().cast_unsigned(),
        metadata.size(),
        metadata.mode().into(),
    ])
}

/// Writes the next `size` bytes of `input` to `path`, if what is there is as `over` says.
///
/// Returns the new file's stamp, or [`ABSENT`] if the path was left as it was.
pub fn put(path: &Path, mode: u32, size: u64, over: u64, input: &mut impl Read) -> io::Result<u64> {
    let start_length = usize::try_from(size.min(SMALL)).map_err(io::Error::other)?;
    let mut start = vec![0; start_length];
    input.read_exact(&mut start)?;
    let mut rest = input.take(size - start.len() as u64);
    if over == UNUSED
        && mode != LINK
        && let Ok(file) = create(path, mode)
    {
        return Ok(stamp_of(&fill(&file, &start, &mut rest)?));
    }

    let partial = Partial::beside(path);
    let made = unless_in_the_way(make(&partial.0, mode, &start, &mut rest))?;
    // The next operation follows the content, even if that could not be written.
    drain(rest)?;
    let is_wanted = !is_conditional(over) || read_confirmation(input)?;
    let Some(made) = made else {
        return Ok(ABSENT);
    };
    if !is_wanted || unless_in_the_way(replace(&partial.0, path, over))? != Some(true) {
        return Ok(ABSENT);
    }

    // The rename changed the stamp, and the new one must not cover a write of the agent's.
    match path.symlink_metadata() {
        Ok(now) if has_same_content(&now, &made) => Ok(stamp_of(&now)),
        _ => Ok(stamp(&[])),
    }
}

/// Reads the byte after a conditional write's content, and returns whether the host still wants it.
fn read_confirmation(input: &mut impl Read) -> io::Result<bool> {
    let mut byte = [0];
    input.read_exact(&mut byte)?;
    Ok(byte == [1])
}

/// Makes a file or a link at `path`, whose content is `start` and then `rest`.
fn make(
    path: &Path,
    mode: u32,
    start: &[u8],
    rest: &mut io::Take<impl Read>,
) -> io::Result<Metadata> {
    make_room(path)?;
    if mode == LINK {
        symlink(as_path(start), path)?;
        return path.symlink_metadata();
    }
    fill(&create(path, mode)?, start, rest)
}

fn create(path: &Path, mode: u32) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode & PERMISSION_BITS)
        .open(path)
}

/// Writes `start` and all of `rest` to a new file, and returns its metadata.
fn fill(mut file: &File, start: &[u8], rest: &mut io::Take<impl Read>) -> io::Result<Metadata> {
    file.write_all(start)?;
    if rest.limit() > 0 {
        io::copy(rest, &mut file)?;
    }
    if rest.limit() > 0 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    // With an earlier time, the agent's next write changes the stamp however soon it comes.
    file.set_modified(SystemTime::now() - TICK)?;
    file.metadata()
}

/// Moves `partial` to `path` if what is there is as `over` says, and says whether it did.
fn replace(partial: &Path, path: &Path, over: u64) -> io::Result<bool> {
    if !is_conditional(over) || over == ABSENT {
        // An empty folder gives way.
        let _ = fs::remove_dir(path);
        if over == ABSENT && sys::rename(partial, path, Rename::NoReplace)? {
            return Ok(true);
        }
        if over == ABSENT && path.symlink_metadata().is_ok() {
            return Ok(false);
        }
        return fs::rename(partial, path).map(|()| true);
    }
    let Some(before) = untouched(path, over, partial) else {
        return Ok(false);
    };
    if !sys::rename(partial, path, Rename::Exchange)? {
        return fs::rename(partial, path).map(|()| true);
    }
    // Nothing can open the old file now, so this second check is final.
    if is_unchanged(partial, &before, path) {
        return Ok(true);
    }
    sys::rename(partial, path, Rename::Exchange).map(|_| false)
}

/// Returns the file's metadata, if it has this stamp and nobody is writing it.
///
/// `idle` is a file on the same disk that nobody has open.
fn untouched(path: &Path, stamp: u64, idle: &Path) -> Option<Metadata> {
    let metadata = path.symlink_metadata().ok()?;
    if stamp_of(&metadata) != stamp || !is_unchanged(path, &metadata, idle) {
        return None;
    }
    Some(metadata)
}

/// Returns whether the file is as it was `before`, and nobody is writing it.
///
/// `idle` is a file on the same disk that nobody has open.
fn is_unchanged(path: &Path, before: &Metadata, idle: &Path) -> bool {
    // A network file system says of every file that it may be open.
    if sys::may_be_open_for_writing(path) && !sys::may_be_open_for_writing(idle) {
        return false;
    }
    let now = path.symlink_metadata();
    now.is_ok_and(|now| has_same_content(&now, before))
}

/// Returns whether some process is known to have the file open for writing.
pub fn is_open_for_writing(path: &Path) -> bool {
    sys::may_be_open_for_writing(path) && !sys::is_on_network_disk(path)
}

/// Returns whether two files' sizes, modes and times of writing agree. A rename changes none.
fn has_same_content(one: &Metadata, other: &Metadata) -> bool {
    one.size() == other.size()
        && one.mode() == other.mode()
        && one.mtime() == other.mtime()
        && one.mtime_nsec() == other.mtime_nsec()
}

/// Turns into `None` an error which says that the agent's files or permissions are in the way.
fn unless_in_the_way<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{AlreadyExists, DirectoryNotEmpty, IsADirectory};
    let error = match result {
        Ok(value) => return Ok(Some(value)),
        Err(error) => error,
    };
    let is_taken = [AlreadyExists, DirectoryNotEmpty, IsADirectory].contains(&error.kind());
    if is_taken || is_absent(&error) || is_out_of_reach(&error) {
        return Ok(None);
    }
    Err(error)
}

/// Removes a file or a link if it is as `over` says, and returns whether it did.
pub fn discard(path: &Path, over: u64, prunes: bool) -> io::Result<bool> {
    let removed = match over {
        ANYTHING => fs::remove_file(path).map(|()| true),
        stamp => remove_untouched(path, stamp),
    };
    let is_removed = unless_in_the_way(removed)? == Some(true);
    if prunes {
        remove_empty_parents(path);
    }
    Ok(is_removed)
}

/// Removes the file if it has this stamp and nobody is writing it, and returns whether it did.
fn remove_untouched(path: &Path, stamp: u64) -> io::Result<bool> {
    let aside = Partial::beside(path);
    if sys::may_be_open_for_writing(path) {
        // A file that is surely idle shows whether this file system can tell at all.
        drop(create(&aside.0, OWNER_ONLY_FILE));
        if untouched(path, stamp, &aside.0).is_none() {
            return Ok(false);
        }
        fs::remove_file(path)?;
        return Ok(true);
    }

    let Some(before) = untouched(path, stamp, &aside.0) else {
        return Ok(false);
    };
    // Once it is aside nothing can open it, and it is removed as `aside` is dropped.
    fs::rename(path, &aside.0)?;
    if is_unchanged(&aside.0, &before, path) {
        return Ok(true);
    }
    fs::rename(&aside.0, path)?;
    Ok(false)
}

/// Removes the folders above `path` that are empty. It stops at the copy's top, which is a mount
/// point.
fn remove_empty_parents(path: &Path) {
    let _ = path.ancestors().skip(1).try_for_each(fs::remove_dir);
}

/// Removes a file or a whole folder, whatever permissions the agent gave its folders.
pub fn purge(path: &Path) -> io::Result<()> {
    open_up(path);
    remove(path)?;
    remove_empty_parents(path);
    Ok(())
}

/// Lets the owner list and change each folder at and below `path`, as far as it can.
fn open_up(path: &Path) {
    if !path
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
    {
        return;
    }
    let _ = fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY_FOLDER));
    let Ok(entries) = fs::read_dir(path) else {
        return;
    };
    for entry in entries.flatten() {
        open_up(&entry.path());
    }
}

/// Makes a folder with these permissions. One that is there already keeps its own.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    let made = make_parents(path).and_then(|()| DirBuilder::new().mode(mode).create(path));
    unless_in_the_way(made)?;
    Ok(())
}
