//! Sessions that an agent has kept and this host has not seen, such as those of another editor.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, Shared, join_all};
use serde_json::{Value, json};

use super::rpc::{self, RpcError, RpcResult};
use super::session::{ServedSession, UNTITLED};
use super::{Core, now, resources};
use crate::base::failure::{Failure, Result};
use crate::base::task;
use crate::gate;
use crate::session::store::{Front, Record};
use crate::session::{Client, items};

/// How long `listSessions` waits for the agents. An agent that has to be built first must not hold
/// up the list. Its sessions are announced later.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const PAGE_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_LISTED: usize = 10_000;

/// A request for an agent's sessions, which gives its outcome and the time when it ended.
pub type Listing = Shared<BoxFuture<'static, (Result<()>, Instant)>>;

impl Core {
    /// Answers `listSessions` with a page of summaries, the latest first.
    pub(super) async fn list_sessions(self: Arc<Self>, params: Value) -> RpcResult {
        let start: usize = match params["cursor"].as_str().map(str::parse) {
            Some(Ok(start)) => start,
            Some(Err(_)) => return Err(RpcError::new(rpc::INVALID_PARAMS, "`cursor` is not ours")),
            None => {
                self.refresh_agents().await;
                let listings = self
                    .agents_in_use()
                    .into_iter()
                    .map(|id| self.listing(&id, false));
                let _ = tokio::time::timeout(LIST_TIMEOUT, join_all(listings)).await;
                0
            }
        };
        let state = self.state();
        let summaries = state.sessions.values().map(|session| &session.summary);
        let mut all: Vec<_> = summaries.filter(|summary| !summary.is_null()).collect();
        all.sort_by_key(|summary| {
            Reverse((summary["modifiedAt"].as_str(), summary["resource"].as_str()))
        });

        let limit = params["limit"]
            .as_u64()
            .and_then(|limit| usize::try_from(limit).ok());
        let page_size = limit.unwrap_or(usize::MAX).max(1);
        let page: Vec<_> = all.iter().skip(start).take(page_size).collect();
        let end = start + page.len();
        let mut answer = json!({ "items": page });
        if end < all.len() {
            answer["nextCursor"] = end.to_string().into();
        }
        Ok(answer)
    }

    /// Returns the agents that have a record or a profile. Asking every shipped row would build
    /// them all.
    fn agents_in_use(&self) -> Vec<String> {
        let agents = &self.state().agents;
        let is_used =
            |id: &&String| agents.rows.contains_key(*id) || agents.profiles.contains_key(*id);
        agents.ready.keys().filter(is_used).cloned().collect()
    }

    /// Lists an agent's sessions, if `uri` has the form `<provider>:/<the agent's id>`.
    pub(super) async fn find(self: &Arc<Self>, uri: &str) -> RpcResult<()> {
        let Some((provider, _)) = uri.split_once(":/") else {
            return Ok(());
        };
        let is_served = self.state().agents.ready.contains_key(provider);
        if is_served {
            let (outcome, _) = self.listing(provider, true).await;
            outcome?;
        }
        Ok(())
    }

    /// Starts a listing, or joins the one in flight. A find also takes one that has just ended.
    fn listing(self: &Arc<Self>, provider: &str, is_find: bool) -> Listing {
        let mut state = self.state();
        let freshness = match state.agents.ready.get(provider) {
            Some(agent) if is_find => agent.find_fresh_ms.duration(),
            _ => Duration::ZERO,
        };
        if let Some(listing) = state.listings.get(provider) {
            let is_usable = listing
                .peek()
                .is_none_or(|(_, ended)| ended.elapsed() < freshness);
            if is_usable {
                return listing.clone();
            }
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

    /// Starts a machine of the agent's, and adds the sessions that it lists.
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
            let request = client.request("session/list", params.clone());
            let Ok(page) = tokio::time::timeout(PAGE_TIMEOUT, request).await else {
                let minutes = PAGE_TIMEOUT.as_secs() / 60;
                return Err(Failure::new(format!(
                    "it did not answer in {minutes} minutes"
                )));
            };
            let page = page?;
            let records =
                items(&page["sessions"]).filter_map(|listed| self.record_of(&agent.id, listed));
            self.add_listed(&agent.id, records.take(MAX_LISTED).collect());
            match page["nextCursor"].as_str() {
                Some(cursor) if params["cursor"] != cursor => params["cursor"] = cursor.into(),
                _ => break,
            }
        }
        Ok(())
    }

    /// Returns the record for a listed session, unless that is outside the served folders.
    fn record_of(&self, provider: &str, listed: &Value) -> Option<Record> {
        let id = listed["sessionId"].as_str()?;
        let folder_uri = resources::uri_of(listed["cwd"].as_str()?);
        let folder = self.session_folder(&folder_uri).ok()?;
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

    /// Adds and announces the sessions that are neither known nor disposed of.
    fn add_listed(&self, provider: &str, records: Vec<Record>) {
        let state = &mut *self.state();
        let own = state
            .sessions
            .values()
            .filter(|session| session.record.agent == provider);
        let mut known: HashSet<_> = own
            .filter_map(|session| session.record.agent_session.clone())
            .collect();
        let room = MAX_LISTED.saturating_sub(known.len());
        if let Some(profile) = state.agents.profiles.get(provider) {
            known.extend(profile.disposed.iter().cloned());
        }

        let is_new = |record: &Record| {
            let id = record.agent_session.as_ref();
            id.is_some_and(|id| !known.contains(id))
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
