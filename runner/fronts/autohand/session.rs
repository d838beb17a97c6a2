//! One session of the wire, and the agent's session that carries it for now.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::error::{ErrorCode, WireError};
use super::events::{Event, Translator};
use super::{Services, context};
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

/// A session that this process holds the lock of.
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
    state: Mutex<SessionState>,
}

struct SessionState {
    transcript: Transcript,
    /// The running turn's translator, if there is a turn.
    translator: Option<Translator>,
    /// The open permission requests, by the wire's ids.
    questions: HashMap<String, Permission>,
    /// Whether the client has closed its input, so that nobody will answer.
    is_input_closed: bool,
    /// Whether the last turn failed, perhaps because the machine has gone.
    has_last_turn_failed: bool,
}

/// Returns the mode of a session's machine. Unrestricted is answered here, so that switching to it
/// needs no other machine.
fn machine_mode(mode: Mode) -> Mode {
    if mode == Mode::Unrestricted {
        Mode::Restricted
    } else {
        mode
    }
}

/// Returns an ACP prompt of any context that the agent lacks, the message and its mentions.
fn prompt_of(transcript: &Transcript, message: &str, mentions: &[PathBuf]) -> Vec<ContentBlock> {
    let mut prompt = Vec::new();
    if let Some(context) = context::of(transcript) {
        prompt.push(ContentBlock::from(context));
    }
    prompt.push(ContentBlock::from(message));
    let folder = Path::new(&transcript.record.working_directory);
    for name in mentions {
        if let Ok(uri) = url::Url::from_file_path(folder.join(name)) {
            let link = ResourceLink::new(name.to_string_lossy(), uri);
            prompt.push(ContentBlock::ResourceLink(link));
        }
    }
    prompt
}

