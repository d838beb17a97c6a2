//! A JSON file in the data folder, which several runners may edit at once.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::failure::Result;
use super::home::Home;
use super::{disk, document, lock};

pub trait DataFile: Default + Serialize + DeserializeOwned {
    const FILE: &str;

    fn read(home: &Home) -> Result<Self> {
        Ok(document::read_or_default(&home.data.join(Self::FILE))?)
    }

    fn edit<T>(home: &Home, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let path = home.data.join(Self::FILE);
        let _lock = lock::block(&path)?;
        let mut content = Self::read(home)?;
        let outcome = change(&mut content)?;
        disk::write_json(&path, &content)?;
        Ok(outcome)
    }
}
