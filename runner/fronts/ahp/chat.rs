//! A chat's state, to which an action is applied in a time that does not grow with its turn.
//!
//! The protocol's reducer searches all of the running turn's parts for every action. So it is shown
//! only the part that the action names, and one that waits for a person, which decides the status.

use std::collections::{BTreeSet, HashMap};

use ahp::reducers::{ReduceOutcome, apply_action_to_chat};
use ahp_types::actions::StateAction;
use ahp_types::state::{
    ChatState, ChatSummary, InputRequestResponsePart, ResponsePart, ToolCallState,
};
use serde_json::Value;

/// A chat's state, with an index of the running turn's parts.
pub struct Chat {
    state: ChatState,
    /// Where each part of the running turn is.
    positions: HashMap<(PartKind, String), usize>,
    /// The positions of the parts that wait for a person.
    waiting: BTreeSet<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PartKind {
    Text,
    ToolCall,
    Input,
}

impl std::ops::Deref for Chat {
    type Target = ChatState;

    fn deref(&self) -> &ChatState {
        &self.state
    }
}

impl Chat {
    /// Returns a chat with no turns.
    pub fn new(resource: String, title: String, status: u32, modified_at: String) -> Self {
        let state = ChatState {
            resource,
            title,
            status,
            modified_at,
            turns: Vec::new(),
            activity: None,
            changes: None,
            origin: None,
            movable: None,
            interactivity: None,
            working_directories: None,
            changesets: None,
            background_work: None,
            canvases: None,
            turns_next_cursor: None,
            active_turn: None,
            steering_message: None,
            queued_messages: None,
            draft: None,
            meta: None,
        };
        Self {
            state,
            positions: HashMap::new(),
            waiting: BTreeSet::new(),
        }
    }

    /// Returns a chat with no address or title, on which actions can be tried out.
    pub fn blank() -> Self {
        Self::new(String::new(), String::new(), 0, String::new())
    }

    pub fn into_state(self) -> ChatState {
        self.state
    }

    /// Returns the entry that lists this chat in its session.
    pub fn summary(&self) -> ChatSummary {
        let state = &self.state;
        ChatSummary {
            resource: state.resource.clone(),
            title: state.title.clone(),
            status: state.status,
            modified_at: state.modified_at.clone(),
            activity: state.activity.clone(),
            changes: state.changes.clone(),
            origin: state.origin.clone(),
            movable: state.movable,
            interactivity: state.interactivity,
            working_directories: state.working_directories.clone(),
        }
    }

    /// Applies an action, with the same result as the protocol's reducer.
    pub fn apply(&mut self, action: &StateAction) -> ReduceOutcome {
        if self.state.active_turn.is_some()
            && let Some((kind, id)) = subject_of(action)
        {
            let subject = self.positions.get(&(kind, id.to_owned())).copied();
            return self.apply_to_part(action, subject);
        }
        let outcome = apply_action_to_chat(&mut self.state, action);
        if self.parts().is_empty() {
            self.positions = HashMap::new();
            self.waiting.clear();
        }
        outcome
    }

    /// Applies an action about one part, which is at `subject` unless the action adds it.
    fn apply_to_part(&mut self, action: &StateAction, subject: Option<usize>) -> ReduceOutcome {
        let other_waiting = self
            .waiting
            .iter()
            .copied()
            .find(|position| Some(*position) != subject);
        let mut shown: Vec<_> = subject.into_iter().chain(other_waiting).collect();

        // The reducer sees a turn that has only the shown parts.
        let mut all_parts = std::mem::take(self.running_parts());
        for &position in &shown {
            let part = std::mem::replace(&mut all_parts[position], placeholder());
            self.running_parts().push(part);
        }
        let outcome = apply_action_to_chat(&mut self.state, action);
        let reduced = std::mem::take(self.running_parts());

        // Those go back to their places, and a part that it added goes at the end.
        while shown.len() < reduced.len() {
            shown.push(all_parts.len());
            all_parts.push(placeholder());
        }
        for (position, part) in shown.into_iter().zip(reduced) {
            self.index(position, &part);
            all_parts[position] = part;
        }
        *self.running_parts() = all_parts;
        outcome
    }

