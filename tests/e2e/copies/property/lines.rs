//! The model of merges and undo: files of lines, each of which either side may rewrite.

use crate::copies::Stranger;
use crate::support::{Editor, Tap, read, write};

const PATHS: [&str; 2] = ["a", "x/b"];
/// The lines between two that change make a file long enough to cut a sync in.
const GAP: usize = 400;

/// The number of the write that each line has.
type Text = [usize; 6];

#[derive(Debug, Default, Clone, Copy)]
struct File {
    /// What the two last had in common.
    base: Text,
    host: Text,
    copy: Text,
}

struct World {
    it: Stranger,
    tap: Tap,
    random: fastrand::Rng,
    session: Option<(Editor, String)>,
    files: [File; 2],
    /// The copy's files before and after the last turn or undo that changed any.
    last_change: Option<[[Text; 2]; 2]>,
    writes: usize,
}

fn spelled(text: Text) -> String {
    let gap = |line| (0..GAP).map(move |at| format!("between {line} {at}\n"));
    let lines = text
        .iter()
        .enumerate()
        .map(|(line, write)| (line, format!("line {line}: {write}\n")));
    lines
        .flat_map(|(line, own)| [own].into_iter().chain(gap(line)))
        .collect()
}

fn merged(base: Text, a: Text, b: Text) -> Option<Text> {
    let mut text = a;
    for line in (0..text.len()).filter(|line| b[*line] != base[*line]) {
        text[line] = [base[line], b[line]]
            .contains(&a[line])
            .then_some(b[line])?;
    }
    Some(text)
}

impl World {
    fn step(&mut self) {
        let (file, line) = (self.random.usize(..2), self.random.usize(..6));
        self.writes += 1;
        match self.random.usize(..16) {
            0..4 => self.edit_on_host(file, line),
            4..8 => self.take_turn(file, line),
            8..10 => {
                self.edit_on_host(file, line);
                self.cut_a_sync();
            }
            10..12 => self.apply(),
            12..15 => self.undo(),
            _ => self.discard(file),
        }
        for (path, file) in PATHS.iter().zip(self.files) {
            assert!(
                read(self.it.path(path)) == spelled(file.host),
                "the host's {path}: {file:?}"
            );
        }
    }

    fn edit_on_host(&mut self, file: usize, line: usize) {
        println!("the person writes {} at {file}:{line}", self.writes);
        self.files[file].host[line] = self.writes;
        write(self.it.path(PATHS[file]), spelled(self.files[file].host));
    }

    /// Checks what the copy has after the sync, and then runs `command`.
    fn sh(&mut self, command: &str) {
        for file in &mut self.files {
            if let Some(text) = merged(file.base, file.host, file.copy) {
                (file.base, file.copy) = (file.host, text);
            }
        }
        let (editor, session) = self
            .session
            .get_or_insert_with(|| self.tap.session(&self.it.host, &self.it.folder));
        let found = editor.sh(session, &format!("cat {}; {command}", PATHS.join(" ")));
        let expected = self.files.map(|file| spelled(file.copy)).concat();
        let lines: Vec<_> = found
            .lines()
            .filter(|it| !it.starts_with("between"))
            .collect();
        assert!(
            found == expected.trim(),
            "the copy has {lines:?}, for {:?}",
            self.files
        );
    }

    fn take_turn(&mut self, file: usize, line: usize) {
        println!("the agent writes {} at {file}:{line}", self.writes);
        self.sh(&format!(
            "sed -i 's/^line {line}:.*/line {line}: {}/' {}",
            self.writes, PATHS[file]
        ));
        let before = self.files.map(|file| file.copy);
        self.files[file].copy[line] = self.writes;
        self.last_change = Some([before, self.files.map(|file| file.copy)]);
    }

    fn cut_a_sync(&mut self) {
        let bytes = self.random.usize(1..spelled(Text::default()).len() * 3 / 2);
        if let Some((mut editor, session)) = self.session.take() {
            println!("a turn is killed after {bytes} bytes");
            self.tap.stall_a_turn(&mut editor, &session, bytes);
            self.tap.cut();
        }
        self.sh("true");
    }

    fn apply(&mut self) {
        let (ran, mut has_conflict) = (self.it.run(&["apply", "mine"]), false);
        println!("apply says {ran:?}");
        for file in &mut self.files {
            match merged(file.base, file.host, file.copy) {
                Some(text) => (file.base, file.host) = (file.copy, text),
                None => has_conflict = true,
            }
        }
        assert_eq!(ran.code, Some(has_conflict.into()), "{:?}", self.files);
    }

    fn undo(&mut self) {
        let (ran, now) = (
            self.it.run(&["undo", "mine"]),
            self.files.map(|file| file.copy),
        );
        println!("undo says {ran:?}");
        let ([before, after], mut has_conflict) = (self.last_change.unwrap(), false);
        for (at, file) in self.files.iter_mut().enumerate() {
            let text = merged(after[at], file.copy, before[at]);
            has_conflict |= text.is_none();
            file.copy = text.unwrap_or(file.copy);
        }
        let undone = self.files.map(|file| file.copy);
        self.last_change = Some(if undone == now {
            [before, after]
        } else {
            [now, undone]
        });
        assert_eq!(ran.code, Some(has_conflict.into()), "{:?}", self.files);
    }

    /// This is the way out of a conflict.
    fn discard(&mut self, at: usize) {
        let File { base, host, copy } = self.files[at];
        if merged(base, host, copy).is_none() {
            println!("the person discards {at}");
            self.it.run(&["discard", "mine", PATHS[at]]).ok();
            self.files[at] = File {
                base: host,
                host,
                copy: host,
            };
            self.sh("true");
        }
    }
}

fn drive(seed: u64, steps: usize) {
    println!("seed {seed}");
    let text = spelled(Text::default());
    let it = Stranger::new(&PATHS.map(|path| (path, text.as_str())));
    let (tap, random, files) = (
        Tap::new(&it.host),
        fastrand::Rng::with_seed(seed),
        Default::default(),
    );
    let mut world = World {
        it,
        tap,
        random,
        session: None,
        files,
        last_change: None,
        writes: 1,
    };
    world.take_turn(0, 0);
    (0..steps).for_each(|_| world.step());
    world.sh("true");
}

#[test]
fn merges_and_undos_keep_every_line_that_the_model_keeps() {
    drive(1, 50);
}

#[test]
#[ignore = "heavy: takes five hundred steps"]
fn merges_and_undos_keep_every_line_with_many_seeds() {
    (2..7).for_each(|seed| drive(seed, 100));
}
