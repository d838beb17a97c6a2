//! cargo's registries and source replacements.

use serde_json::{Value, json};

use super::{Credential, Settings, UserEnv, pick, read_document, read_or_empty};
use crate::base::document::Format;
use crate::base::failure::Result;
use crate::base::machine_paths::HOME;
use crate::base::secret::STAND_IN_PREFIX;

pub fn read(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let own = read_file("config", user_env)?;
    let tokens = read_file("credentials", user_env)?;

    let mut kept = json!({});
    let mut stand_ins = json!({});
    for (name, registry) in own["registries"].as_object().into_iter().flatten() {
        let given = |field: &str| {
            let variable = format!("CARGO_REGISTRIES_{name}_{field}")
                .to_uppercase()
                .replace('-', "_");
            let written = tokens["registries"][name][field]
                .as_str()
                .or(registry[field].as_str());
            (user_env.variable)(&variable).or(written.map(str::to_owned))
        };
        let Some(index) = given("index") else {
            continue;
        };
        let token = given("token");
        let credential = token.as_ref().map(|token| Credential::new("", token));
        kept["registries"][name] = json!({ "index": settings.register(&index, credential) });
        if token.is_some() {
            // Without a token of its own, cargo does not ask a registry that wants one.
            kept["registries"][name]["credential-provider"] = "cargo:token".into();
            stand_ins["registries"][name]["token"] = format!("{STAND_IN_PREFIX}cargo").into();
        }
    }
    keep_sources(&own["source"], &mut kept, settings);

    settings.put(".cargo/config.toml", Format::Toml, &kept);
    settings.put(".cargo/credentials.toml", Format::Toml, &stand_ins);
    if !settings.files.is_empty() {
        // Rust's own images move it.
        settings
            .variables
            .insert("CARGO_HOME".into(), format!("{HOME}/.cargo"));
        if let Some(path) = own["http"]["cainfo"].as_str() {
            settings.authorities += &read_or_empty(&user_env.home.expand(path))?;
        }
    }
    Ok(())
}

/// Reads a file of cargo's home. Its older name, with no `.toml`, wins.
fn read_file(name: &str, user_env: &UserEnv) -> Result<Value> {
    let mut path = user_env.path("CARGO_HOME", ".cargo").join(name);
    if !path.is_file() {
        path.set_extension("toml");
    }
    read_document(&path, Format::Toml)
}

/// Adds to `kept` each source that neither is nor is replaced with a folder of the host's, which
/// the machine would lack.
fn keep_sources(sources: &Value, kept: &mut Value, settings: &mut Settings) {
    let is_local = |source: &Value| {
        source.get("directory").is_some() || source.get("local-registry").is_some()
    };
    for (name, source) in sources.as_object().into_iter().flatten() {
        let replacement = source["replace-with"]
            .as_str()
            .and_then(|other| sources.get(other));
        if !is_local(source) && !replacement.is_some_and(is_local) {
            kept["source"][name] = pick(source, &["registry", "replace-with"]);
            settings.register_within(&mut kept["source"][name]);
        }
    }
}
