//! The ACP client: one gate, which carries any number of sessions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::{OnceCell, SetOnce, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::inbox::{Inbox, Incoming};
use super::question::Question;
use super::refusal::Refusal;
use crate::base::failure::{Failure, Result};
use crate::base::task::{self, lock};
use crate::gate::jsonrpc::{self, Answer, Body, Call, Lines, Message, Parsed};
use crate::gate::{self, Machines, Outcome};
use crate::machine::Launcher;

/// How much an agent may send about sessions whose ids it has yet to give.
const MAX_EARLY: usize = 256;
const MAX_EARLY_BYTES: usize = 16 << 20;
const PIPE_SIZE: usize = 64 << 10;

/// How a client's gate behaves, and what its front can show.
#[derive(Clone, Default)]
pub struct Options {
    pub gate: gate::Options,
    /// Whether the front can show an agent's forms and switches.
    pub has_forms: bool,
}

/// The ACP client of one gate. Its machines end when it is dropped.
pub struct Client {
    pub launcher: Arc<Launcher>,
    /// The messages on their way to the gate. It needs no bound, as it holds only the front's own
    /// requests, and answers to the few questions that the gate lets an agent have open.
    outbox: mpsc::UnboundedSender<Message>,
    routes: Arc<Mutex<Routes>>,
    has_forms: bool,
    init_response: OnceCell<Value>,
    /// Closes the gate's input when it is cancelled.
    pub(super) hang_up: CancellationToken,
    /// How the gate ended, once it has.
    pub(super) outcome: Arc<SetOnce<Outcome>>,
}

/// Where each message from the gate has to go.
#[derive(Default)]
struct Routes {
    last_id: u64,
    waiting: HashMap<u64, PendingRequest>,
    inboxes: HashMap<String, Arc<Inbox>>,
    /// The messages about sessions whose ids the agent has yet to give.
    early: Vec<EarlyMessage>,
    is_closed: bool,
}

struct EarlyMessage {
    session: String,
    incoming: Incoming,
    size: usize,
}

/// A request that has not been answered.
struct PendingRequest {
    answer: oneshot::Sender<Result<Value>>,
    /// The session that the request names.
    session: Option<String>,
    /// The inbox for the session that the answer will name.
    inbox: Option<Arc<Inbox>>,
}

impl Client {
    /// Starts a gate over `machines`, and the tasks that write to it and read from it.
    pub fn start(
        launcher: Arc<Launcher>,
        machines: Arc<dyn Machines>,
        options: Options,
    ) -> Arc<Self> {
        // There are two pipes, so that closing one direction leaves the other open.
        let (to_gate, gate_input) = tokio::io::duplex(PIPE_SIZE);
        let (gate_output, from_gate) = tokio::io::duplex(PIPE_SIZE);
        let (outbox, queue) = mpsc::unbounded_channel::<Message>();
        let client = Self {
            launcher: launcher.clone(),
            outbox,
            routes: Arc::default(),
            has_forms: options.has_forms,
            init_response: OnceCell::new(),
            hang_up: CancellationToken::new(),
            outcome: Arc::default(),
        };

        let serve = gate::serve(launcher, machines, options.gate, gate_input, gate_output);
        let outcome = client.outcome.clone();
        tokio::spawn(async move {
            // The gate has a task of its own, so that there is an outcome even if it panics.
            let ended = tokio::spawn(serve).await.unwrap_or_default();
            drop(outcome.set(ended));
        });
        let writer = write_to_gate(queue, to_gate);
        tokio::spawn(client.hang_up.clone().run_until_cancelled_owned(writer));
        let reader = Reader {
            routes: client.routes.clone(),
            outbox: client.outbox.downgrade(),
            hang_up: client.hang_up.clone(),
        };
        tokio::spawn(reader.run(from_gate));
        client.into()
    }

