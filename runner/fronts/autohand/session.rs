//! One session of the wire, and the agent's session that carries it for now.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::events::{Event, Follower};
use super::fault::{Code, Fault};
use super::{Common, context};
use crate::base::failure::Result;
use crate::base::secret;
use crate::base::task::{self, Task, lock};
use crate::machine::Mode;
use crate::session::acp::{ContentBlock, ResourceLink, StopReason};
use crate::session::store::{Message, Record, Store, Transcript};
use crate::session::{self, Approver, Controls, Ending, Listener, Opening, Permission, Role};

/// How long `cancel` waits for the turn to end, so that the next request finds the session idle.
const CANCEL_WAIT: Duration = Duration::from_secs(5);
/// How long a cancelled agent has to answer, before the next prompt gets a session opened afresh.
const CANCEL_GRACE: Duration = Duration::from_secs(10);

pub struct WireSession {
    shared: Arc<Shared>,
    acp: Option<Arc<session::Session>>,
    controls: Controls,
    turn: Option<Task>,
    _lock: std::fs::File,
}

/// What the agent's messages and a running turn need too.
struct Shared {
    id: String,
    store: Store,
    out: mpsc::Sender<Value>,
    state: Mutex<State>,
}

struct State {
    transcript: Transcript,
    /// There is one while a turn runs.
    follower: Option<Follower>,
    questions: HashMap<String, Permission>,
    /// The client has closed its input, so nobody will answer.
    is_alone: bool,
    /// The last turn failed, perhaps because the machine has gone.
    is_suspect: bool,
}

/// The mode of its machine. Unrestricted is answered here, so that switching to it moves nothing.
fn machine_mode(mode: Mode) -> Mode {
    if mode == Mode::Unrestricted {
        Mode::Restricted
    } else {
        mode
    }
}

