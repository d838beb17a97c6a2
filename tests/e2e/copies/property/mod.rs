//! Drives a copy through random steps, against a model of who wrote what.
//!
//! Every write has a content of its own. So the model can tell that nothing is lost without a
//! command that named it, and that `apply` writes only what the agent wrote. `lines` does the
//! same within files, for merges and undo.

#![expect(
    clippy::print_stdout,
    reason = "a failure shows the steps that led to it"
)]

mod lines;

use std::collections::BTreeMap;

use super::Stranger;
use crate::support::{Background, Editor, Tap, read, wait_until, write};

const PATHS: [&str; 10] = [
    "a", "b", "c", "d", "x/e", "x/f", "x/y/g", "x/y/h", "z/i", "z/j",
];
/// Each file is its name for the write, and then this many dots.
const PADDING: usize = 20_000;

/// `None` is no file.
type Content = Option<String>;

/// A change of the agent's that the host does not have.
#[derive(Debug)]
struct Work {
    wrote: Content,
    /// What the host had when the agent began on this path.
    over: Content,
}

struct World {
    it: Stranger,
    tap: Tap,
    random: fastrand::Rng,
    session: Option<(Editor, String)>,
    work: BTreeMap<&'static str, Work>,
    writes: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let it = Stranger::new(&[]);
        let (tap, random) = (Tap::new(&it.host), fastrand::Rng::with_seed(seed));
        let mut world = Self {
            it,
            tap,
            random,
            session: None,
            work: BTreeMap::new(),
            writes: 0,
        };
        for branch in ["main", "one", "two"] {
            world.git(&["checkout", "--quiet", "-B", branch]);
            for path in PATHS {
                world.edit_on_host(path);
            }
            world.commit();
        }
        world
    }

    fn step(&mut self) {
        match self.random.usize(..20) {
            0..3 => {
                let path = self.path();
                self.edit_on_host(path);
            }
            3..5 => self.switch_branch(),
            5..9 => self.take_turn(),
            9..13 => {
                self.switch_branch();
                self.cut_a_sync();
                if self.random.bool() {
                    self.switch_branch();
                }
            }
            13..16 => self.apply(&["apply", "mine"]),
            16 => self.apply(&["run", "mine", "--apply", "0"]),
            17 => self.discard(),
            _ => self.prune(),
        }
    }

    fn path(&mut self) -> &'static str {
        PATHS[self.random.usize(..PATHS.len())]
    }

    fn content(&mut self, writer: &str) -> Content {
        self.writes += 1;
        (self.random.usize(..5) > 0).then(|| format!("{writer}-{}", self.writes))
    }

    fn on_host(&self, path: &str) -> Content {
        let path = self.it.path(path);
        path.exists().then(|| name_of(&read(path)))
    }

    fn git(&self, args: &[&str]) -> String {
        self.it.host.git(&self.it.folder, args)
    }

    fn commit(&self) {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message=work"]);
    }

    fn edit_on_host(&mut self, path: &str) {
        let content = self.content("person");
        println!("the person writes {content:?} at {path}");
        match content {
            Some(name) => write(self.it.path(path), name + &".".repeat(PADDING)),
            None => drop(std::fs::remove_file(self.it.path(path))),
        }
    }

    fn switch_branch(&mut self) {
        let now = self.git(&["branch", "--show-current"]);
        let others = ["main", "one", "two"]
            .into_iter()
            .filter(|it| *it != now.trim())
            .collect::<Vec<_>>();
        let branch = others[self.random.usize(..2)];
        println!("the person switches to {branch}");
        self.commit();
        self.git(&["checkout", "--quiet", branch]);
    }

    /// What the host has too is no longer the agent's, once a runner has looked.
    fn settle(&mut self) {
        let host = BTreeMap::from(PATHS.map(|path| (path, self.on_host(path))));
        self.work.retain(|path, work| work.wrote != host[path]);
    }

    fn eval(&mut self, script: &str) -> serde_json::Value {
        self.settle();
        let (editor, session) = self
            .session
            .get_or_insert_with(|| self.tap.session(&self.it.host, &self.it.folder));
        editor.eval(session, &format!("process.chdir(session.cwd); {script}"))
    }

    /// The copy has the agent's work, and everywhere else what the host has.
    fn check_the_copy(&mut self) {
        let read = "path => fs.existsSync(path) ? fs.readFileSync(path, 'utf8') : null";
        let found = self.eval(&format!("return {PATHS:?}.map({read})"));
        for (path, found) in PATHS.into_iter().zip(found.as_array().unwrap()) {
            let work = self.work.get(path).map(|work| work.wrote.clone());
            let expected = work.unwrap_or_else(|| self.on_host(path));
            assert_eq!(found.as_str().map(name_of), expected, "the copy's {path}");
        }
    }

    fn take_turn(&mut self) {
        self.check_the_copy();
        let (path, wrote) = (self.path(), self.content("agent"));
        println!("the agent writes {wrote:?} at {path}");
        self.eval(&match &wrote {
            Some(name) => format!(
                "sh('mkdir -p $(dirname {path})'); fs.writeFileSync('{path}', '{name}' + '.'.repeat({PADDING}))"
            ),
            None => format!("sh('rm -f {path}')"),
        });
        let over = self
            .work
            .remove(path)
            .map_or_else(|| self.on_host(path), |work| work.over);
        if wrote != over {
            self.work.insert(path, Work { wrote, over });
        }
        self.settle();
    }

    fn cut_a_sync(&mut self) {
        // The model could not tell whether a sync that was cut had seen that the two are equal.
        if self
            .work
            .iter()
            .any(|(path, work)| work.wrote == self.on_host(path))
        {
            return self.check_the_copy();
        }
        let bytes = self.random.usize(1..PADDING * PATHS.len());
        if let Some((mut editor, session)) = self.session.take() {
            println!("a turn is killed after {bytes} bytes");
            self.tap.stall_a_turn(&mut editor, &session, bytes);
        } else {
            // A start also sends the machine's own files, at the same time as the sync.
            println!("a start is killed after {} bytes", bytes * 2);
            self.tap.stall_after(bytes * 2);
            let mut run = Background::start(&mut self.tap.runner(
                &self.it.host,
                &self.it.folder,
                &["run", "mine", "0"],
            ));
            wait_until("the start has stalled or ended", || {
                self.tap.is_stalled() || run.has_ended()
            });
        }
        self.tap.cut();
    }

    fn apply(&mut self, command: &[&str]) {
        self.settle();
        let before = PATHS.map(|path| self.on_host(path));
        let ran = self.it.run(command);
        println!("{command:?} says {:?} and {:?}", ran.stdout, ran.stderr);
        for (path, before) in PATHS.into_iter().zip(before) {
            let (after, work) = (self.on_host(path), self.work.get(path));
            let fits = work.is_some_and(|work| work.over == before);
            if after != before {
                assert_eq!(
                    Some(&after),
                    work.map(|it| &it.wrote),
                    "the agent never wrote {path}"
                );
                assert!(
                    fits,
                    "the person's {before:?} at {path} is lost to {work:?}"
                );
            } else if let Some(work) = work {
                // Only a deletion can undo work here, and only `run` waits for all to fit.
                let may_wait = !fits || work.wrote.is_none() || command[0] == "run";
                assert!(may_wait && ran.code == Some(1), "{path} was left: {work:?}");
            }
        }
        self.settle();
    }

    fn discard(&mut self) {
        let Some((&path, _)) = self
            .work
            .iter()
            .find(|(path, it)| it.wrote != self.on_host(path))
        else {
            return;
        };
        println!("the person discards {path}");
        self.it.run(&["discard", "mine", path]).ok();
        self.work.remove(path);
        self.settle();
    }

    fn prune(&mut self) {
        if let Some((editor, _)) = self.session.take() {
            editor.close().ok();
        }
        // A machine that is still ending would keep the copy from being looked at.
        let running = || self.it.host.run(&["ps", "--json"]).json();
        wait_until("no machine is running", || {
            running().as_array().unwrap().is_empty()
        });
        println!("prune says {:?}", self.it.run(&["prune"]));
        if self
            .work
            .iter()
            .any(|(path, work)| work.wrote == self.on_host(path))
        {
            self.check_the_copy();
        }
    }
}

/// Fails on a file that is not whole.
fn name_of(text: &str) -> String {
    let name = text.trim_end_matches('.');
    assert_eq!(text.len(), name.len() + PADDING, "{name} is half written");
    name.to_owned()
}

fn drive(seed: u64, steps: usize) {
    println!("seed {seed}");
    let mut world = World::new(seed);
    world.take_turn();
    (0..steps).for_each(|_| world.step());
    world.check_the_copy();
    world.apply(&["apply", "mine"]);
}

#[test]
fn no_content_is_lost_and_apply_writes_only_what_the_agent_wrote() {
    drive(1, 50);
}

#[test]
#[ignore = "heavy: takes a thousand steps"]
fn no_content_is_lost_with_many_seeds() {
    (2..12).for_each(|seed| drive(seed, 100));
}
