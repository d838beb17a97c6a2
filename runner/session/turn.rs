//! One turn, from its prompt to the agent's answer.

use std::sync::Arc;

use agent_client_protocol_schema::v1::StopReason;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::inbox::{Cancel, Inbox};
use crate::base::failure::{Failure, Result};

/// A running turn. Dropping it cancels the questions that are still open.
pub struct Turn {
    pub(super) answer: BoxFuture<'static, Result<Value>>,
    pub(super) inbox: Arc<Inbox>,
    pub(super) cancel: Cancel,
}

/// How a turn ended.
#[derive(Debug)]
pub enum Ending {
    Stopped(Stop),
    Failed(Failure),
    /// The turn was cancelled, and the agent is still at it. Its session is of no further use.
    Abandoned,
}

/// The agent's answer to a prompt.
#[derive(Debug, Default)]
pub struct Stop {
    /// The reason as the agent spelled it.
    pub name: String,
    /// The reason as ACP knows it, if ACP has one of that name.
    pub reason: Option<StopReason>,
    pub usage: Option<Usage>,
}

/// The tokens that the agent says a turn used.
#[derive(Debug)]
#[expect(clippy::struct_field_names, reason = "they are ACP's own")]
pub struct Usage {
    pub input_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    pub cached_read_tokens: Option<i64>,
}

impl Turn {
    /// Waits for the turn's end, by which time the listener has had all of its events.
    pub async fn ending(mut self) -> Ending {
        let grace_is_over = async { tokio::time::sleep(*self.cancel.wait().await).await };
        tokio::select! {
            biased;
            answer = &mut self.answer => match answer {
                Ok(response) => Ending::Stopped(Stop::of(&response)),
                Err(error) => Ending::Failed(error),
            },
            () = grace_is_over => Ending::Abandoned,
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.inbox.end_turn(&self.cancel);
    }
}

impl Ending {
    pub fn into_result(self) -> Result<Stop> {
        match self {
            Self::Stopped(stop) => Ok(stop),
            Self::Failed(failure) => Err(failure),
            Self::Abandoned => Err(Failure::new("the agent did not end its cancelled turn")),
        }
    }
}

impl Stop {
    fn of(answer: &Value) -> Self {
        let reason = &answer["stopReason"];

        Self {
            name: reason.as_str().unwrap_or_default().to_owned(),
            reason: StopReason::deserialize(reason).ok(),
            usage: Usage::of(&answer["usage"]),
        }
    }
}

impl Usage {
    fn of(usage: &Value) -> Option<Self> {
        if !usage.is_object() {
            return None;
        }
        Some(Self {
            input_tokens: usage["inputTokens"].as_i64(),
            output_tokens: usage["outputTokens"].as_i64(),
            cached_read_tokens: usage["cachedReadTokens"].as_i64(),
        })
    }
}
