//! JSON-RPC answers.

use std::sync::Arc;

pub use ahp_types::errors::ahp_error_codes::{
    NOT_FOUND, PERMISSION_DENIED, PROVIDER_NOT_FOUND, SESSION_ALREADY_EXISTS, SESSION_NOT_FOUND,
    UNSUPPORTED_PROTOCOL_VERSION,
};
pub use ahp_types::errors::json_rpc_error_codes::{
    INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::hub::{self, Outbox};
use crate::base::failure::Failure;
use crate::base::text;

pub type Answer<T = Value> = Result<T, Fault>;

#[derive(Debug)]
pub struct Fault {
    pub code: i32,
    pub message: String,
    pub data: Option<Value>,
}

impl Fault {
    pub fn new(code: i32, message: impl AsRef<str>) -> Self {
        Self { code, message: text::for_display(message.as_ref()), data: None }
    }

    pub fn no_session(uri: &str) -> Self {
        Self::new(SESSION_NOT_FOUND, format!("there is no session {uri}"))
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::new(INTERNAL_ERROR, failure.report())
    }
}

/// A request that is yet to be answered.
pub struct Reply {
    pub id: Value,
    pub outbox: Arc<Outbox>,
}

impl Reply {
    pub fn send(self, answer: Answer) {
        match answer {
            Ok(result) => self.send_result(&result),
            Err(Fault { code, message, data }) => {
                let mut error = json!({ "code": code, "message": message });
                if let Some(data) = data {
                    error["data"] = data;
                }
                self.outbox.push(hub::message(("id", &self.id), ("error", &error)));
            }
        }
    }

    pub fn send_result(self, result: &impl Serialize) {
        self.outbox.push(hub::message(("id", &self.id), ("result", result)));
    }
}

pub fn parse<T: DeserializeOwned>(params: &Value) -> Answer<T> {
    T::deserialize(params).map_err(|error| Fault::new(INVALID_PARAMS, error.to_string()))
}

/// A parameter that has to be a string.
pub fn text<'a>(params: &'a Value, name: &str) -> Answer<&'a str> {
    params[name].as_str().ok_or_else(|| Fault::new(INVALID_PARAMS, format!("`{name}` is missing")))
}
