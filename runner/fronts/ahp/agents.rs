//! The agents that clients are offered, and what their sessions have shown of each.

use std::collections::BTreeMap;

use ahp_types::actions::{RootAgentsChangedAction, StateAction};
use ahp_types::state::{AgentInfo, SessionModelInfo};
use serde_json::{Map, Value, json};

use super::hub::{Hub, ROOT};
use super::rpc::{self, RpcError, RpcResult};
use super::store::{AgentProfile, Store};
use super::translate::config::{self, MODE, THINKING_LEVEL};
use crate::config::record::{Agent, Modes};
use crate::session::{Choice, Controls, Role};

/// How many disposed sessions are remembered for each agent.
const MAX_DISPOSED: usize = 10_000;

/// All that the host knows of its agents, by their ids.
#[derive(Default)]
pub struct Agents {
    /// The agents that can be started.
    pub ready: BTreeMap<String, Agent>,
    /// Why each of the others cannot be started.
    pub problems: BTreeMap<String, String>,
    /// The stored records, as their channel shows them.
    pub rows: BTreeMap<String, Value>,
    pub profiles: BTreeMap<String, AgentProfile>,
    /// The root's list, as clients were last told it.
    pub shown: Vec<AgentInfo>,
}

impl Agents {
    /// Returns the agent with this id. With no id, returns the only agent that there is.
    pub fn named(&self, id: Option<&str>) -> RpcResult<&Agent> {
        let id = match (id, self.ready.keys().next()) {
            (Some(id), _) => id,
            (None, Some(only)) if self.ready.len() == 1 => only.as_str(),
            (None, _) => return Err(RpcError::new(rpc::INVALID_PARAMS, "`provider` is missing")),
        };
        if let Some(agent) = self.ready.get(id) {
            return Ok(agent);
        }
        let message = match self.problems.get(id) {
            Some(problem) => problem.clone(),
            None => format!("there is no agent {id}"),
        };
        Err(RpcError::new(rpc::PROVIDER_NOT_FOUND, message))
    }

    /// Stores the models, modes and thinking levels that a session's controls offer.
    pub fn learn(&mut self, id: &str, controls: &Controls, store: &Store) {
        self.edit_profile(id, store, |profile| {
            let model = controls.with_role(Role::Model);
            if let Some(model) = model {
                profile.models.clone_from(&model.choices);
            }
            if let Some(mode) = controls.with_role(Role::Mode) {
                profile.modes.clone_from(&mode.choices);
            }
            if let Some(model) = model.and_then(|model| model.current.as_str()) {
                match controls.with_role(Role::Thinking) {
                    Some(level) => profile
                        .thinking_levels
                        .insert(model.into(), level.choices.clone()),
                    None => profile.thinking_levels.remove(model),
                };
            }
        });
    }

    /// Keeps one of the agent's own sessions out of later listings.
    pub fn hide(&mut self, id: &str, session: String, store: &Store) {
        self.edit_profile(id, store, |profile| {
            if profile.disposed.len() >= MAX_DISPOSED {
                profile.disposed.pop_first();
            }
            profile.disposed.insert(session);
        });
    }

    /// Changes an agent's profile, and saves it if that made a difference.
    fn edit_profile(&mut self, id: &str, store: &Store, change: impl FnOnce(&mut AgentProfile)) {
        let profile = self.profiles.entry(id.to_owned()).or_default();
        let before = json!(profile);
        id.clone_into(&mut profile.provider);
        change(profile);
        if json!(profile) != before {
            store.save_profile(profile);
        }
    }

    /// Sends clients the list of agents, if it has changed.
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
        let profile = self.profiles.get(&*agent.id);
        let models = offered_models(agent, profile);
        let describe = |model: &Choice| {
            let levels = profile.and_then(|profile| profile.thinking_levels.get(&model.value));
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

    /// Returns the form for a session that does not exist yet, and those of the client's values
    /// that fit it.
    pub fn new_session_config(&self, params: &Value) -> RpcResult {
        let agent = self.named(params["provider"].as_str())?;
        let modes = offered_modes(agent, self.profiles.get(&*agent.id));
        let is_offered =
            |value: &Value| modes.is_empty() || modes.iter().any(|mode| *value == mode.value);

        let mut values: Map<_, _> = params["config"].as_object().cloned().unwrap_or_default();
        values.retain(|name, value| name == MODE && is_offered(value));
        let schema = json!({ "type": "object", "properties": { MODE: config::approvals(&modes) } });
        Ok(json!({ "schema": schema, "values": values }))
    }
}

/// Returns the agent's models. The record's own is first, which clients take as the default.
fn offered_models(agent: &Agent, profile: Option<&AgentProfile>) -> Vec<Choice> {
    let mut models = match profile {
        Some(profile) => profile.models.clone(),
        None => Vec::new(),
    };
    if let Some(own) = &agent.model {
        models.sort_by_key(|model| model.value != *own);
        if models.first().is_none_or(|first| first.value != *own) {
            models.insert(0, plain_choice(own));
        }
    }
    models
}

/// Returns the modes that the agent last reported, if its record asks for that, or else its row's.
fn offered_modes(agent: &Agent, profile: Option<&AgentProfile>) -> Vec<Choice> {
    if let Some(profile) = profile
        && !profile.modes.is_empty()
        && agent.modes == Modes::Refreshed
    {
        return profile.modes.clone();
    }
    agent
        .row
        .modes
        .iter()
        .map(|mode| plain_choice(mode))
        .collect()
}

/// Returns a choice whose name is its value.
fn plain_choice(value: &str) -> Choice {
    Choice {
        value: value.to_owned(),
        name: value.to_owned(),
    }
}
