//! What the runner has seen of an agent's calls to its model.
//!
//! Several agents give an error as their answer and end the turn as usual, so they cannot be asked.

use std::sync::Mutex;

use crate::base::task::lock;

/// A call beside the conversation, such as one for a title, is at least this many times smaller.
const SIDE_CALL_RATIO: u64 = 2;

/// The outcomes of one machine's calls to its model.
#[derive(Default)]
pub struct ModelCalls(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    /// The size of the largest call that was answered, in bytes.
    answered: Option<u64>,
    /// The size of the largest call that got an error, and a sentence on that.
    rejected: Option<(u64, String)>,
    /// Why the latest call found no server, if it did not.
    unreachable: Option<String>,
}

impl ModelCalls {
    /// Notes a call that succeeded. One of unknown size may have been the conversation.
    pub fn note_answer(&self, size: Option<u64>) {
        let mut tally = lock(&self.0);
        let size = size.unwrap_or(u64::MAX);
        tally.answered = tally.answered.max(Some(size));
        tally.unreachable = None;
    }

    /// Notes a call that failed, and that may have been one beside the conversation.
    pub fn note_rejection(&self, size: Option<u64>, cause: String) {
        let mut tally = lock(&self.0);
        let rejection = (size.unwrap_or(0), cause);
        tally.rejected = tally.rejected.take().max(Some(rejection));
        tally.unreachable = None;
    }

    /// Notes that the model's server could not be called.
    pub fn note_unreachable(&self, cause: String) {
        lock(&self.0).unreachable = Some(cause);
    }

    /// Returns whether any call has succeeded.
    pub fn was_answered(&self) -> bool {
        lock(&self.0).answered.is_some()
    }

    /// Returns why the agent was left without its model, if it was. An agent that `has_acted` was
    /// told to by some model.
    pub fn failure(&self, has_acted: bool) -> Option<String> {
        let tally = lock(&self.0);
        if tally.unreachable.is_some() || has_acted {
            return tally.unreachable.clone();
        }
        let (size, cause) = tally.rejected.clone()?;
        let is_side_call = |answered: u64| answered < size / SIDE_CALL_RATIO;
        if tally.answered.is_none_or(is_side_call) {
            Some(cause)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejection_counts_unless_a_call_of_like_size_was_answered() {
        let calls = ModelCalls::default();
        assert_eq!(calls.failure(false), None);
        calls.note_rejection(Some(20_000), "400".into());
        calls.note_answer(Some(500));
        assert_eq!(calls.failure(false).as_deref(), Some("400"));
        assert_eq!(calls.failure(true), None);
        calls.note_answer(Some(19_000));
        calls.note_rejection(Some(500), "404".into());
        assert_eq!(calls.failure(false), None);
    }

    #[test]
    fn a_server_that_is_lost_in_mid_turn_counts_unless_it_comes_back() {
        let calls = ModelCalls::default();
        calls.note_answer(None);
        calls.note_unreachable("refused".into());
        assert_eq!(calls.failure(true).as_deref(), Some("refused"));
        calls.note_answer(None);
        assert_eq!(calls.failure(true), None);
    }
}
