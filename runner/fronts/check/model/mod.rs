//! A scripted model on loopback, speaking four vendors' streaming APIs.
//!
//! A script is found by its marker, a word in the person's message, and its next step by counting
//! the tool results after that message. So retries and side calls (titles, routers, classifiers)
//! never move it on. The tests include this folder as it is, so it names nothing outside itself.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

const SIDE_ANSWER: &str = "ok";
const FINAL_ANSWER: &str = "done";
const MAX_REQUEST_BYTES: usize = 64 << 20;
/// The time between two events of [`Step::Ramble`].
const RAMBLE_INTERVAL: Duration = Duration::from_millis(200);
const EVENT_STREAM: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "text/event-stream")];

/// What the model does with one request of a script's turn.
#[derive(Debug, Clone)]
#[allow(dead_code, reason = "some are for the tests' scripts alone")]
pub enum Step {
    /// Calls a tool by the name that the agent gives it.
    Call { tool: String, arguments: Value },
    /// Ends the turn with this text.
    Say(String),
    /// Streams words without end.
    Ramble,
    /// The model never answers.
    Stall,
    /// Answers with this HTTP status.
    Fail(u16),
}

/// A request, as the model got it.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// The model that it names.
    pub model: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The script whose turn it belongs to. `None` for a side call.
    pub marker: Option<String>,
    /// What the tools have answered in this turn.
    pub results: Vec<String>,
    /// The scripts of all the turns that the conversation holds.
    pub history: Vec<String>,
}

/// The model's server, which stops when this is dropped.
pub struct Model {
    pub port: u16,
    shared: Shared,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

type Shared = Arc<Mutex<ModelState>>;

/// What the model is to answer, and what it has been asked.
#[derive(Default)]
struct ModelState {
    /// The scripts, by their markers.
    scripts: HashMap<String, Vec<Step>>,
    /// The fixed answers, by their paths.
    answers: HashMap<String, Value>,
    requests: Vec<Request>,
}

/// A piece of a conversation, whatever the API.
enum Item {
    UserMessage(String),
    ToolResult(String),
}

/// What the model answers, whatever the API.
enum Reply {
    Text(String),
    Call(ToolCall),
}

struct ToolCall {
    id: String,
    tool: String,
    arguments: Value,
}

/// One vendor's API.
struct Dialect {
    /// Returns whether a request may be part of a turn. Any other is a side call.
    may_be_turn: fn(&Value) -> bool,
    /// Returns a request's conversation.
    read: fn(&Value) -> Vec<Item>,
    /// Returns a reply as server-sent events.
    stream: fn(&Reply) -> String,
    /// Returns a reply as one document.
    whole: fn(&Reply) -> Value,
}

impl Model {
    /// Starts the model, on a server that has these other routes too.
    pub async fn start(others: axum::Router) -> std::io::Result<Self> {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let shared = Shared::default();
        let routes = axum::Router::new()
            .fallback(answer)
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .with_state(shared.clone())
            .merge(others);
        let server = tokio::spawn(async { axum::serve(listener, routes).await });
        Ok(Self {
            port,
            shared,
            _server: AbortOnDropHandle::new(server),
        })
    }

    #[allow(dead_code, reason = "it is for the tests alone")]
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Takes these steps in any turn whose prompt holds `marker`, and then says that it is done.
    pub fn script(&self, marker: &str, steps: Vec<Step>) {
        lock(&self.shared).scripts.insert(marker.to_owned(), steps);
    }

    /// Answers every request for this path, which is no part of a model's API.
    pub fn answer_at(&self, path: &str, answer: Value) {
        lock(&self.shared).answers.insert(path.to_owned(), answer);
    }

    /// Returns every request so far, the earliest first.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.shared).requests.clone()
    }

    /// Returns what the tools had answered by the latest request of a script's turn, if it has
    /// begun.
    pub fn results(&self, marker: &str) -> Option<Vec<String>> {
        self.latest(marker).map(|request| request.results)
    }

    /// Returns the latest request of a script's turn.
    pub fn latest(&self, marker: &str) -> Option<Request> {
        self.requests()
            .into_iter()
            .rfind(|request| request.marker.as_deref() == Some(marker))
    }
}

