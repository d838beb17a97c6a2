//! Keeps the agent's controls and the session's config in step, whichever side moves.

use ahp_types::actions::{SessionConfigChangedAction, StateAction};
use ahp_types::state::ModelSelection;
use serde_json::{Map, Value, json};

use super::session::{AgentSide, Handle, Live, Phase};
use super::translate::config::{self, AVAILABLE_MODES, MODEL, THINKING_LEVEL};
use crate::base::failure::{Failure, Kind, Result};
use crate::session::{Control, Controls, ControlsUpdate, Role, Session as AgentSession};

const MAX_EARLY_UPDATES: usize = 16;

impl Handle {
    /// Sets each control to the session's value, or to that of the turn's `selection`. The caller
    /// holds the setup lock.
    pub async fn sync_config(
        &self,
        acp: &AgentSession,
        selection: Option<&ModelSelection>,
    ) -> Result<()> {
        if let Some(selection) = selection {
            self.with(|live| live.select_model(&selection.id, acp))
                .transpose()?;
        }
        let level = selection.and_then(|selection| selection.config.as_ref()?.get(THINKING_LEVEL));
        let mut done = Vec::new();
        while let Some((control, value)) =
            self.with(|live| live.next_to_set(level, &done)).flatten()
        {
            match acp.set(&control, &value).await {
                Ok(update) => drop(self.with(|live| live.hear_controls(update))),
                Err(failure) if failure.kind() == Kind::SessionLost => return Err(failure),
                Err(failure) => {
                    self.with(|live| {
                        live.session.controls.assume(&control.id, &control.current);
                        live.say_values(std::slice::from_ref(&control));
                    });
                    let words = format!("{} was not set to {value}: {failure}", control.name);
                    return Err(Failure::new(words));
                }
            }
            done.push(control.id);
        }
        Ok(())
    }

    /// Passes on a client's change now, so that it holds for the rest of a running turn.
    pub async fn sync_config_now(self) {
        let _setup = self.locks.setup.lock().await;
        let found = self.with(|live| {
            let turn = live.session.chat.active_turn.as_ref();
            Some((
                live.session.acp()?.clone(),
                turn.and_then(|turn| turn.message.model.clone()),
            ))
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
            self.with(|live| live.note(&failure.report()));
        }
    }
}

impl Live<'_> {
    /// Takes the controls from the answer that opened the agent's side.
    pub fn learn_controls(&mut self, controls: Controls) -> Result<()> {
        let session = &mut *self.session;
        session.controls = controls;
        let provider = &session.record.agent;
        let mut values = config::values(provider, &session.controls);
        for (name, value) in session.config() {
            match config::control_for(provider, &session.controls, name, value) {
                Ok(_) => drop(values.insert(name.clone(), value.clone())),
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
        self.teach();
        Ok(())
    }

    /// Takes in an update or an answer that may have moved the controls.
    pub fn hear_controls(&mut self, update: ControlsUpdate) {
        match &mut self.session.side {
            AgentSide::Open { .. } => {
                let moved = self.session.controls.learn(update);
                self.say_values(&moved);
                self.teach();
            }
            AgentSide::Opening { early_controls, .. }
                if early_controls.len() < MAX_EARLY_UPDATES =>
            {
                early_controls.push(update);
            }
            _ => {}
        }
    }

    /// Why a client may not set these values, if it may not.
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

    fn say_values(&mut self, controls: &[Control]) {
        let provider = &self.session.record.agent;
        let mut values = config::values(provider, &self.session.controls);
        values.retain(|name, _| {
            name == AVAILABLE_MODES || controls.iter().any(|it| config::key(provider, it) == *name)
        });
        self.change_config(values);
    }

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

    fn teach(&mut self) {
        let session = &*self.session;
        let store = &self.handle.core.store;
        self.agents
            .learn(&session.record.agent, &session.controls, store);
        self.agents.publish(self.hub);
    }

    /// An answer from a model that nobody chose is worse than an error.
    fn select_model(&mut self, id: &str, acp: &AgentSession) -> Result<()> {
        let session = &*self.session;
        let is_the_only = session.controls.with_role(Role::Model).is_none()
            && acp.client.launcher.agent.model.as_deref() == Some(id);
        if id.is_empty() || is_the_only {
            return Ok(());
        }
        config::control_for(&session.record.agent, &session.controls, MODEL, &id.into())
            .map_err(Failure::new)?;
        self.change_config(Map::from_iter([(MODEL.to_owned(), id.into())]));
        Ok(())
    }

    /// A control as it is, and the value that it is now assumed to have.
    fn next_to_set(&mut self, level: Option<&Value>, done: &[String]) -> Option<(Control, Value)> {
        let session = &mut *self.session;
        // The model comes first, since it decides what the others offer.
        let controls = session.controls.with_role(Role::Model).into_iter();
        let (control, value) = controls
            .chain(session.controls.iter())
            .find_map(|control| {
                let for_turn =
                    level.filter(|it| control.role == Role::Thinking && control.offers(it));
                let own = session
                    .config()
                    .get(&config::key(&session.record.agent, control));
                let value = for_turn.or(own).filter(|value| control.offers(value))?;
                let is_due = *value != control.current && !done.contains(&control.id);
                is_due.then(|| (control.clone(), value.clone()))
            })?;
        session.controls.assume(&control.id, &value);
        Some((control, value))
    }
}
