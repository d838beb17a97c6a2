//! Machines in memory, whose agents a test plays line by line. They need no engine.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines};
use tokio::sync::{RwLock, mpsc, oneshot};

use super::jsonrpc::Answer;
use super::{AfterTurn, AgentProcess, Channel, Machine, Machines, Options, PreparedTurn};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::task::lock;
use crate::config::record::Catalog;
use crate::config::trust::Trust;
use crate::folders::Folder;
use crate::link::Status;
use crate::machine::{self, Launcher, Mode};
use crate::network::mcp::Ticket;

const PIPE_SIZE: usize = 64 << 10;

/// A runner home with the agent `mine`, and a folder of each kind of trust.
pub struct TestGate {
    pub home: Home,
    pub trusted: PathBuf,
    pub untrusted: PathBuf,
    pub machines: Arc<Scripted>,
    agents: mpsc::UnboundedReceiver<Pipe>,
    _root: tempfile::TempDir,
}

/// The machines of a [`TestGate`], and the controls that a test has over them.
pub struct Scripted {
    /// What the machines were asked to do, in order.
    pub log: Mutex<Vec<&'static str>>,
    /// The step, as the log names it, that panics when it next comes.
    pub panics_at: Mutex<Option<&'static str>>,
    /// What comes before a turn waits while a test holds this.
    pub sync: Arc<RwLock<()>>,
    agents: mpsc::UnboundedSender<Pipe>,
}

/// One scripted machine.
struct InMemory {
    machines: Arc<Scripted>,
    has_folder: bool,
}

/// One end of a stream of JSON lines. An agent exits when its end is dropped.
pub struct Pipe {
    pub input: Lines<BufReader<DuplexStream>>,
    pub output: DuplexStream,
    alive: Option<oneshot::Sender<()>>,
}

impl TestGate {
    pub fn new() -> Self {
        let temporary = tempfile::tempdir().expect("there is a temporary folder");
        let root = temporary.path().canonicalize().expect("it was just made");
        let make_folder = |name: &str| {
            let path = root.join(name);
            std::fs::create_dir_all(&path).expect("the folder is ours");
            path
        };
        let agents = make_folder("runner/agents");
        let trusted = make_folder("trusted");
        let untrusted = make_folder("untrusted");

        let config = json!({ "command": "mine", "machine": { "part": "node" } });
        let record = json!({ "id": "mine", "engine": "acp", "owner": "host", "config": config });
        std::fs::write(agents.join("mine.json"), record.to_string()).expect("the folder is ours");
        let home = Home::under(&root.join("runner"), root.join("user"));
        Trust::add(&home, &trusted, false).expect("the home is ours");

        let (sender, agents) = mpsc::unbounded_channel();
        let machines = Scripted {
            log: Mutex::default(),
            panics_at: Mutex::default(),
            sync: Arc::default(),
            agents: sender,
        };
        Self {
            home,
            trusted,
            untrusted,
            machines: machines.into(),
            agents,
            _root: temporary,
        }
    }

    /// Returns a launcher like that of a runner that was started in the trusted folder.
    pub fn launcher(&self, mode: Mode) -> Arc<Launcher> {
        let catalog = Catalog::open(&self.home).expect("the home is ours");
        let agent = catalog.agent("mine").expect("the record is valid");
        let options = machine::Options {
            mode,
            folder: Folder::open(&self.trusted).ok(),
            ..machine::Options::default()
        };
        Launcher::new(catalog.home, catalog.vault, agent, options)
    }

    /// Returns the editor's end of a new gate, after `initialize`.
    pub async fn editor(&self, mode: Mode) -> Pipe {
        let (mut editor, input, output) = Pipe::new();
        let launcher = self.launcher(mode);
        let machines = self.machines.clone();
        tokio::spawn(super::serve(
            launcher,
            machines,
            Options::default(),
            input,
            output,
        ));
        editor
            .call(0, "initialize", json!({ "protocolVersion": 1 }))
            .await;
        assert_eq!(editor.next().await["result"]["protocolVersion"], 1);
        editor
    }

    /// Returns the agent's end of the next machine that has a folder.
    pub async fn agent(&mut self) -> Pipe {
        self.agents.recv().await.expect("the rig holds the sender")
    }

    /// Opens a session that its agent calls `s`. Returns the agent, and the editor's id for it.
    pub async fn open(&mut self, editor: &mut Pipe, is_trusted: bool) -> (Pipe, String) {
        let folder = if is_trusted {
            &self.trusted
        } else {
            &self.untrusted
        };
        editor
            .call(
                "open",
                "session/new",
                json!({ "cwd": folder, "mcpServers": [] }),
            )
            .await;
        let mut agent = self.agent().await;
        agent
            .serve("session/new", json!({ "sessionId": "s" }))
            .await;
        let id = editor.next().await["result"]["sessionId"].take();
        (agent, id.as_str().expect("the session opened").to_owned())
    }
}

impl Pipe {
    /// Returns a new pipe, and the far end's input and output.
    pub fn new() -> (Self, DuplexStream, DuplexStream) {
        let (output, far_input) = tokio::io::duplex(PIPE_SIZE);
        let (far_output, input) = tokio::io::duplex(PIPE_SIZE);
        let pipe = Self {
            input: BufReader::new(input).lines(),
            output,
            alive: None,
        };
        (pipe, far_input, far_output)
    }

