//! JSON-RPC messages. Each is parsed, checked and written afresh, so that what is forwarded is
//! what was checked, whatever a later parser would have made of the original bytes.

use std::borrow::Cow;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value, json};

use super::lines::{Line, MAX_LINE, MAX_VALUES, ShallowJson};
use crate::base::failure::Failure;
use crate::base::text::for_display;

pub mod code {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const NO_METHOD: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    pub const AUTH_REQUIRED: i64 = -32000;
    pub const NOT_FOUND: i64 = -32002;
}

/// The key in `_meta` that marks what the runner itself says. The policy takes it out of all that
/// an agent says.
pub const OWN_META: &str = "acp-runner";

const ENVELOPE: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
/// Ids are held until they are answered.
const MAX_ID: usize = 1024;
const MAX_BATCH_ANSWERS: usize = 100;

/// A result, or an error object.
pub type Answer = Result<Value, Value>;

#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub body: Body,
    /// Top-level fields that JSON-RPC does not define.
    pub extra: Map<String, Value>,
}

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

/// What a line turned out to be.
#[derive(Debug)]
pub enum Parsed {
    Message(Message),
    /// Calls that cannot be passed on. Their sender is owed this error under each id.
    Refused {
        ids: Vec<Value>,
        error: Value,
    },
    /// A line that is not JSON-RPC at all.
    Noise(String),
}

pub fn error(code: i64, message: impl Into<String>) -> Value {
    json!({ "code": code, "message": message.into() })
}

pub fn error_of(code: i64, failure: &Failure) -> Value {
    let mut error = error(code, "");
    explain(&mut error, failure);
    error
}

/// Gives an error object the failure's words, and its parts as fields for our own client.
pub fn explain(error: &mut Value, failure: &Failure) {
    let [message, hint] =
        [Some(&*failure.to_string()), failure.hint()].map(|it| it.map(for_display));
    error["message"] = failure.report().into();
    error["_meta"] =
        json!({ OWN_META: { "kind": failure.kind(), "message": message, "hint": hint } });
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
                let (Ok(value) | Err(value)) = answer;
                fields.serialize_entry(if answer.is_ok() { "result" } else { "error" }, value)?;
            }
        }
        self.extra
            .iter()
            .try_for_each(|(name, value)| fields.serialize_entry(name, value))?;
        fields.end()
    }
}

pub fn parse(line: Line) -> Parsed {
    let bytes = match line {
        Line::Whole(bytes) => bytes,
        Line::TooLarge(outline) => {
            let reason = format!(
                "is larger than acp-runner's limit of {} MiB or {MAX_VALUES} values",
                MAX_LINE >> 20
            );
            return unusable(&outline, &reason)
                .unwrap_or_else(|| Parsed::Noise(format!("a line that {reason}")));
        }
    };
    if let Ok(Value::Object(fields)) = serde_json::from_slice(&bytes)
        && let Some(parsed) = classify(fields)
    {
        return parsed;
    }
    let text = String::from_utf8_lossy(&bytes);
    let whole = text.trim().trim_start_matches('\u{feff}');
    // A banner or a colour code with no line break of its own may stand before the message.
    let object = whole.find('{').map_or(whole, |start| &whole[start..]);
    let read = |json: &str| {
        serde_json::from_str(json)
            .or_else(|_| serde_json::from_str::<Value>(&without_lone_surrogates(json)))
    };
    match read(whole).or_else(|error| {
        if object.len() < whole.len() {
            read(object)
        } else {
            Err(error)
        }
    }) {
        Ok(Value::Object(fields)) => classify(fields).unwrap_or_else(|| noise(whole)),
        Ok(Value::Array(batch)) if batch.iter().any(Value::is_object) => {
            let requests = batch.iter().filter(|call| call.get("method").is_some());
            let ids = requests
                .filter_map(|call| call.get("id").filter(|id| is_id(id)).cloned())
                .take(MAX_BATCH_ANSWERS)
                .collect();
            Parsed::Refused {
                ids,
                error: error(
                    code::INVALID_REQUEST,
                    "ACP has no batches; send one message on each line",
                ),
            }
        }
        Ok(_) => noise(whole),
        Err(problem) => unusable(
            &ShallowJson::of(whole.as_bytes()).text,
            &format!("cannot be parsed: {problem}"),
        )
        .unwrap_or_else(|| noise(whole)),
    }
}

fn noise(text: &str) -> Parsed {
    let masked = crate::base::secret::mask(text);
    Parsed::Noise(masked[..masked.floor_char_boundary(4096)].to_owned())
}

