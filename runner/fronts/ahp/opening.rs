//! A session's beginning and end, and the machine that it has in between only while it needs one.

use std::sync::Arc;
use std::time::Duration;

use ahp_types::actions::{ChatTurnsLoadedAction, SessionReadyAction, StateAction};
use ahp_types::commands::CreateSessionParams;
use serde_json::{Value, json};

use super::rpc::{self, RpcError, RpcResult};
use super::session::{AgentSide, LockedSession, Phase, ServedSession, SessionHandle, UNTITLED};
use super::translate::{Replay, content};
use super::{Core, now};
use crate::base::failure::{Failure, Result};
use crate::base::{secret, task};
use crate::gate;
use crate::session::store::{Front, Record};
use crate::session::{Client, Controls, Listener, Opening, Session as AgentSession};

/// How many sessions may have a machine or be getting one. Stored sessions do not count.
const MAX_OPEN_SESSIONS: usize = 256;
const MAX_URI_BYTES: usize = 2048;
/// How often idle sessions are looked for. One that nobody watches gives up its machine after one
/// or two periods.
const IDLE_PERIOD: Duration = Duration::from_mins(1);

impl Core {
    /// Adds a session that no client can see until [`SessionHandle::open_new`] is done.
    pub(super) fn create(
        self: &Arc<Self>,
        client: &str,
        params: &CreateSessionParams,
    ) -> RpcResult<SessionHandle> {
        let uri = &params.channel;
        if uri.len() > MAX_URI_BYTES || !uri.contains(":/") || uri.contains("://") {
            let message = "a session's address looks like `ahp-session:/<id>`";
            return Err(RpcError::new(rpc::INVALID_PARAMS, message));
        }
        let folders = self.folders_for(params)?;
        if let Some(active) = &params.active_client
            && active.client_id != client
        {
            let message = "`activeClient` names another client";
            return Err(RpcError::new(rpc::INVALID_PARAMS, message));
        }

        let mut state = self.state();
        let provider = state
            .agents
            .named(params.provider.as_deref())?
            .id
            .to_string();
        if state.sessions.contains_key(uri) {
            return Err(RpcError::new(
                rpc::SESSION_ALREADY_EXISTS,
                format!("{uri} exists already"),
            ));
        }
        let open = state
            .sessions
            .values()
            .filter(|session| session.acp().is_some() || session.phase == Phase::Creating);
        if open.count() >= MAX_OPEN_SESSIONS {
            let message =
                format!("this host has {MAX_OPEN_SESSIONS} open sessions, which is its most");
            return Err(RpcError::new(rpc::INVALID_REQUEST, message));
        }

        let mut session = ServedSession::new(Record {
            title: UNTITLED.to_owned(),
            created_at: now(),
            modified_at: now(),
            config: params.config.clone().unwrap_or_default(),
            ..Record::new(Front::Ahp, &provider, uri.clone(), folders)
        });
        if let Some(active) = &params.active_client {
            session.state.active_clients.push(active.clone());
        }
        session.tools.offer_from(&session.state.active_clients);
        let handle = SessionHandle {
            core: self.clone(),
            uri: uri.clone(),
            locks: session.locks.clone(),
        };
        state.sessions.insert(uri.clone(), session);
        Ok(handle)
    }

    /// Returns the folders that a new session asks for, or else the first that is served.
    fn folders_for(&self, params: &CreateSessionParams) -> RpcResult<Vec<String>> {
        let mut folders = Vec::new();
        for folder in params.working_directories.iter().flatten() {
            folders.push(self.session_folder(folder)?);
        }
        if folders.is_empty() {
            folders.push(self.folders[0].spelled.clone());
        }
        Ok(folders)
    }

    /// Answers `disposeSession`.
    pub(super) fn dispose(self: &Arc<Self>, params: &Value) -> RpcResult {
        let uri = rpc::text(params, "channel")?;
        let session = self.session(uri).ok_or_else(|| RpcError::no_session(uri))?;
        session.dispose();
        Ok(Value::Null)
    }

