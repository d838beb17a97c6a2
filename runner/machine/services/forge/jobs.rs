//! Work that waits for the person, and so outlives the command that asked for it.
//!
//! An agent ends a command after a minute or two, and then tries again. The second try joins the
//! first one's question.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::SetOnce;

use crate::base::failure::{Failure, Result};
use crate::base::task::{self, Task, lock};
use crate::forge::Printed;
use crate::machine::services::caller::Caller;

/// A machine may have this many at once.
const MAX_JOBS: usize = 16;

type Outcome = Arc<SetOnce<Ended>>;

/// How a job has ended, and when.
struct Ended {
    result: Result<Printed>,
    at: Instant,
}

/// One machine's jobs, by their keys.
#[derive(Default)]
pub struct Jobs(Mutex<HashMap<String, (Outcome, Task)>>);

/// What becomes of a second try at work that has succeeded with nobody waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// It runs again, unless it began before that work ended. All that it knows is older then.
    RunsAgain,
    /// It gets the first one's outcome, so that nothing is posted twice.
    Collects,
}

impl Jobs {
    /// Starts `work`, or joins the work of the same `key`.
    pub async fn join(
        &self,
        key: String,
        retry: Retry,
        caller: &Caller,
        work: impl Future<Output = Result<Printed>> + Send + 'static,
    ) -> Result<Printed> {
        let outcome = self.start(&key, retry, caller.began, work)?;
        tokio::select! {
            biased;
            () = caller.ended() => Err(Failure::new("the command has ended")),
            ended = outcome.wait() => {
                lock(&self.0).remove(&key);
                ended.result.clone()
            }
        }
    }

    /// Returns the outcome of the job with this key, after starting `work` if there is none that
    /// serves a try which `began` then.
    fn start(
        &self,
        key: &str,
        retry: Retry,
        began: Instant,
        work: impl Future<Output = Result<Printed>> + Send + 'static,
    ) -> Result<Outcome> {
        let mut jobs = lock(&self.0);
        let is_usable = |outcome: &Outcome| {
            let Some(Ended { result, at }) = outcome.get() else {
                return true;
            };
            let has_succeeded = result.as_ref().is_ok_and(|printed| printed.code == 0);
            has_succeeded && (retry == Retry::Collects || began < *at)
        };
        if let Some((outcome, _)) = jobs.get(key).filter(|(outcome, _)| is_usable(outcome)) {
            return Ok(outcome.clone());
        }
        if jobs.len() >= MAX_JOBS {
            jobs.retain(|_, (outcome, _)| !outcome.initialized());
        }
        if jobs.len() >= MAX_JOBS {
            return Err(Failure::new(format!(
                "{MAX_JOBS} requests wait for the user already"
            )));
        }
        let outcome = Outcome::default();
        let shared = outcome.clone();
        let task = task::spawn(async move {
            let result = task::caught(work).await.flatten();
            let at = Instant::now();
            drop(shared.set(Ended { result, at }));
        });
        jobs.insert(key.to_owned(), (outcome.clone(), task));
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Makes a try whose own work would print `word`, and returns what it is given.
    async fn try_once(jobs: &Jobs, retry: Retry, began: Instant, word: &str) -> String {
        let printed = Printed {
            code: 0,
            stdout: word.into(),
            stderr: String::new(),
        };
        let outcome = jobs.start("key", retry, began, async { Ok(printed) });
        let printed = outcome.unwrap().wait().await.result.clone().unwrap();
        String::from_utf8(printed.stdout).unwrap()
    }

    #[tokio::test]
    async fn work_runs_again_only_for_a_try_that_began_after_its_end() {
        let early = Instant::now();
        let late = early + Duration::from_hours(1);
        for (retry, began, expected) in [
            (Retry::RunsAgain, early, "first"),
            (Retry::RunsAgain, late, "second"),
            (Retry::Collects, late, "first"),
        ] {
            let jobs = Jobs::default();
            try_once(&jobs, retry, early, "first").await;
            assert_eq!(try_once(&jobs, retry, began, "second").await, expected);
        }
    }
}
