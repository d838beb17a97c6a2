//! Makes a branch in the person's repository from a copy's work, with no git on the host.
//!
//! The agent's commits are exported from the copy. A helper that has nothing of the agent's imports
//! them and puts the branch together, and the host writes that helper's pack and one new ref.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::Handle;
use super::connection::{Connection, Reach};
use crate::base::failure::{Failure, Result};
use crate::base::lock::FolderLock;
use crate::base::text::{self, some_of};
use crate::forge::report;
use crate::link::Answer;
use crate::workspace::fs::{DirHandle, FileKind, NewFile, RelPath};
use crate::workspace::git::branch::{self, Changed, Refusal, Work};
use crate::workspace::git::refs::{self, BRANCHES, HEAD, Refs};
use crate::workspace::git::transfer::{self, MAX_PACK};
use crate::workspace::git::{Scratch, lfs, ref_files};
use crate::workspace::history::{Bases, Effects, Operation, OperationKind, Workspace};
use crate::workspace::ops::Sides;
use crate::workspace::store::record::Durability;
use crate::workspace::store::{BlobId, Delta, Tree, Version};
use crate::workspace::worktree::FolderInfo;

/// A reftable's block must have room for the name.
const MAX_NAME: usize = 1000;

pub struct Branched {
    pub tip: String,
    /// The commit that has the agent's work, and nothing that the person has added to the branch.
    pub work: String,
    /// The person's commit that the work rests on.
    pub base: Option<String>,
    pub commits: usize,
    /// The commit that it starts from, if that is not the one that the person has checked out.
    pub older_base: Option<String>,
    /// Whether some of the agent's commits were made again.
    pub is_rewritten: bool,
    /// Applied files that the person has since edited, and not committed.
    pub lacks: Vec<RelPath>,
}

impl Handle {
    /// Makes the branch `name`. If it exists, and was `last` given that commit of this copy's, it
    /// is advanced. The caller has the turn, and has just found the changes.
    pub async fn branch(&self, name: &str, last: Option<String>) -> Result<Branched> {
        self.require_copy("work to make a branch of")?;
        let name = format!("{BRANCHES}{name}");
        let made = self.run_connected(
            "make a branch of",
            Reach::WritingWithGit,
            move |workspace, sides, connection| {
                make(&name, last.as_deref(), workspace, sides, connection)
            },
        );
        made.await
    }

    /// Lists its turns that no undo has taken back, the oldest first.
    pub fn turns(&self) -> io::Result<Vec<Operation>> {
        let mut standing: Vec<Operation> = Vec::new();
        let mut operations = self.log().operations()?;
        operations.retain(|operation| operation.workspace == self.stored.name);
        for operation in operations {
            if let Some(undone) = operation.undoes {
                standing.retain(|turn| turn.number < undone);
            } else if operation.kind == OperationKind::Turn {
                standing.push(operation);
            }
        }
        Ok(standing)
    }

    /// Returns the message for a commit of its work. That of an addition tells of the latest turn.
    fn commit_message(&self, is_addition: bool) -> io::Result<String> {
        let origin = match self.task() {
            Some(task) => format!("Work of {}, in task {task}", self.record()),
            None => format!("Work of {}", self.record()),
        };
        let turns = self.turns()?;
        let turn = if is_addition {
            turns.last()
        } else {
            self.opening_turn(&turns)
        };
        Ok(match turn.and_then(|turn| report::subject(&turn.prompt)) {
            Some(subject) => format!("{subject}\n\n{origin}."),
            None => origin,
        })
    }

    /// Returns the turn that names the work. A task has one purpose, and a default copy many.
    pub fn opening_turn<'a>(&self, turns: &'a [Operation]) -> Option<&'a Operation> {
        let log = self.log();
        let has_changed = |turn: &&Operation| log.has_effects(turn.number);
        match self.task() {
            Some(_) => turns.first(),
            None => turns.iter().rfind(has_changed),
        }
    }
}

