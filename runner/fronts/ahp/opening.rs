//! A session's beginning and end, and the machine that it has in between only while it needs one.

use std::sync::Arc;
use std::time::Duration;

use ahp_types::actions::{ChatTurnsLoadedAction, SessionReadyAction, StateAction};
use ahp_types::commands::CreateSessionParams;
use serde_json::{Value, json};

use super::rpc::{self, Answer, Fault};
use super::session::{AgentSide, Handle, Live, Phase, ServedSession, UNTITLED};
use super::translate::{Replay, content};
use super::{Core, now};
use crate::base::failure::{Failure, Result};
use crate::base::{secret, task};
use crate::gate;
use crate::session::store::{Front, Record};
use crate::session::{Client, Listener, Opening, Session as AgentSession};

/// Those that have a machine or are getting one. Stored sessions do not count.
const MAX_OPEN_SESSIONS: usize = 256;
const MAX_URI: usize = 2048;
/// A session that nobody watches gives up its machine after one or two of these.
const IDLE_PERIOD: Duration = Duration::from_mins(1);

impl Core {
    /// Adds a session that no client can see until [`Handle::open_new`] is done.
    pub(super) fn create(
        self: &Arc<Self>,
        client: &str,
        params: &CreateSessionParams,
    ) -> Answer<Handle> {
        let uri = &params.channel;
        if uri.len() > MAX_URI || !uri.contains(":/") || uri.contains("://") {
            let words = "a session's address looks like `ahp-session:/<id>`";
            return Err(Fault::new(rpc::INVALID_PARAMS, words));
        }
        let mut folders = Vec::new();
        for folder in params.working_directories.iter().flatten() {
            folders.push(self.session_folder(folder)?);
        }
        if folders.is_empty() {
            folders.push(self.folders[0].spelled.clone());
        }
        if params
            .active_client
            .as_ref()
            .is_some_and(|active| active.client_id != client)
        {
            return Err(Fault::new(
                rpc::INVALID_PARAMS,
                "`activeClient` names another client",
            ));
        }

        let mut state = self.state();
        let provider = state
            .agents
            .named(params.provider.as_deref())?
            .id
            .to_string();
        if state.sessions.contains_key(uri) {
            return Err(Fault::new(
                rpc::SESSION_ALREADY_EXISTS,
                format!("{uri} exists already"),
            ));
        }
        let open = state
            .sessions
            .values()
            .filter(|it| it.acp().is_some() || it.phase == Phase::Creating);
        if open.count() >= MAX_OPEN_SESSIONS {
            let words =
                format!("this host has {MAX_OPEN_SESSIONS} open sessions, which is its most");
            return Err(Fault::new(rpc::INVALID_REQUEST, words));
        }
        let mut session = ServedSession::new(Record {
            title: UNTITLED.to_owned(),
            created_at: now(),
            modified_at: now(),
            config: params.config.clone().unwrap_or_default(),
            ..Record::new(Front::Ahp, &provider, uri.clone(), folders)
        });
        session
            .state
            .active_clients
            .extend(params.active_client.clone());
        session.tools.follow(&session.state.active_clients);
        let handle = Handle {
            core: self.clone(),
            uri: uri.clone(),
            locks: session.locks.clone(),
        };
        state.sessions.insert(uri.clone(), session);
        Ok(handle)
    }

    pub(super) fn dispose(self: &Arc<Self>, params: &Value) -> Answer {
        let uri = rpc::text(params, "channel")?;
        self.session(uri)
            .ok_or_else(|| Fault::no_session(uri))?
            .dispose();
        Ok(Value::Null)
    }

    pub(super) async fn release_idle_sessions(self: Arc<Self>) {
        loop {
            tokio::time::sleep(IDLE_PERIOD).await;
            for handle in self.sessions_where(|session| session.acp().is_some()) {
                if handle.with(|live| live.has_been_idle()) == Some(true) {
                    self.spawn(async move {
                        let _setup = handle.locks.setup.lock().await;
                        handle.release_unless_busy().await;
                    });
                }
            }
        }
    }
}

impl Handle {
    /// Takes the setup lock at once, so that a read or a turn sent without waiting comes after.
    pub fn open_new(self) -> impl Future<Output = Answer<()>> {
        let setup = self.locks.setup.clone().try_lock_owned();
        async move {
            let open = async { self.sync_config(&*self.attach().await?, None).await };
            let opened = task::caught(open).await.flatten();
            if opened.is_err() {
                self.dispose();
            }
            self.with(|live| live.reveal());
            drop(setup);
            Ok(opened?)
        }
    }

