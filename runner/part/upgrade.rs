//! Reads the claims that the first release left in an engine.

use std::collections::HashSet;

use super::store::{CLAIM, NAME};
use crate::engine::Volume;

/// Keeps the first of a home's claims on each pin.
///
/// The first release gave a home another id, so a part that it used can be claimed under both.
pub fn drop_duplicate_claims(claims: &mut Vec<&Volume>) {
    let mut pins = HashSet::new();
    claims.retain(|&claim| pins.insert((claim.label(NAME), claim.label(CLAIM))));
}
