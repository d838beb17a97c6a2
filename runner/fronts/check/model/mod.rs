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
const LAST_WORDS: &str = "done";
const EVENT_STREAM: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "text/event-stream")];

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

pub struct Model {
    pub port: u16,
    shared: Shared,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

type Shared = Arc<Mutex<Book>>;

#[derive(Default)]
struct Book {
    scripts: HashMap<String, Vec<Step>>,
    answers: HashMap<String, Value>,
    requests: Vec<Request>,
}

/// A piece of a conversation, whatever the API.
enum Item {
    Said(String),
    ToolResult(String),
}

enum Reply {
    Text(String),
    Call {
        id: String,
        tool: String,
        arguments: Value,
    },
}

/// One vendor's API.
struct Dialect {
    /// The conversation, if the request offers tools and so may be a turn.
    read: fn(&Value) -> Option<Vec<Item>>,
    /// The reply as server-sent events.
    stream: fn(&Reply) -> String,
    /// The reply as one document.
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
            .layer(DefaultBodyLimit::max(64 << 20))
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
        open(&self.shared).scripts.insert(marker.to_owned(), steps);
    }

    /// Answers every request for this path, which is no part of a model's API.
    pub fn answer_at(&self, path: &str, answer: Value) {
        open(&self.shared).answers.insert(path.to_owned(), answer);
    }

    pub fn requests(&self) -> Vec<Request> {
        open(&self.shared).requests.clone()
    }

    /// What the tools had answered by the latest request of a script's turn, if it has begun.
    pub fn results(&self, marker: &str) -> Option<Vec<String>> {
        self.latest(marker).map(|seen| seen.results)
    }

    /// The latest request of a script's turn.
    pub fn latest(&self, marker: &str) -> Option<Request> {
        self.requests()
            .into_iter()
            .rfind(|seen| seen.marker.as_deref() == Some(marker))
    }
}

fn open(shared: &Shared) -> MutexGuard<'_, Book> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Book {
    /// Notes the request, and returns its step with an id that no other has.
    fn step(&mut self, request: Request, conversation: &[Item]) -> (String, Step) {
        let turn = conversation
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, item)| match item {
                Item::Said(text) => {
                    let found = self
                        .scripts
                        .keys()
                        .filter_map(|key| Some((text.rfind(key)?, key)));
                    Some((at, found.max()?.1.clone()))
                }
                Item::ToolResult(_) => None,
            });
        let after = turn
            .as_ref()
            .map_or(&[][..], |(at, _)| &conversation[*at..]);
        let results = after.iter().filter_map(|item| match item {
            Item::ToolResult(text) => Some(text.clone()),
            Item::Said(_) => None,
        });
        let mentions = |marker: &&String| {
            conversation
                .iter()
                .any(|item| matches!(item, Item::Said(text) if text.contains(*marker)))
        };
        let history = self.scripts.keys().filter(mentions).cloned().collect();
        let marker = turn.map(|(_, marker)| marker);
        let request = Request {
            marker,
            results: results.collect(),
            history,
            ..request
        };
        let step = match &request.marker {
            Some(marker) => self.scripts[marker].get(request.results.len()).cloned(),
            None => Some(Step::Say(SIDE_ANSWER.into())),
        };
        self.requests.push(request);
        (
            format!("call_{}", self.requests.len()),
            step.unwrap_or(Step::Say(LAST_WORDS.into())),
        )
    }
}

async fn answer(
    State(shared): State<Shared>,
    uri: Uri,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let path = uri.path();
    if let Some(answer) = open(&shared).answers.get(path) {
        return axum::Json(answer).into_response();
    }
    let dialect = match path.rsplit(['/', ':']).next().unwrap_or_default() {
        // A client that tries a WebSocket first falls back at once on this status.
        _ if headers.contains_key(header::UPGRADE) => {
            return StatusCode::UPGRADE_REQUIRED.into_response();
        }
        // A client that sent only what is new sends the whole conversation again on this error.
        _ if body["previous_response_id"].is_string() => {
            let error = json!({
                "code": "previous_response_not_found",
                "message": "Previous response not found.",
            });
            return (
                StatusCode::BAD_REQUEST,
                axum::Json(json!({ "error": error })),
            )
                .into_response();
        }
        "completions" => chat::DIALECT,
        "responses" => responses::DIALECT,
        "messages" => anthropic::DIALECT,
        "generateContent" | "streamGenerateContent" => gemini::DIALECT,
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    // Gemini's API names it in the path.
    let in_path = path
        .rsplit('/')
        .next()
        .and_then(|last| last.split(':').next());
    let model = body["model"]
        .as_str()
        .or(in_path)
        .unwrap_or_default()
        .to_owned();
    let request = Request {
        model,
        headers,
        body: bytes,
        ..Request::default()
    };
    let (id, step) = open(&shared).step(request, &(dialect.read)(&body).unwrap_or_default());
    let reply = match step {
        Step::Call { tool, arguments } => Reply::Call {
            id,
            tool,
            arguments,
        },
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

/// A reply up to the event that carries its text, and then that event again and again.
fn ramble(dialect: &Dialect) -> Body {
    const WORDS: &str = "and so on ";
    let reply = (dialect.stream)(&Reply::Text(WORDS.into()));
    let events: Vec<_> = reply.split_inclusive("\n\n").collect();
    let at = events
        .iter()
        .position(|event| event.contains(WORDS))
        .expect("a reply has its text");
    let more = stream::repeat(events[at].to_owned()).then(|event| async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        event
    });
    Body::from_stream(
        stream::iter([events[..=at].concat()])
            .chain(more)
            .map(Ok::<_, Infallible>),
    )
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string as it is, and anything else as JSON.
fn text_of(content: &Value) -> String {
    content
        .as_str()
        .map_or_else(|| content.to_string(), str::to_owned)
}

/// Server-sent events, each named by its `type` if it has one.
fn events(events: impl IntoIterator<Item = Value>) -> String {
    let encode = |event: Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.into_iter().map(encode).collect()
}
