//! Who may open a WebSocket, and the reading and writing of one.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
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

use super::commands::Caller;
use super::hub::Outbox;
use super::{Core, rpc};
use crate::base::secret::Secret;
use crate::base::{digest, task};

const MAX_MESSAGE: usize = 64 << 20;
const MAX_FRAME: usize = 1 << 20;
/// How long a client may go on sending a message that has been refused.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SOCKETS: usize = 128;
/// VS Code's window is a page too, but at an address that no web page can have.
const VS_CODE: &str = "vscode-file://vscode-app";

type Socket = WebSocketStream<TokioIo<Upgraded>>;

#[derive(Clone)]
struct Entrance {
    core: Arc<Core>,
    /// A digest, so that no comparison's timing gives the token away.
    token: String,
    room: Arc<Semaphore>,
}

pub fn routes(core: Arc<Core>, token: &Secret) -> axum::Router {
    let token = digest::sha256(token.expose().as_bytes());
    let entrance = Entrance {
        core,
        token,
        room: Arc::new(Semaphore::new(MAX_SOCKETS)),
    };
    axum::Router::new().fallback(admit).with_state(entrance)
}

async fn admit(State(entrance): State<Entrance>, request: Request) -> Response {
    let uri = request.uri();
    let headers = request.headers();
    if headers
        .get_all(header::ORIGIN)
        .iter()
        .any(|origin| origin != VS_CODE)
    {
        return (
            StatusCode::FORBIDDEN,
            "a web page may not connect to this host\n",
        )
            .into_response();
    }
    let mut query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let bearer = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let given = match query.find(|(name, _)| name == "tkn") {
        Some((_, token)) => Some(token.into_owned()),
        None => bearer
            .and_then(|value| value.strip_prefix("Bearer "))
            .map(str::to_owned),
    };
    if given.is_none_or(|given| digest::sha256(given.as_bytes()) != entrance.token) {
        let words = "this host needs its token, which `acp-runner setup vscode` prints\n";
        return (StatusCode::UNAUTHORIZED, words).into_response();
    }
    let Ok(seat) = entrance.room.try_acquire_owned() else {
        let words = format!("this host already has {MAX_SOCKETS} clients\n");
        return (StatusCode::SERVICE_UNAVAILABLE, words).into_response();
    };
    let key = headers.get(header::SEC_WEBSOCKET_KEY);
    let Some(key) = key.filter(|_| {
        headers
            .get(header::SEC_WEBSOCKET_VERSION)
            .is_some_and(|it| it == "13")
    }) else {
        return (
            StatusCode::BAD_REQUEST,
            "this host speaks only over a WebSocket\n",
        )
            .into_response();
    };
    let accept = derive_accept_key(key.as_bytes());
    tokio::spawn(async move {
        if let Ok(stream) = hyper::upgrade::on(request).await {
            let limit = Some(MAX_MESSAGE);
            let config = WebSocketConfig::default()
                .max_message_size(limit)
                .max_frame_size(limit);
            let socket =
                WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config));
            converse(entrance.core, socket.await).await;
        }
        drop(seat);
    });
    let headers = [
        (header::CONNECTION, "upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_ACCEPT, &accept),
    ];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

async fn converse(core: Arc<Core>, socket: Socket) {
    let (outbox, mut drain) = Outbox::new(core.stopped.child_token());
    let mut caller = Caller::new(core, outbox.clone());
    let (mut sink, mut stream) = socket.split();
    let read = async {
        while let Some(frame) = stream.next().await {
            if let frame @ (Message::Text(_) | Message::Binary(_)) = frame? {
                // The client's other sessions are on this socket too.
                drop(task::caught_now(|| caller.hear(&frame.into_data())));
            }
        }
        Ok(())
    };
    let write = async {
        while let Some(message) = drain.recv().await.filter(|message| !message.is_empty()) {
            outbox.note_taken(&message);
            for frame in frames_of(message) {
                sink.feed(frame).await?;
            }
            if drain.is_empty() {
                sink.flush().await?;
            }
        }
        sink.close().await
    };
    let ended = tokio::select! {
        // A client that was replaced must not be heard any more.
        biased;
        () = outbox.closed.cancelled() => Ok(()),
        written = write => written,
        read = read => read,
    };
    outbox.closed.cancel();
    caller.leave();
    if let (Err(Error::Capacity(_)), Ok(socket)) = (ended, sink.reunite(stream)) {
        let _ = tokio::time::timeout(REFUSAL_TIMEOUT, refuse_oversized(socket)).await;
    }
}

/// The library copies each frame as it sends it, so a large message goes in several.
fn frames_of(mut message: Bytes) -> impl Iterator<Item = Message> {
    let mut kind = Data::Text;
    std::iter::from_fn(move || {
        let piece =
            Some(message.split_to(message.len().min(MAX_FRAME))).filter(|it| !it.is_empty())?;
        let opcode = OpCode::Data(std::mem::replace(&mut kind, Data::Continue));
        Some(Message::Frame(Frame::message(
            piece,
            opcode,
            message.is_empty(),
        )))
    })
}

async fn refuse_oversized(mut socket: Socket) -> Result<(), Error> {
    let words = format!("a message may have {} MiB at most", MAX_MESSAGE >> 20);
    tracing::warn!("a client was cut off: {words}");
    let error = json!({ "code": rpc::INVALID_REQUEST, "message": words });
    let answer = json!({ "jsonrpc": "2.0", "id": null, "error": error });
    socket.feed(Message::text(answer.to_string())).await?;
    socket
        .close(Some(CloseFrame {
            code: CloseCode::Size,
            reason: words.into(),
        }))
        .await?;
    // To close with input unread would reset the connection, and the client would lose the reason.
    socket.get_mut().shutdown().await?;
    tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await?;
    Ok(())
}
