//! Which runner homes use which parts.
//!
//! Parts are shared, and a home cannot see another's records or version. So a home that uses a
//! part leaves an empty volume in the engine, and a part is removed only with its last claim.

use std::collections::HashMap;

use super::store::{CLAIM, DIGEST, NAME, TREE, VERSION};
use super::{Store, upgrade};
use crate::base::failure::Result;
use crate::config::part::Part;
use crate::engine::Volume;
use crate::engine::plan::{self, label};

/// One pin of a part that this home has used.
pub struct Claim {
    pub part: String,
    /// Whether the home's part of this name still has this pin.
    pub is_current: bool,
    /// Whether another home, or a part of another name, claims the same pin.
    pub is_shared: bool,
    /// The version that was built, or `None` for a build that never finished.
    pub version: Option<String>,
    /// The volumes that hold its files.
    pub trees: Vec<String>,
    digest: String,
}

/// What came of trying to remove a part.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Removal {
    Done,
    /// It stays for another claim.
    Shared,
    /// It stays for a machine that has it mounted.
    InUse,
}

impl Store {
    /// Claims the parts, and lists every part's volumes. Listing after claiming is what keeps a
    /// concurrent [`Store::release`] from removing what the list shows.
    pub(super) async fn claim(&self, parts: &[Part]) -> Result<Vec<Volume>> {
        let mut volumes = self.engine.volumes(NAME).await?;
        let mut has_claimed = false;
        for part in parts {
            let claim = self.claim_volume(part);
            if volumes.iter().all(|volume| volume.name != claim.name) {
                self.engine.create_volume(claim).await?;
                has_claimed = true;
            }
        }
        if has_claimed {
            volumes = self.engine.volumes(NAME).await?;
        }
        Ok(volumes)
    }

    /// Returns the empty volume that stands for this home's claim on the part.
    fn claim_volume(&self, part: &Part) -> Volume {
        let home = &self.engine.owner.id;
        let digest = part.digest(self.engine.arch);
        Volume {
            name: format!("acp-runner-claim-{}-{digest}-{home}", part.name),
            labels: HashMap::from([
                (NAME.into(), part.name.to_string()),
                (CLAIM.into(), digest),
                (label::HOME.into(), home.clone()),
                (label::FORMAT.into(), plan::VOLUME_FORMAT.into()),
            ]),
        }
    }

    /// Lists this home's claims.
    pub async fn claims(&self) -> Result<Vec<Claim>> {
        let volumes = self.engine.volumes(NAME).await?;
        let mut own: Vec<_> = volumes.iter().filter(|volume| self.owns(volume)).collect();
        upgrade::drop_duplicate_claims(&mut own);
        let claims = own.into_iter().map(|claim| self.describe(claim, &volumes));
        Ok(claims.collect())
    }

    fn describe(&self, claim: &Volume, volumes: &[Volume]) -> Claim {
        let name = claim.label(NAME);
        let digest = claim.label(CLAIM);
        let (seal, trees) = seal_and_trees(volumes, digest);
        let is_current = match Part::named(&self.home, name) {
            Ok(part) => part.digest(self.engine.arch) == digest,
            // One that is only broken for now may well come back as it was.
            Err(_) => Part::names(&self.home).contains(name),
        };
        Claim {
            part: name.to_owned(),
            is_current,
            is_shared: self.is_shared(volumes, name, digest),
            version: seal.map(|seal| seal.label(VERSION).to_owned()),
            trees,
            digest: digest.to_owned(),
        }
    }

    /// Gives up a claim, and returns whether the part went with it.
    ///
    /// A part that a machine is using stays claimed, and so does one whose build has finished since
    /// the claim was listed.
    pub async fn release(&self, claim: &Claim) -> Result<bool> {
        let release = Box::pin(self.release_locked(claim));
        self.with_part_lock(&claim.part, &claim.digest, release)
            .await
    }

    async fn release_locked(&self, claim: &Claim) -> Result<bool> {
        let volumes = self.engine.volumes(NAME).await?;
        let (seal, trees) = seal_and_trees(&volumes, &claim.digest);
        let was_built_meanwhile = seal.is_some() && claim.version.is_none();
        if was_built_meanwhile {
            return Ok(false);
        }

        let removal = if self.is_shared(&volumes, &claim.part, &claim.digest) {
            Removal::Shared
        } else {
            self.remove_part(claim, seal, &trees).await?
        };
        if removal == Removal::InUse {
            return Ok(false);
        }

        for volume in &volumes {
            if self.is_own_claim(volume, &claim.part, &claim.digest) {
                self.engine.remove_volume(&volume.name).await?;
            }
        }
        Ok(removal == Removal::Done)
    }

    /// Removes a part's seal and trees. If a tree has to stay, the seal is put back.
    async fn remove_part(
        &self,
        claim: &Claim,
        seal: Option<&Volume>,
        trees: &[String],
    ) -> Result<Removal> {
        // The seal goes before the second listing, so a later claimant finds no part and waits for
        // us.
        if let Some(seal) = seal {
            self.engine.remove_volume(&seal.name).await?;
        }
        let volumes = self.engine.volumes(NAME).await?;
        let removal = if self.is_shared(&volumes, &claim.part, &claim.digest) {
            Removal::Shared
        } else {
            self.remove_trees(trees).await?
        };
        if removal != Removal::Done
            && let Some(seal) = seal
        {
            self.engine.create_volume(seal.clone()).await?;
        }
        Ok(removal)
    }

    async fn remove_trees(&self, trees: &[String]) -> Result<Removal> {
        for tree in trees {
            if !self.engine.remove_volume(tree).await? {
                return Ok(Removal::InUse);
            }
        }
        Ok(Removal::Done)
    }

    fn owns(&self, volume: &Volume) -> bool {
        self.engine.owner.owns(volume.label(label::HOME))
    }

    fn is_own_claim(&self, volume: &Volume, part: &str, digest: &str) -> bool {
        self.owns(volume) && volume.label(NAME) == part && volume.label(CLAIM) == digest
    }

    /// Returns whether the pin has any claim but this home's for `part`.
    fn is_shared(&self, volumes: &[Volume], part: &str, digest: &str) -> bool {
        let mut claims = volumes
            .iter()
            .filter(|volume| volume.label(CLAIM) == digest);
        claims.any(|claim| !self.is_own_claim(claim, part, digest))
    }
}

/// Returns a pin's seal, and the names of the volumes that hold its files.
fn seal_and_trees<'a>(volumes: &'a [Volume], digest: &str) -> (Option<&'a Volume>, Vec<String>) {
    let pinned = volumes
        .iter()
        .filter(|volume| volume.label(DIGEST) == digest);
    let (seals, trees): (Vec<_>, Vec<_>) =
        pinned.partition(|volume| volume.labels.contains_key(TREE));
    let tree_names = trees.iter().map(|tree| tree.name.clone()).collect();
    (seals.first().copied(), tree_names)
}
