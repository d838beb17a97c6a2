//! A session's beginning and end, and the machine that it has in between only while it needs one.

use std::sync::Arc;
use std::time::Duration;

use ahp_types::commands::CreateSessionParams;
use serde_json::{Value, json};

use super::rpc::{self, Answer, Fault};
use super::session::{Handle, Live, Session, UNTITLED};
use super::store::SessionRecord;
use super::translate::Replay;
use super::{Core, now};
use crate::base::failure::{Failure, Result};
use crate::base::secret;
use crate::gate;
use crate::session::{Connection, Listener, Opening};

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
        if params.active_client.as_ref().is_some_and(|active| active.client_id != client) {
            return Err(Fault::new(rpc::INVALID_PARAMS, "`activeClient` names another client"));
        }

        let mut state = self.state();
        let provider = state.agents.named(params.provider.as_deref())?.id.to_string();
        if state.sessions.contains_key(uri) {
            return Err(Fault::new(rpc::SESSION_ALREADY_EXISTS, format!("{uri} exists already")));
        }
        let open = state.sessions.values().filter(|it| it.link.is_some() || it.summary.is_null());
        if open.count() >= MAX_OPEN_SESSIONS {
            let words =
                format!("this host has {MAX_OPEN_SESSIONS} open sessions, which is its most");
            return Err(Fault::new(rpc::INVALID_REQUEST, words));
        }
        let mut session = Session::new(SessionRecord {
            resource: uri.clone(),
            provider,
            folders,
            title: UNTITLED.to_owned(),
            created_at: now(),
            modified_at: now(),
            config: params.config.clone().unwrap_or_default(),
            ..SessionRecord::default()
        });
        session.state.active_clients.extend(params.active_client.clone());
        session.tools.follow(&session.state.active_clients);
        let handle = Handle { core: self.clone(), uri: uri.clone(), locks: session.locks.clone() };
        state.sessions.insert(uri.clone(), session);
        Ok(handle)
    }

    pub(super) fn dispose(self: &Arc<Self>, params: &Value) -> Answer {
        let uri = rpc::text(params, "channel")?;
        self.session(uri).ok_or_else(|| Fault::no_session(uri))?.dispose();
        Ok(Value::Null)
    }

    pub(super) async fn release_idle_sessions(self: Arc<Self>) {
        loop {
            tokio::time::sleep(IDLE_PERIOD).await;
            for handle in self.sessions_where(|session| session.link.is_some()) {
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
            let opened = match self.attach().await {
                Ok(link) => self.sync_config(&link, None).await,
                Err(failure) => Err(failure),
            };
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
        if self.with(|live| live.session.is_read) == Some(false) {
            self.attach().await?;
            self.with(|live| live.reveal());
            self.release_unless_busy().await;
        }
        Ok(())
    }

    /// The agent's side, opened if it is not. The caller holds the setup lock.
    pub async fn attach(&self) -> Result<Arc<crate::session::Session>> {
        let gone = || Failure::new("the session was disposed of");
        let known = self.with(|live| {
            (live.session.link.clone(), live.session.record.clone(), live.session.is_read)
        });
        let (link, record, is_read) = known.ok_or_else(gone)?;
        if let Some(link) = link {
            return Ok(link);
        }
        let launcher = self.core.launcher(&record.provider, Some(&record.folders[0])).await?;
        let (options, purpose) = (gate::Options::default(), json!(record.folders));
        let connection = self.core.pool.connect(launcher, options, &purpose).await?;

        let earlier = record.agent_session.as_deref().filter(|_| record.has_history);
        let way_back = match earlier {
            Some(id) if !is_read && connection.can("/loadSession") => Some(Opening::Load(id)),
            Some(id) => connection.reopening(id),
            None => None,
        };
        let mut forgotten = earlier.map(|_| "it cannot load a session".to_owned());
        if let Some(how) = way_back {
            match self.open(&connection, &how, &record).await {
                // The person can see the earlier turns, and is better served by a fresh start.
                Err(failure) if is_read => forgotten = Some(failure.to_string()),
                opened => return opened,
            }
        }
        let link = self.open(&connection, &Opening::New, &record).await?;
        if let Some(reason) = forgotten {
            let words =
                format!("{} does not remember the earlier turns: {reason}", record.provider);
            self.with(|live| live.note(&words));
        }
        Ok(link)
    }

    async fn open(
        &self,
        connection: &Arc<Connection>,
        how: &Opening<'_>,
        record: &SessionRecord,
    ) -> Result<Arc<crate::session::Session>> {
        let gone = || Failure::new("the session was disposed of");
        let tools = self.with(|live| {
            if matches!(how, Opening::Load(_)) && !live.session.is_read {
                let blank = Session::new(record.clone()).chat;
                let prefix = format!("replay-{}", secret::random_hex::<4>());
                live.session.replay = Some(Replay::new(blank, record.turn_ids.clone(), prefix));
            }
            live.offer_tools(&connection.launcher)
        });
        let mut params =
            json!({ "cwd": record.folders[0], "mcpServers": [tools.ok_or_else(gone)?] });
        if record.folders.len() > 1 {
            params["additionalDirectories"] = record.folders[1..].into();
        }
        let handle = self.clone();
        let listener: Listener = Arc::new(move |incoming| {
            handle.with(|live| live.hear(incoming));
            Box::pin(async {})
        });

        let opened = connection.open(how, params, listener).await;
        let adopted = self.with(|live| {
            let replay = live.session.replay.take();
            let (link, answer) = opened?;
            let link = Arc::new(link);
            live.adopt(link.clone(), matches!(how, Opening::New), replay);
            live.learn_controls(&answer, matches!(how, Opening::New))?;
            Ok(link)
        });
        adopted.ok_or_else(gone)?
    }

    /// The caller holds the setup lock.
    async fn release_unless_busy(&self) {
        let link = self.with(|live| {
            let is_busy = live.session.turn.is_some();
            live.session.link.take_if(|_| !is_busy)
        });
        if let Some(link) = link.flatten() {
            link.close().await;
        }
    }

    /// The agent keeps its own history of the session.
    pub fn dispose(&self) {
        if self.with(|live| live.abandon_turn()).is_none() {
            return;
        }
        let mut state = self.core.state();
        let Some(Session { record, chat, link, summary, .. }) = state.sessions.remove(&self.uri)
        else {
            return;
        };
        self.core.store.remove_session(&self.uri);
        if let Some(id) = record.agent_session.filter(|_| !summary.is_null()) {
            state.agents.hide(&record.provider, id, &self.core.store);
        }
        state.hub.end_channel(&self.uri);
        state.hub.end_channel(&chat.resource);
        if !summary.is_null() {
            state.hub.announce("root/sessionRemoved", json!({ "session": self.uri }));
        }
        if let Some(link) = link {
            self.core.spawn(link.close());
        }
    }
}

impl Live<'_> {
    fn adopt(&mut self, link: Arc<crate::session::Session>, is_new: bool, replay: Option<Replay>) {
        let record = &mut self.session.record;
        if is_new {
            if let Some(replaced) = record.agent_session.replace(link.id.clone()) {
                self.agents.hide(&record.provider, replaced, &self.handle.core.store);
            }
            record.has_history = false;
            if !self.session.summary.is_null() {
                self.save();
            }
        }
        self.session.link = Some(link);
        if let Some((turns, blobs)) = replay.map(Replay::finish) {
            self.session.keep(blobs);
            self.emit(&json!({ "type": "chat/turnsLoaded", "turns": turns }));
        }
    }

    /// Lets clients see the session.
    pub fn reveal(&mut self) {
        if !std::mem::replace(&mut self.session.is_read, true) {
            self.emit(&json!({ "type": "session/ready" }));
        }
    }

    fn has_been_idle(&mut self) -> bool {
        let Session { link, record, chat, turn, .. } = &*self.session;
        let can_return = !record.has_history
            || link.as_ref().is_some_and(|link| link.connection.reopening(&link.id).is_some());
        let is_watched =
            self.hub.is_watched(&record.resource) || self.hub.is_watched(&chat.resource);
        let is_idle = can_return && !is_watched && turn.is_none();
        std::mem::replace(&mut self.session.was_idle, is_idle) && is_idle
    }
}