/// Someone may be waiting on a message that cannot be used, and its outline says who.
fn unusable(outline: &[u8], reason: &str) -> Option<Parsed> {
    let fields: Map<String, Value> = serde_json::from_slice(outline).ok()?;
    let id = fields.get("id").filter(|id| is_id(id))?.clone();
    Some(if fields.contains_key("method") {
        Parsed::Refused {
            ids: vec![id],
            error: error(code::INVALID_REQUEST, format!("the request {reason}")),
        }
    } else {
        Parsed::Message(Message::response(
            id,
            Err(error(code::INTERNAL, format!("the answer {reason}"))),
        ))
    })
}

fn is_id(id: &Value) -> bool {
    id.is_number() || id.is_null() || id.as_str().is_some_and(|id| id.len() <= MAX_ID)
}

fn classify(fields: Map<String, Value>) -> Option<Parsed> {
    let mut envelope = <[Option<Value>; 6]>::default();
    let mut extra = Map::new();
    for (name, value) in fields {
        match ENVELOPE.iter().position(|known| *known == name) {
            Some(place) => envelope[place] = Some(value),
            // Some parsers match names whatever their case, and would read `Method` as the method.
            None if ENVELOPE.iter().any(|known| is_alias(&name, known)) => {}
            None => drop(extra.insert(name, value)),
        }
    }
    let [_, id, method, params, result, failure] = envelope;
    let params = params.unwrap_or_default();
    let body = match (method, failure.filter(|error| !error.is_null())) {
        (Some(Value::String(method)), _)
            if (params.is_object() || params.is_null()) && id.as_ref().is_none_or(is_id) =>
        {
            Body::Call(Call { id, method, params })
        }
        (Some(_), _) => {
            let ids = id
                .map(|id| if is_id(&id) { id } else { Value::Null })
                .into_iter()
                .collect();
            let error = error(
                code::INVALID_REQUEST,
                "a request needs a `method`, an object as `params`, and a short `id`",
            );
            return Some(Parsed::Refused { ids, error });
        }
        (None, Some(error)) => Body::Response {
            id: id?,
            answer: Err(well_formed(error)),
        },
        (None, None) => Body::Response {
            id: id?,
            answer: Ok(result.unwrap_or_default()),
        },
    };
    Some(Parsed::Message(Message { body, extra }))
}

/// Whether a parser that folds case would take `name` for `known`.
pub fn is_alias(name: &str, known: &str) -> bool {
    name.eq_ignore_ascii_case(known)
        || (!name.is_ascii()
            && name
                .to_uppercase()
                .to_lowercase()
                .eq_ignore_ascii_case(known))
}

fn well_formed(given: Value) -> Value {
    if given["code"].is_i64() && given["message"].is_string() {
        given
    } else {
        error(code::INTERNAL, given.to_string())
    }
}

/// JavaScript agents cut text between the halves of an emoji, which is not valid in Rust.
fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(found) = json
        .as_bytes()
        .get(at..)
        .and_then(|rest| memchr::memchr(b'\\', rest))
    {
        at += found;
        match (unit(at), unit(at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => at += 6,
            (Some(0xD800..=0xDFFF), _) => mended.to_mut().replace_range(at..at + 6, "\\ufffd"),
            _ => {}
        }
        at += 2;
    }
    mended
}

/// An error object in words. Agents often put the real cause in `data`.
pub fn describe(error: &Value) -> String {
    let message = error["message"].as_str().unwrap_or_default();
    let data = &error["data"];
    let detail = [data, &data["details"], &data["message"]]
        .into_iter()
        .find_map(Value::as_str);
    match detail.filter(|detail| !message.contains(detail)) {
        Some(detail) => format!("{message}: {detail}"),
        None => message.to_owned(),
    }
}

/// Replaces a vendor's JSON, which agents pass on as it came, with the message in it.
pub fn unwrap_json(error: &mut Value) {
    fn plain(text: &str) -> Option<String> {
        let (start, _) = text.match_indices(['{', '[']).find(|(at, _)| {
            text[*at..].starts_with('{') || text[at + 1..].trim_start().starts_with('{')
        })?;
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
        let value = values.next()?.ok()?;
        let first = value.get(0).unwrap_or(&value);
        let inner = [
            &first["error"]["message"],
            &first["message"],
            &first["error"],
        ]
        .into_iter()
        .find_map(Value::as_str)?;
        let inner = plain(inner).unwrap_or_else(|| inner.to_owned());
        Some(format!(
            "{}{}{}",
            &text[..start],
            inner.trim(),
            &text[start + values.byte_offset()..]
        ))
    }
    for place in ["/message", "/data", "/data/details", "/data/message"] {
        if let Some(Value::String(text)) = error.pointer_mut(place)
            && let Some(words) = plain(text)
        {
            *text = words;
        }
    }
}
