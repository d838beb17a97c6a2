//! A sign-in that the host holds and refreshes. A refresh token works once, so runners take turns.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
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
use crate::network::http::Refusal;

const MAX_REQUEST: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);
/// Code in a machine can provoke a 401 at will, and must not provoke a refresh with each.
const LEAST_GAP: Duration = Duration::from_secs(10);
/// The headers that say which program is calling. A refresh has those of the agent's request, as it
/// would if the agent made it.
const INTRODUCTIONS: [&str; 2] = ["user-agent", "originator"];

pub struct SignIn {
    agent: String,
    oauth: &'static OAuth,
    home: Home,
    vault: Vault,
    state: Mutex<State>,
    /// Held for as long as a refresh is under way in this process.
    refreshing: tokio::sync::Mutex<()>,
}

struct State {
    tokens: Tokens,
    /// Whether the vendor has refused the access token before its time.
    is_rejected: bool,
    last_rejection: Option<Instant>,
}

impl SignIn {
    pub fn new(
        agent: &str,
        oauth: &'static OAuth,
        home: &Home,
        vault: &Vault,
        tokens: Tokens,
    ) -> Self {
        Self {
            agent: agent.to_owned(),
            oauth,
            home: home.clone(),
            vault: vault.clone(),
            state: State {
                tokens,
                is_rejected: false,
                last_rejection: None,
            }
            .into(),
            refreshing: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn stand_in(&self) -> String {
        lock(&self.state).tokens.stand_in.clone()
    }

    /// The agent's file of tokens, as a machine gets it.
    pub fn file(&self) -> Value {
        lock(&self.state).tokens.file_of_stand_ins(self.oauth)
    }

    pub(super) fn token_host(&self) -> Option<Destination> {
        Destination::of_url(&self.oauth.token_url.0)
    }

    pub(super) fn is_refresh(&self, dialled: Option<&Destination>, path: &str) -> bool {
        dialled == self.token_host().as_ref() && path == self.oauth.token_url.0.path()
    }

    /// The agent refreshes after a 401, and gets stand-ins again.
    pub(super) async fn answer_refresh(&self, body: Body) -> Result<Response, Refusal> {
        let body = axum::body::to_bytes(body, MAX_REQUEST)
            .await
            .unwrap_or_default();
        if !String::from_utf8_lossy(&body).contains(&self.stand_in()) {
            return Err(self.refusal("the host holds the sign-in, and a machine cannot replace it"));
        }
        Ok(axum::Json(lock(&self.state).tokens.stand_ins()).into_response())
    }

    pub(super) fn was_rejected(&self, token: &Secret) {
        let mut state = lock(&self.state);
        if state.tokens.access() == *token
            && state
                .last_rejection
                .is_none_or(|last| last.elapsed() > LEAST_GAP)
        {
            (state.is_rejected, state.last_rejection) = (true, Some(Instant::now()));
        }
    }

    /// An access token that is not about to expire, for a request with these headers.
    pub(super) async fn token(self: &Arc<Self>, request: &HeaderMap) -> Result<Secret, Refusal> {
        if let Ok(token) = self.held() {
            return Ok(token);
        }
        let introductions = request
            .iter()
            .filter(|(name, _)| INTRODUCTIONS.contains(&name.as_str()));
        let headers = introductions
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        // To stop while the old token is being spent would lose the sign-in.
        let this = self.clone();
        let refreshed = task::spawn_to_finish(async move { this.refresh(headers).await }).await;
        refreshed.unwrap_or_else(|error| Err(Refusal::bad_gateway(error.to_string())))
    }

    /// The token, as an error if it is due for a refresh.
    fn held(&self) -> Result<Secret, Secret> {
        let state = lock(&self.state);
        let token = state.tokens.access();
        if state.is_rejected || state.tokens.is_due() {
            Err(token)
        } else {
            Ok(token)
        }
    }

    async fn refresh(&self, headers: HeaderMap) -> Result<Secret, Refusal> {
        let failed = |failure: Failure| self.refusal(&failure.to_string());
        let _here = self.refreshing.lock().await;
        let stale = match self.held() {
            Ok(token) => return Ok(token),
            Err(stale) => stale,
        };
        let _everywhere = Tokens::lock(&self.home, &self.agent)
            .await
            .map_err(failed)?;
        let vault = self.vault.clone();
        let agent = self.agent.clone();
        let stored = task::blocking(move || Tokens::load(&vault, &agent))
            .await
            .map_err(failed)?;
        let held = lock(&self.state).tokens.clone();
        // Another runner's are newer, unless the vault could not take those that are held.
        let mut tokens = if stored.obtained >= held.obtained {
            stored
        } else {
            held
        };
        if tokens.access() == stale || tokens.is_due() {
            match self.exchange(&tokens, headers).await {
                Ok(answer) => tokens.take(&answer),
                // It is refreshed ahead of time, so it outlasts a short outage.
                Err(_) if !tokens.has_expired() && !lock(&self.state).is_rejected => {
                    return Ok(tokens.access());
                }
                Err(refusal) => return Err(refusal),
            }
            let vault = self.vault.clone();
            let agent = self.agent.clone();
            let new = tokens.clone();
            if let Err(failure) = task::blocking(move || new.store(&vault, &agent)).await {
                tracing::warn!(
                    "{}'s sign-in will end with this runner: {failure}",
                    self.agent
                );
            }
        }
        let mut state = lock(&self.state);
        (state.tokens, state.is_rejected) = (tokens, false);
        Ok(state.tokens.access())
    }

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
            .timeout(TIMEOUT);
        let reply = post.send().await.map_err(unreachable)?;
        if !matches!(
            reply.status(),
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED
        ) {
            let answer: Value = reply
                .error_for_status()
                .map_err(unreachable)?
                .json()
                .await
                .map_err(unreachable)?;
            let lacking = || Refusal::bad_gateway(format!("{url} answered with no access token"));
            return Some(answer)
                .filter(|it| it["access_token"].is_string())
                .ok_or_else(lacking);
        }
        let answer: Value = reply.json().await.unwrap_or_default();
        let code = answer["error"]["code"]
            .as_str()
            .or(answer["error"].as_str());
        Err(self.refusal(&format!(
            "it has ended ({})",
            text::one_line(code.unwrap_or("refused"))
        )))
    }

    fn refusal(&self, cause: &str) -> Refusal {
        let agent = &self.agent;
        let sentence = format!("{agent}'s sign-in: {cause}; run `acp-runner login {agent}`");
        Refusal::new(StatusCode::UNAUTHORIZED, "sign-in", sentence)
    }
}
