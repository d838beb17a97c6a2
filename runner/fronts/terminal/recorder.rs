//! The audience of a detached run: its events go to a file, and its questions wait in another.

use super::events::{Events, masked};
use super::follower::Audience;
use crate::session::detached::{Detached, Note};
use crate::session::{Heard, Permission};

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

    fn show(&self, question: Option<&Note>) {
        if let Err(failure) = self.run.set_question(question) {
            tracing::error!("{failure}");
        }
    }
}

impl Audience for Recorder {
    fn hear(&mut self, heard: Heard) {
        let before = self.bytes;
        self.bytes = before.saturating_add(heard.size);
        if self.bytes <= MAX_BYTES {
            Events.hear(heard);
        } else if before <= MAX_BYTES {
            tracing::warn!(
                "the turn's output has passed {} MiB, and the rest is not kept",
                MAX_BYTES >> 20
            );
        }
    }

    fn ask(&mut self, permission: &Permission) {
        let question = &permission.question;
        self.show(Some(&Note { id: question.id().clone(), body: masked(&question.params) }));
    }

    fn answered(&mut self, permission: &Permission, choice: Option<usize>) {
        self.show(None);
        Events.answered(permission, choice);
    }
}
