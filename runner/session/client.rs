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

#[derive(Clone, Default)]
pub struct Options {
    pub gate: gate::Options,
    /// Whether the front can show an agent's forms and switches.
    pub has_forms: bool,
}

/// Its machines end when it is dropped.
pub struct Client {
    pub launcher: Arc<Launcher>,
    /// This holds only the front's own requests, and answers to the few questions that the gate
    /// lets an agent have open.
    outbox: mpsc::UnboundedSender<Message>,
    routes: Arc<Mutex<Routes>>,
    has_forms: bool,
    init_response: OnceCell<Value>,
    pub(super) hang_up: CancellationToken,
    pub(super) outcome: Arc<SetOnce<Outcome>>,
}

#[derive(Default)]
struct Routes {
    last_id: u64,
    waiting: HashMap<u64, Waiting>,
    inboxes: HashMap<String, Arc<Inbox>>,
    early: Vec<(String, Incoming, usize)>,
    is_closed: bool,
}

struct Waiting {
    answer: oneshot::Sender<Result<Value>>,
    /// The session that the request names.
    session: Option<String>,
    /// The inbox for the session that the answer will name.
    inbox: Option<Arc<Inbox>>,
}

impl Client {
    pub fn start(
        launcher: Arc<Launcher>,
        machines: Arc<dyn Machines>,
        options: Options,
    ) -> Arc<Self> {
        // There are two pipes, so that closing one direction leaves the other open.
        let (mut to_gate, gate_input) = tokio::io::duplex(PIPE_SIZE);
        let (gate_output, from_gate) = tokio::io::duplex(PIPE_SIZE);
        let (outbox, mut queue) = mpsc::unbounded_channel::<Message>();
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
        tokio::spawn(
            async move { drop(outcome.set(tokio::spawn(serve).await.unwrap_or_default())) },
        );
        tokio::spawn(
            client
                .hang_up
                .clone()
                .run_until_cancelled_owned(async move {
                    while let Some(message) = queue.recv().await
                        && to_gate
                            .write_all(format!("{}\n", message.to_value()).as_bytes())
                            .await
                            .is_ok()
                    {}
                }),
        );
        let reader = Reader {
            routes: client.routes.clone(),
            outbox: client.outbox.downgrade(),
            hang_up: client.hang_up.clone(),
        };
        tokio::spawn(reader.run(from_gate));
        client.into()
    }

    /// Returns the agent's answer. Only the first call asks for it.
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

    /// Whether the agent has the capability at this pointer below `agentCapabilities`.
    pub fn can(&self, capability: &str) -> bool {
        self.init_response
            .get()
            .is_some_and(|it| gate::has_capability(it, capability))
    }

    /// Sends at once, whether or not the answer is awaited.
    pub fn request(
        &self,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Value>> + use<> {
        self.ask(method, params, None)
    }

    /// Ends every session, and returns when the machines are gone.
    pub async fn close(&self) -> &Outcome {
        self.hang_up.cancel();
        self.outcome.wait().await
    }

    pub(super) fn ask(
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
        if !routes.is_closed
            && self
                .outbox
                .send(Message::call(Some(id.into()), method, params))
                .is_ok()
        {
            routes.waiting.insert(
                id,
                Waiting {
                    answer,
                    session,
                    inbox,
                },
            );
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

    pub(super) fn listen(&self, session: &str, inbox: Arc<Inbox>) {
        lock(&self.routes).inboxes.insert(session.to_owned(), inbox);
    }

    /// Leaves alone a later inbox for the same session.
    pub(super) fn stop_listening(&self, inbox: &Arc<Inbox>) {
        lock(&self.routes)
            .inboxes
            .retain(|_, other| !Arc::ptr_eq(other, inbox));
    }
}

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
            let pass = async {
                match jsonrpc::parse(line) {
                    Parsed::Message(Message {
                        body: Body::Call(call),
                        ..
                    }) => {
                        let session = call.params["sessionId"].as_str().map(str::to_owned);
                        let passed = task::caught(self.pass_call(call, size)).await;
                        if let (Err(failure), Some(session)) = (passed, session) {
                            self.fail_session(&session, &failure);
                        }
                    }
                    Parsed::Message(Message {
                        body: Body::Response { id, answer },
                        ..
                    }) => {
                        self.pass_answer(&id, answer).await;
                    }
                    Parsed::Refused { ids, error } => {
                        for (id, outbox) in ids.into_iter().zip(self.outbox.upgrade()) {
                            drop(outbox.send(Message::response(id, Err(error.clone()))));
                        }
                    }
                    Parsed::Noise(text) => tracing::warn!("dropped {text}"),
                }
            };
            // A front that has stopped listening must not keep the machines from ending.
            // This reader serves other sessions too, so it outlives a panic.
            self.hang_up.run_until_cancelled(task::caught(pass)).await;
        }
        let mut routes = lock(&self.routes);
        routes.is_closed = true;
        routes.waiting.clear();
    }

    /// Fails one session's open requests, and tells the agent to stop working on them.
    fn fail_session(&self, session: &str, failure: &Failure) {
        let is_meant = |_: &u64, waiting: &mut Waiting| waiting.session.as_deref() == Some(session);
        if let Some(outbox) = self.outbox.upgrade() {
            let params = json!({ "sessionId": session });
            drop(outbox.send(Message::call(None, "session/cancel", params)));
        }
        for (_, waiting) in lock(&self.routes).waiting.extract_if(is_meant) {
            drop(waiting.answer.send(Err(failure.clone())));
        }
    }

    async fn pass_call(&self, Call { id, method, params }: Call, size: usize) {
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
                        .hear(Incoming::Notification { method, params }, size)
                        .await;
                }
                return;
            }
        };
        let routed = session.and_then(|session| lock(&self.routes).route(session, incoming, size));
        if let Some((inbox, incoming)) = routed {
            inbox.hear(incoming, size).await;
        }
    }

    async fn pass_answer(&self, id: &Value, result: Answer) {
        let waiting = id
            .as_u64()
            .and_then(|id| lock(&self.routes).waiting.remove(&id));
        let Some(Waiting { answer, inbox, .. }) = waiting else {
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
                    .extract_if(.., |(named, ..)| named == session)
                    .collect()
            };
            for (_, incoming, size) in early {
                inbox.hear(incoming, size).await;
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
    fn is_opening(&self) -> bool {
        self.waiting.values().any(|waiting| waiting.inbox.is_some())
    }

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
        let bytes = size + self.early.iter().map(|(.., size)| size).sum::<usize>();
        if can_wait && self.early.len() < MAX_EARLY && bytes <= MAX_EARLY_BYTES {
            self.early.push((session, incoming, size));
        }
        None
    }
}
