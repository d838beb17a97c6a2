//! Remembers what the copies of a folder have left out as ignored, so that it stays out whatever
//! later happens to the rules. An agent can change those.
//!
//! Each folder has a note, which outlives its copies: a line with the format's version, a line with
//! the folder's anchor, and the paths, each ended by a zero byte. A note also speaks for the
//! folders above and below its own.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::anchor::{Anchor, Mark};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::{digest, disk, lock};
use crate::workspace::fs::RelPath;

const HEADER: &str = "acp-runner withheld 1\n";
const ENDING: &str = "paths";
/// Past this many paths, a note forgets those that no longer exist.
const MAX_PATHS: usize = 100_000;

pub type Paths = BTreeSet<RelPath>;

/// The notes that bear on one path of the host's.
pub struct Withheld {
    top: PathBuf,
    notes: Vec<Note>,
}

struct Note {
    file: PathBuf,
    anchor: Anchor,
    /// The path that its folder had, and the one that it has been renamed to.
    places: Vec<PathBuf>,
    paths: Paths,
}

fn folder_of_notes(home: &Home) -> PathBuf {
    home.data.join("withheld")
}

impl Withheld {
    /// Reads what a folder withholds from its copies. `top` has its links resolved.
    pub fn read(home: &Home, top: &Path) -> Result<Self> {
        let folder = folder_of_notes(home);
        let cannot = |path: &Path| format!("cannot read {}", path.display());
        let mut withheld = Self {
            top: top.to_owned(),
            notes: Vec::new(),
        };
        let entries = match folder.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(withheld),
            entries => entries.context(|| cannot(&folder))?,
        };
        for entry in entries {
            let file = entry.context(|| cannot(&folder))?.path();
            if file.extension().is_some_and(|ending| ending == ENDING) {
                let note = Note::read(&file, top).context(|| cannot(&file));
                withheld.notes.extend(note.map_err(|failure| {
                    failure.with_hint("without that file, copies get what is no longer ignored")
                })?);
            }
        }
        Ok(withheld)
    }

    /// Returns the paths below the top.
    pub fn paths(&self) -> Paths {
        let mut paths = Paths::new();
        for note in &self.notes {
            for place in &note.places {
                if *place == self.top {
                    paths.extend(note.paths.iter().cloned());
                } else {
                    let whole = note.paths.iter().map(|path| place.join(path.as_path()));
                    paths.extend(whole.filter_map(|path| RelPath::below(&self.top, &path)));
                }
            }
        }
        paths
    }

    /// Returns the nearest folder above the top that a copy was made of.
    pub fn copied_folder(&self) -> Option<&Path> {
        let places = self.notes.iter().flat_map(|note| &note.places);
        let above = places.filter(|place| self.top.starts_with(place) && **place != self.top);
        above.max().map(PathBuf::as_path)
    }

    /// Adds paths to the note of the folder `top`.
    pub fn remember(home: &Home, top: &Path, paths: Paths) -> Result<()> {
        let _lock = lock::block(&folder_of_notes(home))?;
        let mut all = Self::read(home, top)?.paths();
        all.extend(paths);
        if all.len() > MAX_PATHS {
            all.retain(|path| top.join(path.as_path()).symlink_metadata().is_ok());
        }
        let name = top.to_string_lossy();
        let digest = digest::short([&*name, &format!("{:?}", Mark::of(top))]);
        let file = folder_of_notes(home).join(format!("{digest}.{ENDING}"));
        Note {
            file,
            anchor: Anchor::to(&name),
            places: Vec::new(),
            paths: all,
        }
        .write()
    }

    /// Keeps out of the folder `new` what was kept out of `old`, where it was before a move.
    pub fn carry_over(home: &Home, old: &Path, new: &Path) -> Result<()> {
        Self::remember(home, new, Self::read(home, old)?.paths())
    }

    /// Lets all at or below `path` into copies again, and says whether any of it was withheld.
    pub fn forget(home: &Home, path: &Path) -> Result<bool> {
        let _lock = lock::block(&folder_of_notes(home))?;
        let mut was_withheld = false;
        for mut note in Self::read(home, path)?.notes {
            let count = note.paths.len();
            for place in &note.places {
                note.paths
                    .retain(|own| !place.join(own.as_path()).starts_with(path));
            }
            if note.paths.len() < count {
                note.write()?;
                was_withheld = true;
            }
        }
        Ok(was_withheld)
    }
}

impl Note {
    /// Returns the note if its folder is `near`, or above or below that.
    fn read(file: &Path, near: &Path) -> io::Result<Option<Self>> {
        let mut reader = BufReader::new(File::open(file)?);
        let mut lines = [String::new(), String::new()];
        for line in &mut lines {
            reader.read_line(line)?;
        }
        let [header, anchor] = lines;
        if header != HEADER {
            return Err(io::Error::other(
                "it is damaged, or needs a newer acp-runner",
            ));
        }
        let anchor: Anchor = serde_json::from_str(&anchor)?;
        let mut places = vec![PathBuf::from(&anchor.path)];
        places.extend(anchor.renamed_to(near).map(Path::to_owned));
        places.retain(|place| place.starts_with(near) || near.starts_with(place));
        if places.is_empty() {
            return Ok(None);
        }
        let mut paths = Paths::new();
        for path in reader.split(0) {
            paths.extend(RelPath::parse(&path?));
        }
        Ok(Some(Self {
            file: file.to_owned(),
            anchor,
            places,
            paths,
        }))
    }

    fn write(&self) -> Result<()> {
        let anchor = serde_json::to_string(&self.anchor);
        let anchor = anchor.context(|| format!("cannot write {}", self.file.display()))?;
        let mut bytes = format!("{HEADER}{anchor}\n").into_bytes();
        for path in &self.paths {
            bytes.extend(path.bytes());
            bytes.push(0);
        }
        disk::write(&self.file, &bytes)
    }
}
