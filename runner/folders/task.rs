//! The name of a task, which is one of an agent's private copies of a folder.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::secret;
use crate::config::id::Id;

/// A task's name, as `--task` gives it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task(Id);

impl Task {
    /// The copy that a folder has with no `--task`.
    pub const DEFAULT: &str = "default";

    /// Returns whether the name stands for a task of its own for each session.
    pub fn is_new(&self) -> bool {
        &*self.0 == "new"
    }

    /// Returns this task, or for `new` one with a name that is made up.
    #[must_use]
    pub fn named(&self) -> Self {
        if !self.is_new() {
            return self.clone();
        }
        let name = format!("task-{}", secret::random_hex::<3>());
        name.parse().expect("it is a name")
    }

    /// Returns the task's name. The default task has none.
    pub fn name(&self) -> Option<&str> {
        match &*self.0 {
            Self::DEFAULT => None,
            name => Some(name),
        }
    }

    /// Returns the command that ends this task and no other.
    pub fn down(agent: &str, task: Option<&str>) -> String {
        format!(
            "`acp-runner down {agent} --task {}`",
            task.unwrap_or(Self::DEFAULT)
        )
    }

    /// Returns the words that name an agent's task in a command.
    pub fn arguments(agent: &str, task: Option<&str>) -> String {
        match task {
            Some(task) => format!("{agent} --task {task}"),
            None => agent.to_owned(),
        }
    }
}

impl FromStr for Task {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        name.to_owned().try_into().map(Self)
    }
}
