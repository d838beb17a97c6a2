//! The operating system's secret store.

use std::sync::mpsc;
use std::time::Duration;

use keyring::{Entry, Error as KeyringError};

use super::{Error, SecretName};
use crate::base::failure::with_causes;
use crate::base::home::Home;

const SERVICE: &str = "acp-runner";
/// Long enough to type a password into the keyring's own dialog.
const UNLOCK_TIMEOUT: Duration = Duration::from_mins(1);

/// The secrets of one runner home in the operating system's store.
#[derive(Clone)]
pub struct Keyring {
    /// The end of each account's name, which keeps the secrets of other runner homes apart.
    suffix: String,
}

impl Keyring {
    pub fn of(home: &Home) -> Self {
        Self {
            suffix: if home.is_custom {
                format!("@{}", home.id())
            } else {
                String::new()
            },
        }
    }

    /// Returns whether the system has a store that answers in time.
    pub fn is_available() -> bool {
        on_own_thread(|| Entry::store_status().is_ok()).unwrap_or(false)
    }

    pub fn get(&self, name: &SecretName) -> Result<Option<String>, Error> {
        self.call(name, Entry::get_password)
    }

    pub fn set(&self, name: &SecretName, value: &str) -> Result<(), Error> {
        let value = value.to_owned();
        self.call(name, move |entry| entry.set_password(&value))
            .map(drop)
    }

    pub fn remove(&self, name: &SecretName) -> Result<(), Error> {
        self.call(name, Entry::delete_credential).map(drop)
    }

    /// Runs `action` on a secret's entry. It returns `None` if the store has no such entry.
    fn call<T: Send + 'static>(
        &self,
        name: &SecretName,
        action: impl FnOnce(&Entry) -> keyring::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let account = format!("{name}{}", self.suffix);
        match on_own_thread(move || action(&Entry::new(SERVICE, &account)?)) {
            Some(Ok(value)) => Ok(Some(value)),
            Some(Err(KeyringError::NoEntry)) => Ok(None),
            Some(Err(KeyringError::NoStorageAccess(_))) | None => Err(Error::Locked(name.clone())),
            Some(Err(error)) => {
                let cause = Entry::store_status().as_ref().err().unwrap_or(&error);
                Err(Error::NoKeyring {
                    name: name.clone(),
                    reason: with_causes(cause),
                })
            }
        }
    }
}

/// Runs `work` on a new thread, and gives up on it after [`UNLOCK_TIMEOUT`].
///
/// The store runs an event loop of its own, and waits without end for a dialog nobody may see.
fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || drop(sender.send(work())));
    receiver.recv_timeout(UNLOCK_TIMEOUT).ok()
}