fn make(
    name: &str,
    last: Option<&str>,
    workspace: &Workspace,
    sides: &mut Sides,
    connection: &Connection,
) -> io::Result<Branched> {
    let folder_info = sides.folder_info;
    let old = folder_info
        .refs
        .get(name)
        .filter(|_| last.is_some())
        .map(String::as_str);
    let scratch = start_scratch(name, old, folder_info, connection)?;
    let state = &workspace.state;
    let tip = refs::commit(&state.git.refs)
        .filter(|_| folder_info.carried().is_some())
        .cloned();
    if let Some(tip) = tip.as_deref().filter(|_| !state.git.own.is_empty()) {
        let revisions = transfer::revisions([tip], scratch.host.refs.values().map(String::as_str));
        let cache = &connection.handle.home().cache;
        let pack = connection
            .waiter
            .wait(connection.git()?.export(&revisions, cache))?;
        pack.map_or(Ok(()), |pack| scratch.import(pack))?;
    }

    let bases = workspace.base_commits(&folder_info.refs);
    let prefix = &folder_info.prefix;
    let is_not_agents = |path: &RelPath| {
        let own = RelPath::below(prefix.as_path(), path.as_path());
        own.is_none_or(|own| !workspace.may_be_agents(&own))
    };
    let work = Work {
        changed: as_git_stores(
            workspace,
            prefix,
            bases.first().map(String::as_str),
            &scratch,
        )?,
        bases,
        may_be_root: state.origin.commits.contains(&None)
            || refs::commit(&folder_info.refs).is_none(),
        may_be_known: old.is_some(),
        tip,
        replaced: &state
            .origin
            .replaced
            .iter()
            .map(|path| prefix.join(path))
            .collect(),
        is_not_agents: &is_not_agents,
    };
    let refused = |refusal| refuse(refusal, connection.handle);
    let built = branch::build(&work, &scratch)?.map_err(refused)?;
    let [work, tip] = match last.zip(old) {
        Some((last, old)) => branch::advance(&built, last, old, &scratch)?.map_err(refused)?,
        None => [built.tip.clone(), built.tip.clone()],
    };
    if old != Some(&tip) {
        write(name, old, &tip, &scratch, workspace, connection)?;
    }

    let reworked: Vec<_> = state.reworked.keys().cloned().collect();
    let committed = match built.base.as_deref().filter(|_| !reworked.is_empty()) {
        Some(base) => {
            sides
                .git
                .committed(base, &reworked, &workspace.blobs)?
                .files
        }
        None => BTreeMap::new(),
    };
    let is_lacking = |path: &RelPath| committed.get(path) != Some(&workspace.bases(path).base);
    Ok(Branched {
        commits: scratch.count_new_commits(&tip)?,
        tip,
        work,
        base: built.base.clone(),
        older_base: built
            .base
            .filter(|base| Some(base) != refs::commit(&folder_info.refs)),
        is_rewritten: built.is_rewritten,
        lacks: reworked.into_iter().filter(is_lacking).collect(),
    })
}

fn start_scratch(
    name: &str,
    old: Option<&str>,
    folder_info: &FolderInfo,
    connection: &Connection,
) -> io::Result<Scratch> {
    let handle = connection.handle;
    let carried = folder_info
        .repository
        .as_ref()
        .filter(|carried| !carried.borrows_objects());
    let carried = carried.ok_or_else(|| {
        let why = folder_info.no_history.unwrap_or("it is in no repository");
        Failure::new(format!(
            "no branch can be made in {}: {why}",
            folder_info.top.display()
        ))
        .with_hint("`acp-runner diff --patch` prints the changes")
    })?;
    admit(name, old, &folder_info.refs)?;
    if folder_info
        .branches_elsewhere
        .iter()
        .any(|used| used == name)
    {
        return Err(checked_out(name).into());
    }

    let link = connection.start_helper(true, Vec::from_iter(handle.history_mount(true)))?;
    let shared = handle.shared_directory();
    let mut scratch = Scratch::create(
        &link,
        &connection.waiter,
        &carried.whole(),
        shared.as_deref(),
        &handle.home().cache,
    )?;
    handle.record().clone_into(&mut scratch.author);
    scratch.message = handle.commit_message(old.is_some())?;
    Ok(scratch)
}

/// Returns the versions of each change as git stores them, by their paths in the repository.
fn as_git_stores(
    workspace: &Workspace,
    prefix: &RelPath,
    commit: Option<&str>,
    scratch: &Scratch,
) -> io::Result<BTreeMap<RelPath, Changed>> {
    let version = |(path, bases): (&RelPath, Bases)| {
        (
            prefix.join(path),
            Changed {
                base: bases.base,
                common: bases.common,
                current: workspace.current(path),
            },
        )
    };
    let mut changed: BTreeMap<_, _> = workspace.changed().map(version).collect();
    let layers: [fn(&mut Changed) -> &mut Version; 3] = [
        |changed| &mut changed.base,
        |changed| &mut changed.common,
        |changed| &mut changed.current,
    ];
    for layer in layers {
        let kept = |(path, changed): (&RelPath, &mut Changed)| {
            Some((
                path.clone(),
                layer(changed).filter(|entry| workspace.blobs.has(&entry.blob))?,
            ))
        };
        let files: Tree = changed.iter_mut().filter_map(kept).collect();
        for (path, entry) in scratch.add_files(commit, &files, &workspace.blobs)? {
            changed
                .entry(path)
                .and_modify(|changed| *layer(changed) = Some(entry));
        }
    }
    Ok(changed)
}

