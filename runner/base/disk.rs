//! Writes that are atomic and owner-only.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

use crate::base::failure::{Context, Result};
use crate::base::home::resolve_existing;

const FOLDER_MODE: u32 = 0o700;
pub(super) const FILE_MODE: u32 = 0o600;
/// [`room_on`] spares this many bytes, or a twentieth of the disk if that is less.
const MAX_SPARE_BYTES: u64 = 256 << 20;
const SPARE_DIVISOR: u64 = 20;

/// Creates an owner-only folder, and any that are missing above it.
pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(FOLDER_MODE)
        .create(path)
}

/// Replaces the file in one step. A link keeps pointing where it did, as dotfile managers expect.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    let real = resolve_existing(path);
    let write = || -> io::Result<()> {
        let folder = real.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let mut file = partial_file(folder)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(&real)?;
        File::open(folder)?.sync_all()
    };
    write().context(|| format!("cannot write {}", path.display()))
}

/// Replaces a file without waiting for the disk, so a power cut may lose it.
pub fn write_quickly(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = partial_file(folder)?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

/// Returns one of a file's times, if its disk knows it. Some give zero for one that they do not.
pub fn since_1970(time: io::Result<SystemTime>) -> Option<Duration> {
    time.ok()?
        .duration_since(SystemTime::UNIX_EPOCH)
        .ok()
        .filter(|since| !since.is_zero())
}

/// Creates an owner-only file in `folder`, under a name that no other writer has. It is removed
/// unless it is given its real name.
pub fn partial_file(folder: &Path) -> io::Result<NamedTempFile> {
    make_folder(folder)?;
    NamedTempFile::new_in(folder)
}

/// Replaces a file that is not the runner's own, and keeps its permissions.
pub fn rewrite(path: &Path, content: &[u8]) -> Result<()> {
    let before = path.metadata();
    write(path, content)?;
    if let Ok(before) = before {
        std::fs::set_permissions(path, before.permissions())
            .context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Replaces a file with `value` as indented JSON.
pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    let mut json =
        serde_json::to_vec_pretty(value).context(|| format!("cannot write {}", path.display()))?;
    json.push(b'\n');
    write(path, &json)
}

/// Creates an owner-only file, or empties the one that is there.
pub fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(FILE_MODE)
        .open(path)
}

/// Creates a file with no name, which is gone even if the runner is killed.
///
/// It takes a folder because `/tmp` may be memory.
pub fn scratch_file(folder: &Path) -> io::Result<File> {
    make_folder(folder)?;
    tempfile::tempfile_in(folder)
}

/// Returns how many more bytes the disk that has `path` can take, and still have some to spare.
pub fn room_on(path: &Path) -> u64 {
    let space = match rustix::fs::statvfs(path) {
        Ok(space) if space.f_blocks > 0 => space,
        _ => return u64::MAX,
    };
    let total = space.f_blocks.saturating_mul(space.f_frsize);
    let available = space.f_bavail.saturating_mul(space.f_frsize);
    let spare = MAX_SPARE_BYTES.min(total / SPARE_DIVISOR);
    available.saturating_sub(spare)
}
