//! Work that waits for the person, and so outlives the command that asked for it.
//!
//! An agent ends a command after a minute or two, and then tries again. The second try joins the
//! first one's question.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::SetOnce;

use crate::base::failure::{Failure, Result};
use crate::base::task::{self, Task, lock};
use crate::forge::Printed;
use crate::machine::services::caller::Caller;

/// A machine may have this many at once.
const MAX_JOBS: usize = 16;

type Outcome = Arc<SetOnce<Result<Printed>>>;

/// One machine's jobs, by their keys.
#[derive(Default)]
pub struct Jobs(Mutex<HashMap<String, (Outcome, Task)>>);

/// What becomes of a second try at work that has succeeded with nobody waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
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
        let outcome = self.start(&key, retry, work)?;
        tokio::select! {
            biased;
            () = caller.ended() => Err(Failure::new("the command has ended")),
            outcome = outcome.wait() => {
                lock(&self.0).remove(&key);
                outcome.clone()
            }
        }
    }

    /// Returns the outcome of the job with this key, after starting `work` if there is no usable
    /// one.
    fn start(
        &self,
        key: &str,
        retry: Retry,
        work: impl Future<Output = Result<Printed>> + Send + 'static,
    ) -> Result<Outcome> {
        let mut jobs = lock(&self.0);
        let is_usable = |outcome: &Outcome| match outcome.get() {
            Some(Ok(printed)) => printed.code == 0 && retry == Retry::Collects,
            Some(Err(_)) => false,
            None => true,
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
            drop(shared.set(result));
        });
        jobs.insert(key.to_owned(), (outcome.clone(), task));
        Ok(outcome)
    }
}
