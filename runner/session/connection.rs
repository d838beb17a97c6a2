//! One gate that carries several sessions, for the fronts that serve many at once.
//!
//! Messages stay JSON here: the typed layer drops fields that agents still send, such as `models`,
//! and queues without bound.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::DuplexStream;
use tokio::sync::{OnceCell, mpsc, oneshot};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::incoming::{Incoming, Question, Refusal};
use crate::base::failure::{Failure, Result};
use crate::base::task::lock;
use crate::gate;
use crate::sandbox::machine::Launcher;

/// Messages that an agent sends about a session before it has said the session's id.
const MAX_EARLY: usize = 256;
/// A gate that is still building is not waited for. Its machine ends with this process.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// Takes a session's messages. Nothing more is read, answers included, until it is done with one.
pub type Listener = Arc<dyn Fn(Incoming) -> BoxFuture<'static, ()> + Send + Sync>;

/// Lets sessions with the same agent, mode and folders share a gate, and so a machine.
#[derive(Default)]
pub struct Pool {
    shared: Mutex<HashMap<String, Weak<Connection>>>,
    gates: TaskTracker,
    stopped: CancellationToken,
}

/// Its machines end when it is dropped.
pub struct Connection {
    pub launcher: Arc<Launcher>,
    outbox: mpsc::UnboundedSender<Value>,
    routes: Arc<Mutex<Routes>>,
    init_response: OnceCell<Value>,
    pub(super) ended: CancellationToken,
}

#[derive(Default)]
struct Routes {
    last_id: u64,
    waiting: HashMap<u64, Waiting>,
    listeners: HashMap<String, Listener>,
    early: Vec<(String, Incoming)>,
}

struct Waiting {
    answer: oneshot::Sender<Result<Value>>,
    /// For the session that the answer will name.
    listener: Option<Listener>,
}

impl Pool {
    /// `purpose` tells apart the connections that must not share a machine.
    pub async fn connect(
        &self,
        launcher: Arc<Launcher>,
        options: gate::Options,
        purpose: &Value,
    ) -> Result<Arc<Connection>> {
        let key = json!([launcher.fingerprint()?, launcher.options.mode, purpose]).to_string();
        let connection = {
            let mut shared = lock(&self.shared);
            shared.retain(|_, connection| connection.strong_count() > 0);
            let found = shared.get(&key).and_then(Weak::upgrade);
            let connection = found.unwrap_or_else(|| self.start(launcher, options));
            shared.insert(key, Arc::downgrade(&connection));
            connection
        };
        let init_request = json!({
            "protocolVersion": 1,
            "clientInfo": { "name": "acp-runner", "version": env!("CARGO_PKG_VERSION") },
            "clientCapabilities": {
                "elicitation": { "form": {}, "url": {} },
                "session": { "configOptions": { "boolean": {} } },
            },
        });
        connection
            .init_response
            .get_or_try_init(|| connection.request("initialize", &init_request))
            .await?;
        Ok(connection)
    }

    fn start(&self, launcher: Arc<Launcher>, options: gate::Options) -> Arc<Connection> {
        // Two pipes, so that closing one direction leaves the other open.
        let (to_gate, gate_input) = tokio::io::duplex(64 << 10);
        let (gate_output, from_gate) = tokio::io::duplex(64 << 10);
        let (outbox, mut queue) = mpsc::unbounded_channel::<Value>();
        let (routes, ended) = (Arc::<Mutex<Routes>>::default(), CancellationToken::new());

        self.gates.spawn(gate::serve(launcher.clone(), options, gate_input, gate_output));
        self.gates.spawn(self.stopped.clone().run_until_cancelled_owned(async move {
            let mut lines = FramedWrite::new(to_gate, LinesCodec::new());
            while let Some(message) = queue.recv().await
                && lines.send(message.to_string()).await.is_ok()
            {}
        }));
        let (reader, has_ended) =
            (read(from_gate, routes.clone(), outbox.downgrade()), ended.clone().drop_guard());
        self.gates.spawn(async move {
            reader.await;
            drop(has_ended);
        });
        Arc::new(Connection { launcher, outbox, routes, init_response: OnceCell::new(), ended })
    }

    /// Ends every machine.
    pub async fn stop(&self) {
        self.stopped.cancel();
        self.gates.close();
        let _ = tokio::time::timeout(STOP_TIMEOUT, self.gates.wait()).await;
    }
}

impl Connection {
    /// Whether the agent has the capability at this pointer below `agentCapabilities`.
    pub fn can(&self, capability: &str) -> bool {
        let found =
            self.init_response.get().and_then(|it| it["agentCapabilities"].pointer(capability));
        found.is_some_and(|found| found.is_object() || *found == true)
    }

