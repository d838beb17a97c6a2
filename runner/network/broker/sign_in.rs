//! A sign-in that the host holds and refreshes. A refresh token works once, so runners take turns.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hyper::header::{HeaderName, USER_AGENT};
use hyper::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::base::failure::{Failure, with_causes};
use crate::base::home::Home;
use crate::base::host::Destination;
use crate::base::secret::Secret;
use crate::base::task::{self, lock};
use crate::base::{net, text};
use crate::config::record::OAuth;
use crate::config::sign_in::Tokens;
use crate::config::vault::Vault;
use crate::network::http::{self, Refusal};

const MAX_REQUEST: usize = 64 << 10;
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time between two rejections that count. Code in a machine can provoke a 401 at will,
/// and must not provoke a refresh with each.
const MIN_REJECTION_INTERVAL: Duration = Duration::from_secs(10);
/// The headers that say which program is calling. A refresh has those of the agent's request, as it
/// would if the agent made it.
static CALLER_HEADERS: [HeaderName; 2] = [USER_AGENT, HeaderName::from_static("originator")];

/// An agent's OAuth sign-in, of which a machine gets only stand-ins.
pub struct SignIn {
    agent: String,
    oauth: &'static OAuth,
    home: Home,
    vault: Vault,
    state: Mutex<HeldTokens>,
    /// Held for as long as a refresh is under way in this process.
    refreshing: tokio::sync::Mutex<()>,
}

/// The tokens that this process has, and what the vendor has said of them.
struct HeldTokens {
    tokens: Tokens,
    /// Whether the vendor has refused the access token before its time.
    is_rejected: bool,
    last_rejection: Option<Instant>,
}

enum AccessToken {
    Fresh(Secret),
    /// It has been refused, or is due for a refresh.
    Stale(Secret),
}

