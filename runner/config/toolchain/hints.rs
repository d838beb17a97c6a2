//! What a machine says of a command that it lacks.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::TABLE;
use crate::base::document::{self, Format};

static HINTS: LazyLock<Hints> = LazyLock::new(|| {
    document::parse(Format::Toml, include_str!("hints.toml")).expect("hints.toml is valid")
});

/// For a command that nothing here knows. The machine fills in `{command}`.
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
        hints.extend(
            tool.commands
                .iter()
                .map(|command| (command.as_str(), hint.clone())),
        );
    }
    let namesakes = HINTS.namesakes.split_whitespace().map(|name| (name, name));
    let others = HINTS.packages.iter().flat_map(|(package, commands)| {
        commands
            .split_whitespace()
            .map(move |command| (command, package.as_str()))
    });
    for (command, package) in namesakes.chain(others) {
        hints.insert(
            command,
            format!("`sudo apt-get install -y {package}` adds it."),
        );
    }
    hints.extend(
        HINTS
            .advice
            .iter()
            .map(|(command, advice)| (command.as_str(), advice.clone())),
    );
    hints
}
