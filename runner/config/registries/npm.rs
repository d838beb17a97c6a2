//! npm and pnpm read `.npmrc`. Yarn 1 reads `.yarnrc` too, and later ones only `.yarnrc.yml`.
//! Corepack reads only its variables.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Credential, NpmSettings, Settings, Surroundings, pick, read_document, read_or_empty};
use crate::base::document::Format;
use crate::base::failure::Result;

pub fn read(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    npmrc(&NpmSettings::read(around.home)?, around, settings)?;
    let classic = read_or_empty(&around.home.user.join(".yarnrc"))?;
    let pairs = classic
        .split(['\r', '\n'])
        .filter_map(|line| line.trim().split_once(char::is_whitespace));
    for (key, value) in
        pairs.map(|(key, value)| (key.trim_matches('"'), value.trim().trim_matches('"')))
    {
        if names_registry(key) {
            let line = format!("{} {}\n", json!(key), json!(settings.take(value, None)));
            settings.files.entry(".yarnrc").or_default().push_str(&line);
        }
    }
    yarnrc(
        &read_document(&around.home.user.join(".yarnrc.yml"), Format::Yaml)?,
        around,
        settings,
    );
    corepack(around, settings);
    Ok(())
}

fn corepack(around: &Surroundings, settings: &mut Settings) {
    let given = |name: &str| (around.variable)(&format!("COREPACK_NPM_{name}"));
    let Some(address) = given("REGISTRY") else {
        return;
    };
    let token = given("TOKEN").map(|token| Credential::new("Bearer ", &token));
    let password = || Some(Credential::basic(&given("USERNAME")?, &given("PASSWORD")?));
    let address = settings.take(&address, token.or_else(password));
    settings
        .variables
        .insert("COREPACK_NPM_REGISTRY".into(), address);
}

fn names_registry(key: &str) -> bool {
    key == "registry" || key.ends_with(":registry")
}

fn npmrc(own: &NpmSettings, around: &Surroundings, settings: &mut Settings) -> Result<()> {
    let registries: Vec<_> = own.iter().filter(|(key, _)| names_registry(key)).collect();
    for (key, address) in &registries {
        let line = format!("{key}={}\n", settings.take(address, None).replace('\n', ""));
        settings.files.entry(".npmrc").or_default().push_str(&line);
    }
    if settings
        .registries
        .iter()
        .any(|registry| registry.disguise.is_some())
    {
        // A lock file with a stand-in in it would be of no use on the host.
        settings
            .files
            .entry(".npmrc")
            .or_default()
            .push_str("omit-lockfile-registry-resolved=true\n");
    }
    // A project's own `.npmrc` may name a registry for which only the token is here.
    for (key, value) in own
        .iter()
        .filter(|(key, value)| key.starts_with("//") && !value.is_empty())
    {
        let Some((place, field)) = key.rsplit_once(':') else {
            continue;
        };
        let credential = match field {
            "_authToken" => Credential::new("Bearer ", value),
            "_auth" => Credential::new("Basic ", value),
            "_password" => {
                let password = STANDARD.decode(value).unwrap_or_default();
                let user = own.get(&format!("{place}:username")).unwrap_or_default();
                Credential::basic(user, &String::from_utf8_lossy(&password))
            }
            _ => continue,
        };
        let host = place.split('/').nth(2).unwrap_or_default();
        let is_plain = |(_, address): &(&str, &str)| {
            address
                .strip_prefix("http://")
                .and_then(|rest| rest.split('/').next())
                == Some(host)
        };
        let is_here = ["localhost:", "127.0.0.1:"]
            .iter()
            .any(|start| host.starts_with(start));
        let is_named = registries.iter().any(|(_, address)| address.contains(host));
        let is_plain = registries.iter().any(is_plain) || (is_here && !is_named);
        settings.take(
            &format!("{}:{place}", if is_plain { "http" } else { "https" }),
            Some(credential),
        );
    }
    settings.authorities += own.authorities(around.home)?.trim_start();
    Ok(())
}

fn yarnrc(own: &Value, around: &Surroundings, settings: &mut Settings) {
    let credential = |section: &Value| {
        let field = |name: &str| section[name].as_str().map(|text| around.expand(text));
        let token = field("npmAuthToken").filter(|token| !token.is_empty());
        token
            .map(|token| Credential::new("Bearer ", &token))
            .or_else(|| {
                let identity = field("npmAuthIdent")?;
                let plain = identity
                    .split_once(':')
                    .map(|(user, password)| Credential::basic(user, password));
                plain.or_else(|| Some(Credential::new("Basic ", &identity)))
            })
    };
    let mut server = |section: &Value| {
        let address = around.expand(section["npmRegistryServer"].as_str()?);
        Some(json!({ "npmRegistryServer": settings.take(&address, credential(section)) }))
    };
    let mut kept = server(own).unwrap_or_else(|| json!({}));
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
        settings.take(&format!("{scheme}{place}"), credential(section));
    }
    if let (Some(kept), Value::Object(more)) =
        (kept.as_object_mut(), pick(own, &["unsafeHttpWhitelist"]))
    {
        kept.extend(more);
    }
    settings.put(".yarnrc.yml", Format::Yaml, &kept);
}