    /// Closes the agent's side of each session that stays idle. It never returns.
    pub(super) async fn release_idle_sessions(self: Arc<Self>) {
        loop {
            tokio::time::sleep(IDLE_PERIOD).await;
            for handle in self.sessions_where(|session| session.acp().is_some()) {
                if handle.with(|locked| locked.has_been_idle()) == Some(true) {
                    self.spawn(async move {
                        let _setup = handle.locks.setup.lock().await;
                        handle.release_unless_busy().await;
                    });
                }
            }
        }
    }
}

impl SessionHandle {
    /// Opens a new session at its agent, and disposes of it if that fails. The setup lock is taken
    /// at once, so that a read or a turn sent without waiting comes after.
    pub fn open_new(self) -> impl Future<Output = RpcResult<()>> {
        let setup = self.locks.setup.clone().try_lock_owned();
        async move {
            let open = async {
                let acp = self.attach().await?;
                self.sync_config(&acp, None).await
            };
            let opened = task::caught(open).await.flatten();
            if opened.is_err() {
                self.dispose();
            }
            self.with(|locked| locked.mark_ready());
            drop(setup);
            Ok(opened?)
        }
    }

    /// Loads a stored session's turns, and keeps no machine for a client that may only be looking.
    pub async fn read(&self) -> RpcResult<()> {
        let _setup = self.locks.setup.lock().await;
        if self.with(|locked| locked.session.phase) == Some(Phase::Stored) {
            self.attach().await?;
            self.with(|locked| locked.mark_ready());
            self.release_unless_busy().await;
        }
        Ok(())
    }

    /// Returns the agent's side, and opens it if it is closed. The caller holds the setup lock.
    pub async fn attach(&self) -> Result<Arc<AgentSession>> {
        let known = self.with(|locked| {
            let session = &*locked.session;
            let is_ready = session.phase == Phase::Ready;
            (session.acp().cloned(), session.record.clone(), is_ready)
        });
        let (acp, record, is_ready) = known.ok_or_else(disposed)?;
        if let Some(acp) = acp {
            return Ok(acp);
        }
        let launcher = self
            .core
            .launcher(&record.agent, Some(&record.working_directory))
            .await?;
        let options = gate::Options::default();
        let purpose = json!(record.folders());
        let client = self.core.pool.connect(launcher, options, &purpose).await?;

        let mut why_forgotten = None;
        if record.has_history
            && let Some(earlier) = &record.agent_session
        {
            match Opening::again(&client, earlier, !is_ready) {
                None => why_forgotten = Some("it cannot load a session".to_owned()),
                Some(how) => match self.open(&client, how, &record).await {
                    // The person can see the earlier turns, and is better served by a fresh start.
                    Err(failure) if is_ready => why_forgotten = Some(failure.to_string()),
                    opened => return opened,
                },
            }
        }

        let acp = self.open(&client, Opening::New, &record).await?;
        if let Some(reason) = why_forgotten {
            let message = format!(
                "{} does not remember the earlier turns: {reason}",
                record.agent
            );
            self.with(|locked| locked.note(&message));
        }
        Ok(acp)
    }

    /// Opens a session at the agent, and makes it this session's agent side.
    async fn open(
        &self,
        client: &Arc<Client>,
        how: Opening<'_>,
        record: &Record,
    ) -> Result<Arc<AgentSession>> {
        let tools = self.with(|locked| {
            locked.begin_opening(how, record);
            locked.offer_tools(&client.launcher)
        });
        let servers = [tools.ok_or_else(disposed)?];
        let handle = self.clone();
        let listener: Listener = Arc::new(move |received| {
            content::prepare(&received.event);
            handle.with(|locked| locked.on_event(received));
            Box::pin(async {})
        });

        let folders = record.folders();
        let opened = AgentSession::open(client, how, &folders, &servers, listener).await;
        let finished = self.with(|locked| locked.finish_opening(how, opened));
        finished.ok_or_else(disposed)?
    }

    /// Closes the agent's side, unless a turn is running. The caller holds the setup lock.
    async fn release_unless_busy(&self) {
        let acp = self.with(|locked| {
            if locked.session.turn.is_some() {
                return None;
            }
            locked.session.release()
        });
        if let Some(acp) = acp.flatten() {
            acp.close().await;
        }
    }

