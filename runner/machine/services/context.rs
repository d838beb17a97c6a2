//! What each service knows of its machine.

use std::sync::Arc;

use crate::base::failure::{Failure, Result};
use crate::engine::{DockerEngine, Engine};
use crate::folders::Folders;
use crate::link::{Link, Spawn};
use crate::machine::launcher::Launcher;
use crate::machine::person::PersonChannel;
use crate::machine::system_record::Lineage;
use crate::machine::toolchains::Toolchains;
use crate::network::egress::Egress;
use crate::volumes::Handle;

/// What each service knows of its machine.
pub struct MachineContext {
    pub launcher: Arc<Launcher>,
    pub folders: Folders,
    pub engine: Engine,
    /// The id of the machine's container.
    pub container: String,
    pub link: Link,
    /// What a command starts with. It has no secret.
    pub template: Spawn,
    pub person: Arc<PersonChannel>,
    pub toolchains: Option<Arc<Toolchains>>,
    pub egress: Arc<Egress>,
    pub copies: Vec<Handle>,
    /// The links by which the folders' other spellings lead to them.
    pub links: Vec<(String, String)>,
    /// Where the machine's system is kept, if it is.
    pub lineage: Option<Lineage>,
    /// Whether a session runs in it. None does in a spare, or in a machine with no folder.
    pub has_session: bool,
}

impl MachineContext {
    /// Returns the engine, if it can start a container beside the machine. `what` needs that.
    pub fn engine_for(&self, what: &str) -> Result<&DockerEngine> {
        let Some(engine) = self.engine.builder() else {
            return Err(
                Failure::new(format!("a machine on Kubernetes has no {what}"))
                    .with_hint("put what it needs into its image, or run it on Docker or Podman"),
            );
        };
        match &self.launcher.agent.machine.runtime {
            Some(runtime) => Err(Failure::new(format!(
                "a machine under the runtime {runtime} has no {what}"
            ))
            .with_hint("put what it needs into `machine.image`, or leave out `machine.runtime`")),
            None => Ok(engine),
        }
    }

    /// Runs a shell script in the machine, and returns what it printed.
    pub async fn run(&self, script: &str, arguments: &[&str]) -> std::io::Result<String> {
        let argv = [&["sh", "-c", script, "sh"], arguments].concat();
        let command = Spawn {
            argv: argv.into_iter().map(str::to_owned).collect(),
            cwd: "/".into(),
            ..self.template.clone()
        };
        self.link.run(&command).await
    }
}
