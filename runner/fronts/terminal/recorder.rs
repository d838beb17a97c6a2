//! The audience of a detached run: its events go to a file, and its questions wait in another.

use super::events::{JsonPrinter, masked};
use super::follower::TurnObserver;
use crate::session::detached::{Detached, Note};
use crate::session::{Permission, SessionEvent};

/// A turn goes on past this many bytes of updates, and the rest are not kept.
const MAX_BYTES: usize = 64 << 20;

/// The audience that prints a detached run's events up to a limit, and stores its open question.
pub struct Recorder {
    run: Detached,
    bytes: usize,
}

impl Recorder {
    pub fn new(run: Detached) -> Self {
        Self { run, bytes: 0 }
    }

    /// Counts `size` more bytes, and returns whether they are within the limit. It warns once.
    fn has_room_for(&mut self, size: usize) -> bool {
        let before = self.bytes;
        self.bytes = before.saturating_add(size);
        if (before..self.bytes).contains(&MAX_BYTES) {
            tracing::warn!(
                "the turn's output has passed {} MiB, and the rest is not kept",
                MAX_BYTES >> 20
            );
        }
        self.bytes <= MAX_BYTES
    }

    fn store_question(&self, question: Option<&Note>) {
        if let Err(failure) = self.run.set_question(question) {
            tracing::error!("{}", failure.report());
        }
    }
}

impl TurnObserver for Recorder {
    fn on_event(&mut self, received: SessionEvent) {
        if self.has_room_for(received.size) {
            JsonPrinter.on_event(received);
        }
    }

    fn ask(&mut self, permission: &Permission) {
        let question = &permission.question;
        self.store_question(Some(&Note {
            id: question.id().clone(),
            body: masked(&question.params),
        }));
    }

    fn answered(&mut self, permission: &Permission, choice: Option<usize>) {
        self.store_question(None);
        if self.has_room_for(permission.question.params.to_string().len()) {
            JsonPrinter.answered(permission, choice);
        }
    }
}
