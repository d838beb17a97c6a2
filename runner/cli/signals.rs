//! The signals that ask a command to end.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

use crate::fronts::terminal::Halt;

/// Catches Ctrl-C and SIGTERM from now on. The returned future waits for the first of them.
pub fn catch() -> io::Result<impl Future<Output = Halt>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Halt::Interrupted,
            _ = terminate.recv() => Halt::Terminated,
        }
    })
}
