//! Notices that the machine is filling a disk, while there is still room.
//!
//! Only the guest sees every disk that a machine writes to, wherever the engine is. A disk is
//! shared, so its free space alone would blame a machine for what others do.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::filter;
use crate::sys::{self, Space};
use crate::wire::{Malformed, texts};

/// A disk is low with less than this free, or less than half if it is small.
const LOW_BYTES: u64 = 2 << 30;
/// A machine is judged each time that a low disk's free space has been divided by this.
const STEP_DIVISOR: u64 = 4;
/// A machine is to blame if it wrote one part in this many of what was lost. Several may be
/// writing.
const SHARE_DIVISOR: u64 = 16;
/// The same share must also hold of the last while, which is no longer than this.
const RECENT: Duration = Duration::from_secs(10);
/// Some ways to use space are not counted as writes. So when a low disk has been divided by this,
/// a machine that is busy is to blame.
const LAST_STEP_DIVISOR: u64 = 16;
/// A busy machine computes for one part in this many of the time, even on a crowded computer.
const BUSY_DIVISOR: u32 = 50;
/// An idle agent computes this long now and then, as when it collects garbage.
const IDLE_CPU_TIME: Duration = Duration::from_millis(50);
/// The unit of `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);
/// The text of `/proc/PID/io` is shorter than this.
const MAX_IO_BYTES: usize = 512;

/// A disk is checked before a writer this fast could have used half of what is free.
const BYTES_PER_MILLISECOND: u64 = 4 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
/// The shortest wait on a disk that nobody is writing to.
const IDLE_WAIT: Duration = Duration::from_millis(25);

/// The disks that the machine must not fill.
pub struct Disks {
    all: Vec<Disk>,
    /// The guest's own counters, which take in those of each process that it has reaped.
    own_io: Option<File>,
}

struct Disk {
    path: PathBuf,
    /// The host's words for it.
    name: String,
    device: u64,
    free: u64,
    due: Instant,
    gauge: Gauge,
}

/// What the machine's processes have done since it started.
#[derive(Clone, Copy)]
struct Usage {
    at: Instant,
    written: u64,
    cpu_time: Duration,
}

/// A disk's free space and the machine's usage, at one moment.
#[derive(Clone, Copy)]
struct Reading {
    free: u64,
    usage: Usage,
}

/// A low disk's way down to a part of what was free.
struct Step {
    start: Reading,
    /// It is renewed now and then, so that a machine that has stopped writing is not blamed.
    recent: Reading,
    /// Whether it began where another ended, so that the disk is known to be filling.
    follows_another: bool,
}

/// Decides whether the machine is to blame for one disk. It has a step while that disk is low.
#[derive(Default)]
struct Gauge(Option<Step>);

impl Disks {
    /// Opens the guest's counters. Once tracing is forbidden, only root could.
    pub fn new() -> Self {
        Self {
            all: Vec::new(),
            own_io: File::open("/proc/self/io").ok(),
        }
    }

    /// Starts to guard the disks that `fields` name, with a path and a name for each in turn. A
    /// disk keeps the first name that it is given.
    pub fn guard(&mut self, fields: &[u8]) -> Result<(), Malformed> {
        for [path, name] in texts(fields)?.as_chunks().0 {
            let Ok(device) = fs::metadata(path).map(|metadata| metadata.dev()) else {
                continue;
            };
            if self.all.iter().all(|disk| disk.device != device) {
                self.all.push(Disk {
                    path: path.into(),
                    name: name.clone(),
                    device,
                    free: 0,
                    due: Instant::now(),
                    gauge: Gauge::default(),
                });
            }
        }
        // One such call could take a whole disk between two checks.
        let _ = sys::add_filter(&filter::no_large_reservations());
        Ok(())
    }

    /// Returns the time until [`Disks::check`] has something to do, if any disk is guarded.
    pub fn time_until_due(&self) -> Option<Duration> {
        let due = self.all.iter().map(|disk| disk.due).min()?;
        let left = due.saturating_duration_since(Instant::now());
        Some(left.max(SHORTEST_WAIT))
    }

    /// Returns the name and the free bytes of a disk that the machine is filling.
    pub fn check(&mut self) -> Option<(&str, u64)> {
        let now = Instant::now();
        for disk in &mut self.all {
            // Disks that are nearly due are checked too, so that they share their wake-ups.
            if disk.due <= now + SHORTEST_WAIT
                && let Some(free) = disk.check(now, self.own_io.as_ref())
            {
                return Some((&disk.name, free));
            }
        }
        None
    }
}

