//! conda, mamba and micromamba.

use serde_json::{Map, Value};

use super::{Settings, Surroundings, pick, read_document, read_or_empty};
use crate::base::document::Format;
use crate::base::failure::Result;

pub const CONDA_FORGE: &str = "conda-forge";
/// In a channel's address, a token follows it.
const TOKEN_MARK: &str = "/t/";
const CHANNEL_FIELDS: [&str; 6] = [
    "channels",
    "default_channels",
    "channel_alias",
    "custom_channels",
    "mirrored_channels",
    "channel_priority",
];

pub fn read(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    let files = [
        "/etc/conda/.condarc".into(),
        around
            .path("XDG_CONFIG_HOME", ".config")
            .join("conda/.condarc"),
        around.home.expand(".conda/.condarc"),
        around.path("CONDARC", ".condarc"),
        around.path("MAMBARC", ".mambarc"),
    ];
    let mut all = Map::new();
    for path in files {
        all.extend(
            read_document(&path, Format::Yaml)?
                .as_object()
                .cloned()
                .unwrap_or_default(),
        );
    }
    for field in ["channel_alias", "ssl_verify"] {
        let named = |prefix| (around.variable)(&format!("{prefix}_{}", field.to_uppercase()));
        all.extend(
            named("MAMBA")
                .or(named("CONDA"))
                .map(|value| (field.into(), value.into())),
        );
    }
    let all = around.expand(&Value::from(all).to_string());
    let whole: Value = all.parse().unwrap_or_default();

    let mut kept = pick(&whole, &CHANNEL_FIELDS);
    // Where an address is known to hold a token, a trusted machine gets a stand-in too.
    settings.hides |= kept.to_string().contains(TOKEN_MARK);
    drop_tokens_of_names(&mut kept);
    let mirror = mirror(&kept);
    settings.take_within(&mut kept);
    settings.put(".condarc", Format::Yaml, &kept);
    settings.mirror = mirror.map(|address| settings.take(&address, None));
    let proxies = &whole["proxy_servers"];
    settings.proxy = proxies["https"]
        .as_str()
        .or(proxies["http"].as_str())
        .map(str::to_owned);
    // It is a file of certificates, or a word such as `false` or `truststore`.
    if let Some(path) = whole["ssl_verify"].as_str().filter(|it| it.contains('/')) {
        let path = around.home.expand(path);
        settings.authorities += &if path.is_dir() {
            String::new()
        } else {
            read_or_empty(&path)?
        };
    }
    Ok(())
}

/// The address that the settings give conda-forge, if they move it.
fn mirror(settings: &Value) -> Option<String> {
    let address = |value: &Value| Some(value.as_str()?.trim_end_matches('/').to_owned());
    let lists = ["channels", "default_channels"].map(|list| settings[list].as_array());
    let mut listed = lists.into_iter().flatten().flatten().filter_map(address);
    let below = |value| address(value).map(|above| format!("{above}/{CONDA_FORGE}"));
    address(&settings["mirrored_channels"][CONDA_FORGE][0])
        .or_else(|| below(&settings["custom_channels"][CONDA_FORGE]))
        .or_else(|| {
            listed.find(|it| {
                it.rsplit_once('/')
                    .is_some_and(|(_, last)| last.contains(CONDA_FORGE))
                    && it.contains("://")
            })
        })
        .or_else(|| below(&settings["channel_alias"]))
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
