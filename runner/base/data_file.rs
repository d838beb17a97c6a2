//! A JSON file in the data folder, which several runners may edit at once.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::failure::Result;
use super::home::Home;
use super::{disk, document, lock};

/// The content of one JSON file in the data folder.
pub trait DataFile: Default + Serialize + DeserializeOwned {
    /// The file's name.
    const FILE: &str;

    /// Reads the file, or returns the default if it is absent or empty.
    fn read(home: &Home) -> Result<Self> {
        Ok(document::read_or_default(&home.data.join(Self::FILE))?)
    }

    /// Reads, changes and writes the file under its lock. Nothing is written if `change` fails.
    fn edit<T>(home: &Home, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let path = home.data.join(Self::FILE);
        let _lock = lock::block(&path)?;
        let mut content = Self::read(home)?;
        let outcome = change(&mut content)?;
        disk::write_json(&path, &content)?;
        Ok(outcome)
    }
}