impl Disk {
    /// Measures the disk, and sets when it is next due. Returns its free bytes if the machine is
    /// filling it.
    fn check(&mut self, now: Instant, own_io: Option<&File>) -> Option<u64> {
        self.due = now + LONGEST_WAIT;
        let space = sys::space(&self.path).ok()?;
        if space.size == 0 {
            return None;
        }
        let free = free_bytes(&space);
        if self
            .gauge
            .is_filling(space.size, free, now, || Usage::read(own_io))
        {
            return Some(free);
        }

        let shortest = if free < self.free {
            SHORTEST_WAIT
        } else {
            IDLE_WAIT
        };
        let safe = Duration::from_millis(free / 2 / BYTES_PER_MILLISECOND);
        self.due = now + safe.clamp(shortest, LONGEST_WAIT);
        self.free = free;
        None
    }
}

/// Returns how much of a disk is free. A disk with no inodes left is full too, so each counts as
/// its share of the size.
fn free_bytes(space: &Space) -> u64 {
    if space.inodes == 0 {
        return space.free;
    }
    let share = u128::from(space.size) * u128::from(space.free_inodes) / u128::from(space.inodes);
    space.free.min(u64::try_from(share).unwrap_or(u64::MAX))
}

impl Gauge {
    /// Takes a new reading, and returns whether the machine must stop. `usage` is slow, and is
    /// seldom called.
    fn is_filling(
        &mut self,
        size: u64,
        free: u64,
        now: Instant,
        usage: impl FnOnce() -> Usage,
    ) -> bool {
        let low = LOW_BYTES.min(size / 2);
        let read = || Reading {
            free,
            usage: usage(),
        };
        match &mut self.0 {
            _ if free >= low => self.0 = None,
            Some(step) if free < step.start.free / STEP_DIVISOR => {
                let end = read();
                let has_written =
                    end.has_written_since(step.start) && end.has_written_since(step.recent);
                let is_last = step.follows_another && free < low / LAST_STEP_DIVISOR;
                let is_to_blame = has_written || (is_last && end.was_busy_since(step.start));
                *step = Step {
                    start: end,
                    recent: end,
                    follows_another: true,
                };
                return is_to_blame;
            }
            Some(step) if free <= step.start.free + step.start.free / STEP_DIVISOR => {
                if now - step.recent.usage.at > RECENT {
                    step.recent = read();
                }
            }
            // The disk has just become low, or somebody has freed space on it.
            _ => {
                let start = read();
                self.0 = Some(Step {
                    start,
                    recent: start,
                    follows_another: false,
                });
            }
        }
        false
    }
}

impl Reading {
    /// Returns whether the machine has written its share of what the disk has lost since `earlier`.
    fn has_written_since(self, earlier: Self) -> bool {
        let written = self.usage.written.saturating_sub(earlier.usage.written);
        written > earlier.free.saturating_sub(self.free) / SHARE_DIVISOR
    }

    /// Returns whether the machine has computed more than an idle one does since `earlier`.
    fn was_busy_since(self, earlier: Self) -> bool {
        let cpu_time = self
            .usage
            .cpu_time
            .saturating_sub(earlier.usage.cpu_time + IDLE_CPU_TIME);
        cpu_time > (self.usage.at - earlier.usage.at) / BUSY_DIVISOR
    }
}

impl Usage {
    /// Adds up the counters of every process in the machine.
    fn read(own_io: Option<&File>) -> Self {
        let mut buffer = [0; MAX_IO_BYTES];
        let length = own_io
            .and_then(|file| file.read_at(&mut buffer, 0).ok())
            .unwrap_or_default();
        let mut usage = Self {
            at: Instant::now(),
            written: written(&String::from_utf8_lossy(&buffer[..length])),
            cpu_time: Duration::ZERO,
        };
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Ok(pid) = entry.file_name().to_string_lossy().parse::<u32>() else {
                continue;
            };
            let read = |name| fs::read(entry.path().join(name)).unwrap_or_default();
            usage.cpu_time += cpu_time(&String::from_utf8_lossy(&read("stat")));
            if pid != std::process::id() {
                usage.written += written(&String::from_utf8_lossy(&read("io")));
            }
        }
        usage
    }
}

