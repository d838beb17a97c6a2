//! What the MCP server `host` tells an agent of its tools, and its requests for more.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::Toolchains;
use crate::base::task::lock;
use crate::config::toolchain::Wanted;
use crate::sandbox::toolchain::{Chosen, Origin, key, prefix};

/// Whether the person agrees to a tool.
pub type ToolApproval = Box<dyn Fn(Wanted) -> BoxFuture<'static, bool> + Send + Sync>;

impl Toolchains {
    pub fn describe(&self) -> Value {
        self.with_shims(|shims| {
            let describe = |chosen @ Chosen { wanted, origin }: &Chosen| {
                let release = shims.ready.get(&key(wanted)).map(|it| it.release.clone());
                let file = match origin {
                    Origin::Found(_, file) => file.to_str(),
                    _ => None,
                };
                let [mut commands, _] = shims.commands(chosen);
                commands.retain(|it| !it.contains("-conda-"));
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
            let is_approved = match self.approval.get() {
                Some(approval) => approval(wanted.clone()).await,
                None => false,
            };
            if !is_approved {
                let title = wanted.title();
                return Err(format!(
                    "The user has not agreed to {title}. They can add it by \
                     starting with `--tool {wanted}`."
                ));
            }
            let choice = &mut lock(&self.state).choice;
            choice.name(&wanted);
            choice.complete();
            wanted
        };
        self.attempt(&wanted, true)
            .outcome
            .await
            .map_err(|(failure, _)| failure.report())?;
        self.refresh_menu().await;
        self.with_shims(|shims| {
            let (installed, place) = (&shims.ready[&key(&wanted)], prefix(&key(&wanted)));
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
