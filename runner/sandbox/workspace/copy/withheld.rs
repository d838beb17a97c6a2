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
use super::path::CheckedPath;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::{digest, disk, lock};

const HEADER: &str = "acp-runner withheld 1\n";
const ENDING: &str = "paths";
/// Past this many paths, a note forgets those that no longer exist.
const MAX_PATHS: usize = 100_000;

pub type Paths = BTreeSet<CheckedPath>;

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
    /// `top` has its links resolved.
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
                    paths.extend(whole.filter_map(|path| CheckedPath::below(&self.top, &path)));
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
            paths.extend(CheckedPath::parse(&path?));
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

#[cfg(test)]
mod tests {
    use super::super::source::Source;
    use super::*;

    struct Desk {
        root: PathBuf,
        home: Home,
        _scratch: tempfile::TempDir,
    }

    impl Desk {
        /// Makes a folder `top` with three ignored files, and lets a copy leave them out.
        fn new() -> Self {
            let scratch = tempfile::tempdir().unwrap();
            let root = scratch.path().canonicalize().unwrap();
            let home = Home::under(&root.join("home"), root.join("user"));
            let desk = Self {
                root,
                home,
                _scratch: scratch,
            };
            desk.sh(
                "mkdir -p top/sub top/keys; cd top; touch plain .env keys/a sub/token
                printf '.env\nkeys/\n' > .gitignore; echo token > sub/.gitignore",
            );
            assert_eq!(desk.copied("top"), "plain");
            desk
        }

        fn sh(&self, script: &str) {
            let mut shell = std::process::Command::new("sh");
            assert!(
                shell
                    .args(["-ec", script])
                    .current_dir(&self.root)
                    .status()
                    .unwrap()
                    .success()
            );
        }

        /// Names the files that a copy of the folder gets, but for its ignore files.
        fn copied(&self, folder: &str) -> String {
            let survey = Source::whole(&self.root.join(folder), &self.home)
                .survey()
                .unwrap();
            let names = survey.files.iter().map(|(path, _)| path.to_string());
            names
                .filter(|name| !name.ends_with(".gitignore"))
                .collect::<Vec<_>>()
                .join(" ")
        }
    }

    #[test]
    fn no_change_to_the_rules_lets_in_what_was_left_out() {
        for change in [
            "echo target > .gitignore",
            "rm .gitignore sub/.gitignore",
            "printf '!*\n' | tee -a .gitignore sub/.gitignore >/dev/null",
            "rm .gitignore; ln -s plain .gitignore",
            "rm .gitignore; touch keys/later new; mv new .env",
        ] {
            let desk = Desk::new();
            desk.sh(&format!("cd top; {change}"));
            assert_eq!(desk.copied("top"), "plain", "{change}");
        }
    }

    #[test]
    fn it_stays_out_of_a_folder_above_or_below_and_after_a_move() {
        let desk = Desk::new();
        desk.sh("rm top/.gitignore top/sub/.gitignore");
        assert_eq!(desk.copied("top/sub"), "");
        assert!(desk.copied("").ends_with("top/plain"));
        assert!(!desk.copied("").contains(".env"));
        desk.sh("cp -a top other; mv top renamed");
        Withheld::carry_over(&desk.home, &desk.root.join("top"), &desk.root.join("other")).unwrap();
        assert_eq!(desk.copied("other"), "plain");
        if desk.root.metadata().unwrap().created().is_ok() {
            assert_eq!(desk.copied("renamed"), "plain");
        }
    }

    #[test]
    fn the_person_lets_a_path_in_by_name_or_by_tracking_it() {
        let desk = Desk::new();
        desk.sh(
            "cd top; rm .gitignore sub/.gitignore; touch keys/b; git init -q; git add -f keys/a",
        );
        assert!(Withheld::forget(&desk.home, &desk.root.join("top/sub")).unwrap());
        assert_eq!(desk.copied("top"), "keys/a plain sub/token");
        let survey = Source::whole(&desk.root.join("top"), &desk.home)
            .survey()
            .unwrap();
        let named: Vec<_> = survey
            .left_out
            .withheld
            .iter()
            .map(ToString::to_string)
            .collect();
        assert_eq!(named, [".env", "keys/b"]);
    }

    #[test]
    fn a_note_of_a_later_format_is_refused_and_left_alone() {
        let desk = Desk::new();
        desk.sh("echo 'acp-runner withheld 2' > home/withheld/later.paths");
        let failure = Source::whole(&desk.root.join("top"), &desk.home)
            .survey()
            .err()
            .unwrap();
        assert!(
            failure.to_string().contains("needs a newer acp-runner"),
            "{failure}"
        );
        desk.sh("grep -q 'withheld 2' home/withheld/later.paths");
    }
}
