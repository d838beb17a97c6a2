//! The files with which the host tells a machine's shims about its tools, compiled into both sides.

use super::wire::{Malformed, join_fields, number, split_fields, text, texts};

/// The file that has the encoded [`Menu`].
pub const MENU: &str = "/run/acp-runner/tools/menu";
/// The folder in which each set that can be used has a file, named by its key. That holds
/// `NAME=value` fields, of which `PATH` lists the folders of the set's commands.
pub const READY: &str = "/run/acp-runner/tools/ready";
/// The shims that come before the machine's own commands, and those that come after.
pub const SHIMS: [&str; 2] = [
    "/run/acp-runner/tools/bin",
    "/run/acp-runner/tools/fallback",
];
/// A variable that marks the agent's process, which is never given a project's tool in place of its
/// own.
pub const AGENT_VARIABLE: &str = "ACP_RUNNER_AGENT";
/// A variable whose absence shows that a filter was at work. Its name has a word that agents'
/// filters look for.
pub const CANARY_VARIABLE: &str = "ACP_RUNNER_CANARY_KEY";

/// Stands for every command that has no hint of its own. `{command}` is filled in.
pub const ANY_COMMAND: &str = "*";

/// All that a machine's shims need to know of its tools.
#[derive(Default)]
pub struct Menu {
    /// The port to which a shim sends a set's key. It is told what to print until the set is ready
    /// or cannot be.
    pub port: u32,
    /// The folders whose programs are the agent's.
    pub agents_own: Vec<String>,
    /// `COMMAND=SENTENCE`, which says how to get a command that the machine lacks.
    pub hints: Vec<String>,
    pub offers: Vec<Offer>,
}

/// One set that a machine can have.
pub struct Offer {
    pub key: String,
    /// The folder in and below which it serves, or nothing if no folder calls for it.
    pub folder: String,
    pub commands: Vec<String>,
    /// `NAME=value` entries, laid over those of the set itself.
    pub env: Vec<String>,
}

impl Menu {
    pub fn encode(&self) -> Vec<u8> {
        let offers: Vec<_> = self.offers.iter().map(Offer::encode).collect();
        join_fields(&[
            &self.port.to_be_bytes()[..],
            &join_fields(&self.agents_own),
            &join_fields(&self.hints),
            &join_fields(&offers),
        ])
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let [port, agents_own, hints, offers] = split_fields(bytes)?[..] else {
            return Err(Malformed);
        };
        let offers = split_fields(offers)?.into_iter().map(Offer::decode);
        Ok(Self {
            port: number(port)?,
            agents_own: texts(agents_own)?,
            hints: texts(hints)?,
            offers: offers.collect::<Result<_, _>>()?,
        })
    }
}

impl Offer {
    fn encode(&self) -> Vec<u8> {
        let commands = join_fields(&self.commands);
        let env = join_fields(&self.env);
        join_fields(&[self.key.as_bytes(), self.folder.as_bytes(), &commands, &env])
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let [key, folder, commands, env] = split_fields(bytes)?[..] else {
            return Err(Malformed);
        };
        Ok(Self {
            key: text(key)?,
            folder: text(folder)?,
            commands: texts(commands)?,
            env: texts(env)?,
        })
    }
}

/// Encodes a set's variables for its file in [`READY`].
pub fn encode_ready(env: &[String]) -> Vec<u8> {
    join_fields(env)
}
