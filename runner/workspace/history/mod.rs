//! A folder's history: its contents, its log and the state of its workspaces.
//!
//! It is kept on the host, out of every agent's reach, in a folder of its own:
//!
//! | Path | Holds |
//! |---|---|
//! | `folder.json` | The [`Anchor`] that says whose it is |
//! | `blobs/` | Every content, once |
//! | `log/` | The operations |
//! | `workspaces/NAME/` | One workspace's [`About`] and [`State`] |
//! | `seen` | The folder's last snapshot, which spares reading it again |
//! | `answers.json` | What the person has said about this folder |

mod anchor;
mod log;
mod operation;
mod origin;
mod presence;
mod state;
mod stored;
mod trim;
pub mod upgrade;
mod withheld;
mod workspace;

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use anchor::Anchor;
pub use log::{Log, OpenTurn};
pub use operation::{
    Activity, Application, Cost, EXITS_BY_SIGNAL, Effects, Operation, OperationKind, Side,
    SideEffects, Status, Tokens, now,
};
pub use origin::Rebase;
pub use presence::Presence;
pub use state::{Bases, Findings, News, Pending, Stage, State, Step};
pub use stored::{About, StoredWorkspace};
pub use trim::RETENTION;
pub use withheld::Withheld;
pub use workspace::Workspace;

use super::store::record::{self, Durability, Format};
use super::store::{Blobs, Snapshot, StoredSnapshot};
use crate::base::document::Version1;
use crate::base::home::Home;
use crate::base::{lock, secret};

const ANCHOR: &str = "folder.json";
const SEEN: Format = Format {
    name: "seen",
    version: 1,
};

#[derive(Clone)]
pub struct History {
    pub home: Home,
    directory: PathBuf,
    anchor: Anchor,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answers {
    version: Version1,
    /// Whether tasks get the folder's `.env` files.
    pub includes_env: Option<bool>,
}

fn all_histories(home: &Home) -> PathBuf {
    home.data.join("histories")
}

impl History {
    /// Lists every history. It finds a folder that has been renamed, also to `near` or above that.
    pub fn all(home: &Home, near: Option<&Path>) -> io::Result<Vec<Self>> {
        let mut all = Vec::new();
        for name in record::names_in(&all_histories(home))? {
            let directory = all_histories(home).join(name);
            let file = directory.join(ANCHOR);
            if !file.exists() {
                continue;
            }
            // One damaged anchor must not hide the other histories, or the work in its own.
            let stored = record::unless_damaged(record::read_json(&file))?;
            let mut anchor = stored.unwrap_or_else(|| Anchor::lost(""));
            if !anchor.holds()
                && let Some(moved) = anchor.follow(near)
            {
                record::write_json(&file, &moved, Durability::Synced)?;
                anchor = moved;
            }
            all.push(Self {
                home: home.clone(),
                directory,
                anchor,
            });
        }
        Ok(all)
    }

    /// Returns the history of the folder that is at `top` now, and begins one if it has none.
    pub fn of(home: &Home, top: &str) -> io::Result<Self> {
        Self::anchored(home, Anchor::to(top))
    }

    fn anchored(home: &Home, anchor: Anchor) -> io::Result<Self> {
        let find = || {
            let all = Self::all(home, Some(Path::new(&anchor.path)))?;
            let is_same = |history: &Self| {
                let holds_same_path = history.anchor.path == anchor.path && !history.is_stray();
                history.anchor == anchor || holds_same_path && anchor.holds()
            };
            io::Result::Ok(all.into_iter().find(is_same))
        };
        if let Some(history) = find()? {
            return Ok(history);
        }
        let _only_maker = lock::block(&all_histories(home))?;
        if let Some(history) = find()? {
            return Ok(history);
        }
        let directory = all_histories(home).join(secret::random_hex::<8>());
        record::write_json(&directory.join(ANCHOR), &anchor, Durability::Synced)?;
        Ok(Self {
            home: home.clone(),
            directory,
            anchor,
        })
    }

    /// Returns the folder's path.
    pub fn top(&self) -> &Path {
        Path::new(&self.anchor.path)
    }

    /// Returns a name that no other history has.
    pub fn id(&self) -> String {
        self.directory
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// Says whether its folder is gone, or another has that path.
    pub fn is_stray(&self) -> bool {
        !self.anchor.holds()
    }

    pub fn log(&self) -> Log {
        Log::new(self.directory.join("log"))
    }

    pub fn blobs(&self) -> io::Result<Blobs> {
        Blobs::open(&self.directory.join("blobs"))
    }

    /// Returns the folder's last snapshot. One that is lost only costs a reading of the folder.
    pub fn seen(&self, blobs: &Blobs) -> io::Result<Snapshot> {
        let stored = record::unless_damaged(SEEN.read(&self.directory.join("seen")))?;
        let loaded = stored.and_then(|stored: StoredSnapshot| stored.load(blobs).ok());
        Ok(loaded.unwrap_or_default())
    }

    pub fn save_seen(&self, snapshot: &mut Snapshot, blobs: &Blobs) -> io::Result<()> {
        let bytes = SEEN.encode(snapshot.store(blobs)?)?;
        record::write(&self.directory.join("seen"), &bytes, Durability::Cached)
    }

    pub fn answers(&self) -> io::Result<Answers> {
        Ok(record::read_json(&self.directory.join("answers.json"))?.unwrap_or_default())
    }

    pub fn answer(&self, includes_env: bool) -> io::Result<()> {
        let answers = Answers {
            includes_env: Some(includes_env),
            ..Answers::default()
        };
        record::write_json(
            &self.directory.join("answers.json"),
            &answers,
            Durability::Synced,
        )
    }
}
