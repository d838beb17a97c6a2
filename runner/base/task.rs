//! Small helpers for concurrent code.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio_util::task::AbortOnDropHandle;

/// A background task that ends when its owner is dropped.
pub type Task<T = ()> = AbortOnDropHandle<T>;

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

pub async fn finish() {
    drop(UNFINISHED.write().await);
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// A panic in one session must not take the others' shared tables with it.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
