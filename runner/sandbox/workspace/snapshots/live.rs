//! The snapshots of a live folder, which the host reads and writes itself.
//!
//! `tree` has what the last look saw: a line with the format's version, a table of the files, and
//! one of the paths that were left out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::contents::{Contents, MAX_FILE, MAX_LOOK, Packer};
use super::entry::Entry;
use super::log::{Deltas, Log};
use super::undo::{Plan, Undone};
use crate::base::document::Version1;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::lock::FolderLock;
use crate::base::{digest, disk, lock, text};
use crate::config::record::Agent;
use crate::sandbox::workspace::copy::beneath::Beneath;
use crate::sandbox::workspace::copy::ledger::{Seen, UNKNOWN, Version, version_of};
use crate::sandbox::workspace::copy::source::Source;
use crate::sandbox::workspace::copy::spool::Spool;
use crate::sandbox::workspace::copy::table::{push_table, records, take_table};
use crate::sandbox::workspace::copy::{Changes, CheckedPath, LeftOut};

const HEADER: &[u8] = b"acp-runner tree 1\n";

#[derive(Clone)]
pub struct LiveFolder {
    source: Source,
    agent: String,
    store: PathBuf,
    pub(super) home: Home,
}

/// The note that says whose snapshots they are.
#[derive(Serialize, Deserialize)]
pub struct Stored {
    version: Version1,
    pub agent: String,
    pub folder: PathBuf,
    #[serde(skip)]
    pub store: PathBuf,
}

#[derive(Default)]
pub(super) struct Tree {
    files: BTreeMap<CheckedPath, Option<Seen>>,
    left_out: BTreeMap<CheckedPath, u64>,
}

/// Reads the files that have changed, and keeps them.
struct Reader {
    host: Beneath,
    contents: Contents,
    packer: Option<Packer>,
    room: u64,
}

impl LiveFolder {
    pub fn new(home: &Home, agent: &Agent, top: &Path) -> Self {
        let name = digest::short([agent.id.as_bytes(), top.as_os_str().as_encoded_bytes()]);
        Self {
            source: Source::new(top, agent.in_folder(top), home),
            agent: agent.id.to_string(),
            store: home.data.join("snapshots").join(name),
            home: home.clone(),
        }
    }

    pub fn all(home: &Home) -> Vec<Stored> {
        let stores = home
            .data
            .join("snapshots")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let read = |store: PathBuf| {
            let about = serde_json::from_slice(&std::fs::read(store.join("about.json")).ok()?);
            Some(Stored {
                store,
                ..about.ok()?
            })
        };
        stores.filter_map(|entry| read(entry.path())).collect()
    }

    pub fn top(&self) -> &Path {
        &self.source.top
    }

    pub(super) fn log(&self) -> Log {
        Log::new(self.store.clone())
    }

    pub(super) fn spool(&self) -> Result<Spool> {
        Spool::new(&self.home.cache, self.log().contents)
    }

    pub(super) async fn lock(&self) -> Result<File> {
        let what = format!("the snapshots of {}", text::quoted(self.top().display()));
        let (lock, about) = (
            lock::wait(&self.store, &what).await?,
            self.store.join("about.json"),
        );
        if !about.exists() {
            let (agent, folder) = (self.agent.clone(), self.top().to_owned());
            disk::write_json(
                &about,
                &Stored {
                    version: Version1,
                    agent,
                    folder,
                    store: PathBuf::new(),
                },
            )?;
        }
        Ok(lock)
    }

    fn cannot(&self) -> String {
        format!("cannot take a snapshot of {}", self.top().display())
    }

    fn tree(&self) -> Option<Tree> {
        let bytes = std::fs::read(self.store.join("tree")).ok()?;
        let mut rest = bytes.strip_prefix(HEADER)?;
        let files = records(take_table(&mut rest)?.1)?;
        Some(Tree {
            files,
            left_out: records(take_table(&mut rest)?.1)?,
        })
    }

