//! npm and pnpm read `.npmrc`. Yarn 1 reads `.yarnrc` too, and later ones only `.yarnrc.yml`.
//! Corepack reads only its variables.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Credential, NpmSettings, Settings, UserEnv, read_document, read_or_empty};
use crate::base::document::Format;
use crate::base::failure::Result;

pub fn read(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    npmrc(user_env, settings)?;
    classic_yarn(user_env, settings)?;
    modern_yarn(user_env, settings)?;
    corepack(user_env, settings);
    Ok(())
}

/// Carries the registries of Yarn 1's `.yarnrc`.
fn classic_yarn(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let text = read_or_empty(&user_env.home.user.join(".yarnrc"))?;
    for line in text.split(['\r', '\n']) {
        let Some((key, value)) = line.trim().split_once(char::is_whitespace) else {
            continue;
        };
        let key = key.trim_matches('"');
        if names_registry(key) {
            let address = settings.register(value.trim().trim_matches('"'), None);
            settings.append(".yarnrc", &format!("{} {}\n", json!(key), json!(address)));
        }
    }
    Ok(())
}

fn corepack(user_env: &UserEnv, settings: &mut Settings) {
    let given = |name: &str| (user_env.variable)(&format!("COREPACK_NPM_{name}"));
    let Some(address) = given("REGISTRY") else {
        return;
    };
    let token = given("TOKEN").map(|token| Credential::new("Bearer ", &token));
    let password = || Some(Credential::basic(&given("USERNAME")?, &given("PASSWORD")?));
    let address = settings.register(&address, token.or_else(password));
    settings
        .variables
        .insert("COREPACK_NPM_REGISTRY".into(), address);
}

fn names_registry(key: &str) -> bool {
    key == "registry" || key.ends_with(":registry")
}

/// Carries npm's registries, and notes its credentials and certificates.
fn npmrc(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let own = NpmSettings::read(user_env.home)?;
    let mut addresses = Vec::new();
    for (key, address) in own.iter().filter(|(key, _)| names_registry(key)) {
        let seen = settings.register(address, None).replace('\n', "");
        settings.append(".npmrc", &format!("{key}={seen}\n"));
        addresses.push(address);
    }
    let has_stand_in = settings
        .registries
        .iter()
        .any(|registry| registry.disguise.is_some());
    if has_stand_in {
        // A lock file with a stand-in in it would be of no use on the host.
        settings.append(".npmrc", "omit-lockfile-registry-resolved=true\n");
    }

    // A project's own `.npmrc` may name a registry for which only the token is here.
    for (key, value) in own.iter() {
        if let Some((place, credential)) = npmrc_credential(&own, key, value) {
            let scheme = scheme_of(place, &addresses);
            settings.register(&format!("{scheme}:{place}"), Some(credential));
        }
    }
    settings.authorities += own.authorities(user_env.home)?.trim_start();
    Ok(())
}

/// Returns the `//host/path` and the credential of a setting that holds one.
fn npmrc_credential<'a>(
    own: &NpmSettings,
    key: &'a str,
    value: &str,
) -> Option<(&'a str, Credential)> {
    if !key.starts_with("//") || value.is_empty() {
        return None;
    }
    let (place, field) = key.rsplit_once(':')?;
    let credential = match field {
        "_authToken" => Credential::new("Bearer ", value),
        "_auth" => Credential::new("Basic ", value),
        "_password" => {
            let password = STANDARD.decode(value).unwrap_or_default();
            let user = own.get(&format!("{place}:username")).unwrap_or_default();
            Credential::basic(user, &String::from_utf8_lossy(&password))
        }
        _ => return None,
    };
    Some((place, credential))
}

/// Returns the scheme for a `//host/path`. It is `http` only if one of the registries' `addresses`
/// says so, or if none names the host and that is this computer.
fn scheme_of(place: &str, addresses: &[&str]) -> &'static str {
    let host = place.split('/').nth(2).unwrap_or_default();
    let is_named_with_http = addresses
        .iter()
        .filter_map(|address| address.strip_prefix("http://"))
        .any(|rest| rest.split('/').next() == Some(host));
    let is_named = addresses.iter().any(|address| address.contains(host));
    let is_local = host.starts_with("localhost:") || host.starts_with("127.0.0.1:");
    if is_named_with_http || (is_local && !is_named) {
        "http"
    } else {
        "https"
    }
}

/// Carries the registries of `.yarnrc.yml`, and notes its credentials.
fn modern_yarn(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let own = read_document(&user_env.home.user.join(".yarnrc.yml"), Format::Yaml)?;
    let mut server = |section: &Value| {
        let address = user_env.expand(section["npmRegistryServer"].as_str()?);
        let address = settings.register(&address, yarn_credential(section, user_env));
        Some(json!({ "npmRegistryServer": address }))
    };
    let mut kept = server(&own).unwrap_or_else(|| json!({}));
    for (scope, section) in own["npmScopes"].as_object().into_iter().flatten() {
        if let Some(server) = server(section) {
            kept["npmScopes"][scope] = server;
        }
    }

    for (place, section) in own["npmRegistries"].as_object().into_iter().flatten() {
        let scheme = if place.starts_with("//") {
            "https:"
        } else {
            ""
        };
        settings.register(
            &format!("{scheme}{place}"),
            yarn_credential(section, user_env),
        );
    }

    if let Some(hosts) = own.get("unsafeHttpWhitelist") {
        kept["unsafeHttpWhitelist"] = hosts.clone();
    }
    settings.put(".yarnrc.yml", Format::Yaml, &kept);
    Ok(())
}

/// Returns the credential in one section of `.yarnrc.yml`.
fn yarn_credential(section: &Value, user_env: &UserEnv) -> Option<Credential> {
    let field = |name: &str| section[name].as_str().map(|text| user_env.expand(text));
    if let Some(token) = field("npmAuthToken")
        && !token.is_empty()
    {
        return Some(Credential::new("Bearer ", &token));
    }
    let identity = field("npmAuthIdent")?;
    match identity.split_once(':') {
        Some((user, password)) => Some(Credential::basic(user, password)),
        None => Some(Credential::new("Basic ", &identity)),
    }
}
