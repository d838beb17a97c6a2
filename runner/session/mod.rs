//! A typed ACP client on top of the gate, shared by every front but stdio.

mod connection;
mod controls;
mod incoming;
mod session;

use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::schema::ProtocolVersion;
pub use agent_client_protocol::v1::schema;
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    Agent, JsonRpcRequest, Lines, on_receive_notification, on_receive_request,
};
use futures_util::{SinkExt, TryStreamExt};
use schema::{
    CancelNotification, ContentBlock, Implementation, InitializeRequest, InitializeResponse,
    NewSessionRequest, PermissionOptionKind, PromptRequest, RequestPermissionOutcome,
    RequestPermissionRequest, RequestPermissionResponse, SelectedPermissionOutcome, SessionId,
    SessionNotification, SessionUpdate, StopReason, TextContent,
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

pub use connection::{Connection, Listener, Pool};
pub use controls::{Choice, Control, Controls, Role, items};
pub use incoming::{Incoming, Question, Refusal};
pub use session::{Opening, Session};

use crate::base::failure::{Failure, Result};
use crate::base::task::{self, Task};
use crate::gate::{self, Outcome};
use crate::sandbox::machine::Launcher;

pub struct Client {
    connection: ConnectionTo<Agent>,
    events: mpsc::UnboundedReceiver<Event>,
    hang_up: oneshot::Sender<()>,
    driver: Task,
    gate: Task<Outcome>,
}

pub enum Event {
    Update(Box<SessionUpdate>),
    Permission(Box<Permission>),
    /// The turn that [`Client::prompt`] began is over. Nothing of it follows.
    Ended(Result<StopReason>),
}

/// A question that must be given its one answer.
pub struct Permission {
    pub request: RequestPermissionRequest,
    responder: Responder<RequestPermissionResponse>,
}

impl Permission {
    /// Picks the first option of the first kind that is on offer, or cancels.
    pub fn choose(self, kinds: &[PermissionOptionKind]) {
        let options = &self.request.options;
        let chosen =
            kinds.iter().find_map(|kind| options.iter().position(|option| option.kind == *kind));
        self.select(chosen);
    }

    /// Picks an option by its position. `None` cancels.
    pub fn select(self, index: Option<usize>) {
        let outcome = match index.and_then(|index| self.request.options.get(index)) {
            Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            )),
            None => RequestPermissionOutcome::Cancelled,
        };
        drop(self.responder.respond(RequestPermissionResponse::new(outcome)));
    }
}

/// A turn in progress.
pub struct Turn(Task<Result<StopReason>>);

impl Client {
    pub async fn connect(launcher: Arc<Launcher>, options: gate::Options) -> Result<Self> {
        // Two pipes, so that closing one direction leaves the other open.
        let (to_gate, gate_input) = tokio::io::duplex(64 << 10);
        let (gate_output, from_gate) = tokio::io::duplex(64 << 10);
        let gate = task::spawn(gate::serve(launcher, options, gate_input, gate_output));
        let transport = Lines::new(
            SinkExt::<String>::sink_map_err(
                FramedWrite::new(to_gate, LinesCodec::new()),
                std::io::Error::other,
            ),
            FramedRead::new(from_gate, LinesCodec::new()).map_err(std::io::Error::other),
        );

        let (updates, events) = mpsc::unbounded_channel();
        let questions = updates.clone();
        let ((connected, connection), (hang_up, goodbye)) =
            (oneshot::channel(), oneshot::channel());
        let driver = task::spawn(async move {
            let served =
                agent_client_protocol::Client
                    .v1()
                    .on_receive_notification(
                        async move |notification: SessionNotification, _| {
                            drop(updates.send(Event::Update(Box::new(notification.update))));
                            Ok(())
                        },
                        on_receive_notification!(),
                    )
                    .on_receive_request(
                        async move |request: RequestPermissionRequest, responder, _| {
                            drop(questions.send(Event::Permission(Box::new(Permission {
                                request,
                                responder,
                            }))));
                            Ok(())
                        },
                        on_receive_request!(),
                    )
                    .connect_with(transport, async |connection: ConnectionTo<Agent>| {
                        drop(connected.send(connection));
                        let _ = goodbye.await;
                        Ok(())
                    })
                    .await;
            if let Err(error) = served {
                tracing::debug!("the ACP client ended: {error}");
            }
        });
        let connection =
            connection.await.map_err(|_| Failure::new("the ACP client did not start"))?;
        Ok(Self { connection, events, hang_up, driver, gate })
    }

    pub fn request<R: JsonRpcRequest>(
        &self,
        request: R,
    ) -> impl Future<Output = Result<R::Response>> + use<R> {
        let sent = self.connection.send_request(request);
        async { sent.block_task().await.map_err(|error| failure_of(&error)) }
    }

    pub async fn initialize(&self) -> Result<InitializeResponse> {
        let us = Implementation::new("acp-runner", env!("CARGO_PKG_VERSION"));
        self.request(InitializeRequest::new(ProtocolVersion::V1).client_info(us)).await
    }

    pub async fn new_session(&self, cwd: PathBuf) -> Result<SessionId> {
        Ok(self.request(NewSessionRequest::new(cwd)).await?.session_id)
    }

    pub fn prompt(&self, session: &SessionId, text: &str) -> Turn {
        let answer = self.request(PromptRequest::new(
            session.clone(),
            vec![ContentBlock::Text(TextContent::new(text))],
        ));
        Turn(task::spawn(async { Ok(answer.await?.stop_reason) }))
    }

    /// The turn's next event. Safe to cancel, and not to be called again after [`Event::Ended`].
    pub async fn next(&mut self, turn: &mut Turn) -> Event {
        tokio::select! {
            // What was sent before the answer is already queued.
            biased;
            Some(event) = self.events.recv() => event,
            ended = &mut turn.0 => Event::Ended(ended.unwrap_or_else(|error| Err(Failure::new(error.to_string())))),
        }
    }

    /// An event that is already waiting, such as the history that `session/load` replays.
    pub fn waiting(&mut self) -> Option<Event> {
        self.events.try_recv().ok()
    }

    pub fn cancel(&self, session: &SessionId) {
        drop(self.connection.send_notification(CancelNotification::new(session.clone())));
    }

    /// Returns when every machine is gone.
    pub async fn close(self) -> Outcome {
        let Self { connection, hang_up, driver, gate, .. } = self;
        drop((connection, hang_up));
        let _ = driver.await;
        gate.await.unwrap_or_default()
    }
}

fn failure_of(error: &agent_client_protocol::Error) -> Failure {
    Refusal::of(&serde_json::json!(error)).into()
}