    /// Returns the agent's answer to `initialize`. Only the first call sends that request.
    pub async fn initialize(&self) -> Result<&Value> {
        let forms = json!({
            "elicitation": { "form": {}, "url": {} },
            "session": { "configOptions": { "boolean": {} } },
        });
        let params = json!({
            "protocolVersion": 1,
            "clientInfo": { "name": "acp-runner", "version": env!("CARGO_PKG_VERSION") },
            "clientCapabilities": if self.has_forms { forms } else { json!({}) },
        });
        self.init_response
            .get_or_try_init(|| self.request("initialize", params))
            .await
    }

    /// Returns whether the agent has the capability at this pointer below `agentCapabilities`.
    pub fn can(&self, capability: &str) -> bool {
        self.init_response
            .get()
            .is_some_and(|response| gate::has_capability(response, capability))
    }

    /// Sends a request at once, whether or not its answer is awaited.
    pub fn request(
        &self,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Value>> + use<> {
        self.request_with_inbox(method, params, None)
    }

    /// Ends every session, and returns when the machines are gone.
    pub async fn close(&self) -> &Outcome {
        self.hang_up.cancel();
        self.outcome.wait().await
    }

    /// Sends a request. If its answer names a session, that session's messages go to `inbox`.
    pub(super) fn request_with_inbox(
        &self,
        method: &str,
        params: Value,
        inbox: Option<Arc<Inbox>>,
    ) -> impl Future<Output = Result<Value>> + use<> {
        let (answer, answered) = oneshot::channel();
        let mut routes = lock(&self.routes);
        routes.last_id += 1;
        let id = routes.last_id;
        let session = params["sessionId"].as_str().map(str::to_owned);
        let request = Message::call(Some(id.into()), method, params);
        if !routes.is_closed && self.outbox.send(request).is_ok() {
            let pending = PendingRequest {
                answer,
                session,
                inbox,
            };
            routes.waiting.insert(id, pending);
        }
        async {
            answered
                .await
                .unwrap_or_else(|_| Err(Failure::new("the machine was stopped")))
        }
    }

    pub(super) fn notify(&self, method: &str, params: Value) {
        drop(self.outbox.send(Message::call(None, method, params)));
    }

    /// Sends a session's messages to `inbox` from now on.
    pub(super) fn listen(&self, session: &str, inbox: Arc<Inbox>) {
        lock(&self.routes).inboxes.insert(session.to_owned(), inbox);
    }

    /// Stops sending messages to `inbox`. A later inbox for the same session is left alone.
    pub(super) fn stop_listening(&self, inbox: &Arc<Inbox>) {
        lock(&self.routes)
            .inboxes
            .retain(|_, other| !Arc::ptr_eq(other, inbox));
    }
}

/// Writes each message as a line, until the queue or the pipe closes.
async fn write_to_gate(mut queue: mpsc::UnboundedReceiver<Message>, mut to_gate: DuplexStream) {
    while let Some(message) = queue.recv().await {
        let line = format!("{}\n", message.to_value());
        if to_gate.write_all(line.as_bytes()).await.is_err() {
            break;
        }
    }
}

/// Reads the gate's output, and gives each message to its session or its request.
struct Reader {
    routes: Arc<Mutex<Routes>>,
    outbox: mpsc::WeakUnboundedSender<Message>,
    hang_up: CancellationToken,
}

impl Reader {
    async fn run(self, from_gate: DuplexStream) {
        let mut lines = Lines::new(Box::pin(from_gate));
        while let Ok(Some(line)) = lines.next().await {
            let size = line.size();
            let routed = async { self.route(jsonrpc::parse(line), size).await };
            // A front that has stopped listening must not keep the machines from ending.
            // This reader serves other sessions too, so it outlives a panic.
            self.hang_up.run_until_cancelled(task::caught(routed)).await;
        }
        let mut routes = lock(&self.routes);
        routes.is_closed = true;
        routes.waiting.clear();
    }

