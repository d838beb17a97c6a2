//! One session of the wire, and the agent's session that carries it for now.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Common;
use super::events::{self, Event, Follower};
use super::fault::{Code, Fault};
use super::transcript::{self, Message, Transcript};
use crate::base::failure::Result;
use crate::base::task::{self, Task, lock};
use crate::base::{lock, secret};
use crate::sandbox::machine::Mode;
use crate::session::{Controls, Incoming, Listener, Opening, Question, Role};

/// How long `cancel` waits for the turn to end, so that the next request finds the session idle.
const CANCEL_GRACE: Duration = Duration::from_secs(5);

pub struct Session {
    shared: Arc<Shared>,
    link: Option<Arc<crate::session::Session>>,
    controls: Controls,
    turn: Option<Task>,
    _lock: std::fs::File,
}

/// What the agent's messages and a running turn need too.
struct Shared {
    id: String,
    path: PathBuf,
    out: mpsc::Sender<Value>,
    state: Mutex<State>,
}

struct State {
    transcript: Transcript,
    /// There is one while a turn runs.
    follower: Option<Follower>,
    questions: HashMap<String, Question>,
    /// The client has closed its input, so nobody will answer.
    is_alone: bool,
    /// The last turn failed, perhaps because the machine has gone.
    is_suspect: bool,
}

/// The mode of its machine. Unrestricted is answered here, so that switching to it moves nothing.
fn machine_mode(mode: Mode) -> Mode {
    if mode == Mode::Unrestricted { Mode::Restricted } else { mode }
}

impl Session {
    pub fn new(common: &Common, transcript: Transcript) -> Result<Self, Fault> {
        let id = transcript.header.id.clone();
        let path = transcript::path_of(&common.settings.usual, &id);
        let busy =
            || Fault::new(Code::SessionBusy, format!("Session {id} is open in another process"));
        let held = lock::try_now(&path)?.ok_or_else(busy)?;
        let state = State {
            transcript,
            follower: None,
            questions: HashMap::new(),
            is_alone: false,
            is_suspect: false,
        };
        let shared = Arc::new(Shared { id, path, out: common.out.clone(), state: state.into() });
        Ok(Self { shared, link: None, controls: Controls::default(), turn: None, _lock: held })
    }

    pub fn transcript(&self) -> Transcript {
        lock(&self.shared.state).transcript.clone()
    }

    pub fn require_idle(&self) -> Result<(), Fault> {
        let words = format!("Session {} is already processing a prompt", self.shared.id);
        lock(&self.shared.state)
            .follower
            .is_none()
            .then_some(())
            .ok_or_else(|| Fault::new(Code::SessionBusy, words))
    }

    /// Opens the agent's side, if it is not open. `forks` is an agent's session with the same messages.
    pub async fn attach(
        &mut self,
        common: &Common,
        forks: Option<&str>,
    ) -> Result<Arc<crate::session::Session>, Fault> {
        if let Some(link) = &self.link {
            return Ok(link.clone());
        }
        let mut header = self.transcript().header;
        let mut link = self.open(common, None, forks).await?;
        let agent = &link.connection.launcher.agent;
        if let Some(model) =
            header.model.as_ref().filter(|model| agent.model.as_ref() != Some(model))
        {
            if self.controls.with_role(Role::Model).is_some()
                || agent.row.model_variables.is_empty()
            {
                self.choose(&link, model).await?;
            } else {
                // It takes a model only as it starts.
                link.close().await;
                link = self.open(common, Some(model), forks).await?;
            }
        }
        let current = self.controls.with_role(Role::Model).and_then(|it| it.current.as_str());
        header.model = header.model.or(current.map(str::to_owned)).or(link
            .connection
            .launcher
            .agent
            .model
            .clone());
        self.shared.edit(|transcript| transcript.header.model = header.model)?;
        Ok(self.link.insert(link).clone())
    }

