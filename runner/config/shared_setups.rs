//! The agents whose instructions, skills, hooks and plugins may enter a folder that is not trusted.
//!
//! These are free text, in which no pattern finds every secret, so the person has to say yes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::Result;
use crate::base::home::Home;

/// The content of `shared-setups.json`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SharedSetups {
    version: Version1,
    /// The person's answer for each agent that they were asked about.
    agents: BTreeMap<String, bool>,
}

impl DataFile for SharedSetups {
    const FILE: &str = "shared-setups.json";
}

impl SharedSetups {
    /// Returns the person's answer for an agent, if they have given one.
    pub fn answer(home: &Home, agent: &str) -> Result<Option<bool>> {
        Ok(Self::read(home)?.agents.get(agent).copied())
    }

    pub fn set_answer(home: &Home, agent: &str, is_shared: bool) -> Result<()> {
        Self::edit(home, |shared| {
            shared.agents.insert(agent.to_owned(), is_shared);
            Ok(())
        })
    }
}
