//! The channels on which clients read and write agents' records.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ahp_types::actions::StateAction;
use serde_json::{Map, Value, json};

use super::Core;
use super::agents::Agents;
use super::hub::Hub;
use super::rpc::{self, RpcError, RpcResult};
use crate::base::document::{self, Format};
use crate::base::failure::{Failure, Result, with_causes};
use crate::base::{task, text};
use crate::config::record::{self, Catalog, Row, State};

pub const AGENTS: &str = "x-ahpd-agents://";
pub const ENGINES: &str = "x-ahpd-engines://";
const FIELDS: [&str; 8] = [
    "id",
    "engine",
    "owner",
    "name",
    "description",
    "icon",
    "model",
    "config",
];

/// Returns the state of a channel that has these records.
pub fn state_of(rows: &BTreeMap<String, Value>) -> Value {
    let records: Vec<_> = rows
        .iter()
        .map(|(id, row)| json!({ "id": id, "record": row }))
        .collect();
    json!({ "records": records })
}

/// Returns the one engine, with the form of its records and a template for each shipped row.
pub fn engines() -> Value {
    let schema: Value =
        serde_json::from_str(include_str!("record.schema.json")).expect("the schema is JSON");
    let engine = json!({
        "name": "acp",
        "title": "ACP agent",
        "description": "An agent that speaks the Agent Client Protocol, run in a container",
        "plugin": "acp-runner",
        "schema": schema,
        "templates": Row::ids().filter_map(template).collect::<Vec<_>>(),
        "hostOnly": [
            "base",
            "command",
            "args",
            "cwd",
            "machine",
            "install",
            "mcpAllow",
            "exposeToUntrusted",
        ],
        "keyVariables": record::key_variables(),
    });
    state_of(&BTreeMap::from([("acp".to_owned(), engine)]))
}

/// Returns a shipped row as the starting point for a record.
fn template(id: &str) -> Option<Value> {
    let row = Row::named(id)?;
    let written = Row::written(id)?["config"].take();
    // A record's variables have no `{state}`, so the template names the folder.
    let state = match written["machine"]["state"].as_str() {
        Some(state) => state.to_owned(),
        None => format!("/ahpd/{id}"),
    };
    let filled = written.to_string().replace("{state}", &state);
    let mut config: Value = serde_json::from_str(&filled).ok()?;
    config["base"] = id.into();
    if config["machine"].is_object() {
        config["machine"]["state"] = state.into();
    }
    for key in &row.keys {
        config["env"][key] = "".into();
    }
    // Written in a record it would always be sent. `base` brings it with its condition.
    if !row.authenticate_when.is_empty() {
        config.as_object_mut()?.shift_remove("authenticate");
    }
    Some(json!({ "name": row.name, "description": row.description, "config": config }))
}

impl Core {
    /// Reads the records again, since the command line and editors change them too.
    pub(super) async fn refresh_agents(self: &Arc<Self>) {
        if let Err(failure) = self.change_records(|_| Ok(())).await {
            tracing::warn!("{}", failure.report());
        }
    }

    /// Stores a client's record, and returns it as the channel shows it.
    pub(super) async fn put_record(self: Arc<Self>, params: Value) -> RpcResult {
        self.check_writable()?;
        let id = rpc::text(&params, "id")?.to_owned();
        let mut record = fields_of(&params);
        let name = id.clone();
        let put = self.change_records(move |catalog| {
            let before = written(catalog, &name).unwrap_or_default();
            restore_keys(&mut record, &before);
            catalog.put(Path::new("the record"), &format!("{record:#}\n"))?;
            Ok(())
        });
        put.await
            .map_err(|failure| RpcError::new(rpc::INVALID_PARAMS, failure.report()))?;
        self.row(&id)
    }

    /// Removes a record, and the sessions that cannot go on without it.
    pub(super) async fn remove_record(self: Arc<Self>, params: Value) -> RpcResult {
        self.check_writable()?;
        let id = rpc::text(&params, "id")?.to_owned();
        let name = id.clone();
        let removed = self
            .change_records(move |catalog| catalog.remove(&name))
            .await;
        removed.map_err(|failure| RpcError::new(rpc::NOT_FOUND, failure.report()))?;
        // A shipped row goes on without its record, and so do its sessions.
        if Row::named(&id).is_none() {
            for session in self.sessions_where(|session| session.record.agent == id) {
                session.dispose();
            }
        }
        Ok(json!({}))
    }

    pub(super) async fn check_record(self: Arc<Self>, params: Value) -> RpcResult {
        self.refresh_agents().await;
        self.row(rpc::text(&params, "id")?)
    }

