//! An agent's variables: as written, and once their values are fetched.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Problem;
use crate::base::document;
use crate::base::failure::{Failure, Result};
use crate::base::secret::Secret;
use crate::config::vault::{SecretName, Vault};

const SECRET_WORDS: [&str; 7] = [
    "KEY",
    "APIKEY",
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "CREDENTIALS",
    "AUTHORIZATION",
];

/// Whether a value written under this name is to be treated as a secret.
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

pub type Variables = BTreeMap<Name, Source>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_valid = !name.is_empty()
            && !name.contains(|c: char| c == '=' || c.is_control() || c.is_whitespace());
        is_valid
            .then_some(Self(name))
            .ok_or("a variable's name cannot be empty, or hold `=` or a space")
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
                match document::from_value(&value).map_err(|error| error.to_string())? {
                    Reference {
                        from_env: Some(Name(name)),
                        secret: None,
                    } => Ok(Self::FromEnv(name)),
                    Reference {
                        from_env: None,
                        secret: Some(name),
                    } => Ok(Self::Vault(name)),
                    _ => Err(expected()),
                }
            }
            _ => Err(expected()),
        }
    }
}

impl Source {
    /// `public` names the variables that the runner's environment fills with no secret.
    pub fn is_secret(&self, name: &str, public: &[String]) -> bool {
        match self {
            Self::Literal(value) => holds_secret(name, value),
            Self::FromEnv(_) => !public.iter().any(|public| public == name),
            Self::Vault(_) => true,
        }
    }

    /// The value as a record writes it, with a literal key masked.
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
    /// Blocks while the vault does.
    pub fn fetch(variables: &Variables, public: &[String], vault: &Vault) -> Result<Self> {
        let mut environment = Self::default();
        for (Name(name), source) in variables {
            let value = match source {
                Source::Literal(value) => value.clone(),
                Source::FromEnv(from) => {
                    from_env(name, from).map_err(|problem| Failure::new(problem.to_string()))?
                }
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
        plain.chain(
            self.secret
                .iter()
                .map(|(name, secret)| (name.as_str(), secret.expose())),
        )
    }
}

pub fn from_env(variable: &str, source: &str) -> Result<String, Problem> {
    std::env::var(source).map_err(|_| Problem::Unset {
        variable: variable.to_owned(),
        source_name: source.to_owned(),
    })
}
