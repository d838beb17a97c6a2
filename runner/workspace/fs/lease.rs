//! Finds the files of the person's that some process has open for writing.

use std::collections::BTreeSet;
use std::path::Path;

use super::RelPath;

/// Says whether all writes to this folder go through this computer's kernel, which then knows who
/// has a file open and reports each change.
#[cfg(target_os = "linux")]
pub fn is_on_local_disk(folder: &Path) -> bool {
    /// The magic numbers of NFS, SMB, CIFS, SMB 2, 9P, FUSE, Ceph, AFS and a `VirtualBox` share.
    const SHARED: [u32; 9] = [
        0x6969,
        0x517B,
        0xFF53_4D42,
        0xFE53_4D42,
        0x0102_1997,
        0x6573_5546,
        0x00C3_6400,
        0x5346_414F,
        0x786F_4256,
    ];
    let kind = rustix::fs::statfs(folder).map(|disk| u32::try_from(disk.f_type));
    matches!(kind, Ok(Ok(kind)) if !SHARED.contains(&kind))
}

/// Finds the files that a process is writing. Linux refuses a lease on a file that any process has
/// open for writing.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "no crate offers leases")]
pub fn open_for_writing(top: &Path, paths: &[RelPath]) -> BTreeSet<RelPath> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{Mode, OFlags};

    const F_SETSIG: libc::c_int = 10;
    const FLAGS: OFlags = OFlags::NOFOLLOW
        .union(OFlags::NONBLOCK)
        .union(OFlags::CLOEXEC);
    let is_open = |path: &&RelPath| {
        let Ok(file) = rustix::fs::open(top.join(path.as_path()), FLAGS, Mode::empty()) else {
            return false;
        };
        // SAFETY: both commands take integers only. The lease ends as the file closes, and the
        // signal that says that it is wanted sooner is one that is ignored.
        let is_refused = unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
                && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) != 0
        };
        is_refused && std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock
    };
    // A network file system refuses every lease.
    if !is_on_local_disk(top) {
        return BTreeSet::new();
    }
    paths.iter().filter(is_open).cloned().collect()
}

#[cfg(not(target_os = "linux"))]
pub fn open_for_writing(top: &Path, paths: &[RelPath]) -> BTreeSet<RelPath> {
    /// This many paths fit in one command line.
    const BATCH: usize = 200;
    let mut open = BTreeSet::new();
    for batch in paths.chunks(BATCH) {
        let mut lsof = std::process::Command::new("/usr/sbin/lsof");
        lsof.args(["-w", "-Fan", "--"]);
        lsof.args(batch.iter().map(|path| top.join(path.as_path())));
        let listing = lsof.output().map(|output| output.stdout);
        open.extend(written_in(&listing.unwrap_or_default(), top));
    }
    open
}

/// Reads what `lsof -Fan` prints: for each descriptor, a line with its access and one with its
/// path.
#[cfg(any(test, not(target_os = "linux")))]
fn written_in(listing: &[u8], top: &Path) -> Vec<RelPath> {
    use std::os::unix::ffi::OsStrExt;
    let lines: Vec<_> = listing.split(|byte| *byte == b'\n').collect();
    let written = lines.windows(2).filter_map(|pair| match pair {
        [b"aw" | b"au", [b'n', path @ ..]] => {
            RelPath::below(top, Path::new(std::ffi::OsStr::from_bytes(path)))
        }
        _ => None,
    });
    written.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_open_only_while_it_has_a_writer() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let paths = ["read", "written"].map(|name| RelPath::parse(name.as_bytes()).unwrap());
        rustix::fs::open(top.join("read"), rustix::fs::OFlags::CREATE, 0o644.into()).unwrap();
        let _reader = std::fs::File::open(top.join("read")).unwrap();
        let _writer = std::fs::File::create(top.join("written")).unwrap();
        assert_eq!(open_for_writing(&top, &paths), [paths[1].clone()].into());
    }

    #[test]
    fn lsof_names_the_files_that_are_written() {
        let listing = b"p7\nf3\nar\nn/top/a\nf4\nau\nn/top/b c\nf5\naw\nn/elsewhere\n";
        let written = written_in(listing, Path::new("/top"));
        assert_eq!(written, [RelPath::parse(b"b c").unwrap()]);
    }
}
