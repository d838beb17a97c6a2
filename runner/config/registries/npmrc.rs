//! The person's npm settings that say where packages come from, read without npm.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::read_or_empty;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::secret::Secret;

/// The start of the variables that set npm's settings, in either case.
const VARIABLE_PREFIX: &str = "npm_config_";
const CREDENTIAL_ENDINGS: [&str; 4] = [":_authToken", ":_auth", ":_password", ":username"];

/// npm's settings, by key.
#[derive(Default)]
pub struct NpmSettings(BTreeMap<String, String>);

impl NpmSettings {
    /// Reads the global settings, then the user's, then the environment's, as npm does. It never
    /// reads a project's.
    pub fn read(home: &Home) -> Result<Self> {
        let from_environment = from_environment();
        let path = |key| from_environment.get(key).map(|path| home.expand(path));
        let global = path("globalconfig")
            .or_else(|| Some(path("prefix").or_else(node_prefix)?.join("etc/npmrc")));
        let user = path("userconfig").unwrap_or_else(|| home.user.join(".npmrc"));

        let mut settings = Self::default();
        for file in global.into_iter().chain([user]) {
            settings.add(&read_or_empty(&file)?, |name| std::env::var(name).ok());
        }
        settings.0.extend(from_environment);
        Ok(settings)
    }

    /// Adds the settings of one npmrc, with the `${NAME}`s in them filled in.
    fn add(&mut self, text: &str, variable: impl Fn(&str) -> Option<String>) {
        let lines = text
            .split(['\r', '\n'])
            .map(str::trim)
            .filter(|line| !line.starts_with([';', '#']));
        for (key, value) in lines.filter_map(|line| line.split_once('=')) {
            let key = substitute(key.trim(), &variable);
            let value = substitute(&unquoted(value.trim()), &variable);
            if let Some(list) = key.strip_suffix("[]") {
                let items = self.0.entry(list.to_owned()).or_default();
                items.push_str(&value);
                items.push('\n');
            } else {
                self.0.insert(key, value);
            }
        }
    }

    /// Returns a setting, unless it is empty, `null` or `false`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)
            .map(String::as_str)
            .filter(|value| !["", "null", "false"].contains(value))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Returns the registries of scopes. The main one is asked of npm, which knows its own default.
    pub fn scoped_registries(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|(key, _)| key.ends_with(":registry"))
            .map(|(_, url)| url.as_str())
    }

    /// Returns an npmrc for the builder: registries and their credentials, and nothing that runs
    /// code.
    pub fn for_builder(&self) -> String {
        let mut lines = Vec::new();
        for (key, value) in self.iter() {
            let is_credential = CREDENTIAL_ENDINGS.iter().any(|end| key.ends_with(end));
            let is_about_registry =
                key.ends_with(":registry") || matches!(key, "registry" | "strict-ssl");
            if !is_credential && !is_about_registry {
                continue;
            }
            // Known as secrets, they are masked wherever npm repeats them.
            if let Ok(url) = url::Url::parse(value)
                && let Some(password) = url.password()
            {
                Secret::new(password);
            } else if is_credential {
                Secret::new(value);
            }
            lines.push(format!("{key}={}\n", serde_json::Value::from(value)));
        }
        lines.concat()
    }

    /// Returns the certificates from `ca` and `cafile`.
    pub fn authorities(&self, home: &Home) -> Result<String> {
        let inline = self.get("ca").unwrap_or_default();
        let from_file = match self.get("cafile") {
            Some(path) => std::fs::read_to_string(home.expand(path))
                .context(|| format!("cannot read npm's cafile {path}"))?,
            None => String::new(),
        };
        Ok(format!("{inline}\n{from_file}\n"))
    }
}

/// Replaces each `${NAME}` or `${NAME?}` in `text` with its value, or with nothing.
pub(super) fn substitute(text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split("${");
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap_or(("", piece));
        out += &variable(name.trim_end_matches('?')).unwrap_or_default();
        out += rest;
    }
    out
}

/// Returns the settings that the runner's own variables give.
fn from_environment() -> BTreeMap<String, String> {
    let mut settings = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        if let Some(key) = name.to_str().and_then(key_of_variable)
            && let Ok(value) = value.into_string()
            && !value.is_empty()
        {
            settings.insert(key, value);
        }
    }
    settings
}

/// Returns the key of the setting that a variable sets, if it sets one.
fn key_of_variable(name: &str) -> Option<String> {
    let (prefix, key) = name.split_at_checked(VARIABLE_PREFIX.len())?;
    if !prefix.eq_ignore_ascii_case(VARIABLE_PREFIX) {
        return None;
    }
    if key.starts_with("//") {
        Some(key.to_owned())
    } else {
        Some(key.to_lowercase().replace('_', "-"))
    }
}

/// Returns a value without its quotes, or else without the comment that follows it.
fn unquoted(value: &str) -> String {
    if let Ok(text) = serde_json::from_str(value) {
        return text;
    }
    if let Some(rest) = value.strip_prefix('\'')
        && let Some(text) = rest.strip_suffix('\'')
    {
        return text.to_owned();
    }
    let before_comment = value.split([';', '#']).next().unwrap_or(value);
    before_comment.trim().to_owned()
}

/// Returns the folder that holds `bin/node`, below which npm's global settings are.
fn node_prefix() -> Option<PathBuf> {
    let node = std::env::split_paths(&std::env::var_os("PATH")?)
        .filter(|folder| folder.is_absolute())
        .find_map(|folder| folder.join("node").canonicalize().ok())?;
    Some(node.parent()?.parent()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_registries_and_their_credentials_reach_the_builder() {
        let mut settings = NpmSettings::default();
        let text = "; mine\r\nregistry = https://mirror.test/ # note\r\n\
            @a:registry=\"https://a.test/\"\r\n//a.test/:_authToken=${TOKEN}\r\n\
            script-shell=/bin/evil\r\nignore-scripts=false\r\n";
        settings.add(text, |name| (name == "TOKEN").then(|| "t0ken".into()));
        assert_eq!(
            settings.for_builder(),
            "//a.test/:_authToken=\"t0ken\"\n@a:registry=\"https://a.test/\"\n\
             registry=\"https://mirror.test/\"\n"
        );
    }
}
