//! What each request does.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Wire;
use super::fault::{Code, Fault};
use super::session::WireSession;
use crate::base::{digest, secret};
use crate::machine::Mode;
use crate::session::store::{self, Front, Record, Transcript};

type Answer<T = Value> = Result<T, Fault>;

/// Each holds a lock file open, and may hold a machine.
const MAX_SESSIONS: usize = 128;

fn field<T: DeserializeOwned>(params: &Value, name: &str) -> Answer<T> {
    T::deserialize(&params[name]).map_err(|error| match params[name] {
        Value::Null => Fault::invalid(format!("`{name}` is missing")),
        _ => Fault::invalid(format!("`{name}`: {error}")),
    })
}

fn mode_in(params: &Value) -> Answer<Mode> {
    let words = "`mode` must be restricted, dry-run, unrestricted or full-access";
    field(params, "mode").map_err(|_| Fault::new(Code::InvalidMode, words))
}

impl Wire {
    pub(super) async fn answer(&mut self, method: &str, params: &Value) -> Answer {
        match method {
            "initialize" => {
                self.is_initialized = true;
                Ok(json!({
                    "serverInfo": { "name": "acp-runner", "version": env!("CARGO_PKG_VERSION") },
                    "capabilities": { "sessions": true, "modelSwitching": true, "hooks": true },
                }))
            }
            _ if !self.is_initialized => Err(Fault::new(
                Code::NotInitialized,
                "`initialize` must come first",
            )),
            "authenticate" => self.authenticate(params),
            _ if !self.is_authenticated => Err(Fault::new(
                Code::AuthFailed,
                "`authenticate` must come first",
            )),
            "newSession" => {
                let about = self.add(self.blank(params)?, None).await?.record;
                Ok(json!({ "sessionId": about.id, "model": about.model, "mode": about.mode }))
            }
            "listSessions" => Ok(json!({ "sessions": self.list() })),
            "resumeSession" => {
                let id = self.open(params, "sessionId")?;
                let session = self.sessions.get_mut(&id).expect("it was just opened");
                session.attach(&self.common, None).await?;
                let count = session.transcript().messages.len();
                self.latest = Some(id.clone());
                Ok(json!({ "sessionId": id, "restored": true, "messageCount": count }))
            }
            "forkSession" => self.fork(params).await,
            "loadSession" => {
                let messages = store::messages_in(&field::<PathBuf>(params, "path")?);
                let messages = messages
                    .map_err(|failure| Fault::new(Code::SessionNotFound, failure.report()))?;
                let loaded = self
                    .add(
                        Transcript {
                            messages,
                            ..self.blank(params)?
                        },
                        None,
                    )
                    .await?;
                Ok(json!({ "sessionId": loaded.record.id, "messageCount": loaded.messages.len() }))
            }
            "prompt"
            | "cancel"
            | "setSessionMode"
            | "unstable_setSessionModel"
            | "respondPermission" => self.in_session(method, params).await,
            _ => Err(Fault::invalid(format!("there is no method `{method}`"))),
        }
    }

    fn authenticate(&mut self, params: &Value) -> Answer {
        // Digests are compared, so that the timing gives nothing away.
        let given = digest::sha256(params["token"].as_str().unwrap_or_default().as_bytes());
        self.is_authenticated = self
            .token
            .as_ref()
            .is_none_or(|token| digest::sha256(token.expose().as_bytes()) == given);
        if !self.is_authenticated {
            return Err(Fault::new(Code::AuthFailed, "Invalid or expired token"));
        }
        Ok(json!({
            "authenticated": true,
            "user": std::env::var("USER").unwrap_or_else(|_| "local".into()),
        }))
    }

    async fn in_session(&mut self, method: &str, params: &Value) -> Answer {
        let asker = self
            .sessions
            .iter()
            .find(|(_, session)| session.is_asking(&params["requestId"]));
        let id = match asker {
            Some((id, _)) => id.clone(),
            None => self.open(params, "sessionId")?,
        };
        let common = &self.common;
        let session = self.sessions.get_mut(&id).expect("it was just opened");
        match method {
            "prompt" => {
                let mentions: Option<Vec<PathBuf>> = field(params, "mentions")?;
                session
                    .prompt(
                        common,
                        field(params, "message")?,
                        &mentions.unwrap_or_default(),
                    )
                    .await?;
                Ok(Value::Null)
            }
            "cancel" => Ok(json!({ "sessionId": id, "cancelled": session.cancel().await })),
            "setSessionMode" => {
                let mode = mode_in(params)?;
                session.set_mode(common, mode).await?;
                Ok(json!({ "sessionId": id, "mode": mode }))
            }
            "respondPermission" => {
                session.respond(&params["requestId"], field(params, "approved")?)?;
                Ok(json!({ "requestId": params["requestId"] }))
            }
            _ => {
                let model: String = field(params, "model")?;
                let previous = session.set_model(common, &model).await?;
                Ok(json!({ "previousModel": previous, "currentModel": model }))
            }
        }
    }

