//! Brings the agent's commits, refs, staging and stashes into the person's repository.
//!
//! The agent's git makes a pack. A [`HostGit`] then takes it in as a fetch would.

use std::collections::BTreeMap;
use std::io;

use super::agent_state::AgentState;
use super::git_dir::GitDir;
use super::host_git::HostGit;
use super::lfs;
use super::ref_moves::{self, RefMerge};
use super::stash::Stash;
use crate::base::lock::FolderLock;
use crate::engine::Engine;
use crate::workspace::fs::DirHandle;
use crate::workspace::git::index::IndexEntry;
use crate::workspace::git::operation::Operation;
use crate::workspace::git::refs::{self, Refs};
use crate::workspace::git::{BASE_INDEX, Baseline, Config, Git, Staging, can_be_undone, transfer};
use crate::workspace::history::SideEffects;

/// The machine's index, held still while it comes back.
const BACK_INDEX: &str = "acp-runner/index.back";
/// Copies the index to `$GIT_INDEX_FILE` and prints a word, unless it is the same as `$1`.
const COPY_IF_CHANGED: &str = r#"cd "$GIT_DIR" && cmp -s index "$1" && exit
    mkdir -p acp-runner && rm -f "$GIT_INDEX_FILE"* && cp index "$GIT_INDEX_FILE" && echo yes"#;
/// Renames a file of the git directory.
const RENAME: &str = r#"cd "$GIT_DIR" && mv -f "$1" "$2""#;

/// The entry of each changed path in an index, before and after.
type IndexChanges = BTreeMap<Vec<u8>, [IndexEntry; 2]>;

/// What an exchange has done, even if it then failed.
#[derive(Default)]
pub struct Exchanged {
    /// What the agent's work has made of the person's refs and index.
    pub effects: SideEffects,
    /// Sentences for the person.
    pub notices: Vec<String>,
}

/// What the agent has done in its git directory since the baseline.
pub struct Work {
    refs: Refs,
    moved: Vec<String>,
    /// The agent's stash, if it has changed.
    stash: Option<Stash>,
    /// The agent's unfinished merge or rebase, if that has changed.
    operation: Option<Operation>,
    index_stamp: u64,
    /// Whether its index may hold something new. Only git can tell.
    is_staged: bool,
}

impl Work {
    /// Returns how `state` differs from the baseline, or `None` if it has nothing new.
    pub fn find(state: AgentState, base: &Baseline) -> Option<Self> {
        if !state.has_head() {
            return None;
        }
        let mut work = Self {
            moved: ref_moves::moved(&state.refs, base),
            refs: state.refs,
            stash: None,
            operation: None,
            index_stamp: state.index_stamp.unwrap_or_default(),
            // With no index at all, every file would seem to be unstaged.
            is_staged: state
                .index_stamp
                .is_some_and(|stamp| stamp != base.own_index),
        };
        if state.stash.ids() != base.stashes {
            work.stash = Some(state.stash);
        }
        if state.operation.digest() != base.operation {
            work.operation = Some(state.operation);
        }
        if work.is_staged || work.has_history() {
            Some(work)
        } else {
            None
        }
    }

    /// Returns whether there is more to the work than staging.
    pub fn has_history(&self) -> bool {
        !self.moved.is_empty() || self.stash.is_some() || self.operation.is_some()
    }
}

/// Brings `work` into the person's repository. Whatever fails stays as work for the next time.
pub async fn run(
    git_dir: &GitDir,
    engine: &Engine,
    git: &Git,
    work: &Work,
    base: &mut Baseline,
    exchanged: &mut Exchanged,
) -> io::Result<()> {
    let repository = &git_dir.repository;
    let config = Config::read(&git_dir.view.user, Some(repository), false)?;
    let staged = if work.is_staged {
        staged_changes(git).await?
    } else {
        BTreeMap::new()
    };
    if work.has_history() || !staged.is_empty() {
        let (helper, pack) = tokio::join!(
            Box::pin(HostGit::of(engine, git_dir)),
            pack(git_dir, git, work, &staged, base)
        );
        let helper = helper?;
        let host = &helper.git;
        let taken = async {
            let lock = FolderLock::wait(&git_dir.home, &repository.common).await?;
            take_objects(git_dir, git, host, &config, pack?, &lock).await?;
            take_work(git_dir, host, &config, work, &staged, base, exchanged).await
        };
        let taken = Box::pin(taken).await;
        helper.stop().await;
        base.save().await?;
        taken?;
    }
    if !staged.is_empty() {
        git.script(RENAME, &[BACK_INDEX, BASE_INDEX]).await?;
        // Whatever the person's index did not take now differs, and goes in again.
        base.index = 0;
    }
    base.own_index = work.index_stamp;
    base.save().await
}

/// Returns the agent's changes to its index since they last came back.
async fn staged_changes(git: &Git) -> io::Result<IndexChanges> {
    let back = git.with_index(BACK_INDEX);
    let printed = back.script(COPY_IF_CHANGED, &[BASE_INDEX]).await?;
    if printed.is_empty() {
        return Ok(BTreeMap::new());
    }
    let mut changes = back.changes_since(&git.with_index(BASE_INDEX)).await?;
    // A flag alone stays in the machine: it could hide a change from the person's `git status`.
    changes.retain(|_, [old, new]| old.stages != new.stages);
    Ok(changes)
}

