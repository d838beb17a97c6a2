//! An OAuth sign-in in the vault, and the stand-ins that machines get for it.

use std::fs::File;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::record::OAuth;
use super::vault::{SecretName, Vault};
use crate::base::document::Version1;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::lock;
use crate::base::secret::{self, STAND_IN_PREFIX, Secret};

/// A token is refreshed this long before it expires, or halfway if it lives less than twice that.
const REFRESH_MARGIN: Duration = Duration::from_mins(5);
/// When a stand-in expires, in seconds since 1970. That is in 2100, so the agent never asks for a
/// refresh ahead of time.
const STAND_IN_EXPIRY: u64 = 4_102_444_800;
const STAND_IN_RANDOM_BYTES: usize = 16;

/// An agent's OAuth tokens, as the vault holds them.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    version: Version1,
    /// What machines hold in place of a token. It is the same for every machine, since those of
    /// trusted folders share the agent's file.
    pub stand_in: String,
    /// When the tokens came, since 1970.
    pub obtained: Duration,
    access_token: String,
    refresh_token: String,
    id_token: Option<String>,
    /// The agent's own file, without its secrets.
    file: Value,
}

fn now() -> Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}

impl Tokens {
    /// Takes the tokens out of the file that the agent's sign-in wrote. It returns `None` if that
    /// has none.
    pub fn take_from(mut file: Value, oauth: &OAuth) -> Option<Self> {
        let held = file.pointer_mut(&oauth.tokens)?;
        let mut take = |name| Some(held.get_mut(name)?.take().as_str()?.to_owned());
        let access_token = take("access_token")?;
        let refresh_token = take("refresh_token")?;
        let id_token = take("id_token");
        for pointer in &oauth.drop {
            if let Some(secret) = file.pointer_mut(pointer) {
                *secret = Value::Null;
            }
        }
        let stand_in = format!(
            "{STAND_IN_PREFIX}{}",
            secret::random_hex::<STAND_IN_RANDOM_BYTES>()
        );
        Some(Self {
            version: Version1,
            stand_in,
            obtained: now(),
            access_token,
            refresh_token,
            id_token,
            file,
        })
    }

    /// Waits for the lock that whoever replaces the stored tokens holds.
    pub async fn lock(home: &Home, agent: &str) -> Result<File> {
        lock::wait(&home.data.join("sign-ins").join(agent), "the sign-in").await
    }

    pub fn load(vault: &Vault, agent: &str) -> Result<Self> {
        let name = SecretName::of_sign_in(agent);
        serde_json::from_str(vault.get(&name)?.expose()).map_err(|_| {
            Failure::new(format!(
                "secret {name} is not a sign-in that this acp-runner can read"
            ))
            .with_hint(format!("run `acp-runner login {agent}`"))
        })
    }

    pub fn store(&self, vault: &Vault, agent: &str) -> Result<()> {
        let secret = Secret::new(json!(self).to_string());
        vault.set(&SecretName::of_sign_in(agent), &secret)?;
        Ok(())
    }

    pub fn access(&self) -> Secret {
        Secret::new(&self.access_token)
    }

    pub fn refresh(&self) -> Secret {
        Secret::new(&self.refresh_token)
    }

    /// Takes the answer to a refresh, which need not renew every token.
    pub fn take(&mut self, answer: &Value) {
        let given = |name: &str| answer[name].as_str().map(str::to_owned);
        self.access_token = given("access_token").unwrap_or_default();
        if let Some(token) = given("refresh_token") {
            self.refresh_token = token;
        }
        if let Some(token) = given("id_token") {
            self.id_token = Some(token);
        }
        // A clock that is set back must not make these look older than the last.
        self.obtained = now().max(self.obtained + Duration::from_millis(1));
    }

    /// Returns when the access token expires, since 1970. One that does not say serves until it is
    /// refused.
    fn expiry(&self) -> Option<Duration> {
        claims(&self.access_token)?["exp"]
            .as_u64()
            .map(Duration::from_secs)
    }

    /// Returns whether it is time to refresh the tokens.
    pub fn is_due(&self) -> bool {
        let Some(expiry) = self.expiry() else {
            return false;
        };
        let lifetime = expiry.saturating_sub(self.obtained);
        now() + REFRESH_MARGIN.min(lifetime / 2) >= expiry
    }

    pub fn has_expired(&self) -> bool {
        self.expiry().is_some_and(|expiry| now() >= expiry)
    }

    /// Returns a stand-in for each token, under OAuth's names. That for a JWT keeps its claims.
    ///
    /// The agent reads the account and the plan from a token's claims, and checks no signature.
    pub fn stand_ins(&self) -> Value {
        let like = |token: &str| {
            let Some(mut claims) = claims(token) else {
                return self.stand_in.clone();
            };
            claims["exp"] = STAND_IN_EXPIRY.into();
            let header = json!({ "alg": "none", "typ": "JWT" });
            let header = URL_SAFE_NO_PAD.encode(header.to_string());
            let claims = URL_SAFE_NO_PAD.encode(claims.to_string());
            format!("{header}.{claims}.{}", self.stand_in)
        };
        json!({
            "access_token": like(&self.access_token),
            "refresh_token": self.stand_in,
            "id_token": self.id_token.as_deref().map(like),
        })
    }

    /// Returns the agent's own file, with stand-ins where its tokens were.
    pub fn file_of_stand_ins(&self, oauth: &OAuth) -> Value {
        let mut file = self.file.clone();
        if let Some(Value::Object(held)) = file.pointer_mut(&oauth.tokens)
            && let Value::Object(stand_ins) = self.stand_ins()
        {
            held.extend(stand_ins);
        }
        file
    }
}

/// Returns the claims of a token, if it is a JWT.
fn claims(token: &str) -> Option<Value> {
    let encoded = token.split('.').nth(1)?.trim_end_matches('=');
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(encoded).ok()?)
        .ok()
        .filter(Value::is_object)
}
