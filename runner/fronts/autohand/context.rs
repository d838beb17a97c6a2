//! A transcript as text, for an agent that does not know it.

use crate::session::store::{Message, Transcript};

/// The agent is given the latest messages that fit in this.
const MAX_CONTEXT_BYTES: usize = 1 << 20;

/// Returns the text that tells an agent of the earlier messages, unless it knows them already or
/// there are none.
pub fn of(transcript: &Transcript) -> Option<String> {
    if transcript.record.agent_session.is_some() || transcript.messages.is_empty() {
        return None;
    }

    let mut room = MAX_CONTEXT_BYTES;
    let mut latest = Vec::new();
    for Message { role, content } in transcript.messages.iter().rev() {
        if room == 0 {
            break;
        }
        let start = content.ceil_char_boundary(content.len().saturating_sub(room));
        latest.push(format!("<{role}>\n{}\n</{role}>\n", &content[start..]));
        room = room.saturating_sub(content.len());
    }
    latest.reverse();

    let earlier = latest.concat();
    Some(format!(
        "This conversation began earlier. It went:\n\n{earlier}\nThe user now says:\n"
    ))
}
