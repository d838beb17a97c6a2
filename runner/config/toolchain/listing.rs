//! Lists what matters to a scan in one folder.
//!
//! A scan runs before each turn, so a folder that has not changed is not read again.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use super::{TABLE, reader};
use crate::base::task::lock;

/// How many entries of each folder are read.
const MAX_NAMES: usize = 2000;
const MAX_CACHED: usize = 20_000;
/// How long a folder must be unchanged before its listing is cached. A folder can change twice
/// within one tick of its disk's clock, which is shorter than this.
pub const TICK: Duration = Duration::from_secs(3);

/// A folder's inode, and the seconds and nanoseconds of its last change.
type Stamp = (u64, i64, i64);

static CACHE: Mutex<BTreeMap<PathBuf, (Stamp, Arc<Listing>)>> = Mutex::new(BTreeMap::new());
static RELEVANT: LazyLock<RelevantNames> = LazyLock::new(RelevantNames::of_table);

/// The entries of one folder that matter to a scan.
#[derive(Default)]
pub struct Listing {
    /// The names that may say something about a tool.
    pub names: BTreeSet<String>,
    /// The folders in it. A link to a folder is none.
    pub folders: BTreeSet<String>,
}

/// The names that may say something about a tool.
struct RelevantNames {
    whole: BTreeSet<&'static str>,
    /// What comes before and after the `*` of each pattern.
    patterns: Vec<(&'static str, &'static str)>,
}

impl RelevantNames {
    fn of_table() -> Self {
        let mut files: Vec<&str> = reader::shared_files().collect();
        for tool in TABLE.tools.values() {
            files.extend(tool.versions.iter().map(|source| source.file.as_str()));
            files.extend(tool.extras.iter().map(|extras| extras.file.as_str()));
            let others = [
                &tool.files,
                &tool.marks,
                &tool.environments,
                &tool.environments_off_linux,
            ];
            files.extend(others.into_iter().flatten().map(String::as_str));
        }
        Self {
            whole: files
                .iter()
                .filter_map(|file| file.split('/').next())
                .collect(),
            patterns: files
                .iter()
                .filter_map(|file| file.split_once('*'))
                .collect(),
        }
    }

    fn has(&self, name: &str) -> bool {
        let matches = |(start, end): &(&str, &str)| name.starts_with(start) && name.ends_with(end);
        self.whole.contains(name) || self.patterns.iter().any(matches)
    }
}

impl Listing {
    /// Returns a folder's listing, which is empty if the folder cannot be read.
    pub fn of(folder: &Path) -> Arc<Self> {
        let Ok(stat) = folder.metadata() else {
            return Arc::default();
        };
        let stamp = (stat.ino(), stat.ctime(), stat.ctime_nsec());
        if let Some((then, listing)) = lock(&CACHE).get(folder)
            && *then == stamp
        {
            return listing.clone();
        }
        let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(stat.ctime().unsigned_abs());
        let has_settled = changed.elapsed().is_ok_and(|age| age > TICK);
        let listing = Arc::new(Self::read(folder));
        let mut cache = lock(&CACHE);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        if has_settled {
            cache.insert(folder.to_owned(), (stamp, listing.clone()));
        }
        listing
    }

    fn read(folder: &Path) -> Self {
        let mut listing = Self::default();
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries.take(MAX_NAMES) {
            let Ok(name) = entry.file_name().into_string() else {
                continue;
            };
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                listing.folders.insert(name.clone());
            }
            if RELEVANT.has(&name) {
                listing.names.insert(name);
            }
        }
        listing
    }
}
