//! The shipped rows: `seeds/<id>.toml`, embedded.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::format::Config;
use super::values::Setting;
use super::{Address, Broker};
use crate::base::document::{self, Format};
use crate::base::host::HostPattern;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/seeds");

/// The text of each row by its id, and the row itself once it has been asked for.
static ROWS: LazyLock<BTreeMap<&str, (&str, OnceLock<Row>)>> = LazyLock::new(|| {
    let rows = FILES.files().filter_map(|file| {
        let id = file.path().to_str()?.strip_suffix(".toml")?;
        let text = file.contents_utf8()?;
        Some((id, (text, OnceLock::new())))
    });
    rows.collect()
});

/// What stands in for the row of a record that names none.
pub static NO_ROW: LazyLock<Row> = LazyLock::new(Row::default);

/// A shipped description of an agent, on which a record can build.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Row {
    pub name: String,
    pub description: String,
    /// Variables that hold a key, taken from the runner's environment. The secret `host:<id>`
    /// fills the first when none is set.
    pub keys: Vec<String>,
    /// The variable for a key that begins so, if it is found in the first.
    pub key_prefixes: BTreeMap<String, String>,
    /// Variables that choose a model, taken from the runner's environment. A record's `model` sets
    /// the first.
    pub model_variables: Vec<String>,
    /// The variables of which one must be set for `config.authenticate` to be sent. If there are
    /// none, it always is.
    pub authenticate_when: Vec<String>,
    /// The agent's own modes.
    pub modes: Vec<String>,
    /// Whether the agent asks before it runs a command or writes a file.
    pub asks_permission: bool,
    /// Whether its `session/fork` forgets the conversation.
    pub forks_empty: bool,
    /// Whether it can make a new file through the editor only if that file first reads as empty.
    pub reads_before_creating: bool,
    /// Requests beyond ACP's that may reach the editor.
    pub requests: Vec<String>,
    /// Hosts that the agent tries and does well without. Refusing them is not worth a warning.
    pub quiet_hosts: Vec<HostPattern>,
    /// Paths at a brokered host whose refusal is not worth a warning, each with all below it.
    pub quiet_paths: Vec<String>,
    /// Whether it can do nothing with neither a key nor a sign-in.
    pub needs_key: bool,
    /// The variables that point it at a local model server, whose address `{url}` stands for.
    pub local_model: BTreeMap<String, String>,
    pub login: Login,
    pub settings: Vec<Setting>,
    pub tui: Tui,
    /// The fields that a record has too. `{state}` in a variable stands for the state folder.
    pub config: Config,
    pub check: Check,
}

/// How the agent signs in.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Login {
    /// The agent's own sign-in, run on a terminal.
    pub command: Vec<String>,
    /// Variables for that command alone.
    pub env: BTreeMap<String, String>,
    /// Hosts that only the sign-in needs.
    pub hosts: Vec<HostPattern>,
    /// Where a sign-in is kept: below the person's home, and below the state folder.
    pub files: BTreeMap<String, String>,
    /// The ids of the agent's own ACP methods that cannot work in a machine, and are not offered.
    pub replaces: Vec<String>,
    /// Key variables that are not taken from the runner's environment if there is a sign-in.
    pub beats: Vec<String>,
    pub choice: Option<Choice>,
    pub oauth: Option<OAuth>,
}

/// The agent's own terminal interface. `{servers}` in a word or a variable stands for a JSON file
/// that lists the bridged MCP servers.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tui {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// What skips its first-run screens. `{folder}` stands for the session's, and `{key}` for the
    /// last 20 characters of the key that it is given.
    pub settings: Vec<Setting>,
    /// The key in that file under which the servers are, by name.
    pub servers_key: String,
    /// How one server is written in that file, with `{url}` and `{authorization}`.
    pub server: Value,
    /// Whether the agent reads that file only if root owns it and each folder above it.
    pub servers_by_root: bool,
    /// The words to add for each server in place of that file. They have `{name}` too, and `{shim}`
    /// for a stdio command.
    pub server_args: Vec<String>,
}

