//! JSON-RPC messages. Each is parsed, checked and written afresh, so that what is forwarded is
//! what was checked, whatever a later parser would have made of the original bytes.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value, json};

/// A result, or an error object.
pub type Answer = Result<Value, Value>;

/// One message, in either direction.
#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub body: Body,
    /// Top-level fields that JSON-RPC does not define.
    pub extra: Map<String, Value>,
}

/// The part of a message that JSON-RPC defines.
#[derive(Debug, Clone, PartialEq)]
pub enum Body {
    Call(Call),
    Response { id: Value, answer: Answer },
}

/// A request, or without an id a notification.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub id: Option<Value>,
    pub method: String,
    /// An object, or null if there were none.
    pub params: Value,
}

impl From<Body> for Message {
    fn from(body: Body) -> Self {
        Self {
            body,
            extra: Map::new(),
        }
    }
}

impl Message {
    pub fn call(id: Option<Value>, method: &str, params: Value) -> Self {
        Body::Call(Call {
            id,
            method: method.to_owned(),
            params,
        })
        .into()
    }

    pub fn response(id: Value, answer: Answer) -> Self {
        Body::Response { id, answer }.into()
    }

    pub fn to_value(&self) -> Value {
        json!(self)
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut fields = out.serialize_map(None)?;
        fields.serialize_entry("jsonrpc", "2.0")?;
        match &self.body {
            Body::Call(Call { id, method, params }) => {
                if let Some(id) = id {
                    fields.serialize_entry("id", id)?;
                }
                fields.serialize_entry("method", method)?;
                if params.is_object() {
                    fields.serialize_entry("params", params)?;
                }
            }
            Body::Response { id, answer } => {
                fields.serialize_entry("id", id)?;
                match answer {
                    Ok(result) => fields.serialize_entry("result", result)?,
                    Err(error) => fields.serialize_entry("error", error)?,
                }
            }
        }
        for (name, value) in &self.extra {
            fields.serialize_entry(name, value)?;
        }
        fields.end()
    }
}
