//! pip and uv, neither of which reads the other's settings.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Credential, Settings, UserEnv, pick, read_document, read_or_empty};
use crate::base::document::Format;
use crate::base::failure::Result;
use crate::base::machine_paths::HOME;

/// The variables that hold lists of indexes.
const LISTS: [&str; 6] = [
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX",
];
const SPACES: [char; 3] = [' ', '\t', '\n'];
const UV_FILE: &str = ".config/uv/uv.toml";

pub fn read(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    pip(user_env, settings)?;
    uv(user_env, settings)?;
    for name in LISTS {
        if let Some(list) = (user_env.variable)(name) {
            let list = settings.register_all(&list, &SPACES);
            settings.variables.insert(name.into(), list);
        }
    }
    if let Some(hosts) = (user_env.variable)("PIP_TRUSTED_HOST") {
        settings.variables.insert("PIP_TRUSTED_HOST".into(), hosts);
    }
    Ok(())
}

fn pip(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let user = &user_env.home.user;
    let files = [
        "/etc/pip.conf".into(),
        user.join(".pip/pip.conf"),
        user.join("Library/Application Support/pip/pip.conf"),
        user_env.config_home().join("pip/pip.conf"),
    ];
    let named = (user_env.variable)("PIP_CONFIG_FILE").map(|path| user_env.home.expand(&path));
    let mut own = BTreeMap::new();
    for file in files.into_iter().chain(named) {
        own.extend(parse_ini(&read_or_empty(&file)?));
    }
    let field = |key: &str| {
        own.get(&format!("install.{key}"))
            .or_else(|| own.get(&format!("global.{key}")))
    };

    let mut lines = Vec::new();
    for key in ["index-url", "extra-index-url", "trusted-host"] {
        if let Some(list) = field(key) {
            let list = settings.register_all(list, &SPACES);
            lines.push(format!("{key} = {list}\n"));
        }
    }
    if !lines.is_empty() {
        // pip reads this path wherever XDG_CONFIG_HOME points.
        settings
            .files
            .insert(".pip/pip.conf", format!("[global]\n{}", lines.concat()));
        if let Some(path) = (user_env.variable)("PIP_CERT").or(field("cert").cloned()) {
            settings.authorities += &read_or_empty(&user_env.home.expand(&path))?;
        }
    }
    Ok(())
}

/// Parses an INI file into its values by `section.key`. An indented line goes on with the value
/// above it.
fn parse_ini(text: &str) -> BTreeMap<String, String> {
    let mut values = Vec::<(String, String)>::new();
    let mut section = "";
    // The indent of the latest key in this section.
    let mut key_indent = usize::MAX;
    for line in text.split(['\r', '\n']) {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if indent > key_indent
            && let Some((_, value)) = values.last_mut()
        {
            if !value.is_empty() {
                value.push(' ');
            }
            value.push_str(line);
        } else if let Some(name) = line.strip_prefix('[') {
            section = name.split(']').next().unwrap_or(name);
            key_indent = usize::MAX;
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = key.trim().to_lowercase().replace('_', "-");
            values.push((format!("{section}.{key}"), value.trim().to_owned()));
            key_indent = indent;
        }
    }
    values.into_iter().collect()
}

fn uv(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let path = match (user_env.variable)("UV_CONFIG_FILE") {
        Some(path) => user_env.home.expand(&path),
        None => user_env.config_home().join("uv/uv.toml"),
    };
    let own = read_document(&path, Format::Toml)?;
    let mut kept = pick(&own, &["index-url", "extra-index-url", "index-strategy"]);
    if let Some(pip) = own.get("pip") {
        kept["pip"] = pick(pip, &["index-url", "extra-index-url"]);
    }
    settings.register_within(&mut kept);

    if let Some(indexes) = own.get("index").and_then(Value::as_array) {
        kept["index"] = indexes
            .iter()
            .map(|index| uv_index(index, user_env, settings))
            .collect();
    }
    settings.put(UV_FILE, Format::Toml, &kept);
    if settings.files.contains_key(UV_FILE) {
        // Some rows move XDG_CONFIG_HOME, and uv looks here next.
        settings
            .variables
            .insert("XDG_CONFIG_DIRS".into(), format!("{HOME}/.config:/etc/xdg"));
    }
    Ok(())
}

/// Returns one of uv's `[[index]]` tables as a machine gets it.
fn uv_index(index: &Value, user_env: &UserEnv, settings: &mut Settings) -> Value {
    let name = index["name"].as_str().unwrap_or_default();
    let name = name.to_uppercase().replace(['-', '.'], "_");
    let given = |field| (user_env.variable)(&format!("UV_INDEX_{name}_{field}"));
    let user = given("USERNAME").unwrap_or_default();
    let credential = given("PASSWORD").map(|password| Credential::basic(&user, &password));

    let address = index["url"].as_str().unwrap_or_default();
    let mut kept = pick(index, &["name", "default", "explicit", "format"]);
    kept["url"] = settings.register(address, credential).into();
    kept
}
