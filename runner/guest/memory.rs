//! Decides who is killed when memory runs out, and notices when somebody was.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use crate::wire::in_mib;

const SCORE: &str = "/proc/self/oom_score_adj";
/// The kernel takes a process with this score before any other.
const FIRST_TO_GO: &str = "1000";
/// The files with a cgroup's limit and with its count of kills, under cgroup v2 and v1.
const CGROUP_FILES: [(&str, &str); 2] = [
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.events"),
    (
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
        "/sys/fs/cgroup/memory/memory.oom_control",
    ),
];
/// Under cgroup v1, a number above this stands for no limit.
const UNLIMITED: u64 = 1 << 60;
/// A file of a cgroup's events is shorter than this.
const MAX_EVENTS_BYTES: usize = 512;

/// The guest's own standing with the kernel's killer, which a new process inherits.
pub struct Score {
    file: File,
    own: String,
}

impl Score {
    /// Opens the score. Once tracing is forbidden, only root could.
    pub fn open() -> Option<Self> {
        let own = fs::read_to_string(SCORE).ok()?;
        Some(Self {
            file: File::options().write(true).open(SCORE).ok()?,
            own,
        })
    }

    /// Runs `start`, whose process is then killed before the guest and before any of the host's.
    ///
    /// To set the score afterwards would miss the children that the process has had by then.
    pub fn raised_for<T>(&self, start: impl FnOnce() -> T) -> T {
        let _ = (&self.file).write_all(FIRST_TO_GO.as_bytes());
        let started = start();
        let _ = (&self.file).write_all(self.own.as_bytes());
        started
    }
}

/// The count of the machine's processes that were killed for memory.
pub struct Kills {
    events: File,
    limit_file: &'static str,
    seen: u64,
}

impl Kills {
    /// Opens the count. Returns `None` for a machine with no limit, whose cgroup may be the whole
    /// computer's.
    pub fn open() -> Option<Self> {
        let (limit_file, events) = CGROUP_FILES
            .into_iter()
            .find(|(limit_file, _)| read_limit(limit_file).is_some())?;
        let events = File::open(events).ok()?;
        Some(Self {
            seen: count_kills(&events)?,
            events,
            limit_file,
        })
    }

    /// Returns the machine's limit in MiB, if a process was killed since the last call.
    pub fn check(&mut self) -> Option<u32> {
        let count = count_kills(&self.events).filter(|count| *count > self.seen)?;
        self.seen = count;
        read_limit(self.limit_file).map(in_mib)
    }
}

/// Returns the limit in bytes that a cgroup's file has, if it has one.
fn read_limit(path: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let limit = text.trim().parse().ok()?;
    if limit < UNLIMITED { Some(limit) } else { None }
}

fn count_kills(events: &File) -> Option<u64> {
    let mut buffer = [0; MAX_EVENTS_BYTES];
    let length = events.read_at(&mut buffer, 0).ok()?;
    let mut lines = str::from_utf8(&buffer[..length]).ok()?.lines();
    let count = lines.find_map(|line| line.strip_prefix("oom_kill "))?;
    count.parse().ok()
}
