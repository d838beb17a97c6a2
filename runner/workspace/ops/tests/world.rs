//! One folder with its workspaces, and the commands as a front strings them together.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::git::{Both, CopyRepository, Repository};
use crate::base::home::Home;
use crate::workspace::fs::RelPath;
use crate::workspace::history::{
    About, History, OpenTurn, Operation, OperationKind, Side, Stage, State, StoredWorkspace,
    Workspace,
};
use crate::workspace::ops::mirror::{Cycled, Mirror, Round};
use crate::workspace::ops::{self, Applied, Applying, Notice, Selection, Sides, Undone, Updated};
use crate::workspace::review::{Change, Changes};
use crate::workspace::store::Overlay;
use crate::workspace::worktree::FolderInfo;
use crate::workspace::worktree::memory::{MemoryWorktree, Texts, path};

/// The name of the default copy. One that begins with `LIVE` is a live workspace's, and any other
/// is a task's.
pub const COPY: &str = "copy";
pub const LIVE: &str = "live";
/// Every turn is of this session. The command line has none.
pub const SESSION: Option<&str> = Some("session");

pub struct World {
    pub folder: MemoryWorktree,
    pub repository: Repository,
    pub history: History,
    /// What the record's `machine.hide` names.
    pub hidden: BTreeSet<RelPath>,
    pub copies: BTreeMap<String, Copy>,
    _scratch: tempfile::TempDir,
}

#[derive(Default)]
pub struct Copy {
    pub volume: MemoryWorktree,
    pub git: CopyRepository,
    pub mirror: Mirror,
    /// How many of the folder's events its mirror has heard.
    heard: usize,
}

fn is_live(name: &str) -> bool {
    name.starts_with(LIVE)
}

pub fn boundary(own_turn: Option<u64>) -> Round {
    Round {
        is_boundary: true,
        own_turn,
        ..Round::default()
    }
}

