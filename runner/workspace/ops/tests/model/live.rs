//! Seeded runs of a person and two agents in one live folder, with late events and crashes.
//!
//! A line may go only if someone who had it before them replaced it, or an undo of its writer's
//! did. Whenever everyone pauses, the sides must come to rest, and differ only in named conflicts.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::super::world::{World, boundary};
use super::witness::{PERSON, lines_of};
use super::{LINES, MOST_WRITES, STEPS, seeds};
use crate::workspace::fs::RelPath;
use crate::workspace::fs::crash::WRITES_LEFT;
use crate::workspace::git::refs::RefDeltas;
use crate::workspace::history::{OpenTurn, Operation, Side};
use crate::workspace::ops::mirror::{Cycled, Mirror, Round, Shelf, Wait, take_shelf};
use crate::workspace::ops::{Applying, Left};
use crate::workspace::worktree::memory::{MemoryWorktree, path};

const AGENTS: [&str; 2] = ["live-one", "live-two"];
const FILES: [&str; 5] = ["a", "b", "sub/c", "sub/deep/d", ".env"];
/// A change goes from one agent through the folder to the other, and a merge of it comes back.
const CYCLES_TO_REST: usize = 6;

struct Model {
    world: World,
    random: Rng,
    serial: usize,
    story: Vec<String>,
    turns: BTreeMap<&'static str, OpenTurn>,
    /// The lines that must be somewhere.
    wanted: BTreeSet<String>,
    tasks: Vec<String>,
}

#[test]
fn a_live_folder_converges_and_loses_nothing_in_any_order_of_events() {
    for seed in seeds() {
        let mut model = Model {
            world: World::new(&[(".gitignore", ".env\n")]),
            random: Rng::with_seed(seed),
            serial: 0,
            story: vec![format!("seed {seed}")],
            turns: BTreeMap::new(),
            wanted: BTreeSet::new(),
            tasks: Vec::new(),
        };
        model.come_to_rest();
        for _ in 0..STEPS {
            model.step();
            model.check_nothing_is_lost();
        }
        model.come_to_rest();
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.story.join("\n"));
        }
    }
}

fn lines_in(files: &MemoryWorktree) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for (file, text) in files.texts() {
        for line in lines_of(&text) {
            assert!(line.starts_with(&format!("{file} ")), "{file} has `{line}`");
            lines.insert(line.to_owned());
        }
    }
    lines
}

impl Model {
    fn step(&mut self) {
        let agent = self.random.choice(AGENTS).unwrap();
        let anyone = self.random.choice([PERSON, agent]).unwrap();
        match self.random.u32(..100) {
            0..40 => self.edit(anyone),
            40..44 => self.toggle_open(anyone),
            44..68 => self.risky_cycle(agent),
            68..71 => self.lose_events(agent),
            71..83 => self.begin_or_end_turn(agent),
            83..85 => self.commit(),
            85..87 => self.switch_branch(),
            87..91 => self.undo(agent),
            91..95 => self.resolve(agent),
            _ => self.come_to_rest(),
        }
    }

    fn files(&mut self, who: &str) -> &mut MemoryWorktree {
        if who == PERSON {
            &mut self.world.folder
        } else {
            self.world.files(who)
        }
    }

    /// Lets someone change their own side, and notes the lines that they have added and dropped.
    fn by(&mut self, who: &str, change: impl FnOnce(&mut Self)) {
        let before = lines_in(self.files(who));
        change(self);
        let after = lines_in(self.files(who));
        self.wanted = &self.wanted - &(&before - &after);
        self.wanted.extend(&after - &before);
    }

    /// Makes a file, deletes it, rewrites one of its lines or appends one.
    fn edit(&mut self, who: &str) {
        let file = self.random.choice(FILES).unwrap();
        let text = self.files(who).text(file).unwrap_or_default();
        let mut new_line = || {
            self.serial += 1;
            format!("{file} {who} {}", self.serial)
        };
        let old = self.random.choice(lines_of(&text).collect::<Vec<_>>());
        let new = match (old, self.random.u32(..8)) {
            (None, _) => Some(
                (0..LINES)
                    .map(|at| new_line() + &format!("\n-{at}-\n"))
                    .collect(),
            ),
            (_, 0) => None,
            (_, 1) => Some(format!("{text}{}\n", new_line())),
            (Some(old), _) => Some(text.replace(&format!("{old}\n"), &(new_line() + "\n"))),
        };
        self.story.push(format!("{who} makes {file} {new:?}"));
        self.by(who, |model| match new {
            Some(text) => model.files(who).save(file, &text),
            None => model.files(who).delete(file),
        });
    }

    fn toggle_open(&mut self, who: &str) {
        let file = path(self.random.choice(FILES).unwrap());
        self.story.push(format!("{who} opens or closes {file}"));
        let files = self.files(who);
        if !files.open.remove(&file) {
            files.open.insert(file.clone());
        }
        files.events.push(file);
    }

    /// Runs a cycle, and makes a task of what the person has left on another branch.
    fn cycle(&mut self, agent: &str, round: Round) -> std::io::Result<()> {
        let Cycled::Parted(paths) = self.world.cycle(agent, round)? else {
            return Ok(());
        };
        WRITES_LEFT.set(None);
        let task = format!("task-{}", self.tasks.len());
        self.story.push(format!("  {task} gets {paths:?}"));
        let shelf = self.world.run(agent, |workspace, sides| {
            Shelf::of(workspace, sides, &paths, &RefDeltas::new())
        });
        self.world.sync(&task)?;
        let shelf = shelf?.unwrap();
        self.world
            .run(&task, |task, sides| take_shelf(task, sides, &shelf))?;
        assert_eq!(self.world.files(&task).text(".env"), None);
        self.tasks.push(task);
        self.world.with_mirror(agent, |mirror, workspace, sides| {
            mirror.give_up(workspace, sides, &paths);
            workspace.save()
        })?;
        self.world.cycle(agent, round).map(drop)
    }

