//! What the guest reports of the machine's limits, and how the person is told.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::wire::{self, Frame, Malformed};
use super::{CONTROL_STREAM, Link};
use crate::base::task::lock;
use crate::base::{progress, text};

/// Kills within this time are one event: they are told once, and explain the agent's own end.
const KILL_EVENT_WINDOW: Duration = Duration::from_secs(5);

/// No more bytes than this are kept of a reason that the guest gives.
const REASON_LIMIT: usize = 1024;

/// The advice for a machine that has run out of memory.
pub const MORE_MEMORY: &str =
    "to allow more, raise `machine.memory` in config.json or in the agent's record";

type Listener = Box<dyn Fn(&str) + Send + Sync>;

/// What the guest has reported of memory and disks.
#[derive(Default)]
pub struct Reports {
    listener: OnceLock<Listener>,
    last_kill: Mutex<Option<Kill>>,
    was_filling: AtomicBool,
}

/// A process's end for lack of memory.
#[derive(Clone, Copy)]
struct Kill {
    at: Instant,
    /// When the person was last told of a kill.
    reported_at: Instant,
    limit_in_mib: u32,
}

impl Reports {
    /// Records a kill for memory, and tells the person unless they have just been told of one.
    pub fn on_kill(&self, limit_in_mib: u32) {
        let now = Instant::now();
        let mut last_kill = lock(&self.last_kill);
        let reported_at = last_kill
            .map(|kill| kill.reported_at)
            .filter(|at| now - *at < KILL_EVENT_WINDOW);
        *last_kill = Some(Kill {
            at: now,
            reported_at: reported_at.unwrap_or(now),
            limit_in_mib,
        });
        drop(last_kill);
        if reported_at.is_some() {
            return;
        }
        let notice = format!(
            "A process was killed for lack of memory. The machine may use {}; {MORE_MEMORY}.",
            size(limit_in_mib)
        );
        if let Some(listener) = self.listener.get() {
            listener(&notice);
        } else {
            tracing::warn!("{notice}");
        }
    }

    /// Records that the machine was filling a disk, and returns the reason why the link ends.
    pub fn on_disk_filling(&self, report: &[u8]) -> Result<String, Malformed> {
        let [name, free] = wire::split_fields(report)?[..] else {
            return Err(Malformed);
        };
        let name = text::one_line(&bounded_reason(name));
        let free = size(wire::number(free)?);
        self.was_filling.store(true, Ordering::Relaxed);
        Ok(format!(
            "the machine was filling {name}, and was stopped with {free} free; its work is kept, \
             and it can go on once you have made room"
        ))
    }
}

impl Link {
    /// Has the guest end the machine before it fills one of these disks, each a path and a name.
    pub fn guard_disks(&self, disks: &[[String; 2]]) {
        if !disks.is_empty() {
            self.board.send(
                CONTROL_STREAM,
                Frame::Guard(&wire::join_fields(disks.as_flattened())),
            );
        }
    }

    /// Returns whether the link has ended because the machine was filling a disk.
    pub fn was_filling_a_disk(&self) -> bool {
        self.board.reports.was_filling.load(Ordering::Relaxed)
    }

    /// Sends the notices of kills for memory to `listener` as Markdown, in place of the log.
    pub fn on_memory_kill(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        let _ = self.board.reports.listener.set(Box::new(listener));
    }

    /// Returns the machine's memory limit, if a process has just been killed for memory.
    pub fn limit_that_killed(&self) -> Option<String> {
        let kill = (*lock(&self.board.reports.last_kill))?;
        if kill.at.elapsed() >= KILL_EVENT_WINDOW {
            return None;
        }
        Some(size(kill.limit_in_mib))
    }
}

fn size(mib: u32) -> String {
    progress::size(u64::from(mib) << 20)
}

/// Returns the start of a reason that the guest gives, as text.
pub fn bounded_reason(reason: &[u8]) -> String {
    let kept = &reason[..reason.len().min(REASON_LIMIT)];
    String::from_utf8_lossy(kept).into_owned()
}