/// The setting in which an agent keeps whether it uses its sign-in or a key.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub target: String,
    /// The setting's dotted path in `target`.
    pub field: String,
    pub signed_in: String,
    /// The value for each key variable.
    pub keys: BTreeMap<String, String>,
}

/// A sign-in that the host holds. The login command must write its file in `/scratch`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    /// A JSON file, below the state folder.
    pub file: String,
    /// A JSON pointer to the object that has the tokens, under OAuth's own names.
    pub tokens: String,
    /// Pointers to the file's other secrets.
    pub drop: Vec<String>,
    pub token_url: Address,
    pub client_id: String,
    /// Where the access token may go.
    pub address: Address,
    pub paths: Vec<String>,
}

/// How `check` takes the agent through a turn.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    /// The model to ask for, as `--model` takes it.
    /// The vendor must be asked for it, less any provider before a slash.
    pub model: Option<String>,
    /// Variables that are laid over the agent's.
    pub env: BTreeMap<String, String>,
    /// What the vendor answers at these paths, beside its model's API.
    pub answers: BTreeMap<String, Value>,
    /// How the names of hosts begin that the agent tries, and that no row may write out.
    pub refused: Vec<String>,
    /// The call that runs `{command}`. Without it, the agent is taken as far as the session.
    pub shell: Option<ToolCall>,
    /// The call that writes `{content}` to `{path}`.
    pub write: Option<ToolCall>,
    /// The call of `machine_info` of the MCP server `host`.
    pub mcp: Option<ToolCall>,
    /// A file of the person's instructions and a folder of their skills, below their home.
    pub instructions: Option<String>,
    pub skills: Option<String>,
    /// Whether the row keeps the key from the agent's shell.
    pub hides_key: bool,
    /// What the agent cannot do, and why.
    pub unsupported: BTreeMap<CheckStep, String>,
}

/// A call as the agent's model would make it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolCall {
    pub tool: String,
    pub arguments: Value,
}

/// The steps of `check`, in the order in which they are taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStep {
    Part,
    Handshake,
    Session,
    Turn,
    Setup,
    Mcp,
    Cancel,
    Load,
    Secrets,
    Exit,
    Work,
}

/// Fills in the blanks of every string and every name in one of a row's values.
pub fn fill(value: &mut Value, blanks: &[(&str, &str)]) {
    let filled = |text: &str| {
        let mut text = text.to_owned();
        for (blank, filling) in blanks {
            text = text.replace(blank, filling);
        }
        text
    };
    match value {
        Value::String(text) => *text = filled(text),
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, blanks)),
        Value::Object(fields) => {
            *fields = std::mem::take(fields)
                .into_iter()
                .map(|(name, field)| (filled(&name), field))
                .collect();
            fields.values_mut().for_each(|field| fill(field, blanks));
        }
        _ => {}
    }
}

impl Row {
    /// Returns the shipped row of this id.
    pub fn named(id: &str) -> Option<&'static Self> {
        let (text, row) = ROWS.get(id)?;
        Some(row.get_or_init(|| {
            document::parse(Format::Toml, text)
                .unwrap_or_else(|problem| panic!("seeds/{id}.toml: {problem}"))
        }))
    }

    /// Returns the row as it is written.
    pub fn written(id: &str) -> Option<Value> {
        let (text, _) = ROWS.get(id)?;
        Format::Toml.parse(text).ok()
    }

    /// Returns the row's own broker for a key, which a record may have turned off.
    pub fn broker(&self, key: &str) -> Option<Broker> {
        let machine = self.config.machine.as_ref()?;
        let mut brokers = machine.broker.clone().resolve().ok()?;
        brokers.remove(key)
    }

    pub fn ids() -> impl Iterator<Item = &'static str> {
        ROWS.keys().copied()
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        Self::ids().filter_map(Self::named)
    }
}
