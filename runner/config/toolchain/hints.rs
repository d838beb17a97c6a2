//! What a machine says of a command that it lacks.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::TABLE;
use crate::base::document::{self, Format};

static HINTS: LazyLock<Hints> = LazyLock::new(|| {
    document::parse(Format::Toml, include_str!("hints.toml")).expect("hints.toml is valid")
});

/// The hint for a command that nothing here knows. The machine fills in `{command}`.
pub const FOR_ANY_COMMAND: &str = "`apt-cache search {command}` looks for it among Debian's \
    packages, and `sudo apt-get install` adds one. The agent can ask for a package of conda-forge \
    with `request_tool` of the MCP server `host`.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hints {
    /// A whole sentence, by the command.
    advice: BTreeMap<String, String>,
    /// Debian's packages that have the name of their command.
    namesakes: String,
    /// The commands of each of its other packages.
    packages: BTreeMap<String, String>,
}

/// Returns a sentence for each command that is known.
pub fn by_command() -> BTreeMap<&'static str, String> {
    let mut hints = BTreeMap::new();
    for (name, tool) in &TABLE.tools {
        let hint = format!(
            "The agent can ask for {name} with `request_tool` of the MCP server `host`; the person \
             can start with `--tool {name}`."
        );
        for command in &tool.commands {
            hints.insert(command.as_str(), hint.clone());
        }
    }

    let install = |package: &str| format!("`sudo apt-get install -y {package}` adds it.");
    for command in HINTS.namesakes.split_whitespace() {
        hints.insert(command, install(command));
    }
    for (package, commands) in &HINTS.packages {
        for command in commands.split_whitespace() {
            hints.insert(command, install(package));
        }
    }

    for (command, advice) in &HINTS.advice {
        hints.insert(command.as_str(), advice.clone());
    }
    hints
}