    async fn route(&self, parsed: Parsed, size: usize) {
        match parsed {
            Parsed::Message(message) => match message.body {
                Body::Call(call) => {
                    let session = call.params["sessionId"].as_str().map(str::to_owned);
                    let routed = task::caught(self.route_call(call, size)).await;
                    if let Err(failure) = routed
                        && let Some(session) = session
                    {
                        self.fail_session(&session, &failure);
                    }
                }
                Body::Response { id, answer } => self.route_answer(&id, answer).await,
            },
            Parsed::Refused { ids, error } => {
                for (id, outbox) in ids.into_iter().zip(self.outbox.upgrade()) {
                    drop(outbox.send(Message::response(id, Err(error.clone()))));
                }
            }
            Parsed::Noise(text) => tracing::warn!("dropped {text}"),
        }
    }

    /// Fails one session's open requests, and tells the agent to stop working on them.
    fn fail_session(&self, session: &str, failure: &Failure) {
        let is_meant =
            |_: &u64, waiting: &mut PendingRequest| waiting.session.as_deref() == Some(session);
        if let Some(outbox) = self.outbox.upgrade() {
            let params = json!({ "sessionId": session });
            drop(outbox.send(Message::call(None, "session/cancel", params)));
        }
        for (_, waiting) in lock(&self.routes).waiting.extract_if(is_meant) {
            drop(waiting.answer.send(Err(failure.clone())));
        }
    }

    /// Gives a request or a notification to its session. A notification that names none goes to
    /// all.
    async fn route_call(&self, Call { id, method, params }: Call, size: usize) {
        let session = params["sessionId"].as_str().map(str::to_owned);
        let incoming = match id {
            Some(id) => Incoming::Question(Question::new(id, method, params, self.outbox.clone())),
            None if session.is_some() => Incoming::Notification { method, params },
            None => {
                let everyone: Vec<_> = lock(&self.routes).inboxes.values().cloned().collect();
                for inbox in everyone {
                    let method = method.clone();
                    let params = params.clone();
                    inbox
                        .handle(Incoming::Notification { method, params }, size)
                        .await;
                }
                return;
            }
        };
        let routed = session.and_then(|session| lock(&self.routes).route(session, incoming, size));
        if let Some((inbox, incoming)) = routed {
            inbox.handle(incoming, size).await;
        }
    }

    /// Completes a request. If that opened a session, the session first gets its early messages.
    async fn route_answer(&self, id: &Value, result: Answer) {
        let waiting = id
            .as_u64()
            .and_then(|id| lock(&self.routes).waiting.remove(&id));
        let Some(PendingRequest { answer, inbox, .. }) = waiting else {
            return;
        };
        let opened = result
            .as_ref()
            .ok()
            .and_then(|result| result["sessionId"].as_str());
        if let (Some(inbox), Some(session)) = (inbox, opened) {
            let early: Vec<_> = {
                let mut routes = lock(&self.routes);
                routes.inboxes.insert(session.to_owned(), inbox.clone());
                routes
                    .early
                    .extract_if(.., |message| message.session == session)
                    .collect()
            };
            for EarlyMessage { incoming, size, .. } in early {
                inbox.handle(incoming, size).await;
            }
        }
        let mut routes = lock(&self.routes);
        if !routes.is_opening() {
            routes.early.clear();
        }
        drop(answer.send(result.map_err(|error| Refusal::failure_of(&error))));
    }
}

impl Routes {
    /// Returns whether an answer is awaited that will name a new session.
    fn is_opening(&self) -> bool {
        self.waiting.values().any(|waiting| waiting.inbox.is_some())
    }

    /// Returns the message with its session's inbox. If there is none yet, the message is kept for
    /// later or dropped.
    fn route(
        &mut self,
        session: String,
        incoming: Incoming,
        size: usize,
    ) -> Option<(Arc<Inbox>, Incoming)> {
        if let Some(inbox) = self.inboxes.get(&session) {
            return Some((inbox.clone(), incoming));
        }
        // A question cannot wait, since the agent may not open the session until it is answered.
        let can_wait = !matches!(incoming, Incoming::Question(_)) && self.is_opening();
        let bytes = size + self.early.iter().map(|message| message.size).sum::<usize>();
        if can_wait && self.early.len() < MAX_EARLY && bytes <= MAX_EARLY_BYTES {
            self.early.push(EarlyMessage {
                session,
                incoming,
                size,
            });
        }
        None
    }
}