    /// Notes where a part is, and whether it waits for a person.
    fn index(&mut self, position: usize, part: &ResponsePart) {
        if let Some((kind, id)) = key_of(part) {
            self.positions
                .entry((kind, id.to_owned()))
                .or_insert(position);
        }
        if is_waiting(part) {
            self.waiting.insert(position);
        } else {
            self.waiting.remove(&position);
        }
    }

    fn running_parts(&mut self) -> &mut Vec<ResponsePart> {
        let turn = self.state.active_turn.as_mut();
        &mut turn
            .expect("an action about a part ends no turn")
            .response_parts
    }

    /// Returns a tool call of the running turn.
    pub fn tool_call(&self, id: &str) -> Option<&ToolCallState> {
        match self.part(PartKind::ToolCall, id)? {
            ResponsePart::ToolCall(part) => Some(&part.tool_call),
            _ => None,
        }
    }

    /// Returns an input request of the running turn.
    pub fn input(&self, id: &str) -> Option<&InputRequestResponsePart> {
        match self.part(PartKind::Input, id)? {
            ResponsePart::InputRequest(input) => Some(input),
            _ => None,
        }
    }

    fn part(&self, kind: PartKind, id: &str) -> Option<&ResponsePart> {
        let position = *self.positions.get(&(kind, id.to_owned()))?;
        self.parts().get(position)
    }

    fn parts(&self) -> &[ResponsePart] {
        match &self.state.active_turn {
            Some(turn) => &turn.response_parts,
            None => &[],
        }
    }
}

/// Returns the key of the part that an action adds or changes, if it is about one part.
fn subject_of(action: &StateAction) -> Option<(PartKind, &str)> {
    Some(match action {
        StateAction::ChatResponsePart(action) => key_of(&action.part)?,
        StateAction::ChatDelta(action) => (PartKind::Text, &action.part_id),
        StateAction::ChatReasoning(action) => (PartKind::Text, &action.part_id),
        StateAction::ChatToolCallStart(action) => (PartKind::ToolCall, &action.tool_call_id),
        StateAction::ChatToolCallReady(action) => (PartKind::ToolCall, &action.tool_call_id),
        StateAction::ChatToolCallConfirmed(action) => (PartKind::ToolCall, &action.tool_call_id),
        StateAction::ChatToolCallComplete(action) => (PartKind::ToolCall, &action.tool_call_id),
        StateAction::ChatToolCallResultConfirmed(action) => {
            (PartKind::ToolCall, &action.tool_call_id)
        }
        StateAction::ChatToolCallContentChanged(action) => {
            (PartKind::ToolCall, &action.tool_call_id)
        }
        StateAction::ChatInputRequested(action) => (PartKind::Input, &action.request.id),
        StateAction::ChatInputAnswerChanged(action) => (PartKind::Input, &action.request_id),
        StateAction::ChatInputCompleted(action) => (PartKind::Input, &action.request_id),
        _ => return None,
    })
}

/// Returns the key by which later actions name a part.
fn key_of(part: &ResponsePart) -> Option<(PartKind, &str)> {
    Some(match part {
        ResponsePart::Markdown(part) => (PartKind::Text, &part.id),
        ResponsePart::Reasoning(part) => (PartKind::Text, &part.id),
        ResponsePart::InputRequest(part) => (PartKind::Input, &part.request.id),
        // A call is first seen in this state.
        ResponsePart::ToolCall(part) if let ToolCallState::Streaming(call) = &part.tool_call => {
            (PartKind::ToolCall, &call.tool_call_id)
        }
        _ => return None,
    })
}

fn is_waiting(part: &ResponsePart) -> bool {
    match part {
        ResponsePart::InputRequest(input) => input.response.is_none(),
        ResponsePart::ToolCall(part) => matches!(
            part.tool_call,
            ToolCallState::PendingConfirmation(_) | ToolCallState::PendingResultConfirmation(_)
        ),
        _ => false,
    }
}

/// Returns what fills a part's place while the reducer has the part.
fn placeholder() -> ResponsePart {
    ResponsePart::Unknown(Value::Null)
}