    /// Makes the state whole, and keeps no machine for a client that may only be looking.
    pub async fn read(&self) -> Answer<()> {
        let _setup = self.locks.setup.lock().await;
        if self.with(|live| live.session.phase) == Some(Phase::Stored) {
            self.attach().await?;
            self.with(|live| live.reveal());
            self.release_unless_busy().await;
        }
        Ok(())
    }

    /// The agent's side, opened if it is not. The caller holds the setup lock.
    pub async fn attach(&self) -> Result<Arc<AgentSession>> {
        let gone = || Failure::new("the session was disposed of");
        let known = self.with(|live| {
            (
                live.session.acp().cloned(),
                live.session.record.clone(),
                live.session.phase == Phase::Ready,
            )
        });
        let (acp, record, is_read) = known.ok_or_else(gone)?;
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

        let earlier = record
            .agent_session
            .as_deref()
            .filter(|_| record.has_history);
        let way_back = earlier.and_then(|id| Opening::again(&client, id, !is_read));
        let mut forgotten = earlier.map(|_| "it cannot load a session".to_owned());
        if let Some(how) = way_back {
            match self.open(&client, how, &record).await {
                // The person can see the earlier turns, and is better served by a fresh start.
                Err(failure) if is_read => forgotten = Some(failure.to_string()),
                opened => return opened,
            }
        }
        let acp = self.open(&client, Opening::New, &record).await?;
        if let Some(reason) = forgotten {
            let words = format!(
                "{} does not remember the earlier turns: {reason}",
                record.agent
            );
            self.with(|live| live.note(&words));
        }
        Ok(acp)
    }

    async fn open(
        &self,
        client: &Arc<Client>,
        how: Opening<'_>,
        record: &Record,
    ) -> Result<Arc<AgentSession>> {
        let gone = || Failure::new("the session was disposed of");
        let tools = self.with(|live| {
            let replay = (matches!(how, Opening::Load(_)) && live.session.phase != Phase::Ready)
                .then(|| {
                    let prefix = format!("replay-{}", secret::random_hex::<4>());
                    Box::new(Replay::new(record.turn_ids.clone(), prefix))
                });
            live.session.side = AgentSide::Opening {
                early_controls: Vec::new(),
                replay,
            };
            live.offer_tools(&client.launcher)
        });
        let handle = self.clone();
        let listener: Listener = Arc::new(move |heard| {
            content::prepare(&heard.event);
            handle.with(|live| live.hear(heard));
            Box::pin(async {})
        });

        let folders = record.folders();
        let servers = [tools.ok_or_else(gone)?];
        let opened = AgentSession::open(client, how, &folders, &servers, listener).await;
        let adopted = self.with(|live| {
            let side = std::mem::replace(&mut live.session.side, AgentSide::Closed);
            let AgentSide::Opening {
                early_controls,
                replay,
            } = side
            else {
                return Err(gone());
            };
            let (acp, mut controls) = opened?;
            let acp = Arc::new(acp);
            let is_new = matches!(how, Opening::New);
            // Those of a replay are older than the answer.
            for update in early_controls.into_iter().filter(|_| is_new) {
                controls.learn(update);
            }
            live.adopt(acp.clone(), is_new, replay.map(|replay| *replay));
            live.learn_controls(controls)?;
            Ok(acp)
        });
        adopted.ok_or_else(gone)?
    }

    /// The caller holds the setup lock.
    async fn release_unless_busy(&self) {
        let acp = self.with(|live| {
            live.session
                .turn
                .is_none()
                .then(|| live.session.release())?
        });
        if let Some(acp) = acp.flatten() {
            acp.close().await;
        }
    }

    /// The agent keeps its own history of the session.
    pub fn dispose(&self) {
        if self.with(|live| live.abandon_turn()).is_none() {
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
        if let Some(id) = record.agent_session.filter(|_| phase != Phase::Creating) {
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

impl Live<'_> {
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
    pub fn reveal(&mut self) {
        if std::mem::replace(&mut self.session.phase, Phase::Ready) != Phase::Ready {
            self.emit(&StateAction::SessionReady(SessionReadyAction {}));
        }
    }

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
        let can_return =
            !record.has_history || Opening::again(&acp.client, &acp.id, false).is_some();
        let is_watched = self.hub.is_watched(&record.id) || self.hub.is_watched(&chat.resource);
        let is_idle = can_return && !is_watched && turn.is_none();
        std::mem::replace(was_idle, is_idle) && is_idle
    }
}
