//! The files with which the host tells a machine's shims about its tools, compiled into both sides.

use super::wire::{Malformed, join_fields, number, split_fields, text, texts};

/// The [`Menu`].
pub const MENU: &str = "/run/acp-runner/tools/menu";
/// Each set that can be used has a file here, named by its key. It holds `NAME=value` fields, of
/// which `PATH` lists the folders of the set's commands.
pub const READY: &str = "/run/acp-runner/tools/ready";
/// The shims that come before the machine's own commands, and those that come after.
pub const SHIMS: [&str; 2] = [
    "/run/acp-runner/tools/bin",
    "/run/acp-runner/tools/fallback",
];
/// It is set for the agent's process, which is never given a project's tool in place of its own.
pub const AGENT_VARIABLE: &str = "ACP_RUNNER_AGENT";
/// Its name has a word that agents' filters look for, so its absence shows that one was at work.
pub const CANARY_VARIABLE: &str = "ACP_RUNNER_CANARY_KEY";

/// Stands for every command that has no hint of its own. `{command}` is filled in.
pub const ANY_COMMAND: &str = "*";

#[derive(Default)]
pub struct Menu {
    /// A shim sends a set's key here, and is told what to print until the set is ready or
    /// cannot be.
    pub port: u32,
    /// The folders whose programs are the agent's.
    pub agents_own: Vec<String>,
    /// `COMMAND=SENTENCE`, which says how to get a command that the machine lacks.
    pub hints: Vec<String>,
    pub offers: Vec<Offer>,
}

pub struct Offer {
    pub key: String,
    /// It serves in this folder and below.
    pub folder: String,
    pub commands: Vec<String>,
    /// `NAME=value` entries, laid over those of the set itself.
    pub env: Vec<String>,
}

impl Menu {
    pub fn encode(&self) -> Vec<u8> {
        let offer = |it: &Offer| {
            let commands = join_fields(&it.commands);
            let env = join_fields(&it.env);
            join_fields(&[it.key.as_bytes(), it.folder.as_bytes(), &commands, &env])
        };
        join_fields(&[
            &self.port.to_be_bytes()[..],
            &join_fields(&self.agents_own),
            &join_fields(&self.hints),
            &join_fields(&self.offers.iter().map(offer).collect::<Vec<_>>()),
        ])
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let offer = |bytes| {
            let [key, folder, commands, env] = split_fields(bytes)?[..] else {
                return Err(Malformed);
            };
            let commands = texts(commands)?;
            let env = texts(env)?;
            Ok(Offer {
                key: text(key)?,
                folder: text(folder)?,
                commands,
                env,
            })
        };
        let [port, agents_own, hints, offers] = split_fields(bytes)?[..] else {
            return Err(Malformed);
        };
        Ok(Self {
            port: number(port)?,
            agents_own: texts(agents_own)?,
            hints: texts(hints)?,
            offers: split_fields(offers)?
                .into_iter()
                .map(offer)
                .collect::<Result<_, _>>()?,
        })
    }
}

pub fn encode_ready(env: &[String]) -> Vec<u8> {
    join_fields(env)
}
