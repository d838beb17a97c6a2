//! What each request does.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Wire;
use super::error::{ErrorCode, WireError};
use super::session::WireSession;
use crate::base::{digest, secret};
use crate::machine::Mode;
use crate::session::store::{self, Front, Record, Transcript};

type WireResult<T = Value> = Result<T, WireError>;

/// How many sessions one process may open. Each holds a lock file open, and may hold a machine.
const MAX_SESSIONS: usize = 128;

/// Reads the parameter `name`.
fn field<T: DeserializeOwned>(params: &Value, name: &str) -> WireResult<T> {
    T::deserialize(&params[name]).map_err(|error| match params[name] {
        Value::Null => WireError::invalid(format!("`{name}` is missing")),
        _ => WireError::invalid(format!("`{name}`: {error}")),
    })
}

fn mode_in(params: &Value) -> WireResult<Mode> {
    let message = "`mode` must be restricted, dry-run, unrestricted or full-access";
    field(params, "mode").map_err(|_| WireError::new(ErrorCode::InvalidMode, message))
}

impl Wire {
    /// Returns a request's result, which is null for a prompt.
    pub(super) async fn answer(&mut self, method: &str, params: &Value) -> WireResult {
        match method {
            "initialize" => {
                self.is_initialized = true;
                Ok(json!({
                    "serverInfo": { "name": "acp-runner", "version": env!("CARGO_PKG_VERSION") },
                    "capabilities": { "sessions": true, "modelSwitching": true, "hooks": true },
                }))
            }
            _ if !self.is_initialized => {
                let message = "`initialize` must come first";
                Err(WireError::new(ErrorCode::NotInitialized, message))
            }
            "authenticate" => self.authenticate(params),
            _ if !self.is_authenticated => {
                let message = "`authenticate` must come first";
                Err(WireError::new(ErrorCode::AuthFailed, message))
            }
            "newSession" => self.create(params).await,
            "listSessions" => Ok(json!({ "sessions": self.list() })),
            "resumeSession" => self.resume(params).await,
            "forkSession" => self.fork(params).await,
            "loadSession" => self.load(params).await,
            "prompt"
            | "cancel"
            | "setSessionMode"
            | "unstable_setSessionModel"
            | "respondPermission" => self.answer_in_session(method, params).await,
            _ => Err(WireError::invalid(format!("there is no method `{method}`"))),
        }
    }

    /// Answers `newSession`.
    async fn create(&mut self, params: &Value) -> WireResult {
        let transcript = self.new_transcript(params)?;
        let record = self.add(transcript, None).await?.record;
        Ok(json!({ "sessionId": record.id, "model": record.model, "mode": record.mode }))
    }

    /// Answers `resumeSession`.
    async fn resume(&mut self, params: &Value) -> WireResult {
        let id = self.open(params, "sessionId")?;
        let session = self.sessions.get_mut(&id).expect("it was just opened");
        session.attach(&self.services, None).await?;
        let count = session.transcript().messages.len();
        self.latest = Some(id.clone());
        Ok(json!({ "sessionId": id, "restored": true, "messageCount": count }))
    }

    /// Answers `loadSession`, with a new session that has the messages of a file.
    async fn load(&mut self, params: &Value) -> WireResult {
        let path: PathBuf = field(params, "path")?;
        let messages = store::messages_in(&path)
            .map_err(|failure| WireError::new(ErrorCode::SessionNotFound, failure.report()))?;
        let mut transcript = self.new_transcript(params)?;
        transcript.messages = messages;
        let loaded = self.add(transcript, None).await?;
        Ok(json!({ "sessionId": loaded.record.id, "messageCount": loaded.messages.len() }))
    }

    fn authenticate(&mut self, params: &Value) -> WireResult {
        // Digests are compared, so that the timing gives nothing away.
        let given = digest::sha256(params["token"].as_str().unwrap_or_default().as_bytes());
        self.is_authenticated = self
            .token
            .as_ref()
            .is_none_or(|token| digest::sha256(token.expose().as_bytes()) == given);
        if !self.is_authenticated {
            return Err(WireError::new(
                ErrorCode::AuthFailed,
                "Invalid or expired token",
            ));
        }
        Ok(json!({
            "authenticated": true,
            "user": std::env::var("USER").unwrap_or_else(|_| "local".into()),
        }))
    }

    /// Answers a request about one session: the one whose question it answers, or the one it names.
    async fn answer_in_session(&mut self, method: &str, params: &Value) -> WireResult {
        let asker = self
            .sessions
            .iter()
            .find(|(_, session)| session.is_asking(&params["requestId"]));
        let id = match asker {
            Some((id, _)) => id.clone(),
            None => self.open(params, "sessionId")?,
        };
        let services = &self.services;
        let session = self.sessions.get_mut(&id).expect("it was just opened");
        match method {
            "prompt" => {
                let mentions: Option<Vec<PathBuf>> = field(params, "mentions")?;
                let mentions = mentions.unwrap_or_default();
                let message = field(params, "message")?;
                session.prompt(services, message, &mentions).await?;
                Ok(Value::Null)
            }
            "cancel" => Ok(json!({ "sessionId": id, "cancelled": session.cancel().await })),
            "setSessionMode" => {
                let mode = mode_in(params)?;
                session.set_mode(services, mode).await?;
                Ok(json!({ "sessionId": id, "mode": mode }))
            }
            "respondPermission" => {
                session.respond(&params["requestId"], field(params, "approved")?)?;
                Ok(json!({ "requestId": params["requestId"] }))
            }
            _ => {
                let model: String = field(params, "model")?;
                let previous = session.set_model(services, &model).await?;
                Ok(json!({ "previousModel": previous, "currentModel": model }))
            }
        }
    }

