//! Keeps the agent's controls and the session's config in step, whichever side moves.

use ahp_types::actions::{SessionConfigChangedAction, StateAction};
use ahp_types::state::ModelSelection;
use serde_json::{Map, Value, json};

use super::session::{AgentSide, LockedSession, Phase, SessionHandle};
use super::translate::config::{self, AVAILABLE_MODES, MODEL, THINKING_LEVEL};
use crate::base::failure::{Failure, Kind, Result};
use crate::session::{Control, Controls, ControlsUpdate, Role, Session as AgentSession};

/// How many updates of the controls are kept while the agent's side is opening.
const MAX_EARLY_UPDATES: usize = 16;

impl SessionHandle {
    /// Sets each control to the session's value, or to that of the turn's `selection`. The caller
    /// holds the setup lock.
    pub async fn sync_config(
        &self,
        acp: &AgentSession,
        selection: Option<&ModelSelection>,
    ) -> Result<()> {
        if let Some(selection) = selection {
            self.with(|locked| locked.select_model(&selection.id, acp))
                .transpose()?;
        }
        let level = selection.and_then(|selection| selection.config.as_ref()?.get(THINKING_LEVEL));
        let mut done = Vec::new();
        while let Some((control, value)) = self
            .with(|locked| locked.next_to_set(level, &done))
            .flatten()
        {
            match acp.set(&control, &value).await {
                Ok(update) => drop(self.with(|locked| locked.on_controls_update(update))),
                Err(failure) if failure.kind() == Kind::SessionLost => return Err(failure),
                Err(failure) => {
                    self.with(|locked| {
                        locked
                            .session
                            .controls
                            .assume(&control.id, &control.current);
                        locked.publish_values(std::slice::from_ref(&control));
                    });
                    let message = format!("{} was not set to {value}: {failure}", control.name);
                    return Err(failure.reworded(message));
                }
            }
            done.push(control.id);
        }
        Ok(())
    }

    /// Passes on a client's change now, so that it holds for the rest of a running turn.
    pub async fn sync_config_now(self) {
        let _setup = self.locks.setup.lock().await;
        let found = self.with(|locked| {
            let acp = locked.session.acp()?.clone();
            let turn = locked.session.chat.active_turn.as_ref();
            let selection = turn.and_then(|turn| turn.message.model.clone());
            Some((acp, selection))
        });
        let Some((acp, mut selection)) = found.flatten() else {
            return;
        };
        // The model may be the very thing that was changed.
        if let Some(selection) = &mut selection {
            selection.id.clear();
        }
        if let Err(failure) = self.sync_config(&acp, selection.as_ref()).await
            && failure.kind() != Kind::SessionLost
        {
            self.with(|locked| locked.note(&failure.report()));
        }
    }
}