/// Returns the bytes that a process has written, from its `io` file.
///
/// The first counter misses mapped files, and the second the disks that are shared or in memory.
fn written(io: &str) -> u64 {
    let counter = |name| {
        io.lines()
            .find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok())
    };
    counter("wchar: ")
        .max(counter("write_bytes: "))
        .unwrap_or_default()
}

/// Returns the time in user and kernel mode, of a process and of the children that it has reaped.
fn cpu_time(stat: &str) -> Duration {
    const FIELDS_BEFORE_TIMES: usize = 11;
    const TIME_FIELDS: usize = 4;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let times = after_name
        .split_whitespace()
        .skip(FIELDS_BEFORE_TIMES)
        .take(TIME_FIELDS);
    times
        .map(|ticks| TICK * ticks.parse().unwrap_or_default())
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const SIZE: u64 = 500_000 * MIB;

    /// Lets a large disk lose one MiB each millisecond. Returns the MiB free at the machine's stop.
    fn stopped_at(free_at_start: u64, own_percent: u64, is_busy: bool) -> Option<u64> {
        let start = Instant::now();
        let mut gauge = Gauge::default();
        (0..=free_at_start).rev().find(|free| {
            let lost = free_at_start - free;
            let elapsed = Duration::from_millis(lost);
            let usage = Usage {
                at: start + elapsed,
                // What it wrote long ago is not held against it.
                written: 50_000 * MIB + lost * MIB * own_percent / 100,
                cpu_time: if is_busy { elapsed } else { Duration::ZERO },
            };
            gauge.is_filling(SIZE, free * MIB, usage.at, || usage)
        })
    }

    #[test]
    fn a_writer_is_stopped_with_room_left_even_among_others() {
        assert_eq!(stopped_at(10_000, 100, false), Some(511));
        assert_eq!(stopped_at(10_000, 10, false), Some(511));
    }

    #[test]
    fn on_a_disk_that_was_nearly_full_a_machine_may_use_most_of_the_rest() {
        assert_eq!(stopped_at(400, 100, true), Some(99));
    }

    #[test]
    fn a_bystander_is_not_stopped() {
        assert_eq!(stopped_at(10_000, 1, false), None);
    }

    /// Judges a disk with these MiB free at these seconds, for a machine that worked at the start.
    fn blames_early_worker(readings: &[(u64, u64)]) -> bool {
        let start = Instant::now();
        let mut gauge = Gauge::default();
        readings.iter().any(|&(second, free)| {
            let has_worked = u64::from(second > 0);
            let usage = Usage {
                at: start + Duration::from_secs(second),
                written: has_worked * 200 * MIB,
                cpu_time: Duration::from_secs(has_worked),
            };
            gauge.is_filling(SIZE, free * MIB, usage.at, || usage)
        })
    }

    #[test]
    fn earlier_work_on_a_low_disk_is_not_blamed_when_another_fills_it() {
        assert!(!blames_early_worker(&[
            (0, 1900),
            (1, 1700),
            (20, 1700),
            (21, 400),
            (22, 0)
        ]));
        assert!(!blames_early_worker(&[
            (0, 1900),
            (1, 1700),
            (20, 1700),
            (21, 0)
        ]));
        assert!(blames_early_worker(&[(0, 250), (1, 50)]));
    }

    #[test]
    fn space_that_is_taken_with_no_writes_stops_a_busy_machine_at_the_last() {
        assert_eq!(stopped_at(10_000, 0, true), Some(127));
    }

    #[test]
    fn inodes_count_as_space_where_a_disk_has_a_number_of_them() {
        let space = |inodes, free_inodes| Space {
            size: 1000,
            free: 800,
            inodes,
            free_inodes,
        };
        assert_eq!(free_bytes(&space(100, 5)), 50);
        assert_eq!(free_bytes(&space(100, 99)), 800);
        assert_eq!(free_bytes(&space(0, 0)), 800);
    }

    #[test]
    fn no_name_of_a_process_hides_its_time() {
        let stat = "7 (a) R 1 (b) S 1 7 7 0 -1 4194304 100 0 0 0 1 2 3 4 20 0 1 0";
        assert_eq!(cpu_time(stat), Duration::from_millis(100));
    }
}
