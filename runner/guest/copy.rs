//! The file operations that keep a private copy in step with its folder.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::file_op::{ABSENT, ANYTHING, UNUSED, is_conditional, partial_name, stamp};
use crate::paths::{as_path, is_absent, make_room, remove};
use crate::sys::{self, Rename};
use crate::wire::push_field;

/// Two writes this close together may leave the same times.
const TICK: Duration = Duration::from_millis(20);
/// A file up to this size is received in one piece.
const SMALL: u64 = 1 << 20;
const LINK: u32 = 0o120_000;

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

pub fn list(folder: &Path) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    let now = SystemTime::now();
    let entries = match fs::read_dir(folder) {
        Err(error) if is_absent(&error) => return Ok(out),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let about = match entry.metadata() {
            Err(error) if is_absent(&error) => continue,
            about => about?,
        };
        let target = about
            .is_symlink()
            .then(|| fs::read_link(entry.path()))
            .transpose()?;
        let exact = stamp_of(&about);
        let mut lasting = stamp_of(&about);
        if about.modified()? + TICK > now {
            // It could change again unseen, so this stamp must match no later one.
            let time = now
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default();
            lasting = stamp(&[exact, time.as_secs(), time.subsec_nanos().into()]);
        }
        let written = about.modified()?.duration_since(SystemTime::UNIX_EPOCH);
        let written = u64::try_from(written.unwrap_or_default().as_nanos()).unwrap_or(u64::MAX);
        let numbers = [about.mode().into(), about.size(), lasting, exact, written];
        let numbers = numbers.map(u64::to_be_bytes);
        push_field(&mut out, entry.file_name().as_bytes());
        push_field(&mut out, numbers.as_flattened());
        push_field(&mut out, target.unwrap_or_default().as_os_str().as_bytes());
    }
    Ok(out)
}

/// A stamp leaves out the inode's number, which gVisor makes up anew for each machine.
fn stamp_of(about: &Metadata) -> u64 {
    let times = [
        about.mtime(),
        about.mtime_nsec(),
        about.ctime(),
        about.ctime_nsec(),
    ];
    let [a, b, c, d] = times.map(i64::cast_unsigned);
    stamp(&[a, b, c, d, about.size(), about.mode().into()])
}

/// Returns the new file's stamp, or [`ABSENT`] if the path was left as it was.
pub fn put(path: &Path, mode: u32, size: u64, over: u64, input: &mut impl Read) -> io::Result<u64> {
    let mut start = vec![0; usize::try_from(size.min(SMALL)).map_err(io::Error::other)?];
    input.read_exact(&mut start)?;
    let mut rest = input.take(size - start.len() as u64);
    if over == UNUSED
        && mode != LINK
        && let Ok(file) = create(path, mode)
    {
        return fill(&file, &start, &mut rest).map(|about| stamp_of(&about));
    }

    let partial = Partial::beside(path);
    let made = unless_in_the_way(make_room(&partial.0).and_then(|()| match mode {
        LINK => symlink(as_path(&start), &partial.0).and_then(|()| partial.0.symlink_metadata()),
        _ => fill(&create(&partial.0, mode)?, &start, &mut rest),
    }))?;
    io::copy(&mut rest, &mut io::sink())?;
    let mut is_wanted = [1];
    if is_conditional(over) {
        input.read_exact(&mut is_wanted)?;
    }
    let Some(made) = made.filter(|_| is_wanted == [1]) else {
        return Ok(ABSENT);
    };
    if unless_in_the_way(replace(&partial.0, path, over))? != Some(true) {
        return Ok(ABSENT);
    }
    // The rename changed the stamp, and the new one must not cover a write of the agent's.
    let now = path
        .symlink_metadata()
        .ok()
        .filter(|now| has_same_content(now, &made));
    Ok(now.map_or(stamp(&[]), |now| stamp_of(&now)))
}

fn create(path: &Path, mode: u32) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode & 0o777)
        .open(path)
}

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
    // Nothing can open the old file now, so this second look is the last word.
    if is_still(partial, &before, path) {
        return Ok(true);
    }
    sys::rename(partial, path, Rename::Exchange).map(|_| false)
}

/// The file, if it has this stamp and nobody is writing it. Nobody has `idle` open.
fn untouched(path: &Path, stamp: u64, idle: &Path) -> Option<Metadata> {
    let about = path
        .symlink_metadata()
        .ok()
        .filter(|about| stamp_of(about) == stamp)?;
    is_still(path, &about, idle).then_some(about)
}

fn is_still(path: &Path, before: &Metadata, idle: &Path) -> bool {
    // A network file system says of every file that it may be open.
    let is_open = sys::may_be_open_for_writing(path) && !sys::may_be_open_for_writing(idle);
    !is_open
        && path
            .symlink_metadata()
            .is_ok_and(|now| has_same_content(&now, before))
}

pub fn is_open_for_writing(path: &Path) -> bool {
    sys::may_be_open_for_writing(path) && !sys::is_on_network_disk(path)
}

fn has_same_content(a: &Metadata, b: &Metadata) -> bool {
    let facts = |it: &Metadata| (it.size(), it.mode(), it.mtime(), it.mtime_nsec());
    facts(a) == facts(b)
}

fn unless_in_the_way<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{AlreadyExists, DirectoryNotEmpty, IsADirectory};
    match result {
        Err(error) if is_absent(&error) || is_out_of_reach(&error) => Ok(None),
        Err(error)
            if matches!(
                error.kind(),
                AlreadyExists | DirectoryNotEmpty | IsADirectory
            ) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

pub fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::InvalidFilename
    )
}

/// Says whether it removed the file, which it does if that is as `over` says.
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

fn remove_untouched(path: &Path, stamp: u64) -> io::Result<bool> {
    let aside = Partial::beside(path);
    if !sys::may_be_open_for_writing(path) {
        let Some(before) = untouched(path, stamp, &aside.0) else {
            return Ok(false);
        };
        fs::rename(path, &aside.0)?;
        return Ok(is_still(&aside.0, &before, path) || fs::rename(&aside.0, path).map(|()| false)?);
    }
    // A file that is surely idle shows whether this file system can tell at all.
    drop(create(&aside.0, 0o600));
    untouched(path, stamp, &aside.0).map_or(Ok(false), |_| fs::remove_file(path).map(|()| true))
}

/// It stops at the copy's top, which is a mount point.
fn remove_empty_parents(path: &Path) {
    let _ = path.ancestors().skip(1).try_for_each(fs::remove_dir);
}

/// Removes a file or a whole folder, whatever permissions the agent gave its folders.
pub fn purge(path: &Path) -> io::Result<()> {
    fn open_up(path: &Path) {
        if path.symlink_metadata().is_ok_and(|about| about.is_dir()) {
            let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
            fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .for_each(|it| open_up(&it.path()));
        }
    }
    open_up(path);
    remove(path).map(|()| remove_empty_parents(path))
}

/// A folder that is there already keeps its permissions.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    unless_in_the_way(made.and_then(|()| DirBuilder::new().mode(mode).create(path))).map(drop)
}