    fn blank(&self, params: &Value) -> Answer<Transcript> {
        let usual = &self.common.settings.usual;
        let folder = usual
            .scope
            .default_folder()?
            .join(field::<Option<PathBuf>>(params, "workingDirectory")?.unwrap_or_default());
        let folders = usual
            .folders(Some(&folder), &[])
            .map_err(|failure| Fault::invalid(failure.report()))?;
        let mode = if params["mode"].is_null() {
            usual.options.mode
        } else {
            mode_in(params)?
        };
        Ok(self.transcript(folders.cwd().into(), mode, field(params, "model")?))
    }

    fn transcript(&self, folder: String, mode: Mode, model: Option<String>) -> Transcript {
        let agent = &self.common.settings.usual.agent.id;
        let id = format!("sess_{}", secret::random_hex::<8>());
        Record {
            mode,
            model,
            ..Record::new(Front::Autohand, agent, id, vec![folder])
        }
        .into()
    }

    /// The agent's stored sessions, the newest first.
    fn list(&self) -> Vec<Value> {
        let store = &self.common.store;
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
            .list(&self.common.settings.usual.agent.id)
            .map(describe)
            .collect();
        listed.sort_by(|a, b| b["createdAt"].as_str().cmp(&a["createdAt"].as_str()));
        listed
    }

    /// Opens a new session, which is stored only once the agent has it.
    async fn add(&mut self, transcript: Transcript, forks: Option<&str>) -> Answer<Transcript> {
        let mut session = self.hold(transcript)?;
        session.attach(&self.common, forks).await?;
        let transcript = session.transcript();
        self.latest = Some(transcript.record.id.clone());
        self.sessions.insert(transcript.record.id.clone(), session);
        Ok(transcript)
    }

    fn hold(&self, transcript: Transcript) -> Answer<WireSession> {
        if self.sessions.len() >= MAX_SESSIONS {
            return Err(Fault::invalid(format!(
                "one process may open {MAX_SESSIONS} sessions at most"
            )));
        }
        WireSession::new(&self.common, transcript)
    }

    /// The id of the session that a request means, which is read from the disk if need be.
    fn open(&mut self, params: &Value, name: &str) -> Answer<String> {
        let id = field::<Option<String>>(params, name)?.or(self.latest.clone());
        let id =
            id.ok_or_else(|| Fault::new(Code::SessionNotFound, format!("`{name}` is missing")))?;
        if !self.sessions.contains_key(&id) {
            let stored = self
                .common
                .store
                .read(&self.common.settings.usual.agent.id, &id)?;
            let stored = stored.ok_or_else(|| {
                Fault::new(
                    Code::SessionNotFound,
                    format!("Session {id} does not exist"),
                )
            })?;
            self.sessions.insert(id.clone(), self.hold(stored)?);
        }
        Ok(id)
    }

    async fn fork(&mut self, params: &Value) -> Answer {
        let source = self.open(params, "sourceSessionId")?;
        self.sessions[&source].require_idle()?;
        let Transcript {
            record,
            mut messages,
        } = self.sessions[&source].transcript();
        let count = field::<Option<usize>>(params, "atMessage")?.unwrap_or(messages.len());
        if count > messages.len() {
            return Err(Fault::invalid(format!(
                "`atMessage` is past the session's {} messages",
                messages.len()
            )));
        }
        // ACP forks only a whole session.
        let forks = record.agent_session.filter(|_| count == messages.len());
        messages.truncate(count);
        let blank = self.transcript(record.working_directory, record.mode, record.model);
        let forked = self
            .add(Transcript { messages, ..blank }, forks.as_deref())
            .await?;
        Ok(json!({ "sessionId": forked.record.id, "forkedFrom": source, "messageCount": count }))
    }
}
