//! Seeded runs of what people and agents do to one folder, in any order and with crashes.
//!
//! Every line that anyone writes is unique, and names its file and its author. So the rules in
//! [`witness`] can say of each line where it may be, with no merge of their own.

mod live;
mod witness;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use fastrand::Rng;

use super::world::{COPY, LIVE, World};
use crate::workspace::fs::crash::WRITES_LEFT;
use crate::workspace::history::{OpenTurn, Operation};
use crate::workspace::ops::mirror::Round;
use crate::workspace::ops::{self, Applying};
use crate::workspace::review::Change;
use witness::{Command, PERSON, SECRET, Witness};

const SEEDS: Range<u64> = 0..30;
const STEPS: usize = 200;
const FILES: [&str; 4] = ["a", "b", "sub/c", "sub/d"];
const COPIES: [&str; 3] = [COPY, "one", "two"];
/// A new file has this many lines that can be edited.
const LINES: usize = 3;
/// A crash comes after fewer writes than this, which is about what the longest command makes.
const MOST_WRITES: u32 = 14;

struct Model {
    world: World,
    witness: Witness,
    random: Rng,
    /// The number of the last line that was written.
    serial: usize,
    open_turns: BTreeMap<&'static str, OpenTurn>,
    /// What `diff` last showed of each copy.
    shown: BTreeMap<&'static str, Vec<Change>>,
    /// The command of each workspace that was killed, and that the next one may finish.
    killed: BTreeMap<&'static str, Command>,
}