    fn row(&self, id: &str) -> RpcResult {
        let row = self.state().agents.rows.get(id).cloned();
        row.ok_or_else(|| RpcError::new(rpc::NOT_FOUND, format!("there is no record {id}")))
    }

    fn check_writable(&self) -> RpcResult<()> {
        if self.settings.agents.is_empty() {
            return Ok(());
        }
        let message = "this host's program chooses its agents";
        Err(RpcError::new(rpc::PERMISSION_DENIED, message))
    }

    /// Makes a change on the disk, and tells clients what is there now.
    pub(super) async fn change_records(
        self: &Arc<Self>,
        change: impl FnOnce(&Catalog) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _records_lock = self.records.lock().await;
        let core = self.clone();
        let read = task::blocking(move || {
            let catalog = core.catalog()?;
            change(&catalog)?;
            core.read_agents(&catalog)
        })
        .await?;

        let state = &mut *self.state();
        publish_changes(&mut state.hub, &state.agents.rows, &read.rows);
        state.agents.ready = read.ready;
        state.agents.problems = read.problems;
        state.agents.rows = read.rows;
        state.agents.publish(&mut state.hub);
        Ok(())
    }

    /// Reads and checks each agent that the host serves. It blocks on the disk.
    fn read_agents(&self, catalog: &Catalog) -> Result<Agents> {
        let given = &self.settings.agents;
        let mut agents = Agents::default();
        let ids = if given.is_empty() {
            catalog.ids()?
        } else {
            given.keys().cloned().collect()
        };
        for id in ids {
            let checked = catalog.agent(&id);
            if let Some(written) = written(catalog, &id) {
                agents
                    .rows
                    .insert(id.clone(), row_of(&id, &written, &checked));
            }
            match checked {
                Ok(agent) => {
                    agents.ready.insert(id, agent);
                }
                Err(problem) => {
                    agents.problems.insert(id, Failure::from(problem).report());
                }
            }
        }
        Ok(agents)
    }
}

/// Tells clients of each record that was removed, changed or added.
fn publish_changes(
    hub: &mut Hub,
    before: &BTreeMap<String, Value>,
    after: &BTreeMap<String, Value>,
) {
    for id in before.keys().filter(|id| !after.contains_key(*id)) {
        let action = json!({ "type": "x-ahpd-agents/removed", "id": id });
        hub.publish(AGENTS, &StateAction::Unknown(action), None);
    }
    for (id, row) in after {
        let kind = match before.get(id) {
            Some(earlier) if earlier == row => continue,
            Some(_) => "x-ahpd-agents/changed",
            None => "x-ahpd-agents/added",
        };
        let action = json!({ "type": kind, "id": id, "record": row });
        hub.publish(AGENTS, &StateAction::Unknown(action), None);
    }
}

/// Returns a record as its channel shows it: with no keys, and with the result of checking it.
fn row_of(id: &str, written: &Value, checked: &Result<record::Agent, record::Error>) -> Value {
    let mut row = fields_of(written);
    blank_keys(&mut row);
    row["id"] = id.into();
    if row["name"].is_null() {
        row["name"] = match checked {
            Ok(agent) => agent.name.as_str().into(),
            Err(_) => id.into(),
        };
    }
    row["state"] = json!(State::of(checked));
    row["alerts"] = match checked {
        Ok(_) => json!([]),
        Err(problem) => {
            let message = text::one_line(&with_causes(problem));
            json!([{ "level": "error", "message": message }])
        }
    };
    row
}

/// Returns a record as it was written: `None` if there is no record, and null if it cannot be read.
fn written(catalog: &Catalog, id: &str) -> Option<Value> {
    let path = catalog.path_of(id)?;
    let text = match catalog.given.get(id) {
        Some(text) => text.clone(),
        None if path.symlink_metadata().is_ok() => document::read_text(&path).unwrap_or_default(),
        None => return None,
    };
    Some(Format::Json.parse(&text).unwrap_or_default())
}

/// Returns those fields of a record that clients may see and set.
fn fields_of(record: &Value) -> Value {
    let mut fields = Map::new();
    for name in FIELDS {
        if !record[name].is_null() {
            fields.insert(name.to_owned(), record[name].clone());
        }
    }
    fields.into()
}

/// Empties each field that holds a secret. A record written by hand may hold a key itself.
fn blank_keys(value: &mut Value) {
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        match field {
            Value::String(text) if record::holds_secret(name, text) => text.clear(),
            _ => blank_keys(field),
        }
    }
}

/// Undoes [`blank_keys`] in a record that a client sends back, so that the key goes to the vault.
fn restore_keys(value: &mut Value, before: &Value) {
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        match before[name].as_str() {
            Some(key) if *field == "" && record::holds_secret(name, key) => *field = key.into(),
            _ => restore_keys(field, &before[name]),
        }
    }
}
