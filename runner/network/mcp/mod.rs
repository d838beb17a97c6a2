//! MCP servers that run on the host and reach the agent on a bridged port.
//!
//! Each server of each session has a token of its own, and the token alone says which is meant.

mod client_tools;
mod host_tools;
mod offer;
mod relay;
mod upstream;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt, future};
use hyper::{Request, StatusCode, header};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{RoleServer, ServiceExt};
use serde_json::{Value, json};
use tokio_util::codec::{Framed, LinesCodec};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use client_tools::{ClientToolRegistry, ClientTools, ToolDefinition};
pub use host_tools::{HostTools, RequestTool};
pub use offer::{Barrier, Offer, ToolFilter};
pub use upstream::{Transport, Upstream};

use super::http::{self, Refusal};
use crate::base::digest;
use crate::base::secret::Secret;
use crate::base::task::{Task, lock};
use crate::link::{GUEST, Link, MCP_TICKET_VARIABLE, Stream};

const MAX_MESSAGE: usize = 64 << 20;
/// The most MCP sessions on one server. They never expire, so their number must be bounded.
const MAX_SESSIONS: usize = 256;

/// The servers by the digests of their tokens, so that no comparison's timing gives one away.
type Endpoints = Arc<Mutex<HashMap<String, Endpoint>>>;

/// One server of one session.
#[derive(Clone)]
struct Endpoint {
    offer: Offer,
    service: StreamableHttpService<Offer, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    closed: CancellationToken,
}

/// The two ports on which a machine reaches its MCP servers.
pub struct Bridge {
    endpoints: Endpoints,
    http_port: u16,
    stdio_port: u16,
    _listeners: [Task; 2],
}

/// An agent's way to one server, open until this is dropped.
pub struct Ticket {
    /// The entry for `mcpServers`.
    pub entry: Value,
    /// Its key among the endpoints.
    key: String,
    token: Secret,
    endpoints: Endpoints,
    _close: DropGuard,
}

impl Endpoint {
    fn new(offer: Offer) -> Self {
        let closed = CancellationToken::new();
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = None;
        let sessions = Arc::new(sessions);

        let mut config =
            StreamableHttpServerConfig::default().with_cancellation_token(closed.clone());
        config.max_request_body_bytes = MAX_MESSAGE;
        let handler = offer.clone();
        let service =
            StreamableHttpService::new(move || Ok(handler.clone()), sessions.clone(), config);
        Self {
            offer,
            service,
            sessions,
            closed,
        }
    }
}

impl Bridge {
    /// Listens on two free ports in the machine: one for HTTP, and one for the stdio shim.
    pub async fn open(link: &Link) -> std::io::Result<Self> {
        let (for_http, for_stdio) = tokio::try_join!(link.listen(0), link.listen(0))?;
        let http_port = for_http.port;
        let stdio_port = for_stdio.port;
        let endpoints = Endpoints::default();
        let by_http = endpoints.clone();
        let by_stdio = endpoints.clone();
        let listeners = [
            for_http.serve(move |connection| {
                let endpoints = by_http.clone();
                http::serve(Box::new(connection), move |request| {
                    serve_http(endpoints.clone(), request)
                })
            }),
            for_stdio.serve(move |connection| serve_stdio(by_stdio.clone(), connection)),
        ];
        Ok(Self {
            endpoints,
            http_port,
            stdio_port,
            _listeners: listeners,
        })
    }

    /// Makes a server reachable under a new token. An agent that has no HTTP transport gets the
    /// guest's stdio shim.
    pub fn offer(&self, name: &str, offer: Offer, over_http: bool) -> Ticket {
        let token = Secret::random();
        let key = key_of(token.expose());
        let entry = if over_http {
            self.http_entry(name, &token)
        } else {
            self.stdio_entry(name, &token)
        };
        let endpoint = Endpoint::new(offer);
        let close = endpoint.closed.clone().drop_guard();
        lock(&self.endpoints).insert(key.clone(), endpoint);
        Ticket {
            entry,
            key,
            token,
            endpoints: self.endpoints.clone(),
            _close: close,
        }
    }

    fn http_entry(&self, name: &str, token: &Secret) -> Value {
        // Some agents tell servers apart by address.
        let path = digest::short([name]);
        json!({
            "type": "http",
            "name": name,
            "url": format!("http://127.0.0.1:{}/mcp/{path}", self.http_port),
            "headers": [{
                "name": "Authorization",
                "value": format!("Bearer {}", token.expose()),
            }],
        })
    }

    fn stdio_entry(&self, name: &str, token: &Secret) -> Value {
        json!({
            "name": name,
            "command": GUEST,
            "args": ["mcp", self.stdio_port.to_string()],
            "env": [{ "name": MCP_TICKET_VARIABLE, "value": token.expose() }],
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(endpoint) = lock(&self.endpoints).remove(&self.key) {
            endpoint.offer.stop();
        }
        self.token.retire();
    }
}

fn key_of(token: &str) -> String {
    digest::sha256(token.as_bytes())
}

fn find(endpoints: &Endpoints, token: &str) -> Option<Endpoint> {
    lock(endpoints).get(&key_of(token)).cloned()
}

/// Answers a request with the server that its bearer token names.
async fn serve_http(endpoints: Endpoints, request: Request<Body>) -> Response {
    let token = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let Some(endpoint) = token.and_then(|token| find(&endpoints, token)) else {
        let sentence = "this MCP server needs its session's token".into();
        return Refusal::new(StatusCode::UNAUTHORIZED, "bad-token", sentence).response();
    };
    if !request.headers().contains_key("mcp-session-id")
        && endpoint.sessions.sessions.read().await.len() >= MAX_SESSIONS
    {
        let sentence = format!("this MCP server has {MAX_SESSIONS} open sessions");
        let refusal = Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too-many-sessions", sentence);
        return refusal.response();
    }
    endpoint.offer.connect().await;
    endpoint.service.handle(request).await.into_response()
}

/// Serves a connection of the stdio shim. Its first line is the token, and the rest is MCP's stdio
/// transport.
async fn serve_stdio(endpoints: Endpoints, connection: Stream) {
    let mut lines = Framed::new(connection, LinesCodec::new_with_max_length(MAX_MESSAGE));
    let Some(Ok(token)) = lines.next().await else {
        return;
    };
    let Some(endpoint) = find(&endpoints, &token) else {
        return;
    };

    let (to_agent, from_agent) = lines.split();
    let to_agent = to_agent.sink_map_err(std::io::Error::other).with(
        |message: TxJsonRpcMessage<RoleServer>| {
            future::ready(serde_json::to_string(&message).map_err(std::io::Error::from))
        },
    );
    let from_agent = from_agent.filter_map(|line| {
        let message: Option<RxJsonRpcMessage<RoleServer>> =
            line.ok().and_then(|line| serde_json::from_str(&line).ok());
        future::ready(message)
    });

    endpoint.offer.connect().await;
    let start = endpoint
        .offer
        .serve_with_ct((to_agent, from_agent), endpoint.closed.child_token());
    match Box::pin(start).await {
        Ok(running) => drop(running.waiting().await),
        Err(error) => tracing::debug!("an MCP connection over stdio ended: {error}"),
    }
}
