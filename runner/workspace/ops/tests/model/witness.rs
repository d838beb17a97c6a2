//! Follows every line through the folder and the volumes, and fails where one is lost or strays.

use std::collections::{BTreeMap, BTreeSet};

use super::super::world::{LIVE, World};
use crate::workspace::ops::{Applied, Applying};
use crate::workspace::review::{Change, Changes};
use crate::workspace::store::{Blobs, Version};
use crate::workspace::worktree::memory::{MemoryWorktree, Texts};

pub const PERSON: &str = "person";
/// The file that is ignored at the start.
pub const SECRET: &str = "secret";

type Lines = BTreeSet<String>;

#[derive(Debug, Clone, Copy)]
pub enum Command {
    /// It changes no file.
    Read,
    /// A sync or an update.
    Sync,
    Apply(Applying),
    Discard(&'static str),
    Undo,
}

#[derive(Default)]
pub struct Witness {
    /// What has happened, for a failure to print.
    pub story: Vec<String>,
    /// The folder, under the live workspace's name, and each volume.
    places: BTreeMap<String, TrackedLines>,
    /// The lines that each workspace has put into the folder, or taken out of it.
    moved_in_folder: BTreeMap<String, Lines>,
}

#[derive(Default)]
struct TrackedLines {
    now: Lines,
    /// The lines that it has had, and has lost at some time.
    dropped: Lines,
}

/// How one place differs from when it was last seen.
struct Difference {
    gone: Lines,
    come: Lines,
}

/// Lists the lines that someone wrote, without spacers and markers.
pub fn lines_of(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| line.split(' ').count() == 3)
}

pub fn has_lines(change: &Change) -> bool {
    change.path.bytes() != b".gitignore"
}

/// Returns the files of the folder, and those of the workspace.
pub fn both_sides(world: &mut World, name: &str) -> [Texts; 2] {
    [world.folder.texts(), files_of(world, name).texts()]
}

fn file_of(line: &str) -> &str {
    line.split(' ').next().unwrap()
}

fn is_by(line: &str, author: &str) -> bool {
    line.split(' ').nth(1) == Some(author)
}

fn text_of(version: Version, blobs: &Blobs) -> Option<String> {
    version.map(|entry| String::from_utf8(blobs.read(&entry.blob).unwrap()).unwrap())
}

fn lines_in(version: Version, blobs: &Blobs) -> Lines {
    let text = text_of(version, blobs).unwrap_or_default();
    lines_of(&text).map(str::to_owned).collect()
}

/// Returns the files of a place. The live workspace's name stands for the folder.
pub fn files_of<'a>(world: &'a mut World, name: &str) -> &'a mut MemoryWorktree {
    if name == LIVE {
        &mut world.folder
    } else {
        world.files(name)
    }
}

impl TrackedLines {
    fn has_had(&self, line: &str) -> bool {
        self.now.contains(line) || self.dropped.contains(line)
    }
}

impl Difference {
    fn is_empty(&self) -> bool {
        self.gone.is_empty() && self.come.is_empty()
    }
}

impl Witness {
    /// Looks at one place again. No file may hold another's lines, and no volume the secret.
    fn scan(&mut self, world: &mut World, name: &str) -> Difference {
        let mut now = Lines::new();
        for (file, text) in files_of(world, name).texts() {
            assert!(name == LIVE || file != SECRET, "{name} has the secret");
            for line in lines_of(&text) {
                assert!(file_of(line) == file, "{file} holds `{line}`");
                now.insert(line.to_owned());
            }
        }
        // A first copy that was cut short is emptied and begun again.
        if name != LIVE && world.is_filling(name) {
            now.clear();
        }
        let place = self.places.entry(name.into()).or_default();
        let difference = Difference {
            gone: &place.now - &now,
            come: &now - &place.now,
        };
        place.dropped.extend(difference.gone.iter().cloned());
        place.now = now;
        if !difference.is_empty() {
            let Difference { gone, come } = &difference;
            self.story
                .push(format!("    {name} loses {gone:?} and gains {come:?}"));
        }
        difference
    }

    fn note_moved(&mut self, name: &str, in_folder: Difference) {
        let moved = self.moved_in_folder.entry(name.into()).or_default();
        moved.extend(in_folder.gone);
        moved.extend(in_folder.come);
    }

    pub fn see_edit(&mut self, world: &mut World, author: &str) {
        let place = if author == PERSON { LIVE } else { author };
        let difference = self.scan(world, place);
        if author == LIVE {
            self.note_moved(LIVE, difference);
        }
    }

