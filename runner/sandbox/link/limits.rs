//! What the guest reports of the machine's limits, and how the person is told.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::Link;
use crate::base::progress;
use crate::base::task::lock;

/// Kills within this time are one event: they are told once, and explain the agent's own end.
const ONE_EVENT: Duration = Duration::from_secs(5);

pub const MORE_MEMORY: &str =
    "to allow more, raise `machine.memory` in config.json or in the agent's record";

type Listener = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
pub struct Reports {
    listener: OnceLock<Listener>,
    last_kill: Mutex<Option<Kill>>,
}

#[derive(Clone, Copy)]
struct Kill {
    at: Instant,
    told_at: Instant,
    limit_in_mib: u32,
}

impl Reports {
    pub fn hear_of_kill(&self, limit_in_mib: u32) {
        let now = Instant::now();
        let mut last_kill = lock(&self.last_kill);
        let told_at = last_kill.map(|kill| kill.told_at).filter(|at| now - *at < ONE_EVENT);
        *last_kill = Some(Kill { at: now, told_at: told_at.unwrap_or(now), limit_in_mib });
        drop(last_kill);
        if told_at.is_some() {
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
}

impl Link {
    /// From now on `listener` hears of kills for memory, as Markdown, in place of the log.
    pub fn tell_of_kills(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        let _ = self.board.reports.listener.set(Box::new(listener));
    }

    /// Returns the machine's memory limit, if a process has just been killed for memory.
    pub fn limit_that_killed(&self) -> Option<String> {
        let kill = (*lock(&self.board.reports.last_kill))?;
        (kill.at.elapsed() < ONE_EVENT).then(|| size(kill.limit_in_mib))
    }
}

fn size(mib: u32) -> String {
    progress::size(u64::from(mib) << 20)
}
