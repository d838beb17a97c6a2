//! Maven's `settings.xml`. Gradle's own settings are programs, and are not read.

use roxmltree::Node;

use super::{Credential, Settings, Surroundings, parse_xml, read_or_empty};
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

pub fn read(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    let path = around.home.user.join(FILE);
    let text = read_or_empty(&path)?;
    if text.trim().is_empty() {
        return Ok(());
    }
    let document = parse_xml(&text, &path)?;
    let kept = copy(document.root_element(), around, settings);
    if !settings.registries.is_empty() {
        settings
            .files
            .insert(FILE, format!("<settings>{kept}</settings>\n"));
    }
    Ok(())
}

/// The children of `parent` that are kept, as XML.
fn copy(parent: Node, around: &Surroundings, settings: &mut Settings) -> String {
    let field = |of: Node, name: &str| {
        let child = of
            .children()
            .find(|child| child.tag_name().name() == name)?;
        Some(around.expand(child.text()?.trim()))
    };
    let credential = || {
        let id = field(parent, "id")?;
        let mut servers = parent
            .document()
            .descendants()
            .filter(|it| it.tag_name().name() == "server");
        let server = servers.find(|server| field(*server, "id").as_ref() == Some(&id))?;
        // An encrypted password would be refused even where none is needed.
        let password = field(server, "password").filter(|word| !is_encrypted(word))?;
        Some(Credential::basic(&field(server, "username")?, &password))
    };
    let mut out = Vec::new();
    for child in parent
        .children()
        .filter(|child| KEPT.contains(&child.tag_name().name()))
    {
        let name = child.tag_name().name();
        let text = child.text().unwrap_or_default().trim();
        let text = if name == "url" {
            settings.take(&around.expand(text), credential())
        } else {
            text.into()
        };
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        out.push(format!(
            "<{name}>{text}{}</{name}>",
            copy(child, around, settings)
        ));
    }
    out.concat()
}

fn is_encrypted(password: &str) -> bool {
    password.starts_with('{') && password.ends_with('}')
}
