//! A bounded queue of a session's events, for a front that takes them at its own pace.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::event::{Listener, SessionEvent};
use crate::gate::jsonrpc::{Budget, Share};

/// The agent is held up while this much is waiting.
const MAX_BYTES: u32 = 1 << 20;

/// The events that a front has yet to take.
pub struct Queue(mpsc::UnboundedReceiver<(SessionEvent, Share)>);

impl Queue {
    /// Returns an empty queue, and the listener that feeds it.
    pub fn new() -> (Self, Listener) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let budget = Budget::new(MAX_BYTES);
        let listener: Listener = Arc::new(move |event| {
            let sender = sender.clone();
            let budget = budget.clone();
            Box::pin(async move {
                let share = budget.take(event.size).await;
                drop(sender.send((event, share)));
            })
        });
        (Self(receiver), listener)
    }

    /// Waits for the next event, and for ever once the session has gone. It is safe to cancel.
    pub async fn next(&mut self) -> SessionEvent {
        match self.0.recv().await {
            Some((event, _)) => event,
            None => std::future::pending().await,
        }
    }

    /// Takes the events that are waiting now.
    pub fn waiting(&mut self) -> Vec<SessionEvent> {
        (0..self.0.len())
            .map_while(|_| self.0.try_recv().ok())
            .map(|(event, _)| event)
            .collect()
    }
}
