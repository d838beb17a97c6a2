//! What the MCP server `host` tells an agent of its tools, and its requests for more.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Toolchains;
use crate::base::failure::Failure;
use crate::base::task::lock;
use crate::config::answers::Permit;
use crate::config::toolchain::Wanted;
use crate::toolchain::{Chosen, Origin, key, prefix};

impl Toolchains {
    /// Lists the tools on offer, for `machine_info`.
    pub fn describe(&self) -> Value {
        self.with_shims(|shims| {
            let describe = |chosen @ Chosen { wanted, origin }: &Chosen| {
                let release = shims.ready.get(&key(wanted)).map(|set| set.release.clone());
                let file = match origin {
                    Origin::Found(_, file) => file.to_str(),
                    _ => None,
                };
                let commands = shims.own_commands(chosen);
                json!({
                    "name": wanted.name,
                    "version": release.or(wanted.version.clone().map(String::from)),
                    "file": file,
                    "commands": commands,
                })
            };
            shims.choice.sets.iter().map(describe).collect()
        })
    }

    /// Adds a tool unless it is on offer, and waits until it is installed. Returns its folder.
    pub async fn add(self: &Arc<Self>, wanted: &Wanted) -> Result<String, Failure> {
        {
            let choice = &mut lock(&self.state).choice;
            if choice.sets.iter().all(|chosen| chosen.wanted != *wanted) {
                choice.name(wanted);
                choice.complete();
            }
        }
        let install = self.start_install(wanted, true);
        if install.takes_long().await {
            self.person
                .tell(&format!("Waiting for {} to be installed.", wanted.title()));
        }
        install.outcome.await.map_err(|failed| failed.failure)?;
        self.refresh_menu().await;
        Ok(prefix(&key(wanted)))
    }

    /// Adds a tool if the person agrees. Either way the answer is for the agent to read.
    pub async fn request(self: Arc<Self>, asked: &str) -> Result<String, String> {
        let wanted: Wanted = asked.parse()?;
        let names_version = asked.contains('=');
        let wanted = if let Some(offered) = self.offered(&wanted, names_version) {
            offered
        } else {
            if self.person.agrees_to(Permit::Tool(wanted.clone())).await != Some(true) {
                let title = wanted.title();
                return Err(format!(
                    "The user has not agreed to {title}. They can add it by \
                     starting with `--tool {wanted}`."
                ));
            }
            wanted
        };
        let place = self
            .add(&wanted)
            .await
            .map_err(|failure| failure.report())?;
        self.with_shims(|shims| {
            let installed = &shims.ready[&key(&wanted)];
            let chosen = Chosen {
                wanted: wanted.clone(),
                origin: Origin::Named,
            };
            let commands = shims.own_commands(&chosen).join(", ");
            Ok(format!(
                "{} {} is installed in {place}. Commands: {commands}",
                wanted.name, installed.release
            ))
        })
    }

    /// Returns the tool on offer that will do for `wanted`. With no version named, any will.
    fn offered(&self, wanted: &Wanted, names_version: bool) -> Option<Wanted> {
        let state = lock(&self.state);
        let mut offered = state.choice.sets.iter().map(|chosen| &chosen.wanted);
        let will_do =
            |tool: &&Wanted| *tool == wanted || (tool.name == wanted.name && !names_version);
        offered.find(will_do).cloned()
    }
}
