//! Turns a line into a message, or says why it is none.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::errors::{code, error};
use super::lines::{Line, MAX_LINE, MAX_VALUES};
use super::message::{Body, Call, Message};
use super::shallow::ShallowJson;
use crate::base::secret;

/// The top-level fields that JSON-RPC defines.
const ENVELOPE: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
/// The most bytes in an id. Ids are held until they are answered.
const MAX_ID: usize = 1024;
/// The most requests of a batch that are told of its refusal.
const MAX_BATCH_ANSWERS: usize = 100;
/// The most bytes that are kept of a line that is no message.
const MAX_NOISE: usize = 4096;
const BYTE_ORDER_MARK: char = '\u{feff}';
/// The length of an escape such as `\ud83d`.
const UNICODE_ESCAPE: usize = 6;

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

/// Returns what a line is. An answer that cannot be used becomes an error under its id.
pub fn parse(line: Line) -> Parsed {
    let bytes = match line {
        Line::Whole(bytes) => bytes,
        Line::TooLarge(shallow) => return too_large(&shallow),
    };
    if let Ok(Value::Object(fields)) = serde_json::from_slice(&bytes)
        && let Some(parsed) = classify(fields)
    {
        return parsed;
    }
    parse_leniently(&bytes)
}

fn too_large(shallow: &[u8]) -> Parsed {
    let mebibytes = MAX_LINE >> 20;
    let reason =
        format!("is larger than acp-runner's limit of {mebibytes} MiB or {MAX_VALUES} values");
    unusable(shallow, &reason).unwrap_or_else(|| Parsed::Noise(format!("a line that {reason}")))
}

/// Parses a line that is not a well-formed message as it stands.
fn parse_leniently(bytes: &[u8]) -> Parsed {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim().trim_start_matches(BYTE_ORDER_MARK);
    let mut json = read_json(text);
    // A banner or a colour code with no line break of its own may stand before the message.
    if json.is_err()
        && let Some(start) = text.find('{')
        && start > 0
    {
        json = read_json(&text[start..]);
    }

    let parsed = match json {
        Ok(Value::Object(fields)) => classify(fields),
        Ok(Value::Array(batch)) if batch.iter().any(Value::is_object) => Some(refuse_batch(&batch)),
        Ok(_) => None,
        Err(problem) => {
            let shallow = ShallowJson::of(text.as_bytes());
            unusable(&shallow.text, &format!("cannot be parsed: {problem}"))
        }
    };
    parsed.unwrap_or_else(|| noise(text))
}

fn read_json(json: &str) -> serde_json::Result<Value> {
    serde_json::from_str(json).or_else(|_| serde_json::from_str(&without_lone_surrogates(json)))
}

fn refuse_batch(batch: &[Value]) -> Parsed {
    let ids = batch
        .iter()
        .filter(|message| message.get("method").is_some())
        .filter_map(|call| call.get("id"))
        .filter(|id| is_id(id))
        .take(MAX_BATCH_ANSWERS)
        .cloned()
        .collect();
    refused(ids, "ACP has no batches; send one message on each line")
}

fn refused(ids: Vec<Value>, reason: impl Into<String>) -> Parsed {
    let error = error(code::INVALID_REQUEST, reason);
    Parsed::Refused { ids, error }
}

fn noise(text: &str) -> Parsed {
    let masked = secret::mask(text);
    let end = masked.floor_char_boundary(MAX_NOISE);
    Parsed::Noise(masked[..end].to_owned())
}

/// Returns an error for whoever waits on a message that cannot be used, if its top level has an id.
fn unusable(shallow: &[u8], reason: &str) -> Option<Parsed> {
    let fields: Map<String, Value> = serde_json::from_slice(shallow).ok()?;
    let id = fields.get("id").filter(|id| is_id(id))?.clone();
    if fields.contains_key("method") {
        return Some(refused(vec![id], format!("the request {reason}")));
    }
    let error = error(code::INTERNAL, format!("the answer {reason}"));
    Some(Parsed::Message(Message::response(id, Err(error))))
}

fn is_id(id: &Value) -> bool {
    id.is_number() || id.is_null() || id.as_str().is_some_and(|id| id.len() <= MAX_ID)
}

/// Returns the message that an object is, or `None` if it has neither a method nor an id.
fn classify(fields: Map<String, Value>) -> Option<Parsed> {
    let mut id = None;
    let mut method = None;
    let mut params = Value::Null;
    let mut result = Value::Null;
    let mut error = Value::Null;
    let mut extra = Map::new();
    for (name, value) in fields {
        match name.as_str() {
            // It is written afresh.
            "jsonrpc" => {}
            "id" => id = Some(value),
            "method" => method = Some(value),
            "params" => params = value,
            "result" => result = value,
            "error" => error = value,
            // Some parsers match names whatever their case, and would read `Method` as the method.
            _ if ENVELOPE.iter().any(|known| is_alias(&name, known)) => {}
            _ => drop(extra.insert(name, value)),
        }
    }

    let is_valid_call = (params.is_object() || params.is_null()) && id.as_ref().is_none_or(is_id);
    let body = match method {
        Some(Value::String(method)) if is_valid_call => Body::Call(Call { id, method, params }),
        Some(_) => return Some(refuse_malformed_call(id)),
        None if error.is_null() => Body::Response {
            id: id?,
            answer: Ok(result),
        },
        None => Body::Response {
            id: id?,
            answer: Err(well_formed(error)),
        },
    };
    Some(Parsed::Message(Message { body, extra }))
}

fn refuse_malformed_call(id: Option<Value>) -> Parsed {
    let ids = match id {
        Some(id) if is_id(&id) => vec![id],
        Some(_) => vec![Value::Null],
        None => Vec::new(),
    };
    let reason = "a request needs a `method`, an object as `params`, and a short `id`";
    refused(ids, reason)
}

/// Returns whether a parser that folds case would take `name` for `known`.
pub fn is_alias(name: &str, known: &str) -> bool {
    if name.is_ascii() {
        return name.eq_ignore_ascii_case(known);
    }
    // Some letters outside ASCII fold into it, such as the long s and the Kelvin sign.
    let folded = name.to_uppercase().to_lowercase();
    folded.eq_ignore_ascii_case(known)
}

/// Returns an error object as it is, or else one that quotes what was given in its place.
fn well_formed(given: Value) -> Value {
    if given["code"].is_i64() && given["message"].is_string() {
        given
    } else {
        error(code::INTERNAL, given.to_string())
    }
}

/// Replaces each escaped half of a surrogate pair that stands alone. JavaScript agents cut text
/// between the halves of an emoji, which is not valid in Rust.
fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    let mut repaired = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(rest) = json.as_bytes().get(at..)
        && let Some(offset) = memchr::memchr(b'\\', rest)
    {
        at += offset;
        let next = at + UNICODE_ESCAPE;
        match (escaped_unit(json, at), escaped_unit(json, next)) {
            // A high surrogate and a low one are a whole pair.
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => at = next,
            (Some(0xD800..=0xDFFF), _) => repaired.to_mut().replace_range(at..next, "\\ufffd"),
            _ => {}
        }
        // The character after a backslash begins no escape, even if it is another.
        at += 2;
    }
    repaired
}

/// Returns the UTF-16 code unit of the `\u` escape at `at`, if there is one.
fn escaped_unit(json: &str, at: usize) -> Option<u16> {
    let digits = json.get(at..at + UNICODE_ESCAPE)?.strip_prefix("\\u")?;
    u16::from_str_radix(digits, 16).ok()
}
