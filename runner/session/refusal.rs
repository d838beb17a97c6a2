//! An error that an agent or the gate answered with.

use serde::Deserialize;
use serde_json::Value;

use crate::base::failure::{Failure, Hinted, Kind};
use crate::gate::OWN_META;
use crate::gate::jsonrpc::{code, describe};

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
    /// Only the gate can give a failure a kind or a hint.
    pub(super) fn failure_of(error: &Value) -> Failure {
        let ours = &error["_meta"][OWN_META];
        let [message, hint] =
            ["message", "hint"].map(|name| ours[name].as_str().map(str::to_owned));
        let message = message.unwrap_or_else(|| describe(error));
        Failure::from(Self {
            code: error["code"].as_i64(),
            message,
            hint,
        })
        .with_kind(Kind::deserialize(&ours["kind"]).unwrap_or_default())
    }

    /// Whether the agent itself said that it needs a sign-in.
    pub fn wants_sign_in(failure: &Failure) -> bool {
        failure
            .downcast::<Self>()
            .is_some_and(|refusal| refusal.code == Some(code::AUTH_REQUIRED))
    }
}