impl World {
    /// Makes a repository whose branch `main` has these files.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let top = root.join("top");
        std::fs::create_dir(&top).unwrap();
        let home = Home::under(&root.join("home"), root.join("user"));
        let mut world = Self {
            folder: MemoryWorktree::default(),
            repository: Repository::default(),
            history: History::of(&home, top.to_str().unwrap()).unwrap(),
            hidden: BTreeSet::new(),
            copies: BTreeMap::new(),
            _scratch: scratch,
        };
        for (name, text) in files {
            world.folder.save(name, text);
        }
        world.repository.switch("main");
        world.commit();
        world
    }

    /// Commits every file of the folder.
    pub fn commit(&mut self) {
        self.commit_only(self.folder.texts());
    }

    pub fn commit_only(&mut self, files: Texts) {
        self.folder.tracked = files.keys().map(|name| path(name)).collect();
        self.repository.commit(files);
    }

    /// Gives the tracked files the texts that they have on this branch, as `git switch -f` does.
    pub fn check_out(&mut self, branch: &str) {
        for name in self.repository.files().keys() {
            self.folder.delete(name);
        }
        self.repository.switch(branch);
        let files = self.repository.files();
        for (name, text) in files {
            self.folder.save(name, text);
        }
        self.folder.tracked = files.keys().map(|name| path(name)).collect();
    }

    /// Returns the files in which the agent of this workspace works.
    pub fn files(&mut self, name: &str) -> &mut MemoryWorktree {
        &mut self.copies.entry(name.into()).or_default().volume
    }

    pub fn stored(&self, name: &str) -> io::Result<StoredWorkspace> {
        if let Some(stored) = self.history.workspace(name)? {
            return Ok(stored);
        }
        let about = About {
            agent: "agent".into(),
            task: (name != COPY && !is_live(name)).then(|| name.into()),
            is_live: is_live(name),
            ..About::default()
        };
        let stored = StoredWorkspace {
            history: self.history.clone(),
            name: name.into(),
            about,
        };
        stored.write_state(&State::at(Stage::Filling), &[])?;
        stored.save_about().map(|()| stored)
    }

    /// Says whether a copy's making is unfinished, so that no agent has had it.
    pub fn is_filling(&self, name: &str) -> bool {
        let state = self.stored(name).unwrap().read_state().unwrap();
        state.stage == Stage::Filling
    }

    /// Opens a workspace as a new process would, and runs one operation on it.
    pub fn run<T>(
        &mut self,
        name: &str,
        operation: impl FnOnce(&mut Workspace, &mut Sides) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut workspace = Workspace::open(self.stored(name)?)?;
        let mut folder_info = FolderInfo::default();
        folder_info.top = self.history.top().to_owned();
        folder_info.hidden.clone_from(&self.hidden);
        folder_info.refs.clone_from(&self.repository.refs);
        let copy = self.copies.entry(name.into()).or_default();
        let mut git = Both {
            host: &mut self.repository,
            copy: &mut copy.git,
        };
        let mut sides = Sides {
            folder_info: &folder_info,
            folder: &mut self.folder,
            volume: &mut copy.volume,
            git: &mut git,
        };
        ops::recover(&mut workspace, &mut sides)?;
        operation(&mut workspace, &mut sides)
    }

    /// Tells a live workspace's mirror of what has changed, as its watchers would.
    pub fn read_events(&mut self, name: &str) {
        let copy = self.copies.entry(name.into()).or_default();
        let in_folder = self.folder.events[copy.heard..].to_vec();
        copy.heard = self.folder.events.len();
        let in_volume = std::mem::take(&mut copy.volume.events);
        for (side, events) in [(Side::Folder, in_folder), (Side::Volume, in_volume)] {
            for path in events {
                // A folder in memory comes and goes with its files, and with no event of its own.
                let outermost = path.parents().last().unwrap_or(path);
                copy.mirror.walker(side).touch_tree(&outermost);
            }
        }
    }

    /// Runs one cycle of a live workspace's mirror.
    pub fn cycle(&mut self, name: &str, round: Round) -> io::Result<Cycled> {
        self.read_events(name);
        self.with_mirror(name, |mirror, workspace, sides| {
            mirror.cycle(workspace, sides, round, &mut |_, _| Ok(()))
        })
    }

    pub fn with_mirror<T>(
        &mut self,
        name: &str,
        operation: impl FnOnce(&mut Mirror, &mut Workspace, &mut Sides) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut mirror = std::mem::take(self.mirror(name));
        let result = self.run(name, |workspace, sides| {
            operation(&mut mirror, workspace, sides)
        });
        *self.mirror(name) = mirror;
        result
    }

    pub fn mirror(&mut self, name: &str) -> &mut Mirror {
        &mut self.copies.entry(name.into()).or_default().mirror
    }

    pub fn sync(&mut self, name: &str) -> io::Result<Vec<Notice>> {
        if is_live(name) {
            return self.cycle(name, boundary(None)).map(|_| Vec::new());
        }
        self.run(name, |workspace, sides| {
            let scan = ops::scan_folder(
                sides.folder,
                sides.folder_info,
                &workspace.stored.history.home,
            )?;
            ops::sync(workspace, sides, scan)
        })
    }

    pub fn begin_turn(&mut self, name: &str) -> io::Result<OpenTurn> {
        self.run(name, |workspace, sides| {
            let operation = workspace.stored.operation(OperationKind::Turn, SESSION);
            let (mut turn, _) = ops::begin_turn(workspace, Some(sides), operation)?;
            turn.has_begun = true;
            Ok(turn)
        })
    }

    pub fn end_turn(&mut self, name: &str, mut turn: OpenTurn) -> io::Result<u64> {
        if is_live(name) {
            self.cycle(name, boundary(Some(turn.operation.number)))?;
        }
        self.run(name, |workspace, sides| {
            ops::end_turn(workspace, Some(sides), &mut turn)?;
            Ok(turn.operation.number)
        })
    }

    /// Takes a whole turn in which the agent does `work`, and returns its number.
    pub fn turn(&mut self, name: &str, work: impl FnOnce(&mut MemoryWorktree)) -> u64 {
        self.sync(name).unwrap();
        let turn = self.begin_turn(name).unwrap();
        work(self.files(name));
        self.end_turn(name, turn).unwrap()
    }

    pub fn changes(&mut self, name: &str) -> io::Result<Changes> {
        self.run(name, |workspace, sides| {
            ops::refresh_if_stale(workspace, sides)?;
            ops::changes(workspace, sides, &[])
        })
    }

    /// Returns a line for each change, with its conflict if it has one.
    pub fn diff(&mut self, name: &str) -> Vec<String> {
        let describe = |change: &Change| match change.conflict {
            Some(conflict) => format!("{}: {}", change.path, conflict.reason()),
            None => format!("{} {}", change.status(), change.title()),
        };
        self.changes(name).unwrap().shown().map(describe).collect()
    }

    pub fn apply_these(
        &mut self,
        name: &str,
        approved: &[Change],
        how: Applying,
        turn: Option<u64>,
    ) -> io::Result<Applied> {
        self.run(name, |workspace, sides| {
            ops::apply(workspace, sides, approved, how, turn, None)
        })
    }

    pub fn apply(&mut self, name: &str, how: Applying) -> Applied {
        let approved = self.changes(name).unwrap().list;
        self.apply_these(name, &approved, how, None).unwrap()
    }

    /// Takes a turn and applies its work, as `run --apply` does.
    pub fn turn_and_apply(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut MemoryWorktree),
    ) -> Applied {
        let turn = self.turn(name, work);
        let approved = self.changes(name).unwrap().list;
        self.apply_these(name, &approved, Applying::AllOrNothing, Some(turn))
            .unwrap()
    }

    pub fn update(&mut self, name: &str) -> io::Result<Updated> {
        self.run(name, |workspace, sides| ops::update(workspace, sides, None))
    }

    /// Gives up the changes at or below one path.
    pub fn discard(&mut self, name: &str, named: &str) -> io::Result<()> {
        let mut changes = self.changes(name)?;
        changes.select(&[path(named)]);
        self.run(name, |workspace, sides| {
            ops::discard(workspace, sides, &changes, &Overlay::new()).map(drop)
        })
    }

    /// Takes back the latest operation that `is_meant` accepts, or operation `to` and all since.
    pub fn undo_among(
        &mut self,
        is_meant: &dyn Fn(&Operation) -> bool,
        to: Option<u64>,
    ) -> io::Result<Option<Undone>> {
        let operations = Selection { is_meant, to }.find(&self.history)?;
        let Some(first) = operations.first() else {
            return Ok(None);
        };
        self.run(&first.workspace, |workspace, sides| {
            ops::refresh_if_stale(workspace, sides)?;
            ops::undo(workspace, sides, &operations, None).map(Some)
        })
    }

    /// Does what `undo` does on the command line.
    pub fn undo(&mut self) -> Undone {
        self.undo_among(&|_| true, None).unwrap().unwrap()
    }

    /// Does what `/undo` does in the session of the turns.
    pub fn undo_in_session(&mut self) -> Undone {
        let is_meant = |operation: &Operation| operation.session.as_deref() == SESSION;
        self.undo_among(&is_meant, None).unwrap().unwrap()
    }
}
