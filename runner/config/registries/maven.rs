//! Maven's `settings.xml`. Gradle's own settings are programs, and are not read.

use roxmltree::Node;

use super::{Credential, Settings, UserEnv, xml};
use crate::base::failure::Result;

const FILE: &str = ".m2/settings.xml";
/// The elements that say where packages come from. Others, such as properties, can hold secrets.
const KEPT: [&str; 20] = [
    "mirrors",
    "mirror",
    "mirrorOf",
    "blocked",
    "profiles",
    "profile",
    "activation",
    "activeByDefault",
    "repositories",
    "repository",
    "pluginRepositories",
    "pluginRepository",
    "releases",
    "snapshots",
    "enabled",
    "layout",
    "id",
    "url",
    "activeProfiles",
    "activeProfile",
];

pub fn read(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    xml::carry(FILE, "settings", user_env, settings, copy_children)
}

/// Returns the children of `parent` that are kept, as XML.
fn copy_children(parent: Node, user_env: &UserEnv, settings: &mut Settings) -> String {
    let mut copied = Vec::new();
    for child in parent.children() {
        let name = child.tag_name().name();
        if !KEPT.contains(&name) {
            continue;
        }
        let mut text = child.text().unwrap_or_default().trim().to_owned();
        if name == "url" {
            text = settings.register(&user_env.expand(&text), credential(parent, user_env));
        }
        let text = xml::escape_text(&text);
        let children = copy_children(child, user_env, settings);
        copied.push(format!("<{name}>{text}{children}</{name}>"));
    }
    copied.concat()
}

/// Returns the credential of the `server` that has the id of this mirror or repository.
fn credential(repository: Node, user_env: &UserEnv) -> Option<Credential> {
    let id = field(repository, "id", user_env)?;
    let server = repository
        .document()
        .descendants()
        .filter(|node| node.tag_name().name() == "server")
        .find(|server| field(*server, "id", user_env).as_ref() == Some(&id))?;
    let password = field(server, "password", user_env)?;
    // An encrypted password would be refused even where none is needed.
    if is_encrypted(&password) {
        return None;
    }
    let user = field(server, "username", user_env)?;
    Some(Credential::basic(&user, &password))
}

/// Returns the text of the child `name`, with its variables filled in.
fn field(parent: Node, name: &str, user_env: &UserEnv) -> Option<String> {
    let child = parent
        .children()
        .find(|child| child.tag_name().name() == name)?;
    Some(user_env.expand(child.text()?.trim()))
}

fn is_encrypted(password: &str) -> bool {
    password.starts_with('{') && password.ends_with('}')
}
