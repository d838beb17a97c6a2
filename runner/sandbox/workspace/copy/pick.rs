//! Narrows changes to the hunks that the person picks.

use std::io;

use super::changes::{Change, Changes, Common};
use super::ledger::Kind;
use crate::base::diff::Hunks;

impl Changes {
    /// `is_wanted` is asked about each hunk of a modified text, and about any other change whole.
    /// A conflict is left as it is.
    pub fn pick(
        &mut self,
        mut is_wanted: impl FnMut(&Self, &Change, Option<&str>) -> bool,
    ) -> io::Result<()> {
        let mut dropped = Vec::new();
        for index in 0..self.list.len() {
            let change = &self.list[index];
            if change.is_old_name() || change.conflict.is_some() {
                continue;
            }
            let texts = [change.old, change.new].map(|side| {
                side.filter(|it| it.version.kind != Kind::Link)
                    .and_then(|it| self.spool.text(&it))
            });
            let hunks = match &texts {
                [Some(old), Some(new)] if old != new => Some(Hunks::between(old, new)),
                _ => None,
            };
            let chosen: Vec<_> = match hunks.as_ref().map(Hunks::unified) {
                Some(all) => all
                    .iter()
                    .map(|it| is_wanted(self, change, Some(&String::from_utf8_lossy(it))))
                    .collect(),
                None => vec![is_wanted(self, change, None)],
            };
            if !chosen.contains(&true) {
                dropped.extend(change.twin.iter().chain([&change.path]).cloned());
            } else if let (Some(hunks), Some(new), true) =
                (hunks, change.new, chosen.contains(&false))
            {
                let part =
                    self.spool
                        .add(new.version.kind, new.mode, &mut &hunks.apply(&chosen)[..])?;
                let change = &mut self.list[index];
                // The part is then what the two have in common, and the rest is still work. After
                // a merge the copy lacks some of the part, so the next sync finds that out.
                change.common = if change.is_merged {
                    Common::Unknown
                } else {
                    Common::Part
                };
                change.new = Some(part);
            }
        }
        dropped.sort();
        self.list
            .retain(|change| dropped.binary_search(&change.path).is_err());
        Ok(())
    }
}
