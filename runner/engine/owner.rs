//! Whose machines and volumes are whose, on an engine that several computers share.

use serde::{Deserialize, Serialize};

use super::upgrade::{self, FirstRelease};
use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::{digest, secret};

const MAX_IDENTITY_LENGTH: usize = 64;
const RANDOM_IDENTITY_BYTES: usize = 16;

/// The identity of a runner home, with which its machines and volumes are labelled.
#[derive(Debug, Clone)]
pub struct Owner {
    /// The value of [`crate::engine::plan::label::HOME`] on all that this home makes.
    pub id: String,
    pub first_release: FirstRelease,
}

/// The random part of an owner's id, as it is stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Identity {
    version: Version1,
    id: String,
}

impl DataFile for Identity {
    const FILE: &str = "identity.json";
}

impl Owner {
    pub(super) fn on_docker(home: &Home) -> Result<Self> {
        // This comes first, since a new identity's file would pass for the first release's.
        let first_release = FirstRelease::on_docker(home)?;
        let id = format!("{}-{}", home.id(), identity(home)?);
        Ok(Self { id, first_release })
    }

    pub(super) fn on_cluster(home: &Home) -> Result<Self> {
        let id = digest::short([identity(home)?]);
        let first_release = FirstRelease::on_cluster(id.clone());
        Ok(Self { id, first_release })
    }

    /// Records whether the first release has used this home, and returns that.
    ///
    /// It must be called before the runner writes anything else there.
    pub fn settle_origin(home: &Home) -> Result<bool> {
        upgrade::has_used(home)
    }

    /// Returns whether a volume that is labelled with `id` is ours. A copy goes by its history
    /// instead.
    pub fn owns(&self, id: &str) -> bool {
        id == self.id || self.first_release.made_for_this_home(id)
    }
}

/// Returns the home's random identity, which is made at the first call.
fn identity(home: &Home) -> Result<String> {
    let mut id = Identity::read(home)?.id;
    if id.is_empty() {
        id = Identity::edit(home, |identity| {
            // Another runner may have made it meanwhile.
            if identity.id.is_empty() {
                identity.id = secret::random_hex::<RANDOM_IDENTITY_BYTES>();
            }
            Ok(identity.id.clone())
        })?;
    }

    // It becomes a part of volumes' names.
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if id.len() > MAX_IDENTITY_LENGTH || !id.bytes().all(is_allowed) {
        let file = home.data.join(Identity::FILE);
        return Err(Failure::new(format!(
            "the id in {} must be at most {MAX_IDENTITY_LENGTH} letters, digits, dots, dashes and \
             underscores",
            file.display()
        )));
    }
    Ok(id)
}