    /// Returns an empty transcript with the folder, mode and model that a request asks for.
    fn new_transcript(&self, params: &Value) -> WireResult<Transcript> {
        let usual = &self.services.settings.usual;
        let default_folder = usual.scope.default_folder()?;
        let named: Option<PathBuf> = field(params, "workingDirectory")?;
        let folder = default_folder.join(named.unwrap_or_default());
        let folders = usual
            .folders(Some(&folder), &[])
            .map_err(|failure| WireError::invalid(failure.report()))?;
        let mode = if params["mode"].is_null() {
            usual.options.mode
        } else {
            mode_in(params)?
        };
        Ok(self.empty_transcript(folders.cwd().into(), mode, field(params, "model")?))
    }

    fn empty_transcript(&self, folder: String, mode: Mode, model: Option<String>) -> Transcript {
        let agent = &self.services.settings.usual.agent.id;
        let id = format!("sess_{}", secret::random_hex::<8>());
        let record = Record {
            mode,
            model,
            ..Record::new(Front::Autohand, agent, id, vec![folder])
        };
        record.into()
    }

    /// Returns the agent's stored sessions, the newest first.
    fn list(&self) -> Vec<Value> {
        let store = &self.services.store;
        let describe = |Transcript { record, messages }| {
            json!({
                "id": record.id,
                "model": record.model,
                "mode": record.mode,
                "messageCount": messages.len(),
                "createdAt": record.created_at,
                "workingDirectory": record.working_directory,
                "path": store.path_of(&record.agent, &record.id),
            })
        };
        let mut listed: Vec<_> = store
            .list(&self.services.settings.usual.agent.id)
            .map(describe)
            .collect();
        listed.sort_by(|left, right| right["createdAt"].as_str().cmp(&left["createdAt"].as_str()));
        listed
    }

    /// Opens a new session, which is stored only once the agent has it.
    async fn add(&mut self, transcript: Transcript, forks: Option<&str>) -> WireResult<Transcript> {
        let mut session = self.lock_session(transcript)?;
        session.attach(&self.services, forks).await?;
        let transcript = session.transcript();
        self.latest = Some(transcript.record.id.clone());
        self.sessions.insert(transcript.record.id.clone(), session);
        Ok(transcript)
    }

    /// Takes a session for this process, if there is room for it and no other process has it.
    fn lock_session(&self, transcript: Transcript) -> WireResult<WireSession> {
        if self.sessions.len() >= MAX_SESSIONS {
            return Err(WireError::invalid(format!(
                "one process may open {MAX_SESSIONS} sessions at most"
            )));
        }
        WireSession::new(&self.services, transcript)
    }

    /// Returns the id of the session that a request means, which is read from the disk if need be.
    fn open(&mut self, params: &Value, name: &str) -> WireResult<String> {
        let id = field::<Option<String>>(params, name)?.or(self.latest.clone());
        let id = id.ok_or_else(|| {
            WireError::new(ErrorCode::SessionNotFound, format!("`{name}` is missing"))
        })?;
        if !self.sessions.contains_key(&id) {
            let agent = &self.services.settings.usual.agent.id;
            let Some(stored) = self.services.store.read(agent, &id)? else {
                let message = format!("Session {id} does not exist");
                return Err(WireError::new(ErrorCode::SessionNotFound, message));
            };
            self.sessions.insert(id.clone(), self.lock_session(stored)?);
        }
        Ok(id)
    }

    /// Answers `forkSession`, with a new session that has the first messages of another.
    async fn fork(&mut self, params: &Value) -> WireResult {
        let source = self.open(params, "sourceSessionId")?;
        self.sessions[&source].require_idle()?;
        let Transcript {
            record,
            mut messages,
        } = self.sessions[&source].transcript();
        let count = field::<Option<usize>>(params, "atMessage")?.unwrap_or(messages.len());
        if count > messages.len() {
            return Err(WireError::invalid(format!(
                "`atMessage` is past the session's {} messages",
                messages.len()
            )));
        }

        // ACP forks only a whole session.
        let forks = if count == messages.len() {
            record.agent_session
        } else {
            None
        };
        messages.truncate(count);
        let blank = self.empty_transcript(record.working_directory, record.mode, record.model);
        let forked = self
            .add(Transcript { messages, ..blank }, forks.as_deref())
            .await?;
        Ok(json!({ "sessionId": forked.record.id, "forkedFrom": source, "messageCount": count }))
    }
}
