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
use serde_with::DeserializeFromStr;

use self::keyring::Keyring;
use crate::base::document::{self, Version1};
use crate::base::failure::{Failure, Hinted, Result};
use crate::base::home::Home;
use crate::base::secret::Secret;
use crate::base::{disk, lock, text};

/// The size of the largest secret, in bytes. Linux allows one environment variable 128 KiB.
pub const MAX_SECRET: usize = 64 << 10;
const MAX_NAME: usize = 256;

/// Why a secret cannot be read or stored.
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

/// A secret's name: `<scope>:<name>`, such as `host:gemini`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, DeserializeFromStr)]
pub struct SecretName(String);

impl FromStr for SecretName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word = |word: &str| {
            !word.is_empty()
                && !word.contains(|letter: char| letter.is_whitespace() || letter.is_control())
        };
        match text.split_once(':') {
            Some((scope, name)) if is_word(scope) && is_word(name) && text.len() <= MAX_NAME => {
                Ok(Self(text.to_owned()))
            }
            _ => Err(
                "a secret's name is `<scope>:<name>`, such as `host:gemini`, in at most 256 bytes",
            ),
        }
    }
}

impl SecretName {
    /// Returns the name under which the host keeps an agent's sign-in.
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

/// Where a secret's value is kept.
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
struct VaultFile {
    version: Version1,
    secrets: BTreeMap<SecretName, StoredSecret>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredSecret {
    store: Store,
    /// The value, if it is kept in the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    value: Option<String>,
}

/// The store of secrets. Its calls block, for as long as the keyring takes.
#[derive(Clone)]
pub struct Vault {
    path: PathBuf,
    keyring: Keyring,
    /// The store that `ACP_RUNNER_VAULT` names.
    chosen: Option<Store>,
}

/// Returns why a value cannot be a secret, as the rest of a sentence.
fn problem_with(value: &str) -> Option<&'static str> {
    if value.is_empty() {
        Some("is empty")
    } else if value.len() > MAX_SECRET {
        Some("is larger than 64 KiB")
    } else if value.contains('\0') {
        Some("holds a NUL byte, which no environment can")
    } else {
        None
    }
}

impl Vault {
    pub fn open(home: &Home) -> Result<Self> {
        let variable = std::env::var_os("ACP_RUNNER_VAULT").unwrap_or_default();
        let chosen = match variable.to_str() {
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

    /// Returns where a new secret would go.
    pub fn store(&self) -> Store {
        match self.chosen {
            Some(store) => store,
            None if Keyring::is_available() => Store::Keyring,
            None => Store::File,
        }
    }

    /// Lists each secret with its store. It does not ask the keyring.
    pub fn names(&self) -> Result<BTreeMap<SecretName, Store>> {
        Ok(self
            .read()?
            .secrets
            .into_iter()
            .map(|(name, entry)| (name, entry.store))
            .collect())
    }

    pub fn get(&self, name: &SecretName) -> Result<Secret> {
        let missing = || Error::Missing(name.clone());
        let stored = self.read()?.secrets.remove(name).ok_or_else(missing)?;
        let value = match stored.store {
            Store::File => stored.value,
            Store::Keyring if self.chosen == Some(Store::File) => {
                return Err(Error::KeyringIsOff(name.clone()).into());
            }
            Store::Keyring => self.keyring.get(name)?,
        };
        Ok(Secret::new(value.ok_or_else(missing)?))
    }

    /// Stores a secret, and returns where it went.
    pub fn set(&self, name: &SecretName, secret: &Secret) -> Result<Store> {
        let value = secret.expose();
        if let Some(problem) = problem_with(value) {
            return Err(Error::BadValue {
                name: name.clone(),
                problem,
            }
            .into());
        }

        let store = self.store();
        let _lock = lock::block(&self.path)?;
        let mut contents = self.read()?;
        let value = match store {
            Store::File => Some(value.to_owned()),
            Store::Keyring => {
                self.keyring.set(name, value)?;
                None
            }
        };
        contents
            .secrets
            .insert(name.clone(), StoredSecret { store, value });
        disk::write_json(&self.path, &contents)?;
        Ok(store)
    }

    pub fn remove(&self, name: &SecretName) -> Result<()> {
        let _lock = lock::block(&self.path)?;
        let mut contents = self.read()?;
        let Some(entry) = contents.secrets.remove(name) else {
            // The error's own hint, to set the secret, is of no use here.
            return Err(Failure::new(Error::Missing(name.clone()).to_string()));
        };
        if entry.store == Store::Keyring {
            self.keyring.remove(name)?;
        }
        disk::write_json(&self.path, &contents)
    }

    fn read(&self) -> Result<VaultFile> {
        Ok(document::read_or_default(&self.path)?)
    }
}
