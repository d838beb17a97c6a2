//! Where an agent's key comes from, in words for the person.

use super::Agent;
use super::env::Source;

impl Agent {
    /// Returns one word for a table: `shell`, `vault`, `record`, `sign-in` or `none`. An agent that
    /// takes no key has none of them.
    pub fn key_kind(&self) -> Option<&'static str> {
        let first_key = self.keys().next().map(String::as_str);
        let first_secret = self.secrets().next().map(|(name, _)| name);
        let variable = first_key.or(first_secret);
        match variable.and_then(|variable| self.source_of(variable)) {
            Some(Source::FromEnv(_)) => Some("shell"),
            Some(Source::Vault(_)) => Some("vault"),
            Some(Source::Literal(_)) => Some("record"),
            None if self.has_sign_in => Some("sign-in"),
            None if self.key_variables.is_empty() => None,
            None => Some("none"),
        }
    }

    /// Returns where the key in `variable` comes from, and how to replace it.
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

    /// Returns a sentence, if the vault has a key for it that another key hides.
    pub fn hidden_key(&self) -> Option<String> {
        let secret = self.default_secret();
        let is_stored_key = |key: &String| match self.source_of(key) {
            Some(Source::Vault(name)) => *name == secret,
            _ => false,
        };
        if !self.has_stored_key || self.keys().any(is_stored_key) {
            return None;
        }
        let variable = self.keys().next()?;
        let [origin, _] = self.key_origin(variable);
        Some(format!(
            "{} uses the key from {origin}, and not {secret} in the vault.",
            self.id
        ))
    }
}
