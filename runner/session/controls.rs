//! A session's config options, with the older `modes` and `models` in the same form.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The settings that an agent offers for a session.
#[derive(Debug, Clone, Default)]
pub struct Controls(Vec<Control>);

/// What an update or an answer says of the controls.
#[derive(Debug, Clone)]
pub struct ControlsUpdate {
    options: Option<Vec<Control>>,
    mode: Option<String>,
}

/// One setting of a session: a choice among values, or a switch.
#[derive(Debug, Clone)]
pub struct Control {
    pub id: String,
    pub role: Role,
    pub name: String,
    pub description: Option<String>,
    /// The values that it can take. A switch has none.
    pub choices: Vec<Choice>,
    pub current: Value,
    /// Whether it is a config option. One made from `modes` or `models` is not, and is set by a
    /// method of its own.
    is_option: bool,
}

/// What a control sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Model,
    Mode,
    Thinking,
    Other,
}

/// One value that a control can take.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub value: String,
    pub name: String,
}

impl Controls {
    /// Reads the controls from the answer that opened a session.
    pub fn of(opened: &Value) -> Self {
        let modes = &opened["modes"];
        let mode = Control::of_older_form(
            Role::Mode,
            &modes["currentModeId"],
            &modes["availableModes"],
            "id",
        );
        let models = &opened["models"];
        let model = Control::of_older_form(
            Role::Model,
            &models["currentModelId"],
            &models["availableModels"],
            "modelId",
        );

        let mut controls = Self(mode.into_iter().chain(model).collect());
        controls.learn(ControlsUpdate::of(opened));
        controls
    }

    /// Takes in an update, and returns the controls whose value it changed.
    pub fn learn(&mut self, update: ControlsUpdate) -> Vec<Control> {
        let before = self.clone();
        if let Some(now) = update.options {
            // An option is the newer account of the same thing.
            self.0
                .retain(|old| !old.is_option && now.iter().all(|new| new.role != old.role));
            self.0.extend(now);
        }
        if let Some(mode) = update.mode {
            for control in self
                .0
                .iter_mut()
                .filter(|control| control.role == Role::Mode)
            {
                control.current = mode.as_str().into();
            }
        }

        let is_as_before = |now: &Control| {
            before
                .iter()
                .any(|old| old.id == now.id && old.current == now.current)
        };
        self.iter()
            .filter(|control| !is_as_before(control))
            .cloned()
            .collect()
    }

    /// Notes a value that was asked for, so that the agent's echo of it is no news.
    pub fn assume(&mut self, id: &str, value: &Value) {
        for control in self.0.iter_mut().filter(|control| control.id == id) {
            control.current = value.clone();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Control> {
        self.0.iter()
    }

    pub fn with_role(&self, role: Role) -> Option<&Control> {
        self.iter().find(|control| control.role == role)
    }
}

impl ControlsUpdate {
    pub(super) fn of(message: &Value) -> Self {
        let mut options: Vec<Control> = Vec::new();
        for mut option in items(&message["configOptions"]).filter_map(Control::of) {
            if options.iter().any(|earlier| earlier.role == option.role) {
                option.role = Role::Other;
            }
            options.push(option);
        }
        Self {
            options: message["configOptions"].is_array().then_some(options),
            mode: message["currentModeId"].as_str().map(str::to_owned),
        }
    }
}

impl Control {
    fn of(option: &Value) -> Option<Self> {
        let id = option["id"].as_str()?;
        let current = &option["currentValue"];
        let role = match option["category"].as_str().unwrap_or(id) {
            _ if current.is_boolean() => Role::Other,
            _ if !current.is_string() => return None,
            "model" => Role::Model,
            "mode" => Role::Mode,
            "thought_level" => Role::Thinking,
            _ => Role::Other,
        };
        let mut choices = Vec::new();
        for entry in items(&option["options"]) {
            // An entry is a value, or a group of them.
            let values = std::iter::once(entry).chain(items(&entry["options"]));
            choices.extend(values.filter_map(|value| Choice::of(value, "value")));
        }
        Some(Self {
            id: id.to_owned(),
            role,
            name: option["name"].as_str().unwrap_or(id).to_owned(),
            description: option["description"].as_str().map(str::to_owned),
            choices,
            current: current.clone(),
            is_option: true,
        })
    }

    /// Makes a control of `modes` or `models`. Each entry of `list` has its value in `field`.
    fn of_older_form(role: Role, current: &Value, list: &Value, field: &str) -> Option<Self> {
        let choices = items(list).filter_map(|entry| Choice::of(entry, field));
        Some(Self {
            id: format!("{role:?}"),
            role,
            name: format!("{role:?}"),
            description: None,
            choices: choices.collect(),
            current: current.as_str()?.into(),
            is_option: false,
        })
    }

    /// Returns whether it can be set to `value`.
    pub fn offers(&self, value: &Value) -> bool {
        *value == self.current
            || value.is_boolean() && self.current.is_boolean()
            || self.choices.iter().any(|choice| *value == choice.value)
    }

    pub fn values(&self) -> Vec<&str> {
        self.choices
            .iter()
            .map(|choice| choice.value.as_str())
            .collect()
    }

    /// Returns the method and the parameters that set it to `value`.
    pub(super) fn setter(&self, value: &Value) -> (&'static str, Value) {
        match (self.is_option, self.role) {
            (false, Role::Mode) => ("session/set_mode", json!({ "modeId": value })),
            (false, _) => ("session/set_model", json!({ "modelId": value })),
            (true, _) => {
                let mut params = json!({ "configId": self.id, "value": value });
                if value.is_boolean() {
                    params["type"] = "boolean".into();
                }
                ("session/set_config_option", params)
            }
        }
    }
}

impl Choice {
    fn of(entry: &Value, field: &str) -> Option<Self> {
        let value = entry[field].as_str()?;
        let name = entry["name"].as_str().unwrap_or(value);
        Some(Self {
            value: value.to_owned(),
            name: name.to_owned(),
        })
    }
}

/// Returns the items of a list that an agent may have left out.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
