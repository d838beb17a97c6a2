//! The audience of a detached run: its events go to a file, and its questions wait in another.

use super::events::{Events, masked};
use super::follower::Audience;
use crate::session::detached::{Detached, Note};
use crate::session::{Permission, SessionEvent};

/// A turn goes on past this many bytes of updates, and the rest are not kept.
const MAX_BYTES: usize = 64 << 20;

pub struct Recorder {
    run: Detached,
    bytes: usize,
}

impl Recorder {
    pub fn new(run: Detached) -> Self {
        Self { run, bytes: 0 }
    }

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

    fn show(&self, question: Option<&Note>) {
        if let Err(failure) = self.run.set_question(question) {
            tracing::error!("{failure}");
        }
    }
}

impl Audience for Recorder {
    fn hear(&mut self, heard: SessionEvent) {
        if self.has_room_for(heard.size) {
            Events.hear(heard);
        }
    }

    fn ask(&mut self, permission: &Permission) {
        let question = &permission.question;
        self.show(Some(&Note {
            id: question.id().clone(),
            body: masked(&question.params),
        }));
    }

    fn answered(&mut self, permission: &Permission, choice: Option<usize>) {
        self.show(None);
        if self.has_room_for(permission.question.params.to_string().len()) {
            Events.answered(permission, choice);
        }
    }
}
