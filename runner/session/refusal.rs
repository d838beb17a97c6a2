//! An error that an agent or the gate answered with.

use serde::Deserialize;
use serde_json::Value;

use crate::base::failure::{Failure, Hinted, Kind};
use crate::gate::OWN_META;
use crate::gate::jsonrpc::{code, describe};

/// A JSON-RPC error, as the cause of a [`Failure`].
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: Option<i64>,
    message: String,
    hint: Option<String>,
}

impl Hinted for Refusal {
    fn hint(&self) -> Option<String> {
        self.hint.clone()
    }
}

impl Refusal {
    /// Turns a JSON-RPC error into a failure. Only the gate can give a failure a kind or a hint.
    pub(super) fn failure_of(error: &Value) -> Failure {
        let ours = &error["_meta"][OWN_META];
        let message = match ours["message"].as_str() {
            Some(message) => message.to_owned(),
            None => describe(error),
        };
        let refusal = Self {
            code: error["code"].as_i64(),
            message,
            hint: ours["hint"].as_str().map(str::to_owned),
        };
        let kind = Kind::deserialize(&ours["kind"]).unwrap_or_default();
        Failure::from(refusal).with_kind(kind)
    }

    /// Returns whether the agent itself said that it needs a sign-in.
    pub fn wants_sign_in(failure: &Failure) -> bool {
        failure
            .downcast::<Self>()
            .is_some_and(|refusal| refusal.code == Some(code::AUTH_REQUIRED))
    }
}
