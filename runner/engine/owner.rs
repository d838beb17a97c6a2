//! Whose machines and volumes are whose, on an engine that several computers share.
//!
//! The first release told runner homes apart on Docker by their path and uid alone, which two
//! computers may have in common. That id now starts a longer one, whose rest is random.

use serde::{Deserialize, Serialize};

use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::{digest, secret};

/// What the first release wrote in the data folder.
const TRACES: [&str; 11] = [
    "allow.json",
    "chats.json",
    "checksums.json",
    "copies",
    "identity.json",
    "locks",
    "logs",
    "serve",
    "transcripts",
    "trust.json",
    "vault.json",
];

#[derive(Debug, Clone)]
pub struct Owner {
    /// The value of [`crate::engine::plan::label::HOME`] on all that this home makes.
    pub id: String,
    /// The value that the first release gave that label.
    pub former: String,
    /// Whether the first release used this home, so that volumes with the former id are its own.
    pub inherits: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Identity {
    version: Version1,
    id: String,
}

impl DataFile for Identity {
    const FILE: &str = "identity.json";
}

/// A file of its own, because the first release refuses an identity with a further field.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Origin {
    version: Version1,
    inherits: Option<bool>,
}

impl DataFile for Origin {
    const FILE: &str = "origin.json";
}

impl Owner {
    pub(super) fn on_docker(home: &Home) -> Result<Self> {
        let inherits = Self::settle_origin(home)?;
        let former = home.id();
        Ok(Self {
            id: format!("{former}-{}", identity(home)?),
            former,
            inherits,
        })
    }

    /// The id on a cluster was random from the start.
    pub(super) fn on_cluster(home: &Home) -> Result<Self> {
        let id = digest::short([identity(home)?]);
        Ok(Self {
            former: id.clone(),
            id,
            inherits: false,
        })
    }

    /// Whether the first release used this home. The answer is kept, and must be taken before the
    /// runner writes anything else, which would look like that release's work.
    pub fn settle_origin(home: &Home) -> Result<bool> {
        if let Some(inherits) = Origin::read(home)?.inherits {
            return Ok(inherits);
        }
        let was_used =
            || home.cache.exists() || TRACES.iter().any(|name| home.data.join(name).exists());
        Origin::edit(home, |origin| {
            Ok(*origin.inherits.get_or_insert_with(was_used))
        })
    }

    /// Whether a volume with this owner's id is ours. A copy goes by its history instead.
    pub fn owns(&self, id: &str) -> bool {
        id == self.id || self.inherits && id == self.former
    }

    /// Whether `id` has this home's path and uid, on this computer or another.
    pub fn resembles(&self, id: &str) -> bool {
        id.starts_with(&self.former)
    }
}

fn identity(home: &Home) -> Result<String> {
    let mut id = Identity::read(home)?.id;
    if id.is_empty() {
        id = Identity::edit(home, |identity| {
            identity
                .id
                .extend(identity.id.is_empty().then(secret::random_hex::<16>));
            Ok(identity.id.clone())
        })?;
    }
    // It becomes a part of volumes' names.
    if id.len() > 64
        || !id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    {
        let file = home.data.join(Identity::FILE);
        let rule = "at most 64 letters, digits, dots, dashes and underscores";
        return Err(Failure::new(format!(
            "the id in {} must be {rule}",
            file.display()
        )));
    }
    Ok(id)
}
