//! Where an agent's key comes from, in words for the person.

use super::Agent;
use super::env::{Name, Source};

impl Agent {
    /// One word for a table: `shell`, `vault`, `record`, `sign-in` or `none`. An agent that takes
    /// no key has none of them.
    pub fn key_kind(&self) -> Option<&'static str> {
        let variable = self
            .keys()
            .next()
            .map(String::as_str)
            .or(self.secrets().next().map(|it| it.0));
        Some(match variable.and_then(|it| self.source_of(it)) {
            Some(Source::FromEnv(_)) => "shell",
            Some(Source::Vault(_)) => "vault",
            Some(Source::Literal(_)) => "record",
            None if self.has_sign_in => "sign-in",
            None if self.key_variables.is_empty() => return None,
            None => "none",
        })
    }

    fn source_of(&self, variable: &str) -> Option<&Source> {
        self.env.get(&Name(variable.to_owned()))
    }

    /// Where the key in `variable` comes from, and how to replace it.
    pub fn key_origin(&self, variable: &str) -> [String; 2] {
        // A key may have been moved to another variable for the way that it begins.
        let source = self
            .source_of(variable)
            .or_else(|| self.source_of(self.keys().next()?));
        match source {
            Some(Source::FromEnv(name)) => [
                format!("{name} in your shell"),
                format!("set {name} to another, and start again"),
            ],
            Some(Source::Vault(name)) => [
                format!("{name} in the vault"),
                format!("store another with `acp-runner vault set {name}`, and start again"),
            ],
            _ => [
                format!("{variable} in record {}", self.id),
                "change the record, and start again".into(),
            ],
        }
    }

    /// A sentence, if the vault has a key for it that another key hides.
    pub fn hidden_key(&self) -> Option<String> {
        let secret = self.default_secret();
        let is_used =
            |key: &String| matches!(self.source_of(key), Some(Source::Vault(it)) if *it == secret);
        let variable = self
            .keys()
            .next()
            .filter(|_| self.has_stored_key && !self.keys().any(is_used))?;
        let [origin, _] = self.key_origin(variable);
        Some(format!(
            "{} uses the key from {origin}, and not {secret} in the vault.",
            self.id
        ))
    }
}
