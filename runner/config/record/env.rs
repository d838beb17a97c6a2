//! An agent's variables: as written, and once their values are fetched.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::DeserializeFromStr;

use super::Problem;
use crate::base::document;
use crate::base::failure::Result;
use crate::base::secret::Secret;
use crate::config::vault::{SecretName, Vault};

/// The last words of the names that hold a secret.
const SECRET_WORDS: [&str; 7] = [
    "KEY",
    "APIKEY",
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "CREDENTIALS",
    "AUTHORIZATION",
];

/// Returns whether a value written under this name is to be treated as a secret.
pub fn holds_secret(name: &str, value: &str) -> bool {
    let last_word = name
        .rsplit(['_', '-'])
        .next()
        .unwrap_or(name)
        .to_uppercase();
    // `GOOGLE_APPLICATION_CREDENTIALS=/a/file` says where a secret is, and is none itself.
    let is_path = value.starts_with('/') && last_word == "CREDENTIALS";
    !value.is_empty() && SECRET_WORDS.contains(&last_word.as_str()) && !is_path
}

/// Variables as a record writes them.
pub type Variables = BTreeMap<Name, Source>;

/// The name of a variable.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, DeserializeFromStr)]
pub struct Name(pub String);

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_forbidden =
            |letter: char| letter == '=' || letter.is_control() || letter.is_whitespace();
        if name.is_empty() || name.contains(is_forbidden) {
            return Err("a variable's name cannot be empty, or hold `=` or a space");
        }
        Ok(Self(name.to_owned()))
    }
}

/// Where a variable's value comes from.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub enum Source {
    Literal(String),
    FromEnv(String),
    Vault(SecretName),
}

impl std::fmt::Debug for Source {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("Source(..)")
    }
}

/// A [`Source`] that is written as an object.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reference {
    #[serde(rename = "fromEnv")]
    from_env: Option<Name>,
    #[serde(rename = "$secret")]
    secret: Option<SecretName>,
}

impl TryFrom<Value> for Source {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let expected = || r#"expected a string, { "fromEnv": … } or { "$secret": … }"#.to_owned();
        match value {
            Value::String(text) if text.contains('\0') => {
                Err("a variable cannot hold a NUL byte".into())
            }
            Value::String(text) => Ok(Self::Literal(text)),
            Value::Object(_) => {
                let reference: Reference =
                    document::from_value(&value).map_err(|error| error.to_string())?;
                match (reference.from_env, reference.secret) {
                    (Some(Name(name)), None) => Ok(Self::FromEnv(name)),
                    (None, Some(name)) => Ok(Self::Vault(name)),
                    _ => Err(expected()),
                }
            }
            _ => Err(expected()),
        }
    }
}

impl Source {
    /// Returns whether the variable `name` holds a secret. `public` names the variables that the
    /// runner's environment fills with no secret.
    pub fn is_secret(&self, name: &str, public: &[String]) -> bool {
        match self {
            Self::Literal(value) => holds_secret(name, value),
            Self::FromEnv(_) => !public.iter().any(|public| public == name),
            Self::Vault(_) => true,
        }
    }

    /// Returns the value as a record writes it, with a literal key masked.
    pub fn shown(&self, name: &str) -> Value {
        match self {
            Self::Literal(value) if holds_secret(name, value) => json!("****"),
            Self::Literal(value) => json!(value),
            Self::FromEnv(name) => json!({ "fromEnv": name }),
            Self::Vault(name) => json!({ "$secret": name }),
        }
    }
}

/// Variables with their values.
#[derive(Debug, Clone, Default)]
pub struct Environment {
    pub plain: BTreeMap<String, String>,
    pub secret: BTreeMap<String, Secret>,
}

impl Environment {
    /// Fetches each variable's value. It blocks while the vault does.
    pub fn fetch(variables: &Variables, public: &[String], vault: &Vault) -> Result<Self> {
        let mut environment = Self::default();
        for (Name(name), source) in variables {
            let value = match source {
                Source::Literal(value) => value.clone(),
                Source::FromEnv(from) => from_env(name, from)?,
                Source::Vault(secret) => vault.get(secret)?.expose().to_owned(),
            };
            if source.is_secret(name, public) {
                environment.secret.insert(name.clone(), Secret::new(value));
            } else {
                environment.plain.insert(name.clone(), value);
            }
        }
        Ok(environment)
    }

    pub fn get(&self, variable: &str) -> Option<&str> {
        self.iter()
            .find(|(name, _)| *name == variable)
            .map(|(_, value)| value)
    }

    /// Gives a variable a value that is no secret.
    pub fn set(&mut self, variable: &str, value: String) {
        self.secret.remove(variable);
        self.plain.insert(variable.to_owned(), value);
    }

    pub fn unset(&mut self, variable: &str) {
        self.secret.remove(variable);
        self.plain.remove(variable);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let plain = self
            .plain
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        let secret = self
            .secret
            .iter()
            .map(|(name, secret)| (name.as_str(), secret.expose()));
        plain.chain(secret)
    }
}

/// Returns the runner's own variable `source`, which is to be the agent's `variable`.
pub fn from_env(variable: &str, source: &str) -> Result<String, Problem> {
    std::env::var(source).map_err(|_| Problem::Unset {
        variable: variable.to_owned(),
        source_name: source.to_owned(),
    })
}