impl LockedSession<'_> {
    /// Takes the controls from the answer that opened the agent's side.
    pub fn learn_controls(&mut self, controls: Controls) -> Result<()> {
        let session = &mut *self.session;
        session.controls = controls;
        let provider = &session.record.agent;
        let mut values = config::values(provider, &session.controls);
        for (name, value) in session.config() {
            match config::control_for(provider, &session.controls, name, value) {
                Ok(_) => {
                    values.insert(name.clone(), value.clone());
                }
                // VS Code sends keys of its own too, which are no mistake.
                Err(reason) if session.phase == Phase::Creating && values.contains_key(name) => {
                    if name != AVAILABLE_MODES {
                        return Err(Failure::new(reason));
                    }
                }
                Err(_) => {}
            }
        }

        if session.phase == Phase::Ready {
            self.change_config(values);
        } else {
            // No action changes a schema, and no client has yet seen this state.
            let schema = config::schema(provider, &session.controls);
            session.state.config =
                serde_json::from_value(json!({ "schema": schema, "values": values })).ok();
        }
        self.update_profile();
        Ok(())
    }

    /// Takes in an update or an answer that may have changed the controls.
    pub fn on_controls_update(&mut self, update: ControlsUpdate) {
        match &mut self.session.side {
            AgentSide::Open { .. } => {
                let changed = self.session.controls.learn(update);
                self.publish_values(&changed);
                self.update_profile();
            }
            AgentSide::Opening { early_controls, .. }
                if early_controls.len() < MAX_EARLY_UPDATES =>
            {
                early_controls.push(update);
            }
            _ => {}
        }
    }

    /// Checks that the agent offers each value that a client wants to change.
    pub fn check_config(&self, values: &Map<String, Value>) -> Result<(), String> {
        let session = &*self.session;
        for (name, value) in values {
            if session.config().get(name) != Some(value) {
                config::control_for(&session.record.agent, &session.controls, name, value)?;
            }
        }
        Ok(())
    }

    /// Puts back the values that a client's change left out.
    pub fn fill_config(&mut self) {
        let mut values = config::values(&self.session.record.agent, &self.session.controls);
        values.retain(|name, _| !self.session.config().contains_key(name));
        self.change_config(values);
    }

    /// Tells clients the values of these controls, and the available modes.
    fn publish_values(&mut self, controls: &[Control]) {
        let provider = &self.session.record.agent;
        let mut values = config::values(provider, &self.session.controls);
        values.retain(|name, _| {
            name == AVAILABLE_MODES
                || controls
                    .iter()
                    .any(|control| config::key(provider, control) == *name)
        });
        self.change_config(values);
    }

    /// Emits an action for those of the values that differ from the session's.
    fn change_config(&mut self, mut values: Map<String, Value>) {
        values.retain(|name, value| self.session.config().get(name) != Some(value));
        if !values.is_empty() {
            self.emit(&StateAction::SessionConfigChanged(
                SessionConfigChangedAction {
                    config: values,
                    replace: None,
                },
            ));
        }
    }

    /// Notes what the session's controls offer in the agent's profile, and tells clients.
    fn update_profile(&mut self) {
        let session = &*self.session;
        let store = &self.handle.core.store;
        self.agents
            .learn(&session.record.agent, &session.controls, store);
        self.agents.publish(self.hub);
    }

    /// Puts a turn's model in the session's config, or fails if the agent does not offer it. An
    /// answer from a model that nobody chose is worse than an error.
    fn select_model(&mut self, id: &str, acp: &AgentSession) -> Result<()> {
        let session = &*self.session;
        let is_fixed_model = session.controls.with_role(Role::Model).is_none()
            && acp.client.launcher.agent.model.as_deref() == Some(id);
        if id.is_empty() || is_fixed_model {
            return Ok(());
        }
        config::control_for(&session.record.agent, &session.controls, MODEL, &id.into())
            .map_err(Failure::new)?;
        self.change_config(Map::from_iter([(MODEL.to_owned(), id.into())]));
        Ok(())
    }

    /// Returns the next control that lacks its wanted value, as it was, and that value. From here
    /// on the control is assumed to have it. `level` is the turn's thinking level.
    fn next_to_set(&mut self, level: Option<&Value>, done: &[String]) -> Option<(Control, Value)> {
        let session = &mut *self.session;
        // The model comes first, since it decides what the others offer.
        let model = session.controls.with_role(Role::Model);
        let controls: Vec<_> = model.into_iter().chain(session.controls.iter()).collect();
        let (control, value) = controls.into_iter().find_map(|control| {
            let wanted = match level {
                Some(level) if control.role == Role::Thinking && control.offers(level) => level,
                _ => session
                    .config()
                    .get(&config::key(&session.record.agent, control))?,
            };
            if !control.offers(wanted) || *wanted == control.current || done.contains(&control.id) {
                return None;
            }
            Some((control.clone(), wanted.clone()))
        })?;
        session.controls.assume(&control.id, &value);
        Some((control, value))
    }
}