impl SignIn {
    pub fn new(
        agent: &str,
        oauth: &'static OAuth,
        home: &Home,
        vault: &Vault,
        tokens: Tokens,
    ) -> Self {
        let held = HeldTokens {
            tokens,
            is_rejected: false,
            last_rejection: None,
        };
        Self {
            agent: agent.to_owned(),
            oauth,
            home: home.clone(),
            vault: vault.clone(),
            state: Mutex::new(held),
            refreshing: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn stand_in(&self) -> String {
        lock(&self.state).tokens.stand_in.clone()
    }

    /// Returns the agent's file of tokens, as a machine gets it.
    pub fn file(&self) -> Value {
        lock(&self.state).tokens.file_of_stand_ins(self.oauth)
    }

    pub(super) fn token_host(&self) -> Option<Destination> {
        Destination::of_url(&self.oauth.token_url.0)
    }

    /// Returns whether a request is for the vendor's token address.
    pub(super) fn is_refresh(&self, dialled: Option<&Destination>, path: &str) -> bool {
        dialled == self.token_host().as_ref() && path == self.oauth.token_url.0.path()
    }

    /// Answers the agent's own refresh, which follows a 401, with the stand-ins again.
    pub(super) async fn answer_refresh(&self, body: Body) -> Result<Response, Refusal> {
        let body = axum::body::to_bytes(body, MAX_REQUEST)
            .await
            .unwrap_or_default();
        if !String::from_utf8_lossy(&body).contains(&self.stand_in()) {
            return Err(self.refusal("the host holds the sign-in, and a machine cannot replace it"));
        }
        Ok(axum::Json(lock(&self.state).tokens.stand_ins()).into_response())
    }

    /// Notes that the vendor has refused `token`, so that the next request refreshes it.
    pub(super) fn note_rejection(&self, token: &Secret) {
        let mut state = lock(&self.state);
        let is_too_soon = state
            .last_rejection
            .is_some_and(|last| last.elapsed() <= MIN_REJECTION_INTERVAL);
        if state.tokens.access() == *token && !is_too_soon {
            state.is_rejected = true;
            state.last_rejection = Some(Instant::now());
        }
    }

    /// Returns an access token that is not about to expire, for a request with these headers.
    pub(super) async fn token(self: &Arc<Self>, request: &HeaderMap) -> Result<Secret, Refusal> {
        if let AccessToken::Fresh(token) = self.access_token() {
            return Ok(token);
        }
        let headers = http::copy_headers(request, &CALLER_HEADERS);
        // To stop while the old token is being spent would lose the sign-in.
        let this = self.clone();
        let refreshed = task::spawn_to_finish(async move { this.refresh(headers).await }).await;
        refreshed.unwrap_or_else(|error| Err(Refusal::bad_gateway(error.to_string())))
    }

    fn access_token(&self) -> AccessToken {
        let state = lock(&self.state);
        let token = state.tokens.access();
        if state.is_rejected || state.tokens.is_due() {
            AccessToken::Stale(token)
        } else {
            AccessToken::Fresh(token)
        }
    }

    /// Returns a fresh access token: one that another task or runner has got, or else a new one.
    async fn refresh(&self, headers: HeaderMap) -> Result<Secret, Refusal> {
        let failed = |failure: Failure| match failure.hint() {
            Some(hint) => self.refusal(&format!("{failure} ({hint})")),
            None => self.refusal(&failure.to_string()),
        };
        let _in_this_process = self.refreshing.lock().await;
        let stale = match self.access_token() {
            AccessToken::Fresh(token) => return Ok(token),
            AccessToken::Stale(token) => token,
        };
        let _among_runners = Tokens::lock(&self.home, &self.agent)
            .await
            .map_err(failed)?;

        let mut tokens = self.newest_tokens().await.map_err(failed)?;
        if tokens.access() == stale || tokens.is_due() {
            match self.exchange(&tokens, headers).await {
                Ok(answer) => tokens.take(&answer),
                // It is refreshed ahead of time, so it outlasts a short outage.
                Err(_) if !tokens.has_expired() && !lock(&self.state).is_rejected => {
                    return Ok(tokens.access());
                }
                Err(refusal) => return Err(refusal),
            }
            self.store(tokens.clone()).await;
        }

        let mut state = lock(&self.state);
        state.tokens = tokens;
        state.is_rejected = false;
        Ok(state.tokens.access())
    }

    /// Returns the vault's tokens, which another runner may have renewed. Those that are held are
    /// newer only if the vault could not take them.
    async fn newest_tokens(&self) -> Result<Tokens, Failure> {
        let vault = self.vault.clone();
        let agent = self.agent.clone();
        let stored = task::blocking(move || Tokens::load(&vault, &agent)).await?;
        let held = lock(&self.state).tokens.clone();
        if stored.obtained >= held.obtained {
            Ok(stored)
        } else {
            Ok(held)
        }
    }

    /// Puts new tokens into the vault, or warns that it could not.
    async fn store(&self, tokens: Tokens) {
        let vault = self.vault.clone();
        let agent = self.agent.clone();
        if let Err(failure) = task::blocking(move || tokens.store(&vault, &agent)).await {
            let agent = &self.agent;
            tracing::warn!("{agent}'s sign-in will end with this runner: {failure}");
        }
    }

    /// Spends the refresh token, and returns the vendor's answer, which has an access token.
    async fn exchange(&self, tokens: &Tokens, headers: HeaderMap) -> Result<Value, Refusal> {
        let url = &self.oauth.token_url.0;
        let unreachable = |error: reqwest::Error| {
            let cause = with_causes(&error.without_url());
            Refusal::bad_gateway(format!("cannot refresh the sign-in at {url}: {cause}"))
        };
        // A redirect would carry the token to another server.
        let build = || {
            net::http_client()
                .redirect(reqwest::redirect::Policy::none())
                .build()
        };
        let request = json!({
            "client_id": self.oauth.client_id,
            "grant_type": "refresh_token",
            "refresh_token": tokens.refresh().expose(),
        });
        let client = task::blocking(build).await.map_err(unreachable)?;
        let post = client
            .post(url.clone())
            .headers(headers)
            .json(&request)
            .timeout(REFRESH_TIMEOUT);
        let reply = post.send().await.map_err(unreachable)?;

        if let StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED = reply.status() {
            let answer: Value = reply.json().await.unwrap_or_default();
            let error = &answer["error"];
            let code = error["code"].as_str().or(error.as_str());
            let code = text::one_line(code.unwrap_or("refused"));
            return Err(self.refusal(&format!("it has ended ({code})")));
        }
        let reply = reply.error_for_status().map_err(unreachable)?;
        let answer: Value = reply.json().await.map_err(unreachable)?;
        if !answer["access_token"].is_string() {
            let sentence = format!("{url} answered with no access token");
            return Err(Refusal::bad_gateway(sentence));
        }
        Ok(answer)
    }

    /// Returns a refusal that tells the person to sign in again.
    fn refusal(&self, cause: &str) -> Refusal {
        let agent = &self.agent;
        let sentence = format!("{agent}'s sign-in: {cause}; run `acp-runner login {agent}`");
        Refusal::new(StatusCode::UNAUTHORIZED, "sign-in", sentence)
    }
}
