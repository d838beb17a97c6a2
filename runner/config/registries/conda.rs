//! conda, mamba and micromamba.

use serde_json::{Map, Value};

use super::{Settings, UserEnv, pick, read_document, read_or_empty};
use crate::base::document::Format;
use crate::base::failure::Result;

pub const CONDA_FORGE: &str = "conda-forge";
/// What comes before a token in a channel's address.
const TOKEN_MARK: &str = "/t/";
const CHANNEL_FIELDS: [&str; 6] = [
    "channels",
    "default_channels",
    "channel_alias",
    "custom_channels",
    "mirrored_channels",
    "channel_priority",
];

pub fn read(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let whole = read_merged(user_env)?;

    let mut kept = pick(&whole, &CHANNEL_FIELDS);
    // Where an address is known to hold a token, a trusted machine gets a stand-in too.
    settings.hides |= kept.to_string().contains(TOKEN_MARK);
    drop_tokens_of_names(&mut kept);
    let mirror = mirror(&kept);
    settings.register_within(&mut kept);
    settings.put(".condarc", Format::Yaml, &kept);
    settings.mirror = mirror.map(|address| settings.register(&address, None));

    let proxies = &whole["proxy_servers"];
    let proxy = proxies["https"].as_str().or(proxies["http"].as_str());
    settings.proxy = proxy.map(str::to_owned);

    // It is a file of certificates, or a word such as `false` or `truststore`.
    if let Some(path) = whole["ssl_verify"].as_str()
        && path.contains('/')
    {
        let path = user_env.home.expand(path);
        if !path.is_dir() {
            settings.authorities += &read_or_empty(&path)?;
        }
    }
    Ok(())
}

/// Returns the fields of all the settings files and variables. A later one wins.
fn read_merged(user_env: &UserEnv) -> Result<Value> {
    let files = [
        "/etc/conda/.condarc".into(),
        user_env.config_home().join("conda/.condarc"),
        user_env.home.expand(".conda/.condarc"),
        user_env.path("CONDARC", ".condarc"),
        user_env.path("MAMBARC", ".mambarc"),
    ];
    let mut merged = Map::new();
    for path in files {
        if let Value::Object(fields) = read_document(&path, Format::Yaml)? {
            merged.extend(fields);
        }
    }
    for field in ["channel_alias", "ssl_verify"] {
        let variable = |prefix| (user_env.variable)(&format!("{prefix}_{}", field.to_uppercase()));
        if let Some(value) = variable("MAMBA").or(variable("CONDA")) {
            merged.insert(field.into(), value.into());
        }
    }
    let expanded = user_env.expand(&Value::from(merged).to_string());
    Ok(expanded.parse().unwrap_or_default())
}

/// Returns the address that the settings give conda-forge, if they move it.
fn mirror(settings: &Value) -> Option<String> {
    let address = |value: &Value| Some(value.as_str()?.trim_end_matches('/').to_owned());
    if let Some(mirror) = address(&settings["mirrored_channels"][CONDA_FORGE][0]) {
        return Some(mirror);
    }
    if let Some(server) = address(&settings["custom_channels"][CONDA_FORGE]) {
        return Some(format!("{server}/{CONDA_FORGE}"));
    }
    for list in ["channels", "default_channels"] {
        let channels = settings[list].as_array().into_iter().flatten();
        let listed = channels
            .filter_map(address)
            .find(|channel| is_address_of_conda_forge(channel));
        if listed.is_some() {
            return listed;
        }
    }
    let server = address(&settings["channel_alias"])?;
    Some(format!("{server}/{CONDA_FORGE}"))
}

fn is_address_of_conda_forge(channel: &str) -> bool {
    let last_segment = channel.rsplit('/').next().unwrap_or_default();
    channel.contains("://") && last_segment.contains(CONDA_FORGE)
}

/// Takes the token out of each channel that is given by name, whose host only the client knows.
fn drop_tokens_of_names(value: &mut Value) {
    match value {
        Value::String(name) if !name.contains("://") => {
            if let Some((before, rest)) = format!("/{name}").split_once(TOKEN_MARK) {
                let after = rest.trim_start_matches(|letter| letter != '/');
                format!("{before}{after}")
                    .trim_start_matches('/')
                    .clone_into(name);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(drop_tokens_of_names),
        Value::Object(fields) => fields.values_mut().for_each(drop_tokens_of_names),
        _ => {}
    }
}
