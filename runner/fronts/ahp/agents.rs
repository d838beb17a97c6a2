//! The agents that clients are offered, and what their sessions have shown of each.

use std::collections::BTreeMap;

use ahp_types::actions::{RootAgentsChangedAction, StateAction};
use ahp_types::state::{AgentInfo, SessionModelInfo};
use serde_json::{Map, Value, json};

use super::hub::{Hub, ROOT};
use super::rpc::{self, Answer, Fault};
use super::store::{Memory, Store};
use super::translate::config::{self, MODE, THINKING_LEVEL};
use crate::config::record::{Agent, Modes};
use crate::session::{Choice, Controls, Role};

const MAX_DISPOSED: usize = 10_000;

#[derive(Default)]
pub struct Agents {
    pub ready: BTreeMap<String, Agent>,
    /// Why each of the others is not.
    pub problems: BTreeMap<String, String>,
    /// The stored records, as their channel shows them.
    pub rows: BTreeMap<String, Value>,
    pub memories: BTreeMap<String, Memory>,
    /// The root's list, as clients were last told it.
    pub shown: Vec<AgentInfo>,
}

impl Agents {
    /// With no name, the only agent that there is.
    pub fn named(&self, id: Option<&str>) -> Answer<&Agent> {
        let only = self.ready.keys().next().filter(|_| self.ready.len() == 1);
        let id = id.or(only.map(String::as_str));
        let id = id.ok_or_else(|| Fault::new(rpc::INVALID_PARAMS, "`provider` is missing"))?;
        self.ready.get(id).ok_or_else(|| {
            let problem = self.problems.get(id).cloned();
            let words = problem.unwrap_or_else(|| format!("there is no agent {id}"));
            Fault::new(rpc::PROVIDER_NOT_FOUND, words)
        })
    }

    pub fn learn(&mut self, id: &str, controls: &Controls, store: &Store) {
        self.remember(id, store, |memory| {
            let model = controls.with_role(Role::Model);
            if let Some(model) = model {
                memory.models.clone_from(&model.choices);
            }
            if let Some(mode) = controls.with_role(Role::Mode) {
                memory.modes.clone_from(&mode.choices);
            }
            if let Some(model) = model.and_then(|model| model.current.as_str()) {
                match controls.with_role(Role::Thinking) {
                    Some(level) => memory
                        .thinking_levels
                        .insert(model.into(), level.choices.clone()),
                    None => memory.thinking_levels.remove(model),
                };
            }
        });
    }

    /// Keeps one of the agent's own sessions out of later listings.
    pub fn hide(&mut self, id: &str, session: String, store: &Store) {
        self.remember(id, store, |memory| {
            if memory.disposed.len() >= MAX_DISPOSED {
                memory.disposed.pop_first();
            }
            memory.disposed.insert(session);
        });
    }

    fn remember(&mut self, id: &str, store: &Store, change: impl FnOnce(&mut Memory)) {
        let memory = self.memories.entry(id.to_owned()).or_default();
        let before = json!(memory);
        id.clone_into(&mut memory.provider);
        change(memory);
        if json!(memory) != before {
            store.save_memory(memory);
        }
    }

    /// Tells clients the list, if it has moved.
    pub fn publish(&mut self, hub: &mut Hub) {
        let list: Vec<_> = self
            .ready
            .values()
            .map(|agent| self.describe(agent))
            .collect();
        if list != self.shown {
            let changed = RootAgentsChangedAction {
                agents: list.clone(),
            };
            hub.publish(ROOT, &StateAction::RootAgentsChanged(changed), None);
            self.shown = list;
        }
    }

    fn describe(&self, agent: &Agent) -> AgentInfo {
        let memory = self.memories.get(&*agent.id);
        let mut models = memory
            .map(|memory| memory.models.clone())
            .unwrap_or_default();
        // Clients take the first as the default.
        if let Some(own) = &agent.model {
            models.sort_by_key(|model| model.value != *own);
            if models.first().is_none_or(|first| first.value != *own) {
                models.insert(
                    0,
                    Choice {
                        value: own.clone(),
                        name: own.clone(),
                    },
                );
            }
        }
        let describe = |model: &Choice| {
            let levels = memory.and_then(|it| it.thinking_levels.get(&model.value));
            let schema = levels.map(|levels| {
                let properties =
                    json!({ THINKING_LEVEL: config::picker("Thinking level", levels) });
                json!({ "type": "object", "properties": properties })
            });
            SessionModelInfo {
                id: model.value.clone(),
                provider: agent.id.to_string(),
                name: model.name.clone(),
                config_schema: schema.and_then(|schema| serde_json::from_value(schema).ok()),
                max_context_window: None,
                max_output_tokens: None,
                max_prompt_tokens: None,
                supports_vision: None,
                policy_state: None,
                meta: None,
            }
        };
        AgentInfo {
            provider: agent.id.to_string(),
            display_name: agent.name.clone(),
            description: agent.description.clone(),
            models: models.iter().map(describe).collect(),
            protected_resources: None,
            customizations: None,
            capabilities: None,
        }
    }

    /// The form for a session that does not exist yet.
    pub fn new_session_config(&self, params: &Value) -> Answer {
        let agent = self.named(params["provider"].as_str())?;
        let heard = self.memories.get(&*agent.id).map(|memory| &memory.modes);
        let modes = match heard.filter(|heard| !heard.is_empty()) {
            Some(heard) if agent.modes == Modes::Refreshed => heard.clone(),
            _ => {
                let declared = agent.row.modes.iter();
                declared
                    .map(|mode| Choice {
                        value: mode.clone(),
                        name: mode.clone(),
                    })
                    .collect()
            }
        };
        let mut values: Map<_, _> = params["config"].as_object().cloned().unwrap_or_default();
        let is_offered =
            |value: &Value| modes.is_empty() || modes.iter().any(|it| *value == it.value);
        values.retain(|name, value| name == MODE && is_offered(value));
        let schema = json!({ "type": "object", "properties": { MODE: config::approvals(&modes) } });
        Ok(json!({ "schema": schema, "values": values }))
    }
}