    fn keep(&self, tree: &Tree) -> io::Result<()> {
        let mut bytes = HEADER.to_vec();
        push_table(&mut bytes, b'F', &tree.files);
        push_table(&mut bytes, b'L', &tree.left_out);
        disk::write_quickly(&self.store.join("tree"), &bytes)
    }

    fn reader(&self) -> io::Result<Reader> {
        let contents = self.log().contents;
        let packer = (!contents.has_pack()).then(|| contents.packer());
        Ok(Reader {
            host: Beneath::open(self.top())?,
            contents,
            packer,
            room: MAX_LOOK,
        })
    }

    pub(super) fn look(&self) -> Result<Tree> {
        let (survey, last) = std::thread::scope(|scope| {
            let last = scope.spawn(|| self.tree());
            (self.source.files(), last.join().unwrap_or_default())
        });
        let (survey, is_first) = (survey?, last.is_none());
        let LeftOut {
            ignored,
            apart,
            unreadable,
            ..
        } = survey.left_out;
        let left_out = [ignored, apart, unreadable]
            .into_iter()
            .flatten()
            .map(|path| (path, 0));
        let (mut left_out, mut tree) = (
            left_out.collect::<BTreeMap<_, _>>(),
            last.unwrap_or_default(),
        );

        let (mut suspects, mut gone) = (Vec::new(), Vec::new());
        // Both lists are sorted.
        let mut known = tree.files.iter().peekable();
        for (path, about) in survey.files {
            gone.extend(std::iter::from_fn(|| {
                known.next_if(|(known, _)| **known < path)
            }));
            let seen = known
                .next_if(|(known, _)| **known == path)
                .and_then(|(_, seen)| *seen);
            if about.stamp == UNKNOWN || seen.is_none_or(|seen| seen.stamp != about.stamp) {
                suspects.push((path, true));
            }
        }
        suspects.extend(
            gone.into_iter()
                .chain(known)
                .map(|(path, _)| (path.clone(), false)),
        );

        let look = || {
            let (log, mut reader, mut deltas) = (self.log(), self.reader()?, Deltas::new());
            let is_news = is_first || !suspects.is_empty() || left_out != tree.left_out;
            // A file that is older than the turn has been moved, perhaps from one that was left out.
            let has_gone =
                |path: &CheckedPath| self.top().join(path.as_path()).symlink_metadata().is_err();
            let has_lost = tree
                .left_out
                .keys()
                .any(|path| !left_out.contains_key(path) && has_gone(path));
            let began = has_lost.then(|| log.open_since()).flatten();
            let is_moved = |path: &CheckedPath| {
                let written = || {
                    self.top()
                        .join(path.as_path())
                        .symlink_metadata()?
                        .modified()
                };
                began.is_some_and(|began| written().is_ok_and(|written| written < began))
            };
            for (path, is_listed) in suspects {
                let before = tree.files.remove(&path).flatten();
                // One that is ignored from now on has not been deleted, so it is read once more.
                let now = match reader.read(&path) {
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        left_out.insert(path, 0);
                        continue;
                    }
                    now => now?,
                };
                // Nor has one been added that was ignored until now. An undo would delete it.
                let was_left_out = || {
                    let mut around = path.parents().chain([path.clone()]);
                    before.is_none()
                        && (around.any(|it| tree.left_out.contains_key(&it)) || is_moved(&path))
                };
                if !is_first && version_of(before) != version_of(now) && !was_left_out() {
                    deltas.insert(path.clone(), [before, now]);
                }
                tree.files
                    .extend((is_listed && now.is_some()).then_some((path, now)));
            }
            reader.packer.into_iter().for_each(Packer::finish);
            tree.left_out = left_out;
            log.add(&deltas)?;
            if is_news {
                self.keep(&tree)?;
            }
            log.close_dead();
            io::Result::Ok(tree)
        };
        look().context(|| self.cannot())
    }

    pub(super) fn trim(&self) -> Result<()> {
        let tree = self.tree().ok_or_else(|| Failure::new(self.cannot()))?;
        self.log().trim(
            tree.files
                .values()
                .flatten()
                .map(|seen| seen.version.sha256),
        );
        Ok(())
    }

    pub(super) fn undo(&self, to: Option<u64>, lock: &FolderLock) -> Result<Undone> {
        let log = self.log();
        if let Some(turn) = log.running() {
            let (agent, top) = (&self.agent, self.top().display());
            return Err(
                Failure::new(format!("{agent} is in the middle of turn {turn} in {top}"))
                    .with_hint("wait for its end, or cancel it"),
            );
        }
        let (mut tree, mut spool) = (self.look()?, self.spool()?);
        let plan = Plan::new(&log, to)?;
        if let Some(Entry {
            turn,
            ended_at: None,
            ..
        }) = log.last_change().filter(|_| to.is_none())
        {
            let paths = text::some_of(plan.steps.keys().map(ToString::to_string).collect());
            return Err(Failure::new(format!(
                "turn {turn} was cut short, so your own later edits may count as its changes: {paths}"
            ))
            .with_hint(format!("if those are all to go back, name the turn, as in `--to {turn}`")));
        }
        let write = || {
            // A file that has been ignored since is followed for this once.
            let mut reader = self.reader()?;
            for path in plan.steps.keys() {
                if !tree.files.contains_key(path)
                    && let Ok(Some(seen)) = reader.read(path)
                {
                    tree.files.insert(path.clone(), Some(seen));
                }
            }
            self.keep(&tree)?;
            let mut undone = plan.changes(|path| *tree.files.get(path)?, &mut spool)?;
            if undone.done.is_empty() {
                return Ok((undone, None));
            }
            let mut open = log.begin(plan.entry())?;
            open.end()?;
            let mut changes = Changes::none(self.top().to_owned(), spool);
            changes.list = undone.done;
            let written = changes.write(lock)?;
            undone.left.extend(written.left);
            io::Result::Ok((
                Undone {
                    done: written.done,
                    ..undone
                },
                Some(open),
            ))
        };
        let (undone, open) =
            write().context(|| format!("cannot undo in {}", self.top().display()))?;
        self.look()?;
        open.iter().for_each(super::Open::close);
        Ok(undone)
    }
}

