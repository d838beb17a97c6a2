//! Gathers a flood of small writes into fewer, larger ones.
//!
//! Each write to the link wakes the engine's shim, its daemon and the runner, which costs more than
//! the bytes do. An exchange of questions and answers is never held up.

use std::time::{Duration, Instant};

/// A flood is this many writes in a row, each within `GAP` of the last, with no data from the host.
const FLOOD: u32 = 16;
const GAP: Duration = Duration::from_millis(1);
/// The size from which a write is worth its cost.
const SMALL: usize = 8 << 10;
/// How long output is left to gather. It is short enough that small writes do not fill a pipe.
pub const PAUSE: Duration = Duration::from_micros(250);

/// Counts the writes that follow each other closely.
#[derive(Default)]
pub struct Pace {
    streak: u32,
    last_write: Option<Instant>,
}

impl Pace {
    /// Ends the count, since the host may be waiting for an answer.
    pub fn on_host_data(&mut self) {
        self.streak = 0;
    }

    /// Returns whether to let output gather, after a write of this many bytes.
    pub fn should_pause(&mut self, bytes: usize, now: Instant) -> bool {
        if bytes == 0 {
            return false;
        }
        let follows = self.last_write.is_some_and(|last| now - last < GAP);
        self.last_write = Some(now);
        self.streak = if follows {
            self.streak.saturating_add(1)
        } else {
            0
        };
        self.streak >= FLOOD && bytes < SMALL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many of 100 writes are followed by a pause.
    fn pauses(bytes: usize, every: Duration, is_answered: bool) -> usize {
        let mut pace = Pace::default();
        let start = Instant::now();
        let paused = (0..100).filter(|&number| {
            if is_answered {
                pace.on_host_data();
            }
            pace.should_pause(bytes, start + every * number)
        });
        paused.count()
    }

    #[test]
    fn only_a_flood_of_small_writes_is_gathered() {
        let quick = Duration::from_micros(10);
        assert_eq!(pauses(200, quick, false), 100 - FLOOD as usize);
        assert_eq!(pauses(200, quick, true), 0, "questions and answers");
        assert_eq!(
            pauses(200, Duration::from_millis(5), false),
            0,
            "a model's own pace"
        );
        assert_eq!(pauses(SMALL, quick, false), 0, "an upload");
        assert_eq!(pauses(0, quick, false), 0, "nothing to send");
    }
}