    /// Fails if a command has taken or brought a line that was not its to move.
    pub fn see_command(&mut self, world: &mut World, name: &str, command: Command) {
        let in_folder = self.scan(world, LIVE);
        let in_volume = self.scan(world, name);
        let folder = &self.places[LIVE];
        let volume = &self.places[name];
        let all = |lines: &Lines, rule: &str, holds: &dyn Fn(&str) -> bool| {
            for line in lines {
                assert!(holds(line), "{command:?} in {name}: `{line}`: {rule}");
            }
        };
        let writes_folder = matches!(command, Command::Apply(_) | Command::Undo);
        let writes_volume = !matches!(command, Command::Apply(_) | Command::Read);
        assert!(
            writes_folder || in_folder.is_empty(),
            "it wrote into the folder"
        );
        assert!(
            writes_volume || in_volume.is_empty(),
            "it wrote into the volume"
        );

        match command {
            Command::Read | Command::Apply(Applying::Overwriting) => {}
            Command::Sync => {
                let is_replaced = |line: &str| folder.dropped.contains(line);
                all(&in_volume.gone, "the person never dropped it", &is_replaced);
            }
            Command::Apply(_) => {
                let is_replaced = |line: &str| volume.dropped.contains(line);
                all(&in_folder.gone, "the agent never dropped it", &is_replaced);
            }
            Command::Discard(file) => {
                all(&in_volume.gone, "it was not named", &|line| {
                    file_of(line) == file
                });
            }
            Command::Undo => {
                let moved = self.moved_in_folder.get(name);
                let is_own = |line: &str| moved.is_some_and(|moved| moved.contains(line));
                all(
                    &in_folder.gone,
                    "this workspace never wrote it there",
                    &is_own,
                );
                all(
                    &in_folder.come,
                    "this workspace never took it from there",
                    &is_own,
                );
            }
        }
        let is_known = |line: &str| folder.has_had(line) || is_by(line, name);
        all(&in_volume.come, "it is the work of another", &is_known);
        if matches!(command, Command::Apply(_)) {
            self.note_remade(name, &in_folder);
        }
        self.note_moved(name, in_folder);
    }

    /// Notes the files that an apply has made again. An undo may give them any earlier line.
    fn note_remade(&mut self, name: &str, in_folder: &Difference) {
        let before = &(&self.places[LIVE].now - &in_folder.come) | &in_folder.gone;
        let is_remade = |line: &&String| {
            let is_beside = |other: &String| file_of(other) == file_of(line);
            in_folder.come.iter().any(is_beside) && !before.iter().any(is_beside)
        };
        let earlier = self.places[name].dropped.iter().filter(is_remade);
        let persons = earlier.filter(|line| self.places[LIVE].has_had(line));
        let moved = self.moved_in_folder.entry(name.into()).or_default();
        moved.extend(persons.cloned());
    }

    /// Fails unless a diff shows all of the agent's new work, and only what the agent has done.
    pub fn see_diff(&self, world: &mut World, name: &str, changes: &Changes) {
        let folder = &self.places[LIVE];
        let volume = &self.places[name];
        let blobs = &changes.blobs;
        let mut shown = Lines::new();
        for change in &changes.list {
            let text = world.files(name).text(&change.path.to_string());
            assert_eq!(text_of(change.new, blobs), text, "the diff is out of date");
            let old = lines_in(change.old, blobs);
            let new = lines_in(change.new, blobs);
            for line in &old - &new {
                assert!(volume.has_had(&line), "the agent never saw `{line}`");
            }
            if change.conflict.is_none() {
                let in_folder = lines_in(change.in_folder, blobs);
                let expected = &(&in_folder - &(&old - &new)) | &(&new - &old);
                assert_eq!(lines_in(change.result, blobs), expected, "{change:?}");
            }
            shown.extend(new);
        }
        for line in volume.now.iter().filter(|line| !folder.has_had(line)) {
            assert!(shown.contains(line), "the diff of {name} lacks `{line}`");
        }
    }
}

/// Fails unless the folder, which had the files `before`, has got just what the diff has `shown`.
pub fn see_apply(
    world: &World,
    before: &Texts,
    shown: &[Change],
    how: Applying,
    applied: &Applied,
) {
    let blobs = world.history.blobs().unwrap();
    let has_conflict = shown.iter().any(|change| change.conflict.is_some());
    let is_refused =
        applied.other_branch.is_some() || how == Applying::AllOrNothing && has_conflict;
    let mut expected = before.clone();
    for change in shown.iter().filter(|_| !is_refused) {
        let version = match (change.conflict, change.marked, how) {
            (None, ..) => change.result,
            (_, Some(marked), Applying::WithMarkers) => Some(marked),
            (_, _, Applying::Overwriting) => change.new,
            _ => continue,
        };
        match text_of(version, &blobs) {
            Some(text) => expected.insert(change.path.to_string(), text),
            None => expected.remove(&change.path.to_string()),
        };
    }
    assert_eq!(world.folder.texts(), expected, "{how:?} of {shown:#?}");
}
