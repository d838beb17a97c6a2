//! The person's npm settings that say where packages come from, read without npm.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::read_or_empty;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::secret::Secret;

#[derive(Default)]
pub struct NpmSettings(BTreeMap<String, String>);

impl NpmSettings {
    /// Global, then user, then the environment, as npm has it. Never a project's.
    pub fn read(home: &Home) -> Result<Self> {
        let from_environment: BTreeMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| {
                let (prefix, key) = name.to_str()?.split_at_checked("npm_config_".len())?;
                let key = if key.starts_with("//") {
                    key.to_owned()
                } else {
                    key.to_lowercase().replace('_', "-")
                };
                prefix
                    .eq_ignore_ascii_case("npm_config_")
                    .then_some((key, value.into_string().ok()?))
            })
            .filter(|(_, value)| !value.is_empty())
            .collect();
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

    fn add(&mut self, text: &str, variable: impl Fn(&str) -> Option<String>) {
        let lines = text
            .split(['\r', '\n'])
            .map(str::trim)
            .filter(|line| !line.starts_with([';', '#']));
        for (key, value) in lines.filter_map(|line| line.split_once('=')) {
            let value = value.trim();
            let value = serde_json::from_str(value).unwrap_or_else(|_| {
                let quoted = value
                    .strip_prefix('\'')
                    .and_then(|rest| rest.strip_suffix('\''));
                quoted
                    .unwrap_or_else(|| value.split([';', '#']).next().unwrap_or(value).trim())
                    .to_owned()
            });
            let key = substitute(key.trim(), &variable);
            let value = substitute(&value, &variable);
            match key.strip_suffix("[]") {
                Some(list) => self
                    .0
                    .entry(list.to_owned())
                    .or_default()
                    .extend([&value, "\n"]),
                None => drop(self.0.insert(key, value)),
            }
        }
    }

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

    /// The registries of scopes. The main one is asked of npm, which knows its own default.
    pub fn scoped_registries(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|(key, _)| key.ends_with(":registry"))
            .map(|(_, url)| url.as_str())
    }

    /// An npmrc for the builder: registries and their credentials, and nothing that runs code.
    pub fn for_builder(&self) -> String {
        let is_credential = |key: &str| {
            [":_authToken", ":_auth", ":_password", ":username"]
                .iter()
                .any(|end| key.ends_with(end))
        };
        let kept = self.0.iter().filter(|(key, _)| {
            is_credential(key)
                || key.ends_with(":registry")
                || ["registry", "strict-ssl"].contains(&key.as_str())
        });
        let lines = kept.map(|(key, value)| {
            let password = url::Url::parse(value)
                .ok()
                .and_then(|url| url.password().map(str::to_owned));
            // Known as secrets, they are masked wherever npm repeats them.
            drop(
                password
                    .or_else(|| is_credential(key).then(|| value.clone()))
                    .map(Secret::new),
            );
            format!("{key}={}\n", serde_json::Value::from(value.as_str()))
        });
        lines.collect::<Vec<_>>().concat()
    }

    /// Certificates from `ca` and `cafile`.
    pub fn authorities(&self, home: &Home) -> Result<String> {
        let file = self.get("cafile").map(|path| {
            std::fs::read_to_string(home.expand(path))
                .context(|| format!("cannot read npm's cafile {path}"))
        });
        Ok(format!(
            "{}\n{}\n",
            self.get("ca").unwrap_or_default(),
            file.transpose()?.unwrap_or_default()
        ))
    }
}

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

/// npm's global settings are below the folder that holds `bin/node`.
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