    /// Sends at once, whether or not the answer is awaited.
    pub fn request(
        &self,
        method: &str,
        params: &Value,
    ) -> impl Future<Output = Result<Value>> + use<> {
        self.ask(method, params, None)
    }

    pub(super) fn ask(
        &self,
        method: &str,
        params: &Value,
        listener: Option<Listener>,
    ) -> impl Future<Output = Result<Value>> + use<> {
        let (answer, answered) = oneshot::channel();
        let mut routes = lock(&self.routes);
        routes.last_id += 1;
        let id = routes.last_id;
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        if self.outbox.send(request).is_ok() {
            routes.waiting.insert(id, Waiting { answer, listener });
        }
        async { answered.await.unwrap_or_else(|_| Err(Failure::new("the machine was stopped"))) }
    }

    pub(super) fn notify(&self, method: &str, params: &Value) {
        drop(self.outbox.send(json!({ "jsonrpc": "2.0", "method": method, "params": params })));
    }

    pub(super) fn listen(&self, session: &str, listener: Listener) {
        lock(&self.routes).listeners.insert(session.to_owned(), listener);
    }

    /// Leaves alone a later listener to the same session.
    pub(super) fn stop_listening(&self, listener: &Listener) {
        lock(&self.routes).listeners.retain(|_, other| !Arc::ptr_eq(other, listener));
    }
}

async fn read(
    from_gate: DuplexStream,
    routes: Arc<Mutex<Routes>>,
    outbox: mpsc::WeakUnboundedSender<Value>,
) {
    // The gate has capped the lines.
    let mut lines = FramedRead::new(from_gate, LinesCodec::new());
    while let Some(Ok(line)) = lines.next().await {
        let Ok(mut message) = serde_json::from_str::<Value>(&line) else { continue };
        let Some(method) = message["method"].as_str().map(str::to_owned) else {
            pass_answer(&routes, message).await;
            continue;
        };
        let (id, mut params) = (message["id"].take(), message["params"].take());
        let session = params["sessionId"].as_str().map(str::to_owned);
        let incoming = match (&session, method.as_str()) {
            _ if !id.is_null() => {
                Incoming::Question(Question::new(id, method, params, outbox.clone()))
            }
            (Some(_), "session/update") => Incoming::Update(params["update"].take()),
            (Some(_), _) => Incoming::Notice { method, params },
            (None, _) => {
                let everyone: Vec<_> = lock(&routes).listeners.values().cloned().collect();
                for listener in everyone {
                    let (method, params) = (method.clone(), params.clone());
                    listener(Incoming::Notice { method, params }).await;
                }
                continue;
            }
        };
        let routed = session.and_then(|session| lock(&routes).route(session, incoming));
        if let Some((listener, incoming)) = routed {
            listener(incoming).await;
        }
    }
    lock(&routes).waiting.clear();
}

async fn pass_answer(routes: &Mutex<Routes>, mut message: Value) {
    let waiting = message["id"].as_u64().and_then(|id| lock(routes).waiting.remove(&id));
    let Some(Waiting { answer, listener }) = waiting else { return };
    let result = match message.get("error") {
        Some(error) => Err(Refusal::of(error).into()),
        None => Ok(message["result"].take()),
    };
    let opened = result.as_ref().ok().and_then(|result: &Value| result["sessionId"].as_str());
    if let (Some(listener), Some(session)) = (listener, opened) {
        let early: Vec<_> = {
            let mut routes = lock(routes);
            routes.listeners.insert(session.to_owned(), listener.clone());
            routes.early.extract_if(.., |(named, _)| named == session).collect()
        };
        for (_, incoming) in early {
            listener(incoming).await;
        }
    }
    let mut routes = lock(routes);
    if !routes.is_opening() {
        routes.early.clear();
    }
    drop(answer.send(result));
}

impl Routes {
    fn is_opening(&self) -> bool {
        self.waiting.values().any(|waiting| waiting.listener.is_some())
    }

    fn route(&mut self, session: String, incoming: Incoming) -> Option<(Listener, Incoming)> {
        if let Some(listener) = self.listeners.get(&session) {
            return Some((listener.clone(), incoming));
        }
        // A question cannot wait, since the agent may not open the session until it is answered.
        let can_wait = !matches!(incoming, Incoming::Question(_));
        if can_wait && self.is_opening() && self.early.len() < MAX_EARLY {
            self.early.push((session, incoming));
        }
        None
    }
}
