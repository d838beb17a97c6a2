//! The name of a task, which is one of an agent's private copies of a folder.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::secret;
use crate::config::id::Id;

/// What `--task` says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task(Id);

impl Task {
    /// The copy that a folder has with no `--task`.
    pub const DEFAULT: &str = "default";

    /// Whether it stands for a task of its own for each session.
    pub fn is_new(&self) -> bool {
        &*self.0 == "new"
    }

    /// This task, or for `new` one with a name that is made up.
    #[must_use]
    pub fn named(&self) -> Self {
        let fresh = || {
            format!("task-{}", secret::random_hex::<3>())
                .parse()
                .expect("it is a name")
        };
        if self.is_new() { fresh() } else { self.clone() }
    }

    /// The default task has none.
    pub fn name(&self) -> Option<&str> {
        Some(&*self.0).filter(|name| *name != Self::DEFAULT)
    }

    /// The command that ends this task and no other.
    pub fn down(agent: &str, task: Option<&str>) -> String {
        format!(
            "`acp-runner down {agent} --task {}`",
            task.unwrap_or(Self::DEFAULT)
        )
    }

    /// The words that name an agent's task in a command.
    pub fn arguments(agent: &str, task: Option<&str>) -> String {
        task.map_or_else(|| agent.to_owned(), |task| format!("{agent} --task {task}"))
    }
}

impl FromStr for Task {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        name.to_owned().try_into().map(Self)
    }
}
