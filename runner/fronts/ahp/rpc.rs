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

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::new(INTERNAL_ERROR, failure.report())
    }
}

/// A request that is yet to be answered. One that a panic drops is answered with an error.
pub struct Reply {
    /// There is none once it is answered.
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

    pub fn send(mut self, answer: Answer) {
        match answer {
            Ok(result) => self.send_result(&result),
            Err(fault) => self.send_fault(fault),
        }
    }

    pub fn send_result(mut self, result: &impl Serialize) {
        self.push("result", result);
    }

    fn send_fault(
        &mut self,
        Fault {
            code,
            message,
            data,
        }: Fault,
    ) {
        let mut error = json!({ "code": code, "message": message });
        if let Some(data) = data {
            error["data"] = data;
        }
        self.push("error", &error);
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
            let words = "acp-runner has a bug, which ended this request; its stderr says more";
            self.send_fault(Fault::new(INTERNAL_ERROR, words));
        }
    }
}

pub fn parse<T: DeserializeOwned>(params: &Value) -> Answer<T> {
    T::deserialize(params).map_err(|error| Fault::new(INVALID_PARAMS, error.to_string()))
}

/// A parameter that has to be a string.
pub fn text<'a>(params: &'a Value, name: &str) -> Answer<&'a str> {
    params[name]
        .as_str()
        .ok_or_else(|| Fault::new(INVALID_PARAMS, format!("`{name}` is missing")))
}
