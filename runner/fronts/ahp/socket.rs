//! Who may open a WebSocket, and the reading and writing of one.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::commands::Connection;
use super::hub::Outbox;
use super::{Core, rpc};
use crate::base::secret::Secret;
use crate::base::{digest, task};

const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_FRAME_BYTES: usize = 1 << 20;
/// How long a client may go on sending a message that has been refused.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SOCKETS: usize = 128;
const WEBSOCKET_VERSION: &str = "13";
/// The only origin that may connect. VS Code's window is a page too, but at an address that no web
/// page can have.
const VS_CODE: &str = "vscode-file://vscode-app";

type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// What the server needs to admit a client.
#[derive(Clone)]
struct Endpoint {
    core: Arc<Core>,
    /// The token's digest, so that no comparison's timing gives the token away.
    token: String,
    free_sockets: Arc<Semaphore>,
}

/// Returns a router that takes a WebSocket at any path.
pub fn routes(core: Arc<Core>, token: &Secret) -> axum::Router {
    let token = digest::sha256(token.expose().as_bytes());
    let endpoint = Endpoint {
        core,
        token,
        free_sockets: Arc::new(Semaphore::new(MAX_SOCKETS)),
    };
    axum::Router::new().fallback(admit).with_state(endpoint)
}

/// Checks a request's origin and token, and upgrades it to a WebSocket.
async fn admit(State(endpoint): State<Endpoint>, request: Request) -> Response {
    let headers = request.headers();
    let mut origins = headers.get_all(header::ORIGIN).iter();
    if origins.any(|origin| origin != VS_CODE) {
        let message = "a web page may not connect to this host\n";
        return (StatusCode::FORBIDDEN, message).into_response();
    }
    if token_in(&request).is_none_or(|given| digest::sha256(given.as_bytes()) != endpoint.token) {
        let message = "this host needs its token, which `acp-runner setup vscode` prints\n";
        return (StatusCode::UNAUTHORIZED, message).into_response();
    }
    let Ok(permit) = endpoint.free_sockets.try_acquire_owned() else {
        let message = format!("this host already has {MAX_SOCKETS} clients\n");
        return (StatusCode::SERVICE_UNAVAILABLE, message).into_response();
    };
    let Some(accept) = accept_key(headers) else {
        let message = "this host speaks only over a WebSocket\n";
        return (StatusCode::BAD_REQUEST, message).into_response();
    };

    tokio::spawn(async move {
        if let Ok(stream) = hyper::upgrade::on(request).await {
            let limit = Some(MAX_MESSAGE_BYTES);
            let config = WebSocketConfig::default()
                .max_message_size(limit)
                .max_frame_size(limit);
            let socket =
                WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config));
            serve_socket(endpoint.core, socket.await).await;
        }
        drop(permit);
    });
    let headers = [
        (header::CONNECTION, "upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_ACCEPT, &accept),
    ];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

/// Returns the token in a request's query, or else its bearer token.
fn token_in(request: &Request) -> Option<String> {
    let query = request.uri().query().unwrap_or_default();
    let mut pairs = url::form_urlencoded::parse(query.as_bytes());
    if let Some((_, token)) = pairs.find(|(name, _)| name == "tkn") {
        return Some(token.into_owned());
    }
    let authorization = request.headers().get(header::AUTHORIZATION)?;
    let token = authorization.to_str().ok()?.strip_prefix("Bearer ")?;
    Some(token.to_owned())
}

/// Returns the `Sec-WebSocket-Accept` for a request, unless that is no WebSocket handshake.
fn accept_key(headers: &HeaderMap) -> Option<String> {
    if headers.get(header::SEC_WEBSOCKET_VERSION)? != WEBSOCKET_VERSION {
        return None;
    }
    let key = headers.get(header::SEC_WEBSOCKET_KEY)?;
    Some(derive_accept_key(key.as_bytes()))
}

/// Passes messages both ways until the socket or its outbox closes.
async fn serve_socket(core: Arc<Core>, socket: Socket) {
    let (outbox, mut outgoing) = Outbox::new(core.stopped.child_token());
    let mut connection = Connection::new(core, outbox.clone());
    let (mut sink, mut stream) = socket.split();
    let read = async {
        while let Some(frame) = stream.next().await {
            if let frame @ (Message::Text(_) | Message::Binary(_)) = frame? {
                // The client's other sessions are on this socket too.
                drop(task::caught_now(|| connection.on_frame(&frame.into_data())));
            }
        }
        Ok(())
    };
    let write = async {
        while let Some(message) = outgoing.recv().await {
            // `Outbox::end` queues an empty message.
            if message.is_empty() {
                break;
            }
            outbox.note_dequeued(&message);
            for frame in frames_of(message) {
                sink.feed(frame).await?;
            }
            if outgoing.is_empty() {
                sink.flush().await?;
            }
        }
        sink.close().await
    };
    let ended = tokio::select! {
        // A client that was replaced must not be read any more.
        biased;
        () = outbox.closed.cancelled() => Ok(()),
        written = write => written,
        read = read => read,
    };
    outbox.closed.cancel();
    connection.close();
    if let (Err(Error::Capacity(_)), Ok(socket)) = (ended, sink.reunite(stream)) {
        let _ = tokio::time::timeout(REFUSAL_TIMEOUT, refuse_oversized(socket)).await;
    }
}

/// Splits a message into frames, since the library copies each frame as it sends it.
fn frames_of(mut message: Bytes) -> impl Iterator<Item = Message> {
    let mut kind = Data::Text;
    std::iter::from_fn(move || {
        if message.is_empty() {
            return None;
        }
        let piece = message.split_to(message.len().min(MAX_FRAME_BYTES));
        let opcode = OpCode::Data(kind);
        kind = Data::Continue;
        let is_last = message.is_empty();
        Some(Message::Frame(Frame::message(piece, opcode, is_last)))
    })
}

/// Tells a client that its message is too large, and closes its socket.
async fn refuse_oversized(mut socket: Socket) -> Result<(), Error> {
    let message = format!("a message may have {} MiB at most", MAX_MESSAGE_BYTES >> 20);
    tracing::warn!("a client was cut off: {message}");
    let error = json!({ "code": rpc::INVALID_REQUEST, "message": message });
    let answer = json!({ "jsonrpc": "2.0", "id": null, "error": error });
    socket.feed(Message::text(answer.to_string())).await?;
    let close = CloseFrame {
        code: CloseCode::Size,
        reason: message.into(),
    };
    socket.close(Some(close)).await?;
    // To close with input unread would reset the connection, and the client would lose the reason.
    socket.get_mut().shutdown().await?;
    tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await?;
    Ok(())
}
