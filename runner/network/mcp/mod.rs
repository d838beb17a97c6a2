//! MCP servers that run on the host and reach the agent on a bridged port.
//!
//! Each server of each session has a token of its own, and the token alone says which is meant.

mod client_tools;
mod offer;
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
pub use offer::{Barrier, HostTools, Offer, RequestTool, ToolFilter};
pub use upstream::{Transport, Upstream};

use super::http;
use crate::base::digest;
use crate::base::secret::Secret;
use crate::base::task::{Task, lock};
use crate::link::{GUEST, Link, MCP_TICKET_VARIABLE, Stream};

const MAX_MESSAGE: usize = 64 << 20;
/// MCP sessions on one server. They never expire, so their number must be bounded.
const MAX_CONNECTIONS: usize = 256;

/// The keys are digests of the tokens, so that no comparison's timing gives one away.
type Endpoints = Arc<Mutex<HashMap<String, Endpoint>>>;

#[derive(Clone)]
struct Endpoint {
    offer: Offer,
    service: StreamableHttpService<Offer, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    closed: CancellationToken,
}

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
    key: String,
    token: Secret,
    endpoints: Endpoints,
    _close: DropGuard,
}

impl Bridge {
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

    /// An agent that has no HTTP transport gets the guest's stdio shim.
    pub fn offer(&self, name: &str, offer: Offer, over_http: bool) -> Ticket {
        let token = Secret::random();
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

        let key = digest::sha256(token.expose().as_bytes());
        let entry = if over_http {
            // Some agents tell servers apart by address.
            let url = format!(
                "http://127.0.0.1:{}/mcp/{}",
                self.http_port,
                digest::short([name])
            );
            json!({
                "type": "http",
                "name": name,
                "url": url,
                "headers": [{
                    "name": "Authorization",
                    "value": format!("Bearer {}", token.expose()),
                }],
            })
        } else {
            json!({
                "name": name,
                "command": GUEST,
                "args": ["mcp", self.stdio_port.to_string()],
                "env": [{ "name": MCP_TICKET_VARIABLE, "value": token.expose() }],
            })
        };
        lock(&self.endpoints).insert(
            key.clone(),
            Endpoint {
                offer,
                service,
                sessions,
                closed: closed.clone(),
            },
        );
        Ticket {
            entry,
            key,
            token,
            endpoints: self.endpoints.clone(),
            _close: closed.drop_guard(),
        }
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

fn find(endpoints: &Endpoints, token: &str) -> Option<Endpoint> {
    lock(endpoints)
        .get(&digest::sha256(token.as_bytes()))
        .cloned()
}

async fn serve_http(endpoints: Endpoints, request: Request<Body>) -> Response {
    let token = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let Some(endpoint) = token.and_then(|token| find(&endpoints, token)) else {
        return http::Refusal::new(
            StatusCode::UNAUTHORIZED,
            "bad-token",
            "this MCP server needs its session's token".into(),
        )
        .response();
    };
    if !request.headers().contains_key("mcp-session-id")
        && endpoint.sessions.sessions.read().await.len() >= MAX_CONNECTIONS
    {
        return http::Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too-many-sessions",
            "this MCP server has 256 open sessions".into(),
        )
        .response();
    }
    endpoint.offer.wake().await;
    endpoint.service.handle(request).await.into_response()
}

/// The first line is the token, and the rest is MCP's stdio transport.
async fn serve_stdio(endpoints: Endpoints, connection: Stream) {
    let mut lines = Framed::new(connection, LinesCodec::new_with_max_length(MAX_MESSAGE));
    let Some(endpoint) = lines
        .next()
        .await
        .and_then(|token| find(&endpoints, &token.ok()?))
    else {
        return;
    };
    let (to_agent, from_agent) = lines.split();
    let to_agent = to_agent.sink_map_err(std::io::Error::other).with(
        |message: TxJsonRpcMessage<RoleServer>| {
            future::ready(serde_json::to_string(&message).map_err(std::io::Error::from))
        },
    );
    let from_agent = from_agent.filter_map(|line| {
        future::ready(
            line.ok()
                .and_then(|line| serde_json::from_str::<RxJsonRpcMessage<RoleServer>>(&line).ok()),
        )
    });
    endpoint.offer.wake().await;
    let start = endpoint
        .offer
        .serve_with_ct((to_agent, from_agent), endpoint.closed.child_token());
    match Box::pin(start).await {
        Ok(running) => drop(running.waiting().await),
        Err(error) => tracing::debug!("an MCP connection over stdio ended: {error}"),
    }
}
