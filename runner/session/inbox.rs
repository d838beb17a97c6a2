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
    /// With no person, the rest are rejected.
    pub has_person: bool,
}

pub enum Incoming {
    Question(Question),
    Notification { method: String, params: Value },
}

/// It is set by a cancel, to the time that the agent has to end the turn.
pub type Cancel = Arc<SetOnce<Duration>>;

pub struct Inbox {
    listener: Listener,
    state: Mutex<State>,
}

struct State {
    approver: Approver,
    /// There is one while a turn runs.
    turn: Option<Cancel>,
    calls: ToolCalls,
    questions: Vec<Arc<Reply>>,
    has_heard: bool,
}

impl Inbox {
    pub fn new(listener: Listener) -> Arc<Self> {
        let state = State {
            approver: Approver {
                allows_all: false,
                has_person: true,
            },
            turn: None,
            calls: ToolCalls::default(),
            questions: Vec::new(),
            has_heard: false,
        };
        Arc::new(Self {
            listener,
            state: state.into(),
        })
    }

    pub async fn hear(&self, incoming: Incoming, size: usize) {
        let heard = lock(&self.state).read(incoming, size);
        if let Some((event, update)) = heard {
            (self.listener)(SessionEvent {
                event,
                update,
                size,
            })
            .await;
        }
    }

    /// Whether anything has come since this was last asked.
    pub fn has_heard(&self) -> bool {
        std::mem::take(&mut lock(&self.state).has_heard)
    }

    pub fn set_approver(&self, approver: Approver) {
        lock(&self.state).approver = approver;
    }

    pub fn begin_turn(&self) -> Cancel {
        let mut state = lock(&self.state);
        state.calls = ToolCalls::default();
        state.turn.insert(Cancel::default()).clone()
    }

    /// Returns whether a turn was running.
    pub fn cancel_turn(&self, grace: Duration) -> bool {
        let mut state = lock(&self.state);
        state.questions.drain(..).for_each(|reply| reply.cancel());
        state
            .turn
            .as_ref()
            .map(|cancel| cancel.set(grace))
            .is_some()
    }

    /// Leaves a later turn alone.
    pub fn end_turn(&self, turn: &Cancel) {
        let mut state = lock(&self.state);
        if state
            .turn
            .take_if(|running| Arc::ptr_eq(running, turn))
            .is_some()
        {
            state.questions.drain(..).for_each(|reply| reply.cancel());
        }
    }
}

impl State {
    fn read(&mut self, incoming: Incoming, size: usize) -> Option<(Event, Option<Value>)> {
        self.has_heard = true;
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
                    .find(|it| it.id == params["requestId"])?;
                reply.cancel();
                Event::Withdrawn(reply.id.clone())
            }
            "elicitation/complete" => Event::ElicitationCompleted(params["elicitationId"].take()),
            _ => Event::Extension { method, params },
        };
        Some((event, None))
    }

    /// Outside a turn no front has anywhere to ask, so the question is dropped.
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
            Some(yes) if allows_all && permission.runners_own().is_none() => Some(yes),
            _ if has_person => return Some(Event::Permission(permission)),
            _ => permission.once(false),
        };
        permission.select(choice);
        Some(Event::Answered(permission, choice))
    }
}
