//! The signals that ask a command to end.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

use crate::fronts::terminal::CancelReason;

/// Catches Ctrl-C and SIGTERM from now on. The returned future waits for the first of them.
pub fn catch() -> io::Result<impl Future<Output = CancelReason>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => CancelReason::Interrupted,
            _ = terminate.recv() => CancelReason::Terminated,
        }
    })
}
