//! Secret names to values.
//!
//! `vault.json` lists every name and where its value is: in the OS keyring, or in the file itself.
//! So a keyring that does not answer is told apart from a secret that was never set.

mod keyring;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use self::keyring::Keyring;
use crate::base::document::{self, Version1};
use crate::base::failure::{Hinted, Result};
use crate::base::home::Home;
use crate::base::secret::Secret;
use crate::base::{disk, lock, text};

/// Linux allows one environment variable 128 KiB.
pub const MAX_SECRET: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("secret {0} is not in the vault")]
    Missing(SecretName),
    #[error("cannot reach the OS keyring for secret {name}: {reason}")]
    NoKeyring { name: SecretName, reason: String },
    #[error("the OS keyring is locked, so secret {0} is out of reach")]
    Locked(SecretName),
    #[error("secret {0} is in the OS keyring, and ACP_RUNNER_VAULT is `file`")]
    KeyringIsOff(SecretName),
    #[error("ACP_RUNNER_VAULT must be `file` or `keyring`")]
    UnknownStore,
    #[error("the value for secret {name} {problem}")]
    BadValue {
        name: SecretName,
        problem: &'static str,
    },
}

impl Hinted for Error {
    fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Missing(name) => {
                format!("run `acp-runner vault set {}`", text::shell_word(&name.0))
            }
            Self::NoKeyring { .. } | Self::Locked(_) => "unlock the keyring in a desktop session, \
                or set the secret again with ACP_RUNNER_VAULT=file"
                .into(),
            Self::KeyringIsOff(_) => "unset ACP_RUNNER_VAULT, or set the secret again".into(),
            Self::UnknownStore | Self::BadValue { .. } => return None,
        })
    }
}

/// `<scope>:<name>`, such as `host:gemini`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretName(String);

impl FromStr for SecretName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word = |word: &str| {
            !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || c.is_control())
        };
        match text.split_once(':') {
            Some((scope, name)) if is_word(scope) && is_word(name) && text.len() <= 256 => {
                Ok(Self(text.to_owned()))
            }
            _ => Err(
                "a secret's name is `<scope>:<name>`, such as `host:gemini`, in at most 256 bytes",
            ),
        }
    }
}

impl TryFrom<String> for SecretName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl SecretName {
    /// Where the host keeps an agent's sign-in.
    pub fn of_sign_in(agent: &str) -> Self {
        Self(format!("login:{agent}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Store {
    File,
    Keyring,
}

impl Store {
    pub fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Keyring => "keyring",
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Contents {
    version: Version1,
    secrets: BTreeMap<SecretName, Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    store: Store,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    value: Option<String>,
}

/// Its calls block, for as long as the keyring takes.
#[derive(Clone)]
pub struct Vault {
    path: PathBuf,
    keyring: Keyring,
    chosen: Option<Store>,
}

impl Vault {
    pub fn open(home: &Home) -> Result<Self> {
        let chosen = match std::env::var_os("ACP_RUNNER_VAULT")
            .unwrap_or_default()
            .to_str()
        {
            Some("") => None,
            Some("file") => Some(Store::File),
            Some("keyring") => Some(Store::Keyring),
            _ => return Err(Error::UnknownStore.into()),
        };
        Ok(Self {
            path: home.data.join("vault.json"),
            keyring: Keyring::of(home),
            chosen,
        })
    }

    /// Where a new secret would go.
    pub fn store(&self) -> Store {
        self.chosen.unwrap_or_else(|| {
            if Keyring::answers() {
                Store::Keyring
            } else {
                Store::File
            }
        })
    }

    pub fn names(&self) -> Result<BTreeMap<SecretName, Store>> {
        Ok(self
            .read()?
            .secrets
            .into_iter()
            .map(|(name, entry)| (name, entry.store))
            .collect())
    }

    pub fn get(&self, name: &SecretName) -> Result<Secret> {
        let value = match self.read()?.secrets.remove(name) {
            Some(Entry {
                store: Store::Keyring,
                ..
            }) if self.chosen == Some(Store::File) => {
                return Err(Error::KeyringIsOff(name.clone()).into());
            }
            Some(Entry {
                store: Store::Keyring,
                ..
            }) => self.keyring.get(name)?,
            entry => entry.and_then(|entry| entry.value),
        };
        Ok(Secret::new(
            value.ok_or_else(|| Error::Missing(name.clone()))?,
        ))
    }

    pub fn set(&self, name: &SecretName, secret: &Secret) -> Result<Store> {
        let value = secret.expose();
        let problem = [
            (value.is_empty(), "is empty"),
            (value.len() > MAX_SECRET, "is larger than 64 KiB"),
            (
                value.contains('\0'),
                "holds a NUL byte, which no environment can",
            ),
        ];
        if let Some((_, problem)) = problem.into_iter().find(|(found, _)| *found) {
            return Err(Error::BadValue {
                name: name.clone(),
                problem,
            }
            .into());
        }

        let store = self.store();
        let _lock = lock::block(&self.path)?;
        let mut contents = self.read()?;
        if store == Store::Keyring {
            self.keyring.set(name, value)?;
        }
        let entry = Entry {
            store,
            value: (store == Store::File).then(|| value.to_owned()),
        };
        contents.secrets.insert(name.clone(), entry);
        disk::write_json(&self.path, &contents)?;
        Ok(store)
    }

    pub fn remove(&self, name: &SecretName) -> Result<()> {
        let _lock = lock::block(&self.path)?;
        let mut contents = self.read()?;
        let Some(entry) = contents.secrets.remove(name) else {
            return Err(crate::base::failure::Failure::new(
                Error::Missing(name.clone()).to_string(),
            ));
        };
        if entry.store == Store::Keyring {
            self.keyring.remove(name)?;
        }
        disk::write_json(&self.path, &contents)
    }

    fn read(&self) -> Result<Contents> {
        Ok(document::read_or_default(&self.path)?)
    }
}
