//! A bounded queue of a session's events, for a front that takes them at its own pace.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::event::{Listener, SessionEvent};
use crate::gate::jsonrpc::{Budget, Share};

/// The agent is held up while this much is waiting.
const MAX_BYTES: u32 = 1 << 20;

pub struct Queue(mpsc::UnboundedReceiver<(SessionEvent, Share)>);

impl Queue {
    /// The listener feeds the queue.
    pub fn new() -> (Self, Listener) {
        let ((sender, receiver), budget) = (mpsc::unbounded_channel(), Budget::new(MAX_BYTES));
        let listener: Listener = Arc::new(move |heard| {
            let sender = sender.clone();
            let budget = budget.clone();
            Box::pin(async move {
                let share = budget.take(heard.size).await;
                drop(sender.send((heard, share)));
            })
        });
        (Self(receiver), listener)
    }

    /// Is safe to cancel, and waits for ever once the session has gone.
    pub async fn next(&mut self) -> SessionEvent {
        match self.0.recv().await {
            Some((heard, _)) => heard,
            None => std::future::pending().await,
        }
    }

    /// The events that are waiting now.
    pub fn waiting(&mut self) -> Vec<SessionEvent> {
        (0..self.0.len())
            .map_while(|_| self.0.try_recv().ok())
            .map(|(heard, _)| heard)
            .collect()
    }
}
