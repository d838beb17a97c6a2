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

pub type RpcResult<T = Value> = Result<T, RpcError>;

/// A JSON-RPC error.
#[derive(Debug)]
pub struct RpcError {
    pub code: i32,
    pub message: String,
    pub data: Option<Value>,
}

impl RpcError {
    pub fn new(code: i32, message: impl AsRef<str>) -> Self {
        Self {
            code,
            message: text::for_display(message.as_ref()),
            data: None,
        }
    }

    pub fn no_session(uri: &str) -> Self {
        Self::new(SESSION_NOT_FOUND, format!("there is no session {uri}"))
    }
}

impl From<Failure> for RpcError {
    fn from(failure: Failure) -> Self {
        Self::new(INTERNAL_ERROR, failure.report())
    }
}

/// A request that is yet to be answered. One that a panic drops is answered with an error.
pub struct Reply {
    /// The request's id, until it is answered.
    id: Option<Value>,
    pub outbox: Arc<Outbox>,
}

impl Reply {
    pub fn new(id: Value, outbox: Arc<Outbox>) -> Self {
        Self {
            id: Some(id),
            outbox,
        }
    }

    pub fn send(mut self, answer: RpcResult) {
        match answer {
            Ok(result) => self.send_result(&result),
            Err(error) => self.send_error(error),
        }
    }

    /// Answers with an error.
    pub fn fail(self, code: i32, message: impl AsRef<str>) {
        self.send(Err(RpcError::new(code, message)));
    }

    /// Answers with a result that need not be copied into a `Value` first.
    pub fn send_result(mut self, result: &impl Serialize) {
        self.push("result", result);
    }

    fn send_error(&mut self, error: RpcError) {
        let mut body = json!({ "code": error.code, "message": error.message });
        if let Some(data) = error.data {
            body["data"] = data;
        }
        self.push("error", &body);
    }

    fn push(&mut self, field: &str, body: &impl Serialize) {
        if let Some(id) = &self.id {
            self.outbox.push(hub::message(("id", id), (field, body)));
        }
        self.id = None;
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.id.is_some() {
            let message = "acp-runner has a bug, which ended this request; its stderr says more";
            self.send_error(RpcError::new(INTERNAL_ERROR, message));
        }
    }
}

/// Reads a request's parameters as a type of the protocol's.
pub fn parse<T: DeserializeOwned>(params: &Value) -> RpcResult<T> {
    T::deserialize(params).map_err(|error| RpcError::new(INVALID_PARAMS, error.to_string()))
}

/// Returns a parameter that has to be a string.
pub fn text<'a>(params: &'a Value, name: &str) -> RpcResult<&'a str> {
    params[name]
        .as_str()
        .ok_or_else(|| RpcError::new(INVALID_PARAMS, format!("`{name}` is missing")))
}
