//! Runs plain blocking code that now and then has to wait for a future.

use std::io;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::lock::{self, Listener};
use super::task;

/// Lets a thread that was started by [`run`] wait for futures.
#[derive(Clone)]
pub struct Waiter {
    runtime: Handle,
    cancel: CancellationToken,
    listener: Option<Listener>,
}

/// Runs `work` on a thread of its own. Once the caller is cancelled, each of its waits fails.
pub async fn run<T: Send + 'static>(work: impl FnOnce(Waiter) -> T + Send + 'static) -> T {
    let cancel = CancellationToken::new();
    let _guard = cancel.clone().drop_guard();
    let waiter = Waiter {
        runtime: Handle::current(),
        cancel,
        listener: lock::listener(),
    };
    task::blocking(move || work(waiter)).await
}

impl Waiter {
    /// Blocks until `future` has ended.
    pub fn wait<T, E>(&self, future: impl Future<Output = Result<T, E>>) -> io::Result<T>
    where
        io::Error: From<E>,
    {
        self.check()?;
        let future = self.cancel.run_until_cancelled(Box::pin(future));
        let outcome = match self.listener.clone() {
            Some(listener) => {
                let future = lock::with_listener(move |message| listener(message), future);
                self.runtime.block_on(future)
            }
            None => self.runtime.block_on(future),
        };
        Ok(outcome.ok_or_else(cancelled)??)
    }

    /// Fails if the caller has been cancelled.
    pub fn check(&self) -> io::Result<()> {
        if self.cancel.is_cancelled() {
            Err(cancelled())
        } else {
            Ok(())
        }
    }

    /// Starts a task that runs beside the thread, and ends when it is dropped.
    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> task::Task<T> {
        let _entered = self.runtime.enter();
        task::spawn(future)
    }
}

fn cancelled() -> io::Error {
    io::Error::other("it was cancelled")
}
