//! pip and uv, neither of which reads the other's settings.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Credential, Settings, Surroundings, pick, read_document, read_or_empty};
use crate::base::document::Format;
use crate::base::failure::Result;
use crate::base::machine_paths::HOME;

const LISTS: [&str; 6] = [
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX",
];
const SPACES: [char; 3] = [' ', '\t', '\n'];

pub fn read(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    pip(around, settings)?;
    uv(around, settings)?;
    for name in LISTS {
        if let Some(list) = (around.variable)(name) {
            let list = settings.take_all(&list, &SPACES);
            settings.variables.insert(name.into(), list);
        }
    }
    settings
        .variables
        .extend((around.variable)("PIP_TRUSTED_HOST").map(|it| ("PIP_TRUSTED_HOST".into(), it)));
    Ok(())
}

fn pip(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    let user = &around.home.user;
    let files = [
        "/etc/pip.conf".into(),
        user.join(".pip/pip.conf"),
        user.join("Library/Application Support/pip/pip.conf"),
        around
            .path("XDG_CONFIG_HOME", ".config")
            .join("pip/pip.conf"),
    ];
    let named = (around.variable)("PIP_CONFIG_FILE").map(|path| around.home.expand(&path));
    let mut own = BTreeMap::new();
    for file in files.into_iter().chain(named) {
        own.extend(ini(&read_or_empty(&file)?));
    }
    let field = |key: &str| {
        ["install", "global"]
            .iter()
            .find_map(|it| own.get(&format!("{it}.{key}")))
    };
    let mut lines = Vec::new();
    for key in ["index-url", "extra-index-url", "trusted-host"] {
        lines.extend(
            field(key).map(|list| format!("{key} = {}\n", settings.take_all(list, &SPACES))),
        );
    }
    if !lines.is_empty() {
        // pip reads this path wherever XDG_CONFIG_HOME points.
        settings
            .files
            .insert(".pip/pip.conf", format!("[global]\n{}", lines.concat()));
        if let Some(path) = (around.variable)("PIP_CERT").or(field("cert").cloned()) {
            settings.authorities += &read_or_empty(&around.home.expand(&path))?;
        }
    }
    Ok(())
}

/// Each value by `section.key`. An indented line goes on with the value above it.
fn ini(text: &str) -> BTreeMap<String, String> {
    let mut values = Vec::<(String, String)>::new();
    let mut section = "";
    let mut depth = usize::MAX;
    for line in text
        .split(['\r', '\n'])
        .filter(|it| !it.trim().is_empty() && !it.trim().starts_with(['#', ';']))
    {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if let Some((_, value)) = values.last_mut().filter(|_| indent > depth) {
            value.extend([if value.is_empty() { "" } else { " " }, line]);
        } else if let Some(name) = line.strip_prefix('[') {
            (section, depth) = (name.split(']').next().unwrap_or(name), usize::MAX);
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = key.trim().to_lowercase().replace('_', "-");
            values.push((format!("{section}.{key}"), value.trim().to_owned()));
            depth = indent;
        }
    }
    values.into_iter().collect()
}

fn uv(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    let usual = around.path("XDG_CONFIG_HOME", ".config").join("uv/uv.toml");
    let path = (around.variable)("UV_CONFIG_FILE").map_or(usual, |path| around.home.expand(&path));
    let own = read_document(&path, Format::Toml)?;
    let mut kept = pick(&own, &["index-url", "extra-index-url", "index-strategy"]);
    if let Some(pip) = own.get("pip") {
        kept["pip"] = pick(pip, &["index-url", "extra-index-url"]);
    }
    settings.take_within(&mut kept);
    let index = |own: &Value| {
        let name = own["name"]
            .as_str()
            .unwrap_or_default()
            .to_uppercase()
            .replace(['-', '.'], "_");
        let given = |part| (around.variable)(&format!("UV_INDEX_{name}_{part}"));
        let credential = given("PASSWORD")
            .map(|password| Credential::basic(&given("USERNAME").unwrap_or_default(), &password));
        let mut index = pick(own, &["name", "default", "explicit", "format"]);
        index["url"] = settings
            .take(own["url"].as_str().unwrap_or_default(), credential)
            .into();
        index
    };
    if let Some(indexes) = own.get("index").and_then(Value::as_array) {
        kept["index"] = indexes.iter().map(index).collect();
    }
    settings.put(".config/uv/uv.toml", Format::Toml, &kept);
    if settings.files.contains_key(".config/uv/uv.toml") {
        // Some rows move XDG_CONFIG_HOME, and uv looks here next.
        settings
            .variables
            .insert("XDG_CONFIG_DIRS".into(), format!("{HOME}/.config:/etc/xdg"));
    }
    Ok(())
}
