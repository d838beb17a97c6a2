//! Sessions that an agent has kept and this host has not seen, such as those of another editor.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, Shared, join_all};
use serde_json::{Value, json};

use super::rpc::{self, Answer, Fault};
use super::session::{ServedSession, UNTITLED};
use super::{Core, now, resources};
use crate::base::failure::{Failure, Result};
use crate::base::task;
use crate::gate;
use crate::session::store::{Front, Record};
use crate::session::{Client, items};

/// An agent that has to be built first must not hold up the list. Its sessions are announced later.
const LIST_PATIENCE: Duration = Duration::from_secs(10);
const PAGE_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_LISTED: usize = 10_000;

/// Its outcome, and when it ended.
pub type Listing = Shared<BoxFuture<'static, (Result<()>, Instant)>>;

impl Core {
    pub(super) async fn list_sessions(self: Arc<Self>, params: Value) -> Answer {
        let start: usize = match params["cursor"].as_str().map(str::parse) {
            Some(Ok(start)) => start,
            Some(Err(_)) => return Err(Fault::new(rpc::INVALID_PARAMS, "`cursor` is not ours")),
            None => {
                self.refresh_agents().await;
                let listings = self
                    .agents_in_use()
                    .into_iter()
                    .map(|id| self.listing(&id, false));
                let _ = tokio::time::timeout(LIST_PATIENCE, join_all(listings)).await;
                0
            }
        };
        let state = self.state();
        let summaries = state.sessions.values().map(|session| &session.summary);
        let mut all: Vec<_> = summaries.filter(|summary| !summary.is_null()).collect();
        all.sort_by_key(|it| {
            std::cmp::Reverse((it["modifiedAt"].as_str(), it["resource"].as_str()))
        });
        let limit = params["limit"]
            .as_u64()
            .and_then(|limit| usize::try_from(limit).ok());
        let page: Vec<_> = all
            .iter()
            .skip(start)
            .take(limit.unwrap_or(usize::MAX).max(1))
            .collect();
        let mut answer = json!({ "items": page });
        if start + page.len() < all.len() {
            answer["nextCursor"] = (start + page.len()).to_string().into();
        }
        Ok(answer)
    }

    /// Asking every shipped row would build them all.
    fn agents_in_use(&self) -> Vec<String> {
        let agents = &self.state().agents;
        let is_used =
            |id: &&String| agents.rows.contains_key(*id) || agents.memories.contains_key(*id);
        agents.ready.keys().filter(is_used).cloned().collect()
    }

    /// Looks for `<provider>:/<the agent's id>`.
    pub(super) async fn find(self: &Arc<Self>, uri: &str) -> Answer<()> {
        let provider = uri.split_once(":/").map(|(provider, _)| provider);
        let is_served = |id: &&str| self.state().agents.ready.contains_key(*id);
        match provider.filter(is_served) {
            Some(provider) => Ok(self.listing(provider, true).await.0?),
            None => Ok(()),
        }
    }

    /// Joins the listing in flight. A find also makes do with one that has just ended.
    fn listing(self: &Arc<Self>, provider: &str, is_find: bool) -> Listing {
        let mut state = self.state();
        let agent = state.agents.ready.get(provider).filter(|_| is_find);
        let freshness = agent.map_or(Duration::ZERO, |agent| agent.find_fresh_ms.duration());
        if let Some(listing) = state.listings.get(provider)
            && listing
                .peek()
                .is_none_or(|(_, ended)| ended.elapsed() < freshness)
        {
            return listing.clone();
        }
        let core = self.clone();
        let id = provider.to_owned();
        let listing = async move {
            let outcome = task::caught(core.list(&id)).await.flatten();
            if let Err(failure) = &outcome {
                tracing::warn!("cannot list the sessions of {id}: {}", failure.report());
            }
            (outcome, Instant::now())
        };
        let listing = listing.boxed().shared();
        self.spawn(listing.clone().map(drop));
        state.listings.insert(provider.to_owned(), listing.clone());
        listing
    }

    async fn list(self: &Arc<Self>, provider: &str) -> Result<()> {
        let launcher = self.launcher(provider, None).await?;
        let idle = launcher.agent.listing_idle_ms.duration();
        // The machine ends with the connection, and not between two pages.
        let options = gate::Options {
            linger: idle + PAGE_TIMEOUT,
            ..gate::Options::default()
        };
        let client = self
            .pool
            .connect(launcher, options, &json!("listing"))
            .await?;
        if !client.can("/sessionCapabilities/list") {
            return Ok(());
        }
        let outcome = self.read_pages(&client).await;
        self.spawn(async move {
            tokio::time::sleep(idle).await;
            drop(client);
        });
        outcome
    }

    async fn read_pages(&self, client: &Client) -> Result<()> {
        let agent = &client.launcher.agent;
        let mut params = json!({});
        for _ in 0..agent.session_list_max_pages {
            let page =
                tokio::time::timeout(PAGE_TIMEOUT, client.request("session/list", params.clone()));
            let page = page
                .await
                .map_err(|_| Failure::new("it did not answer in 5 minutes"))??;
            let records = items(&page["sessions"]).filter_map(|it| self.record_of(&agent.id, it));
            self.add_listed(&agent.id, records.take(MAX_LISTED).collect());
            match page["nextCursor"].as_str() {
                Some(cursor) if params["cursor"] != cursor => params["cursor"] = cursor.into(),
                _ => break,
            }
        }
        Ok(())
    }

    /// `None` for a session outside the served folders.
    fn record_of(&self, provider: &str, listed: &Value) -> Option<Record> {
        let id = listed["sessionId"].as_str()?;
        let folder = self
            .session_folder(&resources::uri_of(listed["cwd"].as_str()?))
            .ok()?;
        let updated = listed["updatedAt"].as_str().map_or_else(now, str::to_owned);
        let escaped: String = url::form_urlencoded::byte_serialize(id.as_bytes()).collect();
        Some(Record {
            agent_session: Some(id.to_owned()),
            has_history: true,
            title: listed["title"].as_str().unwrap_or(UNTITLED).to_owned(),
            created_at: updated.clone(),
            modified_at: updated,
            ..Record::new(
                Front::Ahp,
                provider,
                format!("{provider}:/{escaped}"),
                vec![folder],
            )
        })
    }

    fn add_listed(&self, provider: &str, records: Vec<Record>) {
        let state = &mut *self.state();
        let own = state
            .sessions
            .values()
            .filter(|it| it.record.agent == provider);
        let mut known: HashSet<_> = own
            .filter_map(|it| it.record.agent_session.clone())
            .collect();
        let room = MAX_LISTED.saturating_sub(known.len());
        known.extend(
            state
                .agents
                .memories
                .get(provider)
                .into_iter()
                .flat_map(|it| it.disposed.clone()),
        );
        let is_new = |it: &Record| {
            it.agent_session
                .as_ref()
                .is_some_and(|id| !known.contains(id))
        };
        for record in records.into_iter().filter(is_new).take(room) {
            if !state.sessions.contains_key(&record.id) {
                let session = ServedSession::stored(record);
                state
                    .hub
                    .announce("root/sessionAdded", json!({ "summary": session.summary }));
                state.sessions.insert(session.record.id.clone(), session);
            }
        }
    }
}
