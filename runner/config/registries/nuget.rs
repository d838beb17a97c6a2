//! The package sources of `dotnet`, and which packages come from each.

use roxmltree::Node;

use super::{Credential, Settings, Surroundings, parse_xml, read_or_empty};
use crate::base::failure::Result;

const FILE: &str = ".nuget/NuGet/NuGet.Config";
const SOURCES: &str = "packageSources";
/// Other sections hold passwords and keys.
const SECTIONS: [&str; 3] = [SOURCES, "disabledPackageSources", "packageSourceMapping"];
const ATTRIBUTES: [&str; 5] = [
    "key",
    "value",
    "pattern",
    "protocolVersion",
    "allowInsecureConnections",
];

pub fn read(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    let path = around.home.user.join(FILE);
    let text = read_or_empty(&path)?;
    if text.trim().is_empty() {
        return Ok(());
    }
    let document = parse_xml(&text, &path)?;
    let is_kept = |section: &Node| SECTIONS.contains(&section.tag_name().name());
    let sections = document.root_element().children().filter(is_kept);
    let kept: String = sections
        .map(|section| copy(section, around, settings))
        .collect();
    if !settings.registries.is_empty() {
        settings
            .files
            .insert(FILE, format!("<configuration>{kept}</configuration>\n"));
    }
    Ok(())
}

/// The element as XML. A source that is a folder of the host's is left out.
fn copy(element: Node, around: &Surroundings, settings: &mut Settings) -> String {
    let is_source = element
        .parent()
        .is_some_and(|parent| parent.has_tag_name(SOURCES));
    let mut attributes = Vec::new();
    for name in ATTRIBUTES {
        let Some(mut value) = element.attribute(name).map(str::to_owned) else {
            continue;
        };
        if is_source && name == "value" {
            value = settings.take(&expand(&value, around), credential(element, around));
            if !value.contains("://") {
                return String::new();
            }
        }
        let value = value
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('"', "&quot;");
        attributes.push(format!(" {name}=\"{value}\""));
    }
    let children = element.children().filter(Node::is_element);
    let children: String = children
        .map(|child| copy(child, around, settings))
        .collect();
    let name = element.tag_name().name();
    format!("<{name}{}>{children}</{name}>", attributes.concat())
}

fn credential(source: Node, around: &Surroundings) -> Option<Credential> {
    let name = source.attribute("key")?.replace(' ', "_x0020_");
    let sections = source.document().root_element().children();
    let all = sections.filter(|section| section.has_tag_name("packageSourceCredentials"));
    let own = all
        .flat_map(|section| section.children())
        .find(|one| one.has_tag_name(&*name))?;
    let field = |key: &str| {
        let is_it = |one: &Node| {
            one.attribute("key")
                .is_some_and(|k| k.eq_ignore_ascii_case(key))
        };
        Some(expand(
            own.children().find(is_it)?.attribute("value")?,
            around,
        ))
    };
    Some(Credential::basic(
        &field("Username")?,
        &field("ClearTextPassword")?,
    ))
}

/// Fills in `%NAME%`. A name that is not set stays as it is written.
fn expand(text: &str, around: &Surroundings) -> String {
    let is_name = |name: &&str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    let names = text
        .split('%')
        .skip(1)
        .filter(|name| !name.is_empty())
        .filter(is_name);
    names.fold(text.to_owned(), |text, name| {
        match (around.variable)(name) {
            Some(value) => text.replace(&format!("%{name}%"), &value),
            None => text,
        }
    })
}