    fn risky_cycle(&mut self, agent: &'static str) {
        let writes = (self.random.u32(..4) == 0).then(|| self.random.u32(..MOST_WRITES));
        self.story
            .push(format!("{agent} cycles, for {writes:?} writes"));
        WRITES_LEFT.set(writes);
        let cycled = self.cycle(agent, Round::default());
        let was_killed = WRITES_LEFT.replace(None) == Some(0);
        if let Err(error) = cycled {
            assert!(was_killed, "{error}");
            self.story.push("  it was killed".into());
            *self.world.mirror(agent) = Mirror::default();
            self.turns.remove(agent);
        }
    }

    fn lose_events(&mut self, agent: &str) {
        self.story
            .push(format!("{agent}'s queue of events overflows"));
        self.world.files(agent).events.clear();
        let walker = self.world.mirror(agent).walker(Side::Volume);
        walker.touch_tree(&RelPath::default());
    }

    fn begin_or_end_turn(&mut self, agent: &'static str) {
        let turn = self.turns.remove(agent);
        let number = turn.as_ref().map(|turn| turn.operation.number);
        self.story
            .push(format!("{agent} ends {number:?}, or begins"));
        self.cycle(agent, boundary(number)).unwrap();
        if let Some(turn) = turn {
            self.world.end_turn(agent, turn).unwrap();
        } else {
            let turn = self.world.begin_turn(agent).unwrap();
            self.turns.insert(agent, turn);
        }
    }

    fn commit(&mut self) {
        self.story.push("the person commits".into());
        let mut files = self.world.folder.texts();
        files.remove(".env");
        self.world.commit_only(files);
    }

    fn switch_branch(&mut self) {
        let branch = self.random.choice(["main", "other"]).unwrap();
        self.story.push(format!("the person checks out {branch}"));
        let before = lines_in(&self.world.folder);
        self.world.check_out(branch);
        self.wanted = &self.wanted - &(&before - &lines_in(&self.world.folder));
    }

    fn undo(&mut self, agent: &'static str) {
        if self.turns.contains_key(agent) {
            return;
        }
        self.story.push(format!("{agent} is undone"));
        self.cycle(agent, boundary(None)).unwrap();
        let before = &lines_in(&self.world.folder) | &lines_in(self.world.files(agent));
        let is_meant = |operation: &Operation| operation.workspace == agent;
        let undone = match self.world.undo_among(&is_meant, None) {
            Ok(undone) => undone,
            Err(error) => return assert!(error.to_string().contains("nothing was undone")),
        };
        let Some(undone) = undone else { return };
        let blobs = self.world.history.blobs().unwrap();
        for (_, edit) in undone.done {
            let lines = |version: crate::workspace::store::Version| -> BTreeSet<String> {
                let bytes = version.map(|entry| blobs.read(&entry.blob).unwrap());
                let text = String::from_utf8(bytes.unwrap_or_default()).unwrap();
                lines_of(&text).map(str::to_owned).collect()
            };
            let taken = &lines(edit.expected) - &lines(edit.new);
            assert!(taken.is_subset(&before));
            self.wanted = &self.wanted - &taken;
        }
    }

    /// Takes the agent's version of each conflict.
    fn resolve(&mut self, agent: &'static str) {
        self.story
            .push(format!("the person takes what {agent} has"));
        self.cycle(agent, boundary(None)).unwrap();
        self.by(PERSON, |model| {
            let applied = model.world.apply(agent, Applying::Overwriting);
            let is_failure = |(_, why): &(_, Left)| matches!(why, Left::Failed(_));
            assert!(!applied.left.iter().any(is_failure));
        });
    }

    fn check_nothing_is_lost(&mut self) {
        let mut found = lines_in(&self.world.folder);
        for name in AGENTS
            .into_iter()
            .chain(self.tasks.iter().map(String::as_str))
        {
            found.extend(lines_in(self.world.files(name)));
        }
        let lost = &self.wanted - &found;
        assert!(lost.is_empty(), "{lost:?} is nowhere");
    }

    fn come_to_rest(&mut self) {
        self.story.push("everyone pauses".into());
        for who in AGENTS.into_iter().chain([PERSON]) {
            let files = self.files(who);
            files.events.extend(std::mem::take(&mut files.open));
        }
        for agent in self.turns.keys().copied().collect::<Vec<_>>() {
            self.begin_or_end_turn(agent);
        }
        for _ in 0..CYCLES_TO_REST {
            for agent in AGENTS {
                self.cycle(agent, boundary(None)).unwrap();
            }
        }
        let writes = self.world.folder.events.len();
        for agent in AGENTS {
            self.cycle(agent, boundary(None)).unwrap();
            assert!(self.world.files(agent).events.is_empty(), "it echoes");
            let waiting = self.world.mirror(agent).waiting();
            for file in FILES {
                let is_same = self.world.files(agent).text(file) == self.world.folder.text(file);
                let expected = (!is_same).then_some(&Wait::Conflict);
                assert_eq!(waiting.get(&path(file)), expected, "{file} of {agent}");
            }
        }
        assert_eq!(self.world.folder.events.len(), writes, "it echoes");
    }
}