fn lock(shared: &Shared) -> MutexGuard<'_, ModelState> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ModelState {
    /// Notes the request, and returns its step with an id that no other has.
    fn step(&mut self, mut request: Request, conversation: &[Item]) -> (String, Step) {
        let is_mentioned = |marker: &&String| {
            conversation
                .iter()
                .any(|item| matches!(item, Item::UserMessage(text) if text.contains(*marker)))
        };
        request.history = self.scripts.keys().filter(is_mentioned).cloned().collect();

        let step = if let Some((start, marker)) = self.latest_turn(conversation) {
            for item in &conversation[start..] {
                if let Item::ToolResult(text) = item {
                    request.results.push(text.clone());
                }
            }
            request.marker = Some(marker.to_owned());
            let scripted = self.scripts[marker].get(request.results.len()).cloned();
            scripted.unwrap_or(Step::Say(FINAL_ANSWER.into()))
        } else {
            Step::Say(SIDE_ANSWER.into())
        };
        self.requests.push(request);
        (format!("call_{}", self.requests.len()), step)
    }

    /// Returns the position of the person's last message that has a marker, and its last marker.
    fn latest_turn(&self, conversation: &[Item]) -> Option<(usize, &str)> {
        for (position, item) in conversation.iter().enumerate().rev() {
            let Item::UserMessage(text) = item else {
                continue;
            };
            let markers = self.scripts.keys();
            let found = markers.filter_map(|marker| Some((text.rfind(marker)?, marker)));
            if let Some((_, marker)) = found.max() {
                return Some((position, marker));
            }
        }
        None
    }
}

/// Answers any request that no other route takes.
async fn answer(
    State(shared): State<Shared>,
    uri: Uri,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let path = uri.path();
    if let Some(answer) = lock(&shared).answers.get(path) {
        return axum::Json(answer).into_response();
    }
    // A client that tries a WebSocket first falls back at once on this status.
    if headers.contains_key(header::UPGRADE) {
        return StatusCode::UPGRADE_REQUIRED.into_response();
    }
    // A client that sent only what is new sends the whole conversation again on this error.
    if body["previous_response_id"].is_string() {
        let error = json!({ "error": {
            "code": "previous_response_not_found",
            "message": "Previous response not found.",
        } });
        return (StatusCode::BAD_REQUEST, axum::Json(error)).into_response();
    }
    let Some(dialect) = dialect_at(path) else {
        return StatusCode::NOT_FOUND.into_response();
    };

    let request = Request {
        model: model_named(path, &body).to_owned(),
        headers,
        body: bytes,
        ..Request::default()
    };
    let conversation = if (dialect.may_be_turn)(&body) {
        (dialect.read)(&body)
    } else {
        Vec::new()
    };
    let (id, step) = lock(&shared).step(request, &conversation);

    let reply = match step {
        Step::Call { tool, arguments } => Reply::Call(ToolCall {
            id,
            tool,
            arguments,
        }),
        Step::Say(text) => Reply::Text(text),
        Step::Ramble => return (EVENT_STREAM, ramble(&dialect)).into_response(),
        Step::Stall => return std::future::pending().await,
        Step::Fail(status) => {
            let error = json!({ "error": { "code": status, "message": "the script fails here" } });
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
            return (status, axum::Json(error)).into_response();
        }
    };
    if body["stream"] == true || path.ends_with("streamGenerateContent") {
        (EVENT_STREAM, (dialect.stream)(&reply)).into_response()
    } else {
        axum::Json((dialect.whole)(&reply)).into_response()
    }
}

/// Returns the API that a request's path belongs to.
fn dialect_at(path: &str) -> Option<Dialect> {
    match path.rsplit(['/', ':']).next()? {
        "completions" => Some(chat::DIALECT),
        "responses" => Some(responses::DIALECT),
        "messages" => Some(anthropic::DIALECT),
        "generateContent" | "streamGenerateContent" => Some(gemini::DIALECT),
        _ => None,
    }
}

/// Returns the model that a request names: in its body, or for Gemini's API in its path.
fn model_named<'a>(path: &'a str, body: &'a Value) -> &'a str {
    if let Some(model) = body["model"].as_str() {
        return model;
    }
    let last_step = path.rsplit('/').next().unwrap_or_default();
    last_step.split(':').next().unwrap_or_default()
}

/// Streams a reply up to the event that carries its text, and then that event again and again.
fn ramble(dialect: &Dialect) -> Body {
    const TEXT: &str = "and so on ";
    let reply = (dialect.stream)(&Reply::Text(TEXT.into()));
    let events: Vec<_> = reply.split_inclusive("\n\n").collect();
    let position = events
        .iter()
        .position(|event| event.contains(TEXT))
        .expect("a reply has its text");
    let start = stream::iter([events[..=position].concat()]);
    let repeats = stream::repeat(events[position].to_owned()).then(|event| async {
        tokio::time::sleep(RAMBLE_INTERVAL).await;
        event
    });
    Body::from_stream(start.chain(repeats).map(Ok::<_, Infallible>))
}

fn offers_tools(request: &Value) -> bool {
    !items(&request["tools"]).is_empty()
}

/// Returns the items of an array. Any other value has none.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns a string as it is, and anything else as JSON.
fn text_of(content: &Value) -> String {
    match content.as_str() {
        Some(text) => text.to_owned(),
        None => content.to_string(),
    }
}

/// Encodes server-sent events, each named by its `type` if it has one.
fn events(events: impl IntoIterator<Item = Value>) -> String {
    let encode = |event: Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.into_iter().map(encode).collect()
}