impl Stored {
    pub fn log(&self) -> Log {
        Log::new(self.store.clone())
    }

    pub fn bytes(&self) -> u64 {
        let files = walkdir::WalkDir::new(&self.store).into_iter().flatten();
        files
            .filter_map(|file| file.metadata().ok())
            .map(|about| about.len())
            .sum()
    }

    /// False if a turn is running there.
    pub fn remove(&self) -> Result<bool> {
        let lock = lock::try_now(&self.store)?.filter(|_| self.log().running().is_none());
        let removed = lock
            .map(|_held| std::fs::remove_dir_all(&self.store))
            .transpose();
        Ok(removed
            .context(|| format!("cannot remove {}", self.store.display()))?
            .is_some())
    }
}

impl Reader {
    fn read(&mut self, path: &CheckedPath) -> io::Result<Option<Seen>> {
        let Some((kind, about, content)) = self.host.read(path.as_path())? else {
            return Ok(None);
        };
        let mut content = content.take(about.size);
        let version = if about.size > MAX_FILE {
            // Reading it would take long and restore nothing, so its size stands for it.
            Version::of(
                kind,
                &mut format!("\0{} bytes", about.size).as_bytes(),
                &mut io::sink(),
            )?
        } else if let Some(packer) = &mut self.packer {
            packer.add((kind, about.size), &mut content, &mut io::sink())?
        } else if let Some(room) = self.room.checked_sub(about.size) {
            self.room = room;
            self.contents.add(kind, &mut content)?
        } else {
            Version::of(kind, &mut content, &mut io::sink())?
        };
        Ok(Some(Seen {
            version,
            mode: about.permissions(),
            stamp: about.stamp,
        }))
    }
}
