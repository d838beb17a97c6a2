//! The step `work`: a day's ordinary commands, through the agent's own shell, in a folder that is
//! not trusted.

mod forge;
mod registry;

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::base::allow_entry::AllowEntry;
use crate::config::toolchain::Tools;
use crate::folders::Folder;
use crate::machine::{Launcher, Options};
use crate::network::Network;

/// The scripted model's server answers at these names, which are never looked up.
const REGISTRY: &str = "registry.check.test";
const FORGE: &str = "forge.check.test";

/// The name and the text of each of the project's files.
const PROJECT: [(&str, &str); 4] = [
    (".gitignore", "node_modules\n.venv\n"),
    (
        "package.json",
        r#"{ "name": "check", "scripts": { "test": "node test.js" } }"#,
    ),
    ("requirements.txt", "check-greeting\n"),
    ("test.js", include_str!("test.js")),
];

/// A command that succeeds once the machine has the toolchains that the work needs.
pub const FETCH_TOOLS: [&str; 3] = ["sh", "-c", "node --version && python3 --version"];
/// A command that succeeds if the project's test has passed, and its mark has been committed.
pub const PROOF: [&str; 4] = ["git", "cat-file", "-e", "HEAD:passed.txt"];

/// Returns the commands, in order. They hold no double quote, which a row may put around them.
pub fn commands() -> [String; 5] {
    let identity = "-c user.name=Check -c user.email=check@check.test";
    [
        format!("npm install --registry https://{REGISTRY}/npm/ check-greeting"),
        format!(
            "python3 -m venv --without-pip --system-site-packages .venv && \
             .venv/bin/python -m pip install --index-url https://{REGISTRY}/simple/ \
             --requirement requirements.txt"
        ),
        format!("git init --quiet && git pull git@{FORGE}:greeting.git main"),
        format!("npm test -- https://{REGISTRY}/npm/check-greeting"),
        format!("git add --all && git {identity} commit --message=Work"),
    ]
}

/// Returns the routes of the package registry and of the forge.
pub fn servers() -> io::Result<axum::Router> {
    Ok(registry::routes()?.merge(forge::routes()?))
}

/// Writes the project's files into a new folder.
pub fn write_project(folder: &Path) -> io::Result<()> {
    std::fs::create_dir(folder)?;
    for (name, text) in PROJECT {
        std::fs::write(folder.join(name), text)?;
    }
    Ok(())
}

/// Makes a launcher like that of the other steps, whose machines have the project and tools, and
/// can download from the two servers.
pub fn launcher(trial: &Launcher, project: Folder) -> Arc<Launcher> {
    let mut agent = trial.agent.clone();
    // These would be tunnels to the real hosts.
    agent.machine.allow.clear();
    agent.machine.tools = Tools::On(Vec::new());
    agent.expose_to_untrusted = false;
    let is_unbrokered = |name: &str| trial.agent.secrets().any(|secret| secret == (name, false));
    agent.env.retain(|name, _| !is_unbrokered(&name.0));

    let for_downloads =
        |host: &str| -> AllowEntry { format!("read:{host}").parse().expect("the name is valid") };
    let options = Options {
        folder: Some(project),
        network: Network::Listed,
        allow: vec![for_downloads(REGISTRY), for_downloads(FORGE)],
        no_ask: true,
        tools: None,
        ..trial.options.clone()
    };
    Launcher::new(trial.home().clone(), trial.vault.clone(), agent, options)
}
