//! The sources of `gem`, and Bundler's mirrors and passwords.

use serde_json::{Value, json};

use super::{Credential, Settings, Surroundings, read_document};
use crate::base::document::Format;
use crate::base::failure::Result;

const MIRROR: &str = "BUNDLE_MIRROR__";
const MIRROR_OF_ALL: &str = "BUNDLE_MIRROR__ALL";

pub fn read(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    sources(around, settings)?;
    let own = read_document(
        &around.path("BUNDLE_USER_CONFIG", ".bundle/config"),
        Format::Yaml,
    )?;
    let given = |key: &str| (around.variable)(key).or(own[key].as_str().map(str::to_owned));
    let keys = own
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
        .map(String::as_str);
    let mirrors = keys.filter(|key| *key != MIRROR_OF_ALL && names_a_mirror(key));
    for key in mirrors.chain([MIRROR_OF_ALL]) {
        let Some(address) = given(key) else { continue };
        let line = format!("{key}: {}\n", json!(settings.take(&address, None)));
        settings
            .files
            .entry(".bundle/config")
            .or_insert_with(|| "---\n".into())
            .push_str(&line);
    }
    for registry in settings
        .registries
        .iter_mut()
        .filter(|one| one.credential.is_none())
    {
        let host = registry
            .destination
            .host
            .to_string()
            .replace('-', "___")
            .replace('.', "__");
        registry.credential = given(&format!("BUNDLE_{}", host.to_uppercase())).map(|both| {
            let (user, password) = both.split_once(':').unwrap_or((&both, ""));
            Credential::basic(user, password)
        });
    }
    Ok(())
}

/// Whether the key gives the mirror of a whole host. One with a user or a path could hold a token.
fn names_a_mirror(key: &str) -> bool {
    key.strip_prefix(MIRROR).is_some_and(|source| {
        let host = source
            .split_once("://")
            .map_or(source, |(_, rest)| rest)
            .trim_end_matches('/');
        !host.contains(['/', '@', '?']) && !host.ends_with("__FALLBACK_TIMEOUT")
    })
}

fn sources(around: &Surroundings, settings: &mut Settings) -> Result<()> {
    let files = [
        around.path("XDG_CONFIG_HOME", ".config").join("gem/gemrc"),
        around.home.user.join(".gemrc"),
    ];
    let mut sources = None;
    for path in files {
        sources = read_document(&path, Format::Yaml)?[":sources"]
            .as_array()
            .cloned()
            .or(sources);
    }
    let Some(sources) = sources else {
        return Ok(());
    };
    // RubyGems reads only some of YAML, so the file is written as `gem sources` writes it.
    let mut text = String::from("---\n:sources:\n");
    for address in sources.iter().filter_map(Value::as_str) {
        text.extend([
            "- ",
            &settings.take(address, None).replace(['\r', '\n'], ""),
            "\n",
        ]);
    }
    settings.files.insert(".gemrc", text);
    Ok(())
}