impl WireSession {
    pub fn new(common: &Common, transcript: Transcript) -> Result<Self, Fault> {
        let id = transcript.record.id.clone();
        let busy = || {
            Fault::new(
                Code::SessionBusy,
                format!("Session {id} is open in another process"),
            )
        };
        let held = common.store.lock(&transcript.record)?.ok_or_else(busy)?;
        let state = State {
            transcript,
            follower: None,
            questions: HashMap::new(),
            is_alone: false,
            is_suspect: false,
        };
        let shared = Arc::new(Shared {
            id,
            store: common.store.clone(),
            out: common.out.clone(),
            state: state.into(),
        });
        Ok(Self {
            shared,
            acp: None,
            controls: Controls::default(),
            turn: None,
            _lock: held,
        })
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

    /// Opens the agent's side, if it is not open. `forks` is an agent's session with the same
    /// messages.
    pub async fn attach(
        &mut self,
        common: &Common,
        forks: Option<&str>,
    ) -> Result<Arc<session::Session>, Fault> {
        if let Some(acp) = &self.acp {
            return Ok(acp.clone());
        }
        let mut record = self.transcript().record;
        let mut acp = self.open(common, None, forks).await?;
        let agent = &acp.client.launcher.agent;
        if let Some(model) = record
            .model
            .as_ref()
            .filter(|model| agent.model.as_ref() != Some(model))
        {
            if self.controls.with_role(Role::Model).is_some()
                || agent.row.model_variables.is_empty()
            {
                self.choose(&acp, model).await?;
            } else {
                // It takes a model only as it starts.
                acp.close().await;
                acp = self.open(common, Some(model), forks).await?;
            }
        }
        let current = self
            .controls
            .with_role(Role::Model)
            .and_then(|it| it.current.as_str());
        record.model =
            record
                .model
                .or(current.map(str::to_owned))
                .or(acp.client.launcher.agent.model.clone());
        self.shared
            .edit(|transcript| transcript.record.model = record.model)?;
        Ok(self.acp.insert(acp).clone())
    }

    async fn open(
        &mut self,
        common: &Common,
        model: Option<&str>,
        forks: Option<&str>,
    ) -> Result<Arc<session::Session>> {
        let record = self.transcript().record;
        let launcher = (common.settings.launchers)(machine_mode(record.mode), model)?;
        let folders = record.folders();
        let client = common
            .pool
            .connect(launcher, common.settings.gate.clone(), &Value::Null)
            .await?;
        let shared = self.shared.clone();
        let listener: Listener = Arc::new(move |heard| Box::pin(shared.clone().hear(heard.event)));
        let can_fork =
            client.can("/sessionCapabilities/fork") && !client.launcher.agent.row.forks_empty;
        let way_back = record
            .agent_session
            .as_deref()
            .and_then(|id| Opening::again(&client, id, false));
        let mut opened = None;
        if let Some(how) = way_back.or(forks.filter(|_| can_fork).map(Opening::Fork)) {
            let tried = session::Session::open(&client, how, &folders, &[], listener.clone()).await;
            opened = tried
                .inspect_err(|failure| {
                    tracing::warn!("the earlier messages go as context: {failure}");
                })
                .ok();
        }
        let remembered = opened.as_ref().map(|(acp, _)| acp.id.clone());
        let (acp, controls) = match opened {
            Some(opened) => opened,
            None => session::Session::open(&client, Opening::New, &folders, &[], listener).await?,
        };
        lock(&self.shared.state).transcript.record.agent_session = remembered;
        self.controls = controls;
        Ok(Arc::new(acp))
    }

    async fn choose(&mut self, acp: &session::Session, model: &str) -> Result<(), Fault> {
        let invalid = |why: String| {
            Fault::new(
                Code::InvalidModel,
                format!("Model {model} is not available: {why}"),
            )
        };
        let control = self.controls.with_role(Role::Model).cloned();
        let control = control.ok_or_else(|| invalid("the agent offers no choice".into()))?;
        if !control.offers(&model.into()) {
            return Err(invalid(format!(
                "the agent offers {}",
                control.values().join(", ")
            )));
        }
        if control.current != model {
            acp.set(&control, &model.into())
                .await
                .map_err(|failure| invalid(failure.to_string()))?;
            self.controls.assume(&control.id, &model.into());
        }
        Ok(())
    }

    /// Makes a change that needs another machine, and takes it back if that does not start.
    async fn relocate(
        &mut self,
        common: &Common,
        change: impl FnOnce(&mut Record),
    ) -> Result<(), Fault> {
        self.require_idle()?;
        if let Some(acp) = self.acp.take() {
            acp.close().await;
        }
        let before = self.transcript().record;
        change(&mut lock(&self.shared.state).transcript.record);
        let attached = self.attach(common, None).await;
        attached
            .map(drop)
            .inspect_err(|_| lock(&self.shared.state).transcript.record = before)
    }

    pub async fn set_mode(&mut self, common: &Common, mode: Mode) -> Result<(), Fault> {
        if machine_mode(mode) == machine_mode(self.transcript().record.mode) {
            self.shared
                .edit(|transcript| transcript.record.mode = mode)?;
            self.set_approver();
            return Ok(());
        }
        self.relocate(common, |record| record.mode = mode).await
    }

    fn set_approver(&self) {
        let state = lock(&self.shared.state);
        let allows_all = state.transcript.record.mode == Mode::Unrestricted;
        if let Some(acp) = &self.acp {
            acp.set_approver(Approver {
                allows_all,
                has_person: !state.is_alone,
            });
        }
    }

    /// Returns the model that it had.
    pub async fn set_model(
        &mut self,
        common: &Common,
        model: &str,
    ) -> Result<Option<String>, Fault> {
        let acp = self.attach(common, None).await?;
        let previous = self.transcript().record.model;
        if self.controls.with_role(Role::Model).is_some()
            || acp.client.launcher.agent.row.model_variables.is_empty()
        {
            self.choose(&acp, model).await?;
            self.shared
                .edit(|transcript| transcript.record.model = Some(model.to_owned()))?;
        } else {
            drop(acp);
            self.relocate(common, |record| record.model = Some(model.to_owned()))
                .await?;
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
        let acp = self.attach(common, None).await?;
        let transcript = self.transcript();
        let folder = Path::new(&transcript.record.working_directory);
        let texts = context::of(&transcript)
            .into_iter()
            .chain([message.clone()]);
        let links = mentions.iter().filter_map(|name| {
            let uri = url::Url::from_file_path(folder.join(name)).ok()?;
            Some(ContentBlock::ResourceLink(ResourceLink::new(
                name.to_string_lossy(),
                uri,
            )))
        });
        let prompt: Vec<_> = texts.map(ContentBlock::from).chain(links).collect();
        self.shared.edit(|transcript| {
            transcript.messages.push(Message {
                role: "user",
                content: message,
            });
        })?;
        lock(&self.shared.state).follower = Some(Follower::new(folder));
        self.shared
            .send([("messageStart", json!({ "role": "assistant" }))])
            .await;
        self.set_approver();
        let turn = acp.prompt(&prompt);
        let shared = self.shared.clone();
        let id = acp.id.clone();
        self.turn = Some(task::spawn(async move {
            shared.end_turn(turn.ending().await, id).await
        }));
        Ok(())
    }

    /// Whether a turn was running.
    pub async fn cancel(&mut self) -> bool {
        let (Err(_), Some(acp), Some(turn)) = (self.require_idle(), &self.acp, &mut self.turn)
        else {
            return false;
        };
        acp.cancel(CANCEL_GRACE);
        lock(&self.shared.state).questions.clear();
        if tokio::time::timeout(CANCEL_WAIT, turn).await.is_ok() {
            self.turn = None;
        }
        true
    }

    pub fn is_asking(&self, request: &Value) -> bool {
        request
            .as_str()
            .is_some_and(|id| lock(&self.shared.state).questions.contains_key(id))
    }

    pub fn respond(&self, request: &Value, is_approved: bool) -> Result<(), Fault> {
        let question = request
            .as_str()
            .and_then(|id| lock(&self.shared.state).questions.remove(id));
        let permission =
            question.ok_or_else(|| Fault::invalid("`requestId` names no open request"))?;
        permission.select(permission.once(is_approved));
        Ok(())
    }

    /// Lets a running turn end, with a no to all that it asks.
    pub async fn finish(&mut self) {
        {
            let mut state = lock(&self.shared.state);
            state.is_alone = true;
            state
                .questions
                .drain()
                .for_each(|(_, it)| it.select(it.once(false)));
        }
        self.set_approver();
        if let Some(turn) = self.turn.take() {
            let _ = turn.await;
        }
    }
}

impl Shared {
    fn edit(&self, change: impl FnOnce(&mut Transcript)) -> Result<()> {
        let transcript = &mut lock(&self.state).transcript;
        change(transcript);
        self.store.write(transcript)
    }

    async fn send(&self, events: impl IntoIterator<Item = Event>) {
        for (event, mut data) in events {
            data["sessionId"] = self.id.as_str().into();
            let _ = self.out.send(json!({ "event": event, "data": data })).await;
        }
    }

    async fn hear(self: Arc<Self>, event: session::Event) {
        let events = lock(&self.state).hear(event);
        self.send(events).await;
    }

    async fn end_turn(&self, ending: Ending, agent_session: String) {
        let answer = ending.into_result();
        let Some(mut follower) = lock(&self.state).follower.as_mut().map(std::mem::take) else {
            return;
        };
        self.send(follower.finish()).await;
        let kept = self.edit(|transcript| {
            transcript.messages.push(Message {
                role: "assistant",
                content: follower.said,
            });
            if answer.is_ok() {
                transcript.record.agent_session = Some(agent_session);
            }
        });
        // Room first: the session must be idle when the client hears so, and not before.
        let room = self.out.reserve().await;
        let mut state = lock(&self.state);
        (state.follower, state.is_suspect) = (None, answer.is_err());
        state.questions.clear();
        let mut data = match kept.and(answer) {
            Ok(stop) => {
                json!({
                    "success": stop.reason == Some(StopReason::EndTurn),
                    "stopReason": stop.name,
                })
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
    fn hear(&mut self, event: session::Event) -> Vec<Event> {
        // Outside a turn, it is history being replayed.
        let Some(follower) = &mut self.follower else {
            return Vec::new();
        };
        self.questions
            .retain(|_, permission| permission.question.is_open());
        let session::Event::Permission(permission) = event else {
            return follower.hear(event);
        };
        let id = format!("perm_{}", secret::random_hex::<8>());
        let mut data = follower.describe(&permission.call);
        data["requestId"] = id.as_str().into();
        data["about"] = permission.runners_own().unwrap_or("tool").into();
        data["content"] = permission.question.params["toolCall"]["content"].clone();
        self.questions.insert(id, permission);
        vec![("permissionRequest", data)]
    }
}
