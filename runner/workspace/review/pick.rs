//! Narrows changes to the hunks that the person picks.

use std::collections::BTreeSet;
use std::io;

use super::changes::{Change, Changes};
use crate::base::diff::Hunks;
use crate::workspace::store::Entry;

impl Changes {
    /// Keeps the wanted parts of the changes. `is_wanted` is asked about each hunk of a modified
    /// text, and about any other change whole. A conflict is left as it is.
    pub fn pick(
        &mut self,
        mut is_wanted: impl FnMut(&Self, &Change, Option<&str>) -> bool,
    ) -> io::Result<()> {
        let mut dropped = BTreeSet::new();
        for position in 0..self.list.len() {
            let change = &self.list[position];
            if change.is_old_name() || change.conflict.is_some() {
                continue;
            }
            let texts = [change.old, change.new].map(|version| {
                self.blobs
                    .text(&version.filter(|entry| entry.kind.is_regular())?.blob)
            });
            let hunks = match &texts {
                [Some(old), Some(new)] if old != new => Some(Hunks::between(old, new)),
                _ => None,
            };
            let mut ask =
                |hunk: &Vec<u8>| is_wanted(self, change, Some(&String::from_utf8_lossy(hunk)));
            let chosen: Vec<_> = match &hunks {
                Some(hunks) => hunks.unified().iter().map(&mut ask).collect(),
                None => vec![is_wanted(self, change, None)],
            };
            if !chosen.contains(&true) {
                dropped.extend(change.twin.iter().chain([&change.path]).cloned());
            } else if let Some(hunks) = hunks.filter(|_| chosen.contains(&false)) {
                let blob = self.blobs.add(&hunks.apply(&chosen))?;
                self.list[position].new = change.new.map(|whole| Entry { blob, ..whole });
            }
        }
        self.list.retain(|change| !dropped.contains(&change.path));
        Ok(())
    }
}
