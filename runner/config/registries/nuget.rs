//! The package sources of `dotnet`, and which packages come from each.

use roxmltree::Node;

use super::{Credential, Settings, UserEnv, xml};
use crate::base::failure::Result;

const FILE: &str = ".nuget/NuGet/NuGet.Config";
const SOURCES: &str = "packageSources";
/// The sections that are kept. Other sections hold passwords and keys.
const SECTIONS: [&str; 3] = [SOURCES, "disabledPackageSources", "packageSourceMapping"];
const ATTRIBUTES: [&str; 5] = [
    "key",
    "value",
    "pattern",
    "protocolVersion",
    "allowInsecureConnections",
];

pub fn read(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    xml::carry(FILE, "configuration", user_env, settings, copy_sections)
}

/// Returns the sections that are kept, as XML.
fn copy_sections(root: Node, user_env: &UserEnv, settings: &mut Settings) -> String {
    root.children()
        .filter(|section| SECTIONS.contains(&section.tag_name().name()))
        .map(|section| copy(section, user_env, settings))
        .collect()
}

/// Returns the element as XML. A source that is a folder of the host's is left out.
fn copy(element: Node, user_env: &UserEnv, settings: &mut Settings) -> String {
    let is_source = element
        .parent()
        .is_some_and(|parent| parent.has_tag_name(SOURCES));
    let mut attributes = Vec::new();
    for name in ATTRIBUTES {
        let Some(mut value) = element.attribute(name).map(str::to_owned) else {
            continue;
        };
        if is_source && name == "value" {
            value = settings.register(&expand(&value, user_env), credential(element, user_env));
            if !value.contains("://") {
                return String::new();
            }
        }
        let value = xml::escape_attribute(&value);
        attributes.push(format!(" {name}=\"{value}\""));
    }
    let children = element.children().filter(Node::is_element);
    let children: String = children
        .map(|child| copy(child, user_env, settings))
        .collect();
    let name = element.tag_name().name();
    format!("<{name}{}>{children}</{name}>", attributes.concat())
}

/// Returns the user and the clear-text password that the file has for a source.
fn credential(source: Node, user_env: &UserEnv) -> Option<Credential> {
    let name = source.attribute("key")?.replace(' ', "_x0020_");
    let sections = source.document().root_element().children();
    let entry = sections
        .filter(|section| section.has_tag_name("packageSourceCredentials"))
        .flat_map(|section| section.children())
        .find(|entry| entry.has_tag_name(&*name))?;
    let field = |wanted: &str| {
        let has_key = |child: &Node| {
            child
                .attribute("key")
                .is_some_and(|key| key.eq_ignore_ascii_case(wanted))
        };
        let value = entry.children().find(has_key)?.attribute("value")?;
        Some(expand(value, user_env))
    };
    let user = field("Username")?;
    let password = field("ClearTextPassword")?;
    Some(Credential::basic(&user, &password))
}

/// Fills in `%NAME%`. A name that is not set stays as it is written.
fn expand(text: &str, user_env: &UserEnv) -> String {
    let mut expanded = text.to_owned();
    for name in text.split('%').skip(1) {
        let is_name = !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_name && let Some(value) = (user_env.variable)(name) {
            expanded = expanded.replace(&format!("%{name}%"), &value);
        }
    }
    expanded
}
