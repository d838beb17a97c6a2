//! The channels on which clients read and write agents' records.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ahp_types::actions::StateAction;
use serde_json::{Map, Value, json};

use super::Core;
use super::agents::Agents;
use super::rpc::{self, Answer, Fault};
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

pub fn state_of(rows: &BTreeMap<String, Value>) -> Value {
    let records: Vec<_> = rows
        .iter()
        .map(|(id, row)| json!({ "id": id, "record": row }))
        .collect();
    json!({ "records": records })
}

/// The one engine, with the form of its records and a template for each shipped row.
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

fn template(id: &str) -> Option<Value> {
    let row = Row::named(id)?;
    let written = Row::written(id)?["config"].take();
    // A record's variables have no `{state}`, so the template names the folder.
    let state = written["machine"]["state"]
        .as_str()
        .map_or(format!("/ahpd/{id}"), str::to_owned);
    let mut config: Value =
        serde_json::from_str(&written.to_string().replace("{state}", &state)).ok()?;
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

    pub(super) async fn put_record(self: Arc<Self>, params: Value) -> Answer {
        self.check_writable()?;
        let id = rpc::text(&params, "id")?.to_owned();
        let mut record = fields_of(&params);
        let name = id.clone();
        let put = self.change_records(move |catalog| {
            restore_keys(&mut record, &written(catalog, &name).unwrap_or_default());
            catalog
                .put(Path::new("the record"), &format!("{record:#}\n"))
                .map(drop)
        });
        put.await
            .map_err(|failure| Fault::new(rpc::INVALID_PARAMS, failure.report()))?;
        self.row(&id)
    }

    pub(super) async fn remove_record(self: Arc<Self>, params: Value) -> Answer {
        self.check_writable()?;
        let id = rpc::text(&params, "id")?.to_owned();
        let name = id.clone();
        let removed = self
            .change_records(move |catalog| catalog.remove(&name))
            .await;
        removed.map_err(|failure| Fault::new(rpc::NOT_FOUND, failure.report()))?;
        // A shipped row goes on without its record, and so do its sessions.
        if Row::named(&id).is_none() {
            for session in self.sessions_where(|session| session.record.agent == id) {
                session.dispose();
            }
        }
        Ok(json!({}))
    }

    pub(super) async fn check_record(self: Arc<Self>, params: Value) -> Answer {
        self.refresh_agents().await;
        self.row(rpc::text(&params, "id")?)
    }

    fn row(&self, id: &str) -> Answer {
        let row = self.state().agents.rows.get(id).cloned();
        row.ok_or_else(|| Fault::new(rpc::NOT_FOUND, format!("there is no record {id}")))
    }

    fn check_writable(&self) -> Answer<()> {
        let fixed = || {
            Fault::new(
                rpc::PERMISSION_DENIED,
                "this host's program chooses its agents",
            )
        };
        self.settings
            .agents
            .is_empty()
            .then_some(())
            .ok_or_else(fixed)
    }

    /// Makes a change on the disk, and tells clients what is there now.
    pub(super) async fn change_records(
        self: &Arc<Self>,
        change: impl FnOnce(&Catalog) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _alone = self.records.lock().await;
        let core = self.clone();
        let Agents {
            ready,
            problems,
            rows,
            ..
        } = task::blocking(move || {
            let catalog = core.catalog()?;
            change(&catalog)?;
            core.read_agents(&catalog)
        })
        .await?;

        let state = &mut *self.state();
        let before = &state.agents.rows;
        for id in before.keys().filter(|id| !rows.contains_key(*id)) {
            let action = json!({ "type": "x-ahpd-agents/removed", "id": id });
            state
                .hub
                .publish(AGENTS, &StateAction::Unknown(action), None);
        }
        for (id, row) in rows.iter().filter(|(id, row)| before.get(*id) != Some(row)) {
            let verb = if before.contains_key(id) {
                "changed"
            } else {
                "added"
            };
            let action =
                json!({ "type": format!("x-ahpd-agents/{verb}"), "id": id, "record": row });
            state
                .hub
                .publish(AGENTS, &StateAction::Unknown(action), None);
        }
        (state.agents.ready, state.agents.problems, state.agents.rows) = (ready, problems, rows);
        state.agents.publish(&mut state.hub);
        Ok(())
    }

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
                let mut row = fields_of(&written);
                blank_keys(&mut row);
                row["id"] = id.as_str().into();
                if row["name"].is_null() {
                    row["name"] = checked
                        .as_ref()
                        .map_or(&id, |agent| &agent.name)
                        .as_str()
                        .into();
                }
                row["state"] = json!(State::of(&checked));
                let alert = |problem: &record::Error| {
                    json!({
                        "level": "error",
                        "message": text::one_line(&with_causes(problem)),
                    })
                };
                row["alerts"] = checked.as_ref().err().map(alert).into_iter().collect();
                agents.rows.insert(id.clone(), row);
            }
            match checked {
                Ok(agent) => drop(agents.ready.insert(id, agent)),
                Err(problem) => drop(agents.problems.insert(id, Failure::from(problem).report())),
            }
        }
        Ok(agents)
    }
}

/// `None` if there is no record, and null if it cannot be read.
fn written(catalog: &Catalog, id: &str) -> Option<Value> {
    let path = catalog.path_of(id)?;
    let text = match catalog.given.get(id) {
        Some(text) => text.clone(),
        None if path.symlink_metadata().is_ok() => document::read_text(&path).unwrap_or_default(),
        None => return None,
    };
    Some(Format::Json.parse(&text).unwrap_or_default())
}

fn fields_of(record: &Value) -> Value {
    let fields = FIELDS.into_iter().filter(|name| !record[name].is_null());
    fields
        .map(|name| (name.to_owned(), record[name].clone()))
        .collect::<Map<_, _>>()
        .into()
}

/// A record written by hand may hold a key itself.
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
