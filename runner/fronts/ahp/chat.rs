//! A chat's state, to which an action is applied in a time that does not grow with its turn.
//!
//! The protocol's reducer searches all of the running turn's parts for every action. So it is shown
//! only the part that the action names, and one that waits for a person, which decides the status.

use std::collections::{BTreeSet, HashMap};

use ahp::reducers::{ReduceOutcome, apply_action_to_chat};
use ahp_types::actions::StateAction;
use ahp_types::state::{ChatState, InputRequestResponsePart, ResponsePart, ToolCallState};
use serde_json::Value;

pub struct Chat {
    state: ChatState,
    /// Where each part of the running turn is.
    positions: HashMap<(Kind, String), usize>,
    waiting: BTreeSet<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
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
    /// A chat with no turns.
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

    pub fn blank() -> Self {
        Self::new(String::new(), String::new(), 0, String::new())
    }

    pub fn into_state(self) -> ChatState {
        self.state
    }

    pub fn apply(&mut self, action: &StateAction) -> ReduceOutcome {
        let (Some((kind, id)), Some(turn)) = (subject_of(action), &mut self.state.active_turn)
        else {
            let outcome = apply_action_to_chat(&mut self.state, action);
            if self.parts().is_empty() {
                (self.positions, self.waiting) = Default::default();
            }
            return outcome;
        };
        let named = self.positions.get(&(kind, id.to_owned())).copied();
        let witness = self.waiting.iter().copied().find(|at| Some(*at) != named);
        let mut shown: Vec<_> = named.into_iter().chain(witness).collect();
        let mut all = std::mem::take(&mut turn.response_parts);
        let take =
            |at: &usize| std::mem::replace(&mut all[*at], ResponsePart::Unknown(Value::Null));
        turn.response_parts = shown.iter().map(take).collect();

        let outcome = apply_action_to_chat(&mut self.state, action);
        let turn = self
            .state
            .active_turn
            .as_mut()
            .expect("an action about a part ends no turn");
        while shown.len() < turn.response_parts.len() {
            shown.push(all.len());
            all.push(ResponsePart::Unknown(Value::Null));
        }
        for (at, part) in shown.into_iter().zip(turn.response_parts.drain(..)) {
            if let Some((kind, id)) = name_of(&part) {
                self.positions.entry((kind, id.to_owned())).or_insert(at);
            }
            if is_waiting(&part) {
                self.waiting.insert(at);
            } else {
                self.waiting.remove(&at);
            }
            all[at] = part;
        }
        turn.response_parts = all;
        outcome
    }

    /// A tool call of the running turn.
    pub fn tool_call(&self, id: &str) -> Option<&ToolCallState> {
        match self.part(Kind::ToolCall, id)? {
            ResponsePart::ToolCall(part) => Some(&part.tool_call),
            _ => None,
        }
    }

    pub fn input(&self, id: &str) -> Option<&InputRequestResponsePart> {
        match self.part(Kind::Input, id)? {
            ResponsePart::InputRequest(input) => Some(input),
            _ => None,
        }
    }

    fn part(&self, kind: Kind, id: &str) -> Option<&ResponsePart> {
        self.parts()
            .get(*self.positions.get(&(kind, id.to_owned()))?)
    }

    fn parts(&self) -> &[ResponsePart] {
        self.state
            .active_turn
            .as_ref()
            .map_or(&[], |turn| &turn.response_parts)
    }
}

/// The part that an action adds or changes. Any other action is shown the whole turn.
fn subject_of(action: &StateAction) -> Option<(Kind, &str)> {
    Some(match action {
        StateAction::ChatResponsePart(it) => name_of(&it.part)?,
        StateAction::ChatDelta(it) => (Kind::Text, &it.part_id),
        StateAction::ChatReasoning(it) => (Kind::Text, &it.part_id),
        StateAction::ChatToolCallStart(it) => (Kind::ToolCall, &it.tool_call_id),
        StateAction::ChatToolCallReady(it) => (Kind::ToolCall, &it.tool_call_id),
        StateAction::ChatToolCallConfirmed(it) => (Kind::ToolCall, &it.tool_call_id),
        StateAction::ChatToolCallComplete(it) => (Kind::ToolCall, &it.tool_call_id),
        StateAction::ChatToolCallResultConfirmed(it) => (Kind::ToolCall, &it.tool_call_id),
        StateAction::ChatToolCallContentChanged(it) => (Kind::ToolCall, &it.tool_call_id),
        StateAction::ChatInputRequested(it) => (Kind::Input, &it.request.id),
        StateAction::ChatInputAnswerChanged(it) => (Kind::Input, &it.request_id),
        StateAction::ChatInputCompleted(it) => (Kind::Input, &it.request_id),
        _ => return None,
    })
}

fn name_of(part: &ResponsePart) -> Option<(Kind, &str)> {
    Some(match part {
        ResponsePart::Markdown(it) => (Kind::Text, &it.id),
        ResponsePart::Reasoning(it) => (Kind::Text, &it.id),
        ResponsePart::InputRequest(it) => (Kind::Input, &it.request.id),
        // A call is first seen in this state.
        ResponsePart::ToolCall(it) if let ToolCallState::Streaming(call) = &it.tool_call => {
            (Kind::ToolCall, &call.tool_call_id)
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
