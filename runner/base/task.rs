//! Small helpers for concurrent code.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::failure::{Failure, Result};

/// A background task that ends when its owner is dropped.
pub type Task<T = ()> = AbortOnDropHandle<T>;

/// Starts a task that ends when the returned handle is dropped.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> Task<T> {
    AbortOnDropHandle::new(tokio::spawn(future))
}

/// Each task that must finish holds this for reading.
static UNFINISHED: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

/// Starts a task that outlives its owner, and that [`finish`] waits for.
pub fn spawn_to_finish<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> tokio::task::JoinHandle<T> {
    tokio::spawn(async {
        let _held = UNFINISHED.read().await;
        future.await
    })
}

/// Waits for the tasks that [`spawn_to_finish`] has started.
pub async fn finish() {
    drop(UNFINISHED.write().await);
}

/// Runs `work` where it may block. Its panic becomes the caller's.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let error = match tokio::task::spawn_blocking(work).await {
        Ok(value) => return value,
        Err(error) => error,
    };
    match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task with it.
        Err(_) => std::future::pending().await,
    }
}

/// Turns a panic of `work` into a failure, so that whoever waits for it gets an answer.
pub fn caught<F: Future>(work: F) -> impl Future<Output = Result<F::Output>> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .map(|ended| ended.map_err(|panic| failure_of(&*panic)))
}

/// Turns a panic of `work`, which does not wait, into a failure.
pub fn caught_now<T>(work: impl FnOnce() -> T) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| failure_of(&*panic))
}

fn failure_of(panic: &(dyn Any + Send)) -> Failure {
    let literal = panic.downcast_ref::<&str>().copied();
    let message = literal.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    Failure::new(format!(
        "acp-runner has a bug: {}",
        message.unwrap_or("it panicked")
    ))
    .with_hint("try again, and please report it with what acp-runner printed on its stderr")
}

/// Locks a mutex, even a poisoned one. A panic in one session must not take the others' shared
/// tables with it.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
