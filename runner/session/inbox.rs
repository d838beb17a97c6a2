//! Turns one session's messages into events, and answers the questions that need no person.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_client_protocol_schema::v1::ToolCallUpdate;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::SetOnce;

use super::event::{Event, Listener, SessionEvent, well_formed};
use super::question::{ELICITATION, Permission, Question, Reply};
use super::tool_call::ToolCalls;
use crate::base::task::lock;
use crate::gate::permission;

/// Who answers the agent's permission requests.
#[derive(Debug, Clone, Copy)]
pub struct Approver {
    /// Whether each is allowed once, unasked. The runner's own questions never are.
    pub allows_all: bool,
    /// Whether there is a person to ask. With none, the rest are rejected.
    pub has_person: bool,
}

/// A message from the gate to a session.
pub enum Incoming {
    Question(Question),
    Notification { method: String, params: Value },
}

/// A turn's cancel signal. A cancel sets it to the time that the agent has to end the turn.
pub type Cancel = Arc<SetOnce<Duration>>;

/// The receiving end of one session.
pub struct Inbox {
    listener: Listener,
    state: Mutex<InboxState>,
}

struct InboxState {
    approver: Approver,
    /// The cancel signal of the running turn, if there is one.
    turn: Option<Cancel>,
    calls: ToolCalls,
    questions: Vec<Arc<Reply>>,
    has_activity: bool,
}

impl Inbox {
    pub fn new(listener: Listener) -> Arc<Self> {
        let state = InboxState {
            approver: Approver {
                allows_all: false,
                has_person: true,
            },
            turn: None,
            calls: ToolCalls::default(),
            questions: Vec::new(),
            has_activity: false,
        };
        Arc::new(Self {
            listener,
            state: state.into(),
        })
    }

    /// Turns a message of `size` bytes into an event, and waits until the listener has taken it.
    pub async fn handle(&self, incoming: Incoming, size: usize) {
        let received = lock(&self.state).read(incoming, size);
        if let Some((event, update)) = received {
            (self.listener)(SessionEvent {
                event,
                update,
                size,
            })
            .await;
        }
    }

    /// Returns whether anything has come since the last call.
    pub fn take_activity(&self) -> bool {
        std::mem::take(&mut lock(&self.state).has_activity)
    }

    pub fn set_approver(&self, approver: Approver) {
        lock(&self.state).approver = approver;
    }

    /// Starts a turn with no tool calls, and returns its cancel signal.
    pub fn begin_turn(&self) -> Cancel {
        let mut state = lock(&self.state);
        state.calls = ToolCalls::default();
        state.turn.insert(Cancel::default()).clone()
    }

    /// Cancels the open questions and the turn. Returns whether a turn was running.
    pub fn cancel_turn(&self, grace: Duration) -> bool {
        let mut state = lock(&self.state);
        state.cancel_questions();
        let Some(cancel) = &state.turn else {
            return false;
        };
        // After an earlier cancel, that one's time holds.
        let _ = cancel.set(grace);
        true
    }

    /// Ends `turn` and cancels its open questions. A later turn is left alone.
    pub fn end_turn(&self, turn: &Cancel) {
        let mut state = lock(&self.state);
        let ended = state.turn.take_if(|running| Arc::ptr_eq(running, turn));
        if ended.is_some() {
            state.cancel_questions();
        }
    }
}

impl InboxState {
    fn cancel_questions(&mut self) {
        for reply in self.questions.drain(..) {
            reply.cancel();
        }
    }

    /// Returns a message's event, and its `update` if it has one.
    fn read(&mut self, incoming: Incoming, size: usize) -> Option<(Event, Option<Value>)> {
        self.has_activity = true;
        let (method, mut params) = match incoming {
            Incoming::Question(question) => return Some((self.ask(question, size)?, None)),
            Incoming::Notification { method, params } => (method, params),
        };
        let event = match method.as_str() {
            "session/update" => {
                let update = params["update"].take();
                let event = Event::of_update(&update, size, &mut self.calls);
                return Some((event.unwrap_or(Event::Other), Some(update)));
            }
            "$/cancel_request" => {
                let reply = self
                    .questions
                    .iter()
                    .find(|reply| reply.id == params["requestId"])?;
                reply.cancel();
                Event::Withdrawn(reply.id.clone())
            }
            "elicitation/complete" => Event::ElicitationCompleted(params["elicitationId"].take()),
            _ => Event::Extension { method, params },
        };
        Some((event, None))
    }

    /// Returns a question's event, and answers the question if it needs no person. Outside a turn
    /// no front has anywhere to ask, so the question is dropped.
    fn ask(&mut self, question: Question, size: usize) -> Option<Event> {
        let is_cancelled = self.turn.as_ref()?.initialized();
        self.questions.retain(|reply| reply.is_open());
        self.questions.push(question.reply.clone());
        match question.reply.method.as_str() {
            permission::METHOD => {}
            ELICITATION if !is_cancelled => return Some(Event::Elicitation(question)),
            _ => return None,
        }

        let report = ToolCallUpdate::deserialize(&question.params["toolCall"]).ok()?;
        let call = self.calls.merge(report, size).call;
        let options = well_formed(&question.params["options"]);
        let permission = Permission {
            question,
            call,
            options,
        };

        let Approver {
            allows_all,
            has_person,
        } = self.approver;
        let choice = match permission.once(true) {
            _ if is_cancelled || permission.options.is_empty() => None,
            Some(yes) if allows_all && permission.own_subject().is_none() => Some(yes),
            _ if has_person => return Some(Event::Permission(permission)),
            _ => permission.once(false),
        };
        permission.select(choice);
        Some(Event::Answered(permission, choice))
    }
}