    pub async fn send(&mut self, message: Value) {
        let line = format!("{message}\n");
        self.output
            .write_all(line.as_bytes())
            .await
            .expect("the far end reads");
    }

    pub async fn print_and_exit(mut self, bytes: &[u8]) {
        drop(self.input);
        drop(self.output.write_all(bytes).await);
    }

    /// Sends a call. With a null `id` it is a notification.
    pub async fn call(&mut self, id: impl Into<Value>, method: &str, params: Value) {
        let mut message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        let id = id.into();
        if !id.is_null() {
            message["id"] = id;
        }
        self.send(message).await;
    }

    /// Sends an update of the session `s`.
    pub async fn update(&mut self, update: Value) {
        self.call(
            (),
            "session/update",
            json!({ "sessionId": "s", "update": update }),
        )
        .await;
    }

    /// Sends a chunk of the agent's message in the session `s`.
    pub async fn say(&mut self, text: &str) {
        let content = json!({ "type": "text", "text": text });
        self.update(json!({ "sessionUpdate": "agent_message_chunk", "content": content }))
            .await;
    }

    /// Asks permission in the session `s`, with an option of each of these kinds.
    pub async fn ask(&mut self, id: u64, kinds: &[&str]) {
        let option = |kind: &&str| json!({ "kind": kind, "name": kind, "optionId": kind });
        let params = json!({
            "sessionId": "s",
            "toolCall": { "toolCallId": "call" },
            "options": kinds.iter().map(option).collect::<Vec<_>>(),
        });
        self.call(id, super::permission::METHOD, params).await;
    }

    pub async fn answer(&mut self, request: &Value, result: Value) {
        self.send(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }))
            .await;
    }

    /// Returns the next message. It is null once the far end has closed.
    pub async fn next(&mut self) -> Value {
        let line = self.input.next_line().await.expect("the line is UTF-8");
        match line {
            Some(line) => line.parse().expect("the line is JSON"),
            None => Value::Null,
        }
    }

    /// Returns the next message, which has to be a call of `method`.
    pub async fn expect(&mut self, method: &str) -> Value {
        let call = self.next().await;
        assert_eq!(call["method"], method, "{call}");
        call
    }

    /// Answers the next message, and returns its parameters.
    pub async fn serve(&mut self, method: &str, result: Value) -> Value {
        let mut request = self.expect(method).await;
        self.answer(&request, result).await;
        request["params"].take()
    }
}

impl Scripted {
    /// Logs a step, and panics if the test has asked for that there.
    fn note(&self, what: &'static str) {
        lock(&self.log).push(what);
        let panics = lock(&self.panics_at)
            .take_if(|step| *step == what)
            .is_some();
        assert!(!panics, "a fault at {what}");
    }
}

impl Machines for Scripted {
    fn start(self: Arc<Self>, channel: Channel) -> BoxFuture<'static, Result<Arc<dyn Machine>>> {
        let has_folder = !channel.folders().list.is_empty();
        Box::pin(async move {
            self.note(if has_folder {
                "start"
            } else {
                "start with no folder"
            });
            Ok(Arc::new(InMemory {
                machines: self,
                has_folder,
            }) as _)
        })
    }
}

impl Machine for InMemory {
    fn spawn_agent(&self) -> BoxFuture<'_, Result<AgentProcess>> {
        let (mut agent, stdout, stdin) = Pipe::new();
        let (alive, exit) = oneshot::channel();
        agent.alive = Some(alive);
        if self.has_folder {
            drop(self.machines.agents.send(agent));
        } else {
            tokio::spawn(async move {
                while let request @ Value::Object(_) = agent.next().await {
                    agent.answer(&request, json!({})).await;
                }
            });
        }
        let capabilities = json!({ "sessionCapabilities": { "resume": {} } });
        let process = AgentProcess {
            is_signed_in: false,
            stdin: Box::pin(stdin),
            stdout: Box::pin(stdout),
            stderr: Box::pin(tokio::io::empty()),
            exit: exit.map(|_| Some(Status::Code(0))).boxed().shared(),
            init_response: Some(json!({ "protocolVersion": 1, "agentCapabilities": capabilities })),
        };
        ready(Ok(process)).boxed()
    }

    fn bridge_tools(&self, _: Vec<Value>, _: bool) -> BoxFuture<'_, Result<Vec<Ticket>>> {
        ready(Ok(Vec::new())).boxed()
    }

    fn session_opened(&self, _: &str, _: &Value) -> Option<BoxFuture<'static, Answer>> {
        None
    }

    fn before_turn(
        self: Arc<Self>,
        _: String,
        _: super::Prompt,
    ) -> BoxFuture<'static, Result<PreparedTurn>> {
        Box::pin(async move {
            let machines = self.machines.clone();
            drop(machines.sync.read().await);
            machines.note("before turn");
            let after: AfterTurn = Box::new(move |_, _, _| {
                machines.note("after turn");
                ready(()).boxed()
            });
            Ok(PreparedTurn {
                links: Vec::new(),
                news: None,
                after,
            })
        })
    }

    fn why_lost(&self) -> BoxFuture<'_, Failure> {
        ready(Failure::new("the machine was lost")).boxed()
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }
}
