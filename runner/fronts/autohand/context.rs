//! A transcript in words, for an agent that does not know it.

use crate::session::store::{Message, Transcript};

/// The agent is given the latest messages that fit in this.
const MAX_CONTEXT: usize = 1 << 20;

pub fn of(transcript: &Transcript) -> Option<String> {
    let mut room = MAX_CONTEXT;
    let latest = transcript
        .messages
        .iter()
        .rev()
        .map_while(|Message { role, content }| {
            let kept = &content[content.ceil_char_boundary(content.len().saturating_sub(room))..];
            (room > 0).then(|| {
                room = room.saturating_sub(content.len());
                format!("<{role}>\n{kept}\n</{role}>\n")
            })
        });
    let earlier: String = latest.collect::<Vec<_>>().into_iter().rev().collect();
    (transcript.record.agent_session.is_none() && !earlier.is_empty()).then(|| {
        format!("This conversation began earlier. It went:\n\n{earlier}\nThe user now says:\n")
    })
}