    /// Removes the session from the host and from its store. The agent keeps its own history of the
    /// session.
    pub fn dispose(&self) {
        if self.with(|locked| locked.abandon_turn()).is_none() {
            return;
        }
        let mut state = self.core.state();
        let Some(ServedSession {
            record,
            chat,
            side,
            phase,
            ..
        }) = state.sessions.remove(&self.uri)
        else {
            return;
        };
        self.core.store.remove_session(&record);
        if phase != Phase::Creating
            && let Some(id) = record.agent_session
        {
            state.agents.hide(&record.agent, id, &self.core.store);
        }
        state.hub.end_channel(&self.uri);
        state.hub.end_channel(&chat.resource);
        if phase != Phase::Creating {
            state
                .hub
                .announce("root/sessionRemoved", json!({ "session": self.uri }));
        }
        if let AgentSide::Open { acp, .. } = side {
            self.core.spawn(acp.close());
        }
    }
}

fn disposed() -> Failure {
    Failure::new("the session was disposed of")
}

impl LockedSession<'_> {
    /// Prepares for what the agent sends before it answers, which may be a replay of the turns.
    fn begin_opening(&mut self, how: Opening<'_>, record: &Record) {
        let mut replay = None;
        if matches!(how, Opening::Load(_)) && self.session.phase != Phase::Ready {
            let prefix = format!("replay-{}", secret::random_hex::<4>());
            replay = Some(Box::new(Replay::new(record.turn_ids.clone(), prefix)));
        }
        self.session.side = AgentSide::Opening {
            early_controls: Vec::new(),
            replay,
        };
    }

    /// Takes in the agent's answer. If that is a failure, the agent's side is closed again.
    fn finish_opening(
        &mut self,
        how: Opening<'_>,
        opened: Result<(AgentSession, Controls)>,
    ) -> Result<Arc<AgentSession>> {
        let side = std::mem::replace(&mut self.session.side, AgentSide::Closed);
        let AgentSide::Opening {
            early_controls,
            replay,
        } = side
        else {
            return Err(disposed());
        };
        let (acp, mut controls) = opened?;
        let acp = Arc::new(acp);

        let is_new = matches!(how, Opening::New);
        // The updates of a replay are older than the answer.
        if is_new {
            for update in early_controls {
                controls.learn(update);
            }
        }
        self.adopt(acp.clone(), is_new, replay.map(|replay| *replay));
        self.learn_controls(controls)?;
        Ok(acp)
    }
    /// Makes `acp` the agent's side, and shows the turns that it replayed.
    fn adopt(&mut self, acp: Arc<AgentSession>, is_new: bool, replay: Option<Replay>) {
        let record = &mut self.session.record;
        if is_new {
            if let Some(replaced) = record.agent_session.replace(acp.id.clone()) {
                self.agents
                    .hide(&record.agent, replaced, &self.handle.core.store);
            }
            record.has_history = false;
            if self.session.phase != Phase::Creating {
                self.save();
            }
        }
        self.session.side = AgentSide::Open {
            acp,
            was_idle: false,
        };
        if let Some((turns, blobs)) = replay.map(Replay::finish) {
            self.session.keep(blobs);
            self.emit(&StateAction::ChatTurnsLoaded(ChatTurnsLoadedAction {
                turns,
                turns_next_cursor: None,
            }));
        }
    }

    /// Lets clients see the session.
    pub fn mark_ready(&mut self) {
        if self.session.phase != Phase::Ready {
            self.session.phase = Phase::Ready;
            self.emit(&StateAction::SessionReady(SessionReadyAction {}));
        }
    }

    /// Notes whether the session is idle, and returns whether it was so at the last check too.
    fn has_been_idle(&mut self) -> bool {
        let ServedSession {
            side: AgentSide::Open { acp, was_idle },
            record,
            chat,
            turn,
            ..
        } = self.session
        else {
            return false;
        };
        let can_reopen =
            !record.has_history || Opening::again(&acp.client, &acp.id, false).is_some();
        let is_watched = self.hub.is_watched(&record.id) || self.hub.is_watched(&chat.resource);
        let is_idle = can_reopen && !is_watched && turn.is_none();
        let has_been_idle = *was_idle && is_idle;
        *was_idle = is_idle;
        has_been_idle
    }
}
