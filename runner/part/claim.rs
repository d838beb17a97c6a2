//! Which runner homes use which parts.
//!
//! Parts are shared, and a home cannot see another's records or version. So a home that uses a
//! part leaves an empty volume in the engine, and a part is removed only with its last claim.

use super::Store;
use super::store::{DIGEST, NAME};
use crate::base::failure::Result;
use crate::config::part::Part;
use crate::engine::Volume;
use crate::engine::plan::label;

/// The value is the digest of the part.
const CLAIM: &str = "acp-runner.claim";

/// One pin of a part that this home has used.
pub struct Claim {
    pub part: String,
    /// Whether the home's part of this name still has this pin.
    pub is_current: bool,
    pub is_shared: bool,
    /// `None` for a build that never finished.
    pub version: Option<String>,
    /// The volumes that hold its files.
    pub trees: Vec<String>,
    digest: String,
}

impl Store {
    /// Claims the parts, and lists every part's volumes. Listing after claiming is what keeps a
    /// concurrent [`Store::release`] from removing what the list shows.
    pub(super) async fn claim(&self, parts: &[Part]) -> Result<Vec<Volume>> {
        let volumes = self.engine.volumes(NAME).await?;
        let mut is_stale = false;
        for part in parts {
            let home = &self.engine.owner.id;
            let digest = part.digest(self.engine.arch);
            let name = format!("acp-runner-claim-{}-{digest}-{home}", part.name);
            if volumes.iter().all(|volume| volume.name != name) {
                let labels = [
                    (NAME, &*part.name),
                    (CLAIM, &digest),
                    (label::HOME, home),
                    (label::FORMAT, "1"),
                ];
                let labels = labels
                    .map(|(name, value)| (name.to_owned(), value.to_owned()))
                    .into();
                self.engine.create_volume(Volume { name, labels }).await?;
                is_stale = true;
            }
        }
        Ok(if is_stale {
            self.engine.volumes(NAME).await?
        } else {
            volumes
        })
    }

    pub async fn claims(&self) -> Result<Vec<Claim>> {
        let volumes = self.engine.volumes(NAME).await?;
        let mut claims = Vec::<Claim>::new();
        for own in volumes.iter().filter(|volume| self.owns(volume)) {
            let part = own.label(NAME);
            let digest = own.label(CLAIM);
            // A part that the first release used is claimed under both ids.
            if claims
                .iter()
                .any(|claim| claim.digest == digest && claim.part == part)
            {
                continue;
            }
            let (seal, trees) = seal_and_trees(&volumes, digest);
            let is_current = match Part::named(&self.home, part) {
                Ok(part) => part.digest(self.engine.arch) == digest,
                // One that is only broken for now may well come back as it was.
                Err(_) => Part::names(&self.home).contains(part),
            };
            claims.push(Claim {
                part: part.to_owned(),
                is_current,
                is_shared: self.is_shared(&volumes, part, digest),
                version: seal.map(|seal| seal.label(super::store::VERSION).to_owned()),
                trees,
                digest: digest.to_owned(),
            });
        }
        Ok(claims)
    }

    /// Gives up a claim, and says whether the part went with it. One that a machine is using stays
    /// claimed, and one whose build has finished meanwhile is left alone.
    pub async fn release(&self, claim: &Claim) -> Result<bool> {
        let engine = &self.engine;
        let digest = claim.digest.as_str();
        let release = async {
            let volumes = engine.volumes(NAME).await?;
            let (seal, trees) = seal_and_trees(&volumes, digest);
            if seal.is_some() && claim.version.is_none() {
                return Ok(false);
            }
            let mut is_shared = self.is_shared(&volumes, &claim.part, digest);
            let mut is_gone = !is_shared;
            if !is_shared {
                // Unsealed before looking again: a later claimant finds no part, and waits for us.
                if let Some(seal) = seal {
                    engine.remove_volume(&seal.name).await?;
                }
                is_shared = self.is_shared(&engine.volumes(NAME).await?, &claim.part, digest);
                is_gone = !is_shared;
                for tree in &trees {
                    is_gone = is_gone && engine.remove_volume(tree).await?;
                }
                if let Some(seal) = seal.filter(|_| !is_gone) {
                    engine.create_volume(seal.clone()).await?;
                }
            }
            if is_gone || is_shared {
                for own in volumes
                    .iter()
                    .filter(|it| self.is_claim(it, &claim.part, digest))
                {
                    engine.remove_volume(&own.name).await?;
                }
            }
            Ok(is_gone)
        };
        engine
            .with_lock(&format!("{}-{digest}", claim.part), Box::pin(release))
            .await
    }

    fn owns(&self, volume: &Volume) -> bool {
        self.engine.owner.owns(volume.label(label::HOME))
    }

    fn is_claim(&self, volume: &Volume, part: &str, digest: &str) -> bool {
        self.owns(volume) && [volume.label(NAME), volume.label(CLAIM)] == [part, digest]
    }

    fn is_shared(&self, volumes: &[Volume], part: &str, digest: &str) -> bool {
        volumes
            .iter()
            .any(|it| it.label(CLAIM) == digest && !self.is_claim(it, part, digest))
    }
}

fn seal_and_trees<'a>(volumes: &'a [Volume], digest: &str) -> (Option<&'a Volume>, Vec<String>) {
    let pinned = volumes
        .iter()
        .filter(|volume| volume.label(DIGEST) == digest);
    let (seals, trees): (Vec<_>, Vec<_>) =
        pinned.partition(|volume| volume.labels.contains_key(super::store::TREE));
    (
        seals.first().copied(),
        trees.into_iter().map(|tree| tree.name.clone()).collect(),
    )
}
