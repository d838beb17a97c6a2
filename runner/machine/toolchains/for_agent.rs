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
    pub fn describe(&self) -> Value {
        self.with_shims(|shims| {
            let describe = |chosen @ Chosen { wanted, origin }: &Chosen| {
                let release = shims.ready.get(&key(wanted)).map(|it| it.release.clone());
                let file = match origin {
                    Origin::Found(_, file) => file.to_str(),
                    _ => None,
                };
                let [commands, _] = shims.commands(chosen);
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
        let attempt = self.attempt(wanted, true);
        if attempt.takes_long().await {
            self.person
                .tell(&format!("Waiting for {} to be installed.", wanted.title()));
        }
        attempt.outcome.await.map_err(|(failure, _)| failure)?;
        self.refresh_menu().await;
        Ok(prefix(&key(wanted)))
    }

    /// Adds a tool if the person agrees. Either way the answer is for the agent to read.
    pub async fn request(self: Arc<Self>, asked: &str) -> Result<String, String> {
        let wanted: Wanted = asked.parse()?;
        let offered = lock(&self.state)
            .choice
            .sets
            .iter()
            .map(|it| it.wanted.clone())
            .find(|it| *it == wanted || it.name == wanted.name && !asked.contains('='));
        let wanted = if let Some(offered) = offered {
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
            let commands = shims.commands(&chosen)[0].join(", ");
            Ok(format!(
                "{} {} is installed in {place}. Commands: {commands}",
                wanted.name, installed.release
            ))
        })
    }
}
