//! The sources of `gem`, and Bundler's mirrors and passwords.

use std::fmt::Write;

use serde_json::{Map, Value, json};

use super::{Credential, Settings, UserEnv, read_document};
use crate::base::document::Format;
use crate::base::failure::Result;
use crate::base::host::Host;

const MIRROR: &str = "BUNDLE_MIRROR__";
const MIRROR_OF_ALL: &str = "BUNDLE_MIRROR__ALL";
const BUNDLER_FILE: &str = ".bundle/config";

pub fn read(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    sources(user_env, settings)?;
    bundler(user_env, settings)
}

/// Carries Bundler's mirrors, and finds its password for each registry that has none.
fn bundler(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let path = user_env.path("BUNDLE_USER_CONFIG", BUNDLER_FILE);
    let own = read_document(&path, Format::Yaml)?;
    let given = |key: &str| (user_env.variable)(key).or(own[key].as_str().map(str::to_owned));

    let keys = own
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .map(String::as_str);
    let mirrors = keys.filter(|key| *key != MIRROR_OF_ALL && names_a_mirror(key));
    for key in mirrors.chain([MIRROR_OF_ALL]) {
        let Some(address) = given(key) else { continue };
        let address = json!(settings.register(&address, None));
        let file = settings
            .files
            .entry(BUNDLER_FILE)
            .or_insert_with(|| "---\n".into());
        let _ = writeln!(file, "{key}: {address}");
    }

    for registry in &mut settings.registries {
        if registry.credential.is_none()
            && let Some(pair) = given(&credential_key(&registry.destination.host))
        {
            let (user, password) = pair.split_once(':').unwrap_or((&pair, ""));
            registry.credential = Some(Credential::basic(user, password));
        }
    }
    Ok(())
}

/// Returns the key under which Bundler keeps `user:password` for a host.
fn credential_key(host: &Host) -> String {
    let host = host.to_string().replace('-', "___").replace('.', "__");
    format!("BUNDLE_{}", host.to_uppercase())
}

/// Returns whether the key gives the mirror of a whole host. One with a user or a path could hold a
/// token.
fn names_a_mirror(key: &str) -> bool {
    let Some(source) = key.strip_prefix(MIRROR) else {
        return false;
    };
    let (_, host) = source.split_once("://").unwrap_or(("", source));
    let host = host.trim_end_matches('/');
    !host.contains(['/', '@', '?']) && !host.ends_with("__FALLBACK_TIMEOUT")
}

/// Carries the sources of the last `gemrc` that has any.
fn sources(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let files = [
        user_env.config_home().join("gem/gemrc"),
        user_env.home.user.join(".gemrc"),
    ];
    let mut sources = None;
    for path in files {
        let gemrc = read_document(&path, Format::Yaml)?;
        if let Some(listed) = gemrc[":sources"].as_array() {
            sources = Some(listed.clone());
        }
    }
    let Some(sources) = sources else {
        return Ok(());
    };
    // RubyGems reads only some of YAML, so the file is written as `gem sources` writes it.
    let mut text = String::from("---\n:sources:\n");
    for address in sources.iter().filter_map(Value::as_str) {
        let address = settings.register(address, None).replace(['\r', '\n'], "");
        let _ = writeln!(text, "- {address}");
    }
    settings.files.insert(".gemrc", text);
    Ok(())
}