/// Returns the seeds to run. `ACP_RUNNER_MODEL_SEEDS` is a count of seeds, or a range such as
/// `7..8`.
fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("ACP_RUNNER_MODEL_SEEDS") else {
        return SEEDS;
    };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn nothing_is_lost_misplaced_or_leaked_in_any_order_of_events() {
    for seed in seeds() {
        let mut model = Model::new(seed);
        for _ in 0..STEPS {
            model.step();
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.witness.story.join("\n"));
        }
    }
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut model = Self {
            world: World::new(&[(".gitignore", &format!("{SECRET}\n"))]),
            witness: Witness::default(),
            random: Rng::with_seed(seed),
            serial: 0,
            open_turns: BTreeMap::new(),
            shown: BTreeMap::new(),
            killed: BTreeMap::new(),
        };
        model.tell(format!("seed {seed}"));
        for file in FILES[..3].iter().chain(&[SECRET]) {
            model.edit_file(LIVE, PERSON, file);
        }
        model.commit();
        // Nothing can know of a file that was only ignored before the first copy.
        model.command(COPY, Command::Sync, |world| world.sync(COPY));
        model
    }

    fn step(&mut self) {
        let name = self.random.choice(COPIES).unwrap();
        let is_in_turn = self.open_turns.contains_key(name);
        match self.random.u32(..100) {
            0..14 => self.edit(LIVE, PERSON),
            14..18 => self.commit(),
            18..20 => self.check_out(),
            20..22 => self.edit_ignore_rules(name),
            22..26 => self.live_turn(),
            26..28 => self.world.history.trim().unwrap(),
            28..36 => drop(self.diff(name)),
            36..48 => self.apply(name),
            48..52 => self.apply_what_was_shown(name),
            52..75 if is_in_turn => self.edit(name, name),
            _ if is_in_turn => self.end_turn(name),
            52..76 => self.begin_turn(name),
            76..83 => self.update(name),
            83..87 => self.discard(name),
            87..97 => self.undo(name),
            _ => self.undo(LIVE),
        }
    }

    fn tell(&mut self, event: String) {
        self.witness.story.push(event);
    }

    fn edit(&mut self, place: &str, author: &str) {
        let file = self.random.choice(FILES).unwrap();
        self.edit_file(place, author, file);
    }

    /// Makes a file, deletes it, or rewrites one of its lines.
    fn edit_file(&mut self, place: &str, author: &str, file: &str) {
        let mut new_line = || {
            self.serial += 1;
            format!("{file} {author} {}", self.serial)
        };
        let files = if author == PERSON {
            &mut self.world.folder
        } else {
            self.world.files(place)
        };
        let text = files.text(file).unwrap_or_default();
        let lines: Vec<_> = witness::lines_of(&text).collect();
        let event = if lines.is_empty() {
            let part = |number| format!("{}\n-{number}-\n", new_line());
            files.save(file, &(0..LINES).map(part).collect::<String>());
            format!("makes {file}")
        } else if self.random.u32(..8) == 0 {
            files.delete(file);
            format!("deletes {file}")
        } else {
            let old = self.random.choice(lines).unwrap();
            let new = new_line();
            files.save(
                file,
                &text.replace(&format!("{old}\n"), &format!("{new}\n")),
            );
            format!("turns `{old}` into `{new}`")
        };
        self.tell(format!("{author} {event}"));
        if author == LIVE {
            self.world.cycle(LIVE, Round::default()).unwrap();
        }
        self.witness.see_edit(&mut self.world, author);
    }

    fn edit_ignore_rules(&mut self, name: &str) {
        let place = if self.open_turns.contains_key(name) {
            name
        } else {
            LIVE
        };
        let rules = if self.random.bool() { SECRET } else { "" };
        self.tell(format!("{place} ignores `{rules}`"));
        witness::files_of(&mut self.world, place).save(".gitignore", &format!("{rules}\n"));
    }

    fn commit(&mut self) {
        self.tell("the person commits".into());
        let mut files = self.world.folder.texts();
        files.remove(SECRET);
        self.world.commit_only(files);
    }

    fn check_out(&mut self) {
        let branch = self.random.choice(["main", "main", "other"]).unwrap();
        self.tell(format!(
            "the person checks out {branch}, and drops what is uncommitted"
        ));
        self.world.check_out(branch);
        self.witness.see_edit(&mut self.world, PERSON);
    }

    /// Runs a command, and holds what it did against the rules. `None` if it was refused.
    fn command<T>(
        &mut self,
        name: &'static str,
        command: Command,
        run: impl FnOnce(&mut World) -> io::Result<T>,
    ) -> Option<T> {
        if let Some(killed) = self.killed.remove(name) {
            self.tell(format!("{name}: finishes {killed:?}"));
            self.world.run(name, |_, _| Ok(())).unwrap();
            self.witness.see_command(&mut self.world, name, killed);
        }
        self.tell(format!("{name}: {command:?}"));
        let result = run(&mut self.world);
        let was_killed = WRITES_LEFT.replace(None) == Some(0);
        self.witness.see_command(&mut self.world, name, command);
        match result {
            Ok(value) => return Some(value),
            Err(_) if was_killed => drop(self.killed.insert(name, command)),
            Err(error) => assert!(error.to_string().contains("nothing was undone"), "{error}"),
        }
        self.tell("  it was killed or refused".into());
        None
    }

    /// Does as [`Model::command`] does, and at times kills the command.
    fn risky<T>(
        &mut self,
        name: &'static str,
        command: Command,
        run: impl FnOnce(&mut World) -> io::Result<T>,
    ) -> Option<T> {
        let writes = (self.random.u32(..6) == 0).then(|| self.random.u32(..MOST_WRITES));
        self.command(name, command, |world| {
            WRITES_LEFT.set(writes);
            run(world)
        })
    }

    /// Finishes what was cut short, and gives the turns that were killed their files.
    fn catch_up(&mut self, name: &'static str) {
        self.command(name, Command::Read, |world| {
            world.run(name, ops::refresh_if_stale)
        });
    }

    /// Runs a command. At times it is undone and done again, which must each be exact.
    fn undoable<T>(
        &mut self,
        name: &'static str,
        command: Command,
        run: impl FnOnce(&mut World) -> io::Result<T>,
    ) -> Option<T> {
        self.catch_up(name);
        let before = witness::both_sides(&mut self.world, name);
        let result = self.risky(name, command, run)?;
        let after = witness::both_sides(&mut self.world, name);
        if before != after && !self.open_turns.contains_key(name) && self.random.u32(..3) == 0 {
            for expected in [before, after] {
                self.command(name, Command::Undo, |world| Ok(world.undo()));
                assert_eq!(witness::both_sides(&mut self.world, name), expected);
            }
        }
        Some(result)
    }

    fn live_turn(&mut self) {
        let turn = self.command(LIVE, Command::Read, |world| {
            world.sync(LIVE)?;
            world.begin_turn(LIVE)
        });
        self.edit(LIVE, LIVE);
        self.command(LIVE, Command::Read, |world| {
            world.end_turn(LIVE, turn.unwrap())
        });
    }

    fn begin_turn(&mut self, name: &'static str) {
        if self
            .risky(name, Command::Sync, |world| world.sync(name))
            .is_none()
        {
            return;
        }
        if let Some(turn) = self.risky(name, Command::Read, |world| world.begin_turn(name)) {
            self.open_turns.insert(name, turn);
            self.edit(name, name);
        }
    }

    fn end_turn(&mut self, name: &'static str) {
        let turn = self.open_turns.remove(name).unwrap();
        self.risky(name, Command::Read, |world| world.end_turn(name, turn));
    }

    fn diff(&mut self, name: &'static str) -> Option<Vec<Change>> {
        let changes = self.risky(name, Command::Read, |world| world.changes(name))?;
        self.witness.see_diff(&mut self.world, name, &changes);
        self.shown.insert(name, changes.list.clone());
        Some(changes.list)
    }

    fn apply(&mut self, name: &'static str) {
        use Applying::{AllOrNothing, Overwriting, WhatFits, WithMarkers};
        let Some(shown) = self.diff(name) else { return };
        let ways = [WhatFits, WhatFits, WithMarkers, Overwriting, AllOrNothing];
        let how = self.random.choice(ways).unwrap();
        let mut before = self.world.folder.texts();
        let applied = self.undoable(name, Command::Apply(how), |world| {
            before = world.folder.texts();
            world.apply_these(name, &shown, how, None)
        });
        if let Some(applied) = applied {
            witness::see_apply(&self.world, &before, &shown, how, &applied);
        }
    }

    /// Applies an earlier diff, while the person saves a file that it writes.
    fn apply_what_was_shown(&mut self, name: &'static str) {
        let Some(shown) = self.shown.remove(name) else {
            return;
        };
        self.serial += 1;
        let words = format!("{PERSON} {}", self.serial);
        let mut has_raced = false;
        let is_racing = self.random.bool() && shown.iter().all(witness::has_lines);
        self.risky(name, Command::Apply(Applying::WhatFits), |world| {
            world.folder.racing_words = is_racing.then(|| words.clone());
            let applied = world.apply_these(name, &shown, Applying::WhatFits, None);
            has_raced = is_racing && world.folder.racing_words.take().is_none();
            applied
        });
        let texts = self.world.folder.texts();
        let is_kept = texts
            .values()
            .any(|text| text.contains(&format!("{words}\n")));
        assert_eq!(is_kept, has_raced, "what was saved meanwhile is gone");
    }

    fn update(&mut self, name: &'static str) {
        // A first update is the first copy, which is no operation.
        if self.world.is_filling(name) || self.killed.contains_key(name) {
            self.risky(name, Command::Sync, |world| world.update(name));
        } else {
            self.undoable(name, Command::Sync, |world| world.update(name));
        }
    }

    fn discard(&mut self, name: &'static str) {
        let file = self.random.choice(FILES).unwrap();
        self.undoable(name, Command::Discard(file), |world| {
            world.discard(name, file)
        });
    }

    fn undo(&mut self, name: &'static str) {
        self.catch_up(name);
        let is_in_session = self.random.bool();
        let is_meant = |operation: &Operation| {
            operation.workspace == name && (operation.session.is_some() || !is_in_session)
        };
        let mut operations = self.world.history.log().operations().unwrap();
        operations.retain(is_meant);
        let earlier = operations.iter().rev().nth(self.random.usize(..8));
        let to = earlier
            .filter(|_| self.random.bool())
            .map(|first| first.number);
        self.tell(format!(
            "{name}: back to {to:?}, in its session alone: {is_in_session}"
        ));
        self.undoable(name, Command::Undo, |world| world.undo_among(&is_meant, to));
    }
}
