//! What the agent's git has changed in the person's checkout beside its refs, and the way back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};

use super::command::Git;
use super::index::{Entries, IndexEntry};
use super::operation::Operation;
use super::refs;

/// A submodule's entry has this mode, and names a commit of another repository.
const GITLINK: &str = "160000";

/// Changes to an index and to an unfinished merge or rebase. Each pair is before and after.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Staging {
    /// The commit that was checked out. An index means something only beside its commit.
    pub commit: [Option<String>; 2],
    pub entries: BTreeMap<Vec<u8>, [IndexEntry; 2]>,
    pub operation: Option<[Operation; 2]>,
}

impl Staging {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.operation.is_none()
    }

    /// Adds what followed. Where the person has acted in between, it then begins at their act.
    pub fn extend(&mut self, later: &Self) {
        if self.commit[1] != later.commit[0] {
            return self.clone_from(later);
        }
        self.commit[1].clone_from(&later.commit[1]);
        for (path, next) in &later.entries {
            let joined = join(self.entries.remove(path), next);
            self.entries.extend(joined.map(|pair| (path.clone(), pair)));
        }
        if let Some(next) = &later.operation {
            self.operation = join(self.operation.take(), next);
        }
    }

    #[must_use]
    pub fn reversed(mut self) -> Self {
        self.commit.reverse();
        for pair in self.entries.values_mut() {
            pair.reverse();
        }
        if let Some(pair) = &mut self.operation {
            pair.reverse();
        }
        self
    }
}

/// Joins two changes that follow each other. `None` if together they change nothing.
fn join<T: Clone + PartialEq>(first: Option<[T; 2]>, [from, to]: &[T; 2]) -> Option<[T; 2]> {
    let start = match first {
        Some([start, middle]) if middle == *from => start,
        _ => from.clone(),
    };
    (start != *to).then(|| [start, to.clone()])
}

impl Git {
    /// Makes those of the changes whose start is still there, and returns them. The refs must have
    /// moved already, and the git directory must be on the host.
    pub async fn restage(&self, mut staging: Staging, hash_length: usize) -> io::Result<Staging> {
        if refs::commit(&self.refs().await?) != staging.commit[1].as_ref() {
            return Ok(Staging::default());
        }
        let now = self.entries().await?;
        let missing = self.missing_blobs(&staging).await?;
        staging.entries.retain(|path, [before, after]| {
            let stages = now.get(path).map_or(&[][..], |entry| &entry.stages);
            let is_untouched = stages == before.stages || stages == after.stages;
            is_untouched && !after.ids().any(|id| missing.contains(id))
        });
        let entries = staging.entries.iter();
        let wanted: Entries = entries
            .map(|(path, [_, after])| (path.clone(), after.clone()))
            .collect();
        self.set_entries(&wanted, hash_length).await?;

        let unfinished = Operation::read(&self.directory)?;
        staging
            .operation
            .take_if(|pair| !pair.contains(&unfinished));
        if let Some([_, after]) = &staging.operation {
            after.write(&self.directory)?;
        }
        Ok(staging)
    }

    /// Lists the contents to be staged that `git gc` has removed, as it may when no index has them.
    async fn missing_blobs(&self, staging: &Staging) -> io::Result<BTreeSet<String>> {
        let stages = staging
            .entries
            .values()
            .flat_map(|[_, after]| &after.stages);
        let blobs = stages.filter(|stage| !stage.starts_with(GITLINK));
        let ids = blobs.filter_map(|stage| stage.split(' ').nth(1));
        let asked: String = ids.flat_map(|id| [id, "\n"]).collect();
        let command = ["cat-file", "--batch-check"];
        let answer = self.run(&command, asked.as_bytes()).await?;
        let answer = String::from_utf8_lossy(&answer);
        let missing = answer
            .lines()
            .filter_map(|line| line.strip_suffix(" missing"));
        Ok(missing.map(str::to_owned).collect())
    }
}
