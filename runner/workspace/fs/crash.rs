//! Prepares for crashes: it waits for the disk, and lets a test end the process at any write.

use std::fs::File;
use std::io;

#[cfg(test)]
thread_local! {
    /// How many more writes this thread survives, if a test has set a number.
    pub static WRITES_LEFT: std::cell::Cell<Option<u32>> = const { std::cell::Cell::new(None) };
}

/// Marks the moment before a write. In a test it fails from a chosen write on, so that all that
/// follows is lost as it is in a process that was killed.
#[cfg_attr(
    not(test),
    expect(clippy::unnecessary_wraps, reason = "only tests crash")
)]
pub fn before_write() -> io::Result<()> {
    #[cfg(test)]
    match WRITES_LEFT.get() {
        Some(0) => return Err(io::Error::other("the process was killed")),
        left => WRITES_LEFT.set(left.map(|count| count - 1)),
    }
    Ok(())
}

/// Waits until the file would outlast a power cut. Tests in memory cut no power, and do not wait.
pub fn sync(file: &File) -> io::Result<()> {
    if cfg!(test) { Ok(()) } else { file.sync_data() }
}
