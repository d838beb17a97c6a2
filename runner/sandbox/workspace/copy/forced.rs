//! The paths in a copy's own git index. A file there is work even if an ignore rule covers it.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::ledger::Table;
use super::path::CheckedPath;
use super::scan::read_if_allowed;
use crate::base::task::lock;
use crate::link::{Files, Listed, stamp};
use crate::sandbox::workspace::git::index_file;

const MAX_CONFIG: u64 = 1 << 20;

type Paths = Arc<BTreeSet<CheckedPath>>;

/// Remembers its last answer, so that a turn that leaves the index alone does not read it.
#[derive(Clone, Default)]
pub struct Forced(Arc<Mutex<(u64, Paths)>>);

impl Forced {
    /// Those that are not `known` anyway, and the folders above them.
    pub async fn paths(&self, files: &mut Files, top: &Path, known: &Table) -> io::Result<Paths> {
        let git = top.join(".git");
        let entries = files
            .list(std::slice::from_ref(&git))
            .await?
            .pop()
            .flatten();
        let mut indexes = entries.unwrap_or_default();
        let has_config = indexes
            .iter()
            .any(|it| it.name == b"config" && it.size <= MAX_CONFIG);
        indexes.retain(|it: &Listed| index_file::is_part(&it.name));
        let facts: Vec<_> = indexes
            .iter()
            .map(|it| it.stamp)
            .chain([known.len() as u64])
            .collect();
        let (key, (last_key, last)) = (stamp(&facts), lock(&self.0).clone());
        if key == last_key {
            return Ok(last);
        }

        let mut hash_length = 20;
        if has_config {
            let config = read_if_allowed(files, &git.join("config"), MAX_CONFIG).await?;
            let config = String::from_utf8_lossy(&config)
                .to_lowercase()
                .replace([' ', '\t'], "");
            if config.lines().any(|line| line == "objectformat=sha256") {
                hash_length = 32;
            }
        }
        let mut paths = BTreeSet::new();
        for name in indexes
            .iter()
            .filter_map(|it| CheckedPath::default().child(&it.name))
        {
            let index =
                read_if_allowed(files, &git.join(name.as_path()), index_file::MAX_SIZE).await?;
            let paths_in_index = index_file::entries(&index, hash_length).map(|(path, _)| path);
            for path in paths_in_index.filter(|it| !known.contains_key(it)) {
                paths.extend(path.parents());
                paths.insert(path);
            }
        }
        let paths = Arc::new(paths);
        *lock(&self.0) = (key, paths.clone());
        Ok(paths)
    }
}
