//! cargo and Go.

use serde_json::{Value, json};

use super::{Credential, Settings, Surroundings, pick, read_document, read_or_empty};
use crate::base::document::Format;
use crate::base::failure::Result;
use crate::base::machine_paths::HOME;
use crate::base::secret::STAND_IN_PREFIX;

/// Between the entries of Go's lists, and the fields of one.
const SEPARATORS: [char; 3] = [',', '|', ' '];

pub fn cargo(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    let folder = around.path("CARGO_HOME", ".cargo");
    let read = |name: &str| {
        let older = folder.join(name);
        let path = if older.is_file() {
            older
        } else {
            folder.join(format!("{name}.toml"))
        };
        read_document(&path, Format::Toml)
    };
    let own = read("config")?;
    let tokens = read("credentials")?;
    let entries = |name: &str| own[name].as_object().cloned().unwrap_or_default();
    let mut kept = json!({});
    let mut stand_ins = json!({});
    for (name, registry) in entries("registries") {
        let given = |field: &str| {
            let variable = format!("CARGO_REGISTRIES_{name}_{field}")
                .to_uppercase()
                .replace('-', "_");
            let written = tokens["registries"][&name][field]
                .as_str()
                .or(registry[field].as_str());
            (around.variable)(&variable).or(written.map(str::to_owned))
        };
        let (Some(index), token) = (given("index"), given("token")) else {
            continue;
        };
        let credential = token.as_ref().map(|token| Credential::new("", token));
        kept["registries"][&name] = json!({ "index": settings.take(&index, credential) });
        if token.is_some() {
            // Without a token of its own, cargo does not ask a registry that wants one.
            kept["registries"][&name]["credential-provider"] = "cargo:token".into();
            stand_ins["registries"][&name]["token"] = format!("{STAND_IN_PREFIX}cargo").into();
        }
    }
    let sources = entries("source");
    for (name, source) in &sources {
        // A folder of the host's is not in the machine.
        let target = source["replace-with"]
            .as_str()
            .and_then(|target| sources.get(target));
        let is_local = |it: &Value| it.get("directory").or(it.get("local-registry")).is_some();
        if !is_local(source) && !target.is_some_and(is_local) {
            kept["source"][name] = pick(source, &["registry", "replace-with"]);
            settings.take_within(&mut kept["source"][name]);
        }
    }
    settings.put(".cargo/config.toml", Format::Toml, &kept);
    settings.put(".cargo/credentials.toml", Format::Toml, &stand_ins);
    if !settings.files.is_empty() {
        // Rust's own images move it.
        settings
            .variables
            .insert("CARGO_HOME".into(), format!("{HOME}/.cargo"));
        if let Some(path) = own["http"]["cainfo"].as_str() {
            settings.authorities += &read_or_empty(&around.home.expand(path))?;
        }
    }
    Ok(())
}

pub fn go(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    let usual = if cfg!(target_os = "macos") {
        around.home.user.join("Library/Application Support")
    } else {
        around.path("XDG_CONFIG_HOME", ".config")
    };
    let path =
        (around.variable)("GOENV").map_or(usual.join("go/env"), |it| around.home.expand(&it));
    let text = read_or_empty(&path)?;
    for name in ["GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB"] {
        let written = text
            .lines()
            .find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='));
        if let Some(list) = (around.variable)(name).or(written.map(str::to_owned)) {
            // Go takes an address with no scheme for HTTPS.
            let whole = |entry: &str| {
                let is_address = name == "GOPROXY" && entry.contains(['.', ':', '/']);
                let lacks_scheme = is_address && !entry.contains(":/") && !entry.starts_with('/');
                format!("{}{entry}", if lacks_scheme { "https://" } else { "" })
            };
            let list: String = list.split_inclusive([',', '|']).map(whole).collect();
            // Patterns of module paths, and a checksum database's public key, are no addresses.
            let take = |piece: &str| {
                let is_address = piece.contains("://");
                if is_address {
                    settings.take_all(piece, &SEPARATORS)
                } else {
                    piece.to_owned()
                }
            };
            let list = list.split_inclusive(SEPARATORS).map(take).collect();
            settings.variables.insert(name.into(), list);
        }
    }
    Ok(())
}