    async fn open(
        &mut self,
        common: &Common,
        model: Option<&str>,
        forks: Option<&str>,
    ) -> Result<Arc<crate::session::Session>> {
        let header = self.transcript().header;
        let launcher = (common.settings.launchers)(machine_mode(header.mode), model)?;
        let params = json!({ "cwd": header.working_directory, "mcpServers": [] });
        let connection =
            common.pool.connect(launcher, common.settings.gate.clone(), &Value::Null).await?;
        let shared = self.shared.clone();
        let listener: Listener = Arc::new(move |incoming| Box::pin(shared.clone().hear(incoming)));
        let can_fork = connection.can("/sessionCapabilities/fork")
            && !connection.launcher.agent.row.forks_empty;
        let way_back = header.agent_session.as_deref().and_then(|id| connection.reopening(id));
        let mut opened = None;
        if let Some(how) = way_back.or(forks.filter(|_| can_fork).map(Opening::Fork)) {
            let tried = connection.open(&how, params.clone(), listener.clone()).await;
            opened = tried
                .inspect_err(|failure| {
                    tracing::warn!("the earlier messages go as context: {failure}");
                })
                .ok();
        }
        let remembered = opened.as_ref().map(|(link, _)| link.id.clone());
        let (link, answer) = match opened {
            Some(opened) => opened,
            None => connection.open(&Opening::New, params, listener).await?,
        };
        lock(&self.shared.state).transcript.header.agent_session = remembered;
        self.controls = Controls::of(&answer);
        Ok(Arc::new(link))
    }

    async fn choose(&mut self, link: &crate::session::Session, model: &str) -> Result<(), Fault> {
        let invalid = |why: String| {
            Fault::new(Code::InvalidModel, format!("Model {model} is not available: {why}"))
        };
        let control = self.controls.with_role(Role::Model).cloned();
        let control = control.ok_or_else(|| invalid("the agent offers no choice".into()))?;
        if !control.offers(&model.into()) {
            return Err(invalid(format!("the agent offers {}", control.values().join(", "))));
        }
        if control.current != model {
            let (method, params) = control.setter(&model.into());
            link.request(method, params).await.map_err(|failure| invalid(failure.to_string()))?;
            self.controls.assume(&control.id, &model.into());
        }
        Ok(())
    }

    /// Makes a change that needs another machine, and takes it back if that does not start.
    async fn relocate(
        &mut self,
        common: &Common,
        change: impl FnOnce(&mut transcript::Header),
    ) -> Result<(), Fault> {
        self.require_idle()?;
        if let Some(link) = self.link.take() {
            link.close().await;
        }
        let before = self.transcript().header;
        change(&mut lock(&self.shared.state).transcript.header);
        let attached = self.attach(common, None).await;
        attached.map(drop).inspect_err(|_| lock(&self.shared.state).transcript.header = before)
    }

    pub async fn set_mode(&mut self, common: &Common, mode: Mode) -> Result<(), Fault> {
        if machine_mode(mode) == machine_mode(self.transcript().header.mode) {
            return Ok(self.shared.edit(|transcript| transcript.header.mode = mode)?);
        }
        self.relocate(common, |header| header.mode = mode).await
    }

    /// Returns the model that it had.
    pub async fn set_model(
        &mut self,
        common: &Common,
        model: &str,
    ) -> Result<Option<String>, Fault> {
        let link = self.attach(common, None).await?;
        let previous = self.transcript().header.model;
        if self.controls.with_role(Role::Model).is_some()
            || link.connection.launcher.agent.row.model_variables.is_empty()
        {
            self.choose(&link, model).await?;
            self.shared.edit(|transcript| transcript.header.model = Some(model.to_owned()))?;
        } else {
            drop(link);
            self.relocate(common, |header| header.model = Some(model.to_owned())).await?;
        }
        Ok(previous)
    }

    /// Returns once the turn has begun.
    pub async fn prompt(
        &mut self,
        common: &Common,
        message: String,
        mentions: &[PathBuf],
    ) -> Result<(), Fault> {
        self.require_idle()?;
        if std::mem::take(&mut lock(&self.shared.state).is_suspect) {
            self.relocate(common, |_| ()).await?;
        }
        let (link, transcript) = (self.attach(common, None).await?, self.transcript());
        let folder = &transcript.header.working_directory;
        let texts = transcript.context().into_iter().chain([message.clone()]);
        let links = mentions.iter().filter_map(|name| {
            let uri = url::Url::from_file_path(folder.join(name)).ok()?;
            Some(json!({ "type": "resource_link", "uri": uri.as_str(), "name": name }))
        });
        let prompt: Vec<_> =
            texts.map(|text| json!({ "type": "text", "text": text })).chain(links).collect();
        self.shared.edit(|transcript| {
            transcript.messages.push(Message { role: "user", content: message });
        })?;
        lock(&self.shared.state).follower = Some(Follower::new(folder));
        self.shared.send([("messageStart", json!({ "role": "assistant" }))]).await;
        let (answer, shared, id) = (
            link.request("session/prompt", json!({ "prompt": prompt })),
            self.shared.clone(),
            link.id.clone(),
        );
        self.turn = Some(task::spawn(async move { shared.end_turn(answer.await, id).await }));
        Ok(())
    }

