//! The hosts that the person lets every machine reach.

use serde::{Deserialize, Serialize};

use crate::base::allow_entry::AllowEntry;
use crate::base::data_file::DataFile;
use crate::base::document::Version1;

/// The content of `allow.json`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AllowedHosts {
    version: Version1,
    pub hosts: Vec<AllowEntry>,
}

impl DataFile for AllowedHosts {
    const FILE: &str = "allow.json";
}