/// Returns a pack of the objects that the work needs and the person lacks, if there are any.
async fn pack(
    git_dir: &GitDir,
    git: &Git,
    work: &Work,
    staged: &IndexChanges,
    base: &Baseline,
) -> io::Result<Option<tokio::fs::File>> {
    let stashes = work.stash.as_ref().map(Stash::ids).unwrap_or_default();
    let tips = work.moved.iter().filter_map(|name| work.refs.get(name));
    let mut wanted: Vec<&str> = tips.map(String::as_str).collect();
    wanted.extend(stashes.iter().map(String::as_str));
    wanted.extend(staged.values().flat_map(|[_, new]| new.ids()));
    if let Some(operation) = &work.operation {
        wanted.extend(operation.ids());
    }

    let known = base
        .refs
        .iter()
        .filter(|(name, _)| !name.starts_with("refs/tags/"))
        .map(|(_, id)| id.as_str());
    let revisions = transfer::revisions(wanted, known);
    git.export(&revisions, &git_dir.home.cache).await
}

/// Stores the agent's LFS files and its pack in the person's repository.
async fn take_objects(
    git_dir: &GitDir,
    git: &Git,
    host: &Git,
    config: &Config,
    pack: Option<tokio::fs::File>,
    lock: &FolderLock,
) -> io::Result<()> {
    let to = DirHandle::open_locked(&git_dir.repository.common, lock)?;
    let mut files = git.files().await?;
    lfs::bring_back(&mut files, &git.directory, to, &git_dir.home.cache).await?;
    let Some(pack) = pack else { return Ok(()) };
    host.import(pack, config.is_partial()).await
}

/// Changes the person's index, refs, stash and unfinished operation as the agent's have changed.
async fn take_work(
    git_dir: &GitDir,
    host: &Git,
    config: &Config,
    work: &Work,
    staged: &IndexChanges,
    base: &mut Baseline,
    Exchanged { effects, notices }: &mut Exchanged,
) -> io::Result<()> {
    let repository = &git_dir.repository;
    let in_use = repository.branches_in_use(config.is_on("core.bare"));
    let merge = RefMerge {
        agent: &work.refs,
        host: host.refs().await?,
        in_use,
    };
    // The staging and the unfinished merge belong to a checkout, which the person's may have left.
    let shares_checkout = !merge.checkouts_diverge(base);
    let commit = refs::commit(&merge.host).cloned();
    let staging = effects.staging.insert(Staging {
        commit: [commit.clone(), commit],
        ..Staging::default()
    });
    // The index goes first: while the person's own `git commit` holds its lock, no ref must move.
    if shares_checkout && !staged.is_empty() {
        staging.entries = stage(host, config, staged).await?;
        notices.extend(git_dir.describe_outside(staging));
    }

    let before = merge.host.clone();
    let reason = format!("acp-runner: {}", git_dir.agent);
    merge
        .apply(host, &work.moved, base, &reason, notices)
        .await?;

    let after = host.refs().await?;
    staging.commit[1] = refs::commit(&after).cloned();
    effects.refs = refs::deltas(&before, &after);
    let is_logged = |name: &String| work.moved.contains(name) && can_be_undone(name);
    effects.refs.retain(|name, _| is_logged(name));

    if let Some(stash) = &work.stash {
        for id in stash.replay(&base.stashes, host).await? {
            host.remember("a stash", &id).await?;
        }
        base.stashes = stash.ids();
    }
    if let Some(operation) = &work.operation {
        let host_operation = Operation::read(&repository.own)?;
        if !operation.runs_no_more_than(&host_operation) {
            notices.push(
                "The agent's unfinished rebase names programs to run, so only the agent can \
                 go on with it."
                    .into(),
            );
            return Ok(());
        }
        if shares_checkout && host_operation.digest() == base.operation {
            operation.write(&repository.own)?;
            staging.operation = Some([host_operation, operation.clone()]);
        }
        base.operation = operation.digest();
    }
    Ok(())
}

/// Stages for the person what the agent has staged, at the paths that they have left alone.
/// Returns each such entry before and after.
async fn stage(host: &Git, config: &Config, staged: &IndexChanges) -> io::Result<IndexChanges> {
    let mut host_entries = host.entries().await?;
    let mut changes = BTreeMap::new();
    for (path, [old, new]) in staged {
        let now = host_entries.remove(path).unwrap_or_default();
        if now.stages != old.stages {
            continue;
        }
        let skips_worktree = if now.stages.is_empty() {
            new.skips_worktree && config.is_on("core.sparsecheckout")
        } else {
            now.skips_worktree
        };
        let is_merged = matches!(&new.stages[..], [one] if one.ends_with(" 0"));
        let entry = IndexEntry {
            stages: new.stages.clone(),
            skips_worktree: skips_worktree && is_merged,
            is_assumed_unchanged: now.is_assumed_unchanged && is_merged,
        };
        changes.insert(path.clone(), [now, entry]);
    }
    let pairs = changes.iter();
    let entries = pairs.map(|(path, [_, entry])| (path.clone(), entry.clone()));
    host.set_entries(&entries.collect(), config.hash_length())
        .await?;
    Ok(changes)
}