impl WireSession {
    /// Takes the session's lock, or fails if another process has it. The agent's side stays closed.
    pub fn new(services: &Services, transcript: Transcript) -> Result<Self, WireError> {
        let id = transcript.record.id.clone();
        let busy = || {
            WireError::new(
                ErrorCode::SessionBusy,
                format!("Session {id} is open in another process"),
            )
        };
        let held = services.store.lock(&transcript.record)?.ok_or_else(busy)?;
        let state = SessionState {
            transcript,
            translator: None,
            questions: HashMap::new(),
            is_input_closed: false,
            has_last_turn_failed: false,
        };
        let shared = Arc::new(Shared {
            id,
            store: services.store.clone(),
            out: services.out.clone(),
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

    pub fn require_idle(&self) -> Result<(), WireError> {
        if self.is_idle() {
            return Ok(());
        }
        let message = format!("Session {} is already processing a prompt", self.shared.id);
        Err(WireError::new(ErrorCode::SessionBusy, message))
    }

    fn is_idle(&self) -> bool {
        lock(&self.shared.state).translator.is_none()
    }

    /// Opens the agent's side, if it is not open. `forks` is an agent's session with the same
    /// messages.
    pub async fn attach(
        &mut self,
        services: &Services,
        forks: Option<&str>,
    ) -> Result<Arc<session::Session>, WireError> {
        if let Some(acp) = &self.acp {
            return Ok(acp.clone());
        }
        let wanted = self.transcript().record.model;
        let mut acp = self.open(services, None, forks).await?;
        if let Some(model) = &wanted
            && acp.client.launcher.agent.model.as_ref() != Some(model)
        {
            if self.takes_model_only_at_start(&acp) {
                acp.close().await;
                acp = self.open(services, Some(model), forks).await?;
            } else {
                self.choose_model(&acp, model).await?;
            }
        }

        let model = wanted.or_else(|| self.current_model(&acp));
        self.shared
            .edit(|transcript| transcript.record.model = model)?;
        self.acp = Some(acp.clone());
        Ok(acp)
    }

    /// Returns whether the agent has no control for its model, but reads that from a variable.
    fn takes_model_only_at_start(&self, acp: &session::Session) -> bool {
        let variables = &acp.client.launcher.agent.row.model_variables;
        self.controls.with_role(Role::Model).is_none() && !variables.is_empty()
    }

    /// Returns the model that the agent reports, or else the one that it was started with.
    fn current_model(&self, acp: &session::Session) -> Option<String> {
        let control = self.controls.with_role(Role::Model);
        match control.and_then(|control| control.current.as_str()) {
            Some(current) => Some(current.to_owned()),
            None => acp.client.launcher.agent.model.clone(),
        }
    }

    /// Opens a session at the agent: the earlier one, else a fork of `forks`, else a new one.
    async fn open(
        &mut self,
        services: &Services,
        model: Option<&str>,
        forks: Option<&str>,
    ) -> Result<Arc<session::Session>> {
        let record = self.transcript().record;
        let launcher = (services.settings.launchers)(machine_mode(record.mode), model)?;
        let folders = record.folders();
        let client = services
            .pool
            .connect(launcher, services.settings.gate.clone(), &Value::Null)
            .await?;
        let shared = self.shared.clone();
        let listener: Listener =
            Arc::new(move |received| Box::pin(shared.clone().on_event(received.event)));

        let can_fork =
            client.can("/sessionCapabilities/fork") && !client.launcher.agent.row.forks_empty;
        let earlier = record.agent_session.as_deref();
        let mut with_history = earlier.and_then(|id| Opening::again(&client, id, false));
        if with_history.is_none() && can_fork {
            with_history = forks.map(Opening::Fork);
        }
        let mut opened = None;
        if let Some(how) = with_history {
            match session::Session::open(&client, how, &folders, &[], listener.clone()).await {
                Ok(reopened) => opened = Some(reopened),
                Err(failure) => tracing::warn!("the earlier messages go as context: {failure}"),
            }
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

    /// Sets the agent's control for its model.
    async fn choose_model(&mut self, acp: &session::Session, model: &str) -> Result<(), WireError> {
        let invalid = |why: String| {
            WireError::new(
                ErrorCode::InvalidModel,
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
                .map_err(|failure| invalid(failure.report()))?;
            self.controls.assume(&control.id, &model.into());
        }
        Ok(())
    }

    /// Makes a change that needs another machine, and takes it back if that does not start.
    async fn restart_with(
        &mut self,
        services: &Services,
        change: impl FnOnce(&mut Record),
    ) -> Result<(), WireError> {
        self.require_idle()?;
        if let Some(acp) = self.acp.take() {
            acp.close().await;
        }
        let before = self.transcript().record;
        change(&mut lock(&self.shared.state).transcript.record);
        if let Err(error) = self.attach(services, None).await {
            lock(&self.shared.state).transcript.record = before;
            return Err(error);
        }
        Ok(())
    }

    /// Changes the mode, and restarts the agent if its machine must differ.
    pub async fn set_mode(&mut self, services: &Services, mode: Mode) -> Result<(), WireError> {
        if machine_mode(mode) == machine_mode(self.transcript().record.mode) {
            self.shared
                .edit(|transcript| transcript.record.mode = mode)?;
            self.set_approver();
            return Ok(());
        }
        self.restart_with(services, |record| record.mode = mode)
            .await
    }

    /// Tells the agent's session which questions to answer by itself.
    fn set_approver(&self) {
        let state = lock(&self.shared.state);
        let allows_all = state.transcript.record.mode == Mode::Unrestricted;
        if let Some(acp) = &self.acp {
            acp.set_approver(Approver {
                allows_all,
                has_person: !state.is_input_closed,
            });
        }
    }

    /// Changes the model, and returns the one that the session had.
    pub async fn set_model(
        &mut self,
        services: &Services,
        model: &str,
    ) -> Result<Option<String>, WireError> {
        let acp = self.attach(services, None).await?;
        let previous = self.transcript().record.model;
        if self.takes_model_only_at_start(&acp) {
            drop(acp);
            self.restart_with(services, |record| record.model = Some(model.to_owned()))
                .await?;
        } else {
            self.choose_model(&acp, model).await?;
            self.shared
                .edit(|transcript| transcript.record.model = Some(model.to_owned()))?;
        }
        Ok(previous)
    }

    /// Sends a message to the agent, and returns once the turn has begun.
    pub async fn prompt(
        &mut self,
        services: &Services,
        message: String,
        mentions: &[PathBuf],
    ) -> Result<(), WireError> {
        self.require_idle()?;
        if std::mem::take(&mut lock(&self.shared.state).has_last_turn_failed) {
            self.restart_with(services, |_| ()).await?;
        }
        let acp = self.attach(services, None).await?;

        let transcript = self.transcript();
        let folder = Path::new(&transcript.record.working_directory);
        let prompt = prompt_of(&transcript, &message, mentions);
        self.shared.edit(|transcript| {
            transcript.messages.push(Message {
                role: "user",
                content: message,
            });
        })?;
        lock(&self.shared.state).translator = Some(Translator::new(folder));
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

    /// Cancels the running turn, and returns whether there was one.
    pub async fn cancel(&mut self) -> bool {
        if self.is_idle() {
            return false;
        }
        let (Some(acp), Some(turn)) = (&self.acp, &mut self.turn) else {
            return false;
        };
        acp.cancel(CANCEL_GRACE);
        lock(&self.shared.state).questions.clear();
        if tokio::time::timeout(CANCEL_WAIT, turn).await.is_ok() {
            self.turn = None;
        }
        true
    }

    /// Returns whether `request` is the id of one of this session's open questions.
    pub fn is_asking(&self, request: &Value) -> bool {
        request
            .as_str()
            .is_some_and(|id| lock(&self.shared.state).questions.contains_key(id))
    }

    /// Allows or rejects, this once, what an open question asks.
    pub fn respond(&self, request: &Value, is_approved: bool) -> Result<(), WireError> {
        let question = request
            .as_str()
            .and_then(|id| lock(&self.shared.state).questions.remove(id));
        let permission =
            question.ok_or_else(|| WireError::invalid("`requestId` names no open request"))?;
        permission.select(permission.once(is_approved));
        Ok(())
    }

    /// Lets a running turn end, with a no to all that it asks.
    pub async fn finish(&mut self) {
        {
            let mut state = lock(&self.shared.state);
            state.is_input_closed = true;
            for (_, permission) in state.questions.drain() {
                permission.select(permission.once(false));
            }
        }
        self.set_approver();
        if let Some(turn) = self.turn.take() {
            let _ = turn.await;
        }
    }
}

impl Shared {
    /// Changes the transcript, and stores it.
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

    async fn on_event(self: Arc<Self>, event: session::Event) {
        let events = lock(&self.state).on_event(event);
        self.send(events).await;
    }

    /// Stores the agent's answer, and sends `promptComplete`.
    async fn end_turn(&self, ending: Ending, agent_session: String) {
        let answer = ending.into_result();
        let Some(mut translator) = lock(&self.state).translator.as_mut().map(std::mem::take) else {
            return;
        };
        self.send(translator.finish()).await;
        let stored = self.edit(|transcript| {
            transcript.messages.push(Message {
                role: "assistant",
                content: translator.answer,
            });
            if answer.is_ok() {
                transcript.record.agent_session = Some(agent_session);
            }
        });

        // Room is reserved first, so that the session becomes idle just as the client is told so.
        let room = self.out.reserve().await;
        let mut state = lock(&self.state);
        state.translator = None;
        state.has_last_turn_failed = answer.is_err();
        state.questions.clear();
        let mut data = match stored.and(answer) {
            Ok(stop) => {
                json!({
                    "success": stop.reason == Some(StopReason::EndTurn),
                    "stopReason": stop.name,
                })
            }
            Err(failure) => json!({ "success": false, "error": WireError::from(failure) }),
        };
        data["sessionId"] = self.id.as_str().into();
        if let Ok(room) = room {
            room.send(json!({ "event": "promptComplete", "data": data }));
        }
    }
}

impl SessionState {
    /// Returns the wire's events for one of the session's, and keeps a question until it is
    /// answered.
    fn on_event(&mut self, event: session::Event) -> Vec<Event> {
        // Outside a turn, it is history being replayed.
        let Some(translator) = &mut self.translator else {
            return Vec::new();
        };
        self.questions
            .retain(|_, permission| permission.question.is_open());
        let session::Event::Permission(permission) = event else {
            return translator.on_event(event);
        };
        let id = format!("perm_{}", secret::random_hex::<8>());
        let mut data = translator.describe(&permission.call);
        data["requestId"] = id.as_str().into();
        data["about"] = permission.own_subject().unwrap_or("tool").into();
        data["content"] = permission.question.params["toolCall"]["content"].clone();
        self.questions.insert(id, permission);
        vec![("permissionRequest", data)]
    }
}
