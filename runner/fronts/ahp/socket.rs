//! Who may open a WebSocket, and the reading and writing of one.

use std::sync::Arc;

use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::Semaphore;

use super::Core;
use super::commands::Caller;
use super::hub::Outbox;
use crate::base::digest;
use crate::base::secret::Secret;

const MAX_MESSAGE: usize = 64 << 20;
const MAX_SOCKETS: usize = 128;
/// VS Code's window is a page too, but at an address that no web page can have.
const VS_CODE: &str = "vscode-file://vscode-app";

#[derive(Clone)]
struct Entrance {
    core: Arc<Core>,
    /// A digest, so that no comparison's timing gives the token away.
    token: String,
    room: Arc<Semaphore>,
}

pub fn routes(core: Arc<Core>, token: &Secret) -> axum::Router {
    let token = digest::sha256(token.expose().as_bytes());
    let entrance = Entrance { core, token, room: Arc::new(Semaphore::new(MAX_SOCKETS)) };
    axum::Router::new().fallback(admit).with_state(entrance)
}

async fn admit(
    State(entrance): State<Entrance>,
    uri: Uri,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Response {
    if headers.get_all(header::ORIGIN).iter().any(|origin| origin != VS_CODE) {
        return (StatusCode::FORBIDDEN, "a web page may not connect to this host\n")
            .into_response();
    }
    let mut query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let given = match query.find(|(name, _)| name == "tkn") {
        Some((_, token)) => Some(token.into_owned()),
        None => bearer.and_then(|value| value.strip_prefix("Bearer ")).map(str::to_owned),
    };
    if given.is_none_or(|given| digest::sha256(given.as_bytes()) != entrance.token) {
        let words = "this host needs its token, which `acp-runner setup vscode` prints\n";
        return (StatusCode::UNAUTHORIZED, words).into_response();
    }
    let Ok(seat) = entrance.room.try_acquire_owned() else {
        let words = format!("this host already has {MAX_SOCKETS} clients\n");
        return (StatusCode::SERVICE_UNAVAILABLE, words).into_response();
    };
    match upgrade {
        Ok(upgrade) => upgrade
            .max_message_size(MAX_MESSAGE)
            .max_frame_size(MAX_MESSAGE)
            .on_upgrade(async |socket| {
                converse(entrance.core, socket).await;
                drop(seat);
            }),
        Err(rejection) => rejection.into_response(),
    }
}

async fn converse(core: Arc<Core>, socket: WebSocket) {
    let (outbox, mut drain) = Outbox::new(core.stopped.child_token());
    let mut caller = Caller::new(core, outbox.clone());
    let (mut sink, mut stream) = socket.split();
    let read = async {
        while let Some(Ok(frame)) = stream.next().await {
            if let Message::Text(_) | Message::Binary(_) = frame {
                caller.hear(&frame.into_data());
            }
        }
    };
    let write = async {
        while let Some(message) = drain.recv().await.filter(|message| !message.is_empty()) {
            outbox.note_taken(&message);
            sink.feed(Message::Text(message)).await?;
            if drain.is_empty() {
                sink.flush().await?;
            }
        }
        sink.close().await
    };
    tokio::select! {
        // A client that was replaced must not be heard any more.
        biased;
        () = outbox.closed.cancelled() => {}
        _ = write => {}
        () = read => {}
    }
    outbox.closed.cancel();
    caller.leave();
}