    /// Whether a turn was running.
    pub async fn cancel(&mut self) -> bool {
        let (Err(_), Some(link), Some(turn)) = (self.require_idle(), &self.link, &mut self.turn)
        else {
            return false;
        };
        lock(&self.shared.state).questions.clear();
        link.cancel();
        if tokio::time::timeout(CANCEL_GRACE, turn).await.is_ok() {
            self.turn = None;
        }
        true
    }

    pub fn is_asking(&self, request: &Value) -> bool {
        request.as_str().is_some_and(|id| lock(&self.shared.state).questions.contains_key(id))
    }

    pub fn respond(&self, request: &Value, is_approved: bool) -> Result<(), Fault> {
        let question =
            request.as_str().and_then(|id| lock(&self.shared.state).questions.remove(id));
        decide(
            question.ok_or_else(|| Fault::invalid("`requestId` names no open request"))?,
            is_approved,
        );
        Ok(())
    }

    /// Lets a running turn end, with a no to all that it asks.
    pub async fn finish(&mut self) {
        {
            let mut state = lock(&self.shared.state);
            state.is_alone = true;
            state.questions.drain().for_each(|(_, question)| decide(question, false));
        }
        if let Some(turn) = self.turn.take() {
            let _ = turn.await;
        }
    }
}

fn decide(question: Question, is_approved: bool) {
    let option = question.once(is_approved);
    question.select(option);
}

impl Shared {
    fn edit(&self, change: impl FnOnce(&mut Transcript)) -> Result<()> {
        let transcript = &mut lock(&self.state).transcript;
        change(transcript);
        transcript.write(&self.path)
    }

    async fn send(&self, events: impl IntoIterator<Item = Event>) {
        for (event, mut data) in events {
            data["sessionId"] = self.id.as_str().into();
            let _ = self.out.send(json!({ "event": event, "data": data })).await;
        }
    }

    async fn hear(self: Arc<Self>, incoming: Incoming) {
        let events = lock(&self.state).hear(incoming);
        self.send(events).await;
    }

    async fn end_turn(&self, answer: Result<Value>, agent_session: String) {
        let Some(mut follower) = lock(&self.state).follower.as_mut().map(std::mem::take) else {
            return;
        };
        self.send(follower.finish()).await;
        let kept = self.edit(|transcript| {
            transcript.messages.push(Message { role: "assistant", content: follower.said });
            if answer.is_ok() {
                transcript.header.agent_session = Some(agent_session);
            }
        });
        // Room first: the session must be idle when the client hears so, and not before.
        let room = self.out.reserve().await;
        let mut state = lock(&self.state);
        (state.follower, state.is_suspect) = (None, answer.is_err());
        state.questions.clear();
        let mut data = match kept.and(answer) {
            Ok(answer) => {
                json!({ "success": answer["stopReason"] == "end_turn", "stopReason": answer["stopReason"] })
            }
            Err(failure) => json!({ "success": false, "error": Fault::from(failure) }),
        };
        data["sessionId"] = self.id.as_str().into();
        if let Ok(room) = room {
            room.send(json!({ "event": "promptComplete", "data": data }));
        }
    }
}

impl State {
    fn hear(&mut self, incoming: Incoming) -> Vec<Event> {
        // Outside a turn, it is history being replayed.
        let Some(follower) = &mut self.follower else { return Vec::new() };
        match incoming {
            Incoming::Update(update) => return follower.update(&update),
            Incoming::Notice { method, params } => match method.strip_prefix("autohand.hook.") {
                // The wire has its own of these two.
                Some("preTool" | "postTool") => {}
                Some(name) => return vec![events::hook(name, &params)],
                None if method == "$/cancel_request" => {
                    self.questions.retain(|_, it| it.id != params["requestId"]);
                }
                None => {}
            },
            Incoming::Question(question) if question.method == Question::PERMISSION => {
                let is_allowed = self.transcript.header.mode == Mode::Unrestricted
                    && question.runners_own().is_none();
                if is_allowed || self.is_alone {
                    decide(question, is_allowed);
                    return Vec::new();
                }
                let (id, call) =
                    (format!("perm_{}", secret::random_hex::<8>()), &question.params["toolCall"]);
                let mut data = follower.describe(call);
                data["requestId"] = id.as_str().into();
                data["about"] = question.runners_own().unwrap_or("tool").into();
                data["content"] = call["content"].clone();
                self.questions.insert(id, question);
                return vec![("permissionRequest", data)];
            }
            Incoming::Question(_) => {}
        }
        Vec::new()
    }
}