/// Writes the branch's objects and then its ref, and logs that.
fn write(
    name: &str,
    old: Option<&str>,
    tip: &str,
    scratch: &Scratch,
    workspace: &Workspace,
    connection: &Connection,
) -> io::Result<()> {
    let home = connection.handle.home();
    let common = &scratch.host.repository.common;
    let objects = scratch.new_objects(tip)?;
    let in_lfs = fetch_lfs(&scratch.lfs_contents(&objects)?, workspace, connection)?;
    let pack = if objects.is_empty() {
        Vec::new()
    } else {
        scratch.pack(&objects, &home.cache)?
    };

    let lock = connection.waiter.wait(FolderLock::wait(home, common))?;
    admit(
        name,
        old,
        &ref_files::read(common, &scratch.host.repository.own)?,
    )?;
    let mut directory = DirHandle::open_locked(common, &lock)?;
    for id in in_lfs {
        lfs::store(&mut directory, &id, &workspace.blobs)?;
    }
    for (path, mut part) in pack {
        directory.write(
            &path,
            NewFile {
                kind: FileKind::File,
                mode: 0o444,
                obeys_umask: true,
                is_synced: true,
                content: &mut part,
            },
        )?;
    }
    ref_files::set(common, name, old, tip)?;

    let log = workspace.log();
    let mut operation = log.append(
        workspace.stored.operation(OperationKind::Branch, None),
        Durability::Synced,
    )?;
    let mut effects = Effects::default();
    effects.folder.refs.insert(
        name.to_owned(),
        Delta {
            before: old.map(str::to_owned),
            after: Some(tip.to_owned()),
        },
    );
    log.add_effects(operation.number, &effects, &*workspace.blobs)?;
    log.end(&mut operation)
}

/// Returns those of these LFS contents that are the agent's. One that only its earlier commits have
/// is fetched from the copy, and counts only if it has the hash that it is named after.
fn fetch_lfs(
    wanted: &BTreeSet<BlobId>,
    workspace: &Workspace,
    connection: &Connection,
) -> io::Result<Vec<BlobId>> {
    let blobs = &workspace.blobs;
    let git_dir = connection.handle.top().join(".git");
    let missing: Vec<_> = wanted
        .iter()
        .filter(|id| !blobs.has(id))
        .map(|id| git_dir.join(lfs::path_of(id)))
        .collect();
    if !missing.is_empty() {
        let mut files = connection.waiter.wait(connection.link()?.files())?;
        let mut writer = blobs.writer(missing.len());
        files.read_each(
            &connection.waiter,
            &missing,
            MAX_PACK,
            |_, answer, content| match answer {
                Answer::Size(size) => writer.add(size, content, &mut io::sink()).map(drop),
                _ => Ok(()),
            },
        )?;
        writer.finish()?;
    }
    Ok(wanted.iter().filter(|id| blobs.has(id)).copied().collect())
}

fn refuse(refusal: Refusal, handle: &Handle) -> Failure {
    let listed = |paths: Vec<RelPath>| {
        text::one_line(&some_of(paths.iter().map(ToString::to_string).collect()))
    };
    let named = handle.arguments();
    match refusal {
        Refusal::RestsOnUncommitted(paths) => Failure::new(format!(
            "no branch was made, as the agent's change rests on work that you have not \
             committed, in {}",
            listed(paths)
        ))
        .with_hint(format!(
            "commit that first, or take the files with `acp-runner apply {named}`"
        )),
        Refusal::InSubmodule(paths) => Failure::new(format!(
            "no branch was made, as one cannot hold the changes inside a submodule: {}",
            listed(paths)
        ))
        .with_hint(format!("`acp-runner apply {named}` takes the files")),
        Refusal::Rewritten => Failure::new("the branch has been rewritten since it was made")
            .with_hint("name a new one with --branch"),
        Refusal::Conflicts(paths) => Failure::new(format!(
            "the branch has commits that change the same lines as the agent's new work, in {}",
            listed(paths)
        ))
        .with_hint("name a new branch with --branch, and merge the two"),
        Refusal::NothingNew => {
            Failure::new("what is checked out in the copy holds no work that your repository lacks")
        }
    }
}

fn checked_out(name: &str) -> Failure {
    Failure::new(format!("you have {} checked out", refs::describe(name)))
        .with_hint("switch to another branch first")
}

/// Fails unless the branch of this full name can be moved from `old`, or with none be made.
fn admit(name: &str, old: Option<&str>, host: &Refs) -> Result<()> {
    if old.is_some() {
        let is_checked_out = refs::branch(host) == Some(name);
        return if is_checked_out {
            Err(checked_out(name))
        } else {
            Ok(())
        };
    }
    let is_below = |one: &str, other: &str| {
        one.strip_prefix(other)
            .is_some_and(|rest| rest.starts_with('/'))
    };
    let is_in_the_way =
        |other: &&str| *other == name || is_below(other, name) || is_below(name, other);
    let mut taken = host.keys().map(String::as_str).chain(refs::branch(host));
    let short = refs::kind_and_name(name).1;
    let is_valid = gix_validate::reference::name(name.into()).is_ok() && name.len() <= MAX_NAME;
    if !is_valid || short.starts_with('-') || short == HEAD {
        Err(Failure::new(format!("git takes no branch named {short}")))
    } else if let Some(other) = taken.find(is_in_the_way) {
        let other = refs::kind_and_name(other).1;
        Err(Failure::new(format!("you have a branch {other} already"))
            .with_hint("choose another name"))
    } else {
        Ok(())
    }
}
