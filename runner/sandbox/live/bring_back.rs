//! Brings the agent's commits, refs, staging and stashes into the person's repository.
//!
//! The agent's git makes a pack. A [`HostGit`] then takes it in as a fetch would.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::git_dir::{About, GitDir};
use super::host_git::HostGit;
use super::lfs;
use super::operation::Operation;
use super::ref_moves::{self, Meeting};
use super::stash::Stash;
use crate::base::lock::FolderLock;
use crate::base::task;
use crate::base::text::quoted;
use crate::sandbox::engine::Engine;
use crate::workspace::fs::DirHandle;
use crate::workspace::git::index::{Entries, Entry};
use crate::workspace::git::refs::{self, Refs};
use crate::workspace::git::{
    BASE_INDEX, Baseline, Config, Git, can_be_undone, index_file, index_stamp, ref_files, transfer,
};

/// The machine's index, held still while it comes back.
const BACK_INDEX: &str = "acp-runner/index.back";

/// What the agent has done in its git directory since the baseline.
pub struct Work {
    refs: Refs,
    moved: Vec<String>,
    stash: Option<Stash>,
    operation: Option<Operation>,
    index_stamp: u64,
    /// Whether its index may hold something new. Only git can tell.
    is_staged: bool,
}

impl Work {
    pub fn find(git_dir: &GitDir, base: &Baseline) -> io::Result<Option<Self>> {
        if base.files.is_empty() && !git_dir.files().join(refs::HEAD).exists() {
            return Ok(None);
        }
        let files = git_dir.files();
        let mut refs = ref_files::read(&files, &files)?;
        let stash = Stash::read(&files, refs.remove(refs::STASH).as_ref())?;
        let (operation, stamp) = (Operation::read(&files)?, index_stamp(&files)?);
        let mut directory = DirHandle::open(&files)?;
        let mut index = |name| directory.read_file(Path::new(name), index_file::MAX_SIZE);
        let work = Self {
            moved: ref_moves::moved(&refs, base),
            refs,
            stash: (stash.ids() != base.stashes).then_some(stash),
            operation: (operation.digest() != base.operation).then_some(operation),
            index_stamp: stamp,
            is_staged: (stamp != base.own_index || stamp == 0) && {
                // With no index at all, every file would seem to be unstaged.
                let own = index("index")?;
                !own.is_empty() && own != index(BASE_INDEX)?
            },
        };
        Ok((work.is_staged || work.has_history()).then_some(work))
    }

    /// Whether there is more to it than staging.
    pub fn has_history(&self) -> bool {
        !self.moved.is_empty() || self.stash.is_some() || self.operation.is_some()
    }
}

/// Adds sentences for the person to `notices`. Whatever fails stays as work for the next time.
pub async fn run(
    git_dir: &GitDir,
    engine: &Engine,
    git: &Git,
    base: &mut Baseline,
    notices: &mut Vec<String>,
) -> io::Result<()> {
    let (this, known) = (git_dir.clone(), base.clone());
    let Some(work) = task::blocking(move || Work::find(&this, &known)).await? else {
        return Ok(());
    };
    let config = Config::read(&git_dir.view.user, Some(&git_dir.about.repository), false)?;
    let staged = if work.is_staged {
        staged(git_dir, git, &config, notices).await?
    } else {
        BTreeMap::new()
    };
    if work.has_history() || !staged.is_empty() {
        let About {
            repository,
            image,
            lenders,
            ..
        } = &git_dir.about;
        let settings = git_dir.folder().join("config");
        let helper = HostGit::start(
            engine,
            &git_dir.home,
            repository,
            &settings,
            image.clone(),
            lenders,
        );
        let (helper, pack) =
            tokio::join!(Box::pin(helper), pack(git_dir, git, &work, &staged, base));
        let helper = helper?;
        let host = &helper.git;
        let taken = async {
            let lock = FolderLock::wait(&git_dir.home, &repository.common).await?;
            take_objects(git_dir, host, &config, pack?, &lock).await?;
            take(git_dir, host, &config, &work, &staged, base, notices).await
        };
        let taken = Box::pin(taken).await;
        helper.stop().await;
        base.save().await.and(taken)?;
    }
    if !staged.is_empty() {
        git.script(
            r#"cd "$GIT_DIR" && mv -f "$1" "$2""#,
            &[BACK_INDEX, BASE_INDEX],
        )
        .await?;
        // Whatever the person's index did not take now differs, and goes in again.
        base.index = 0;
    }
    base.own_index = work.index_stamp;
    base.save().await
}

/// The agent's changes to its index, each with the entry that it had before.
async fn staged(
    git_dir: &GitDir,
    git: &Git,
    config: &Config,
    notices: &mut Vec<String>,
) -> io::Result<BTreeMap<Vec<u8>, [Entry; 2]>> {
    let back = git.with_index(BACK_INDEX);
    back.script(
        r#"rm -f "$GIT_INDEX_FILE"* && cp "$GIT_DIR/index" "$GIT_INDEX_FILE""#,
        &[],
    )
    .await?;
    let mut changes = back.changes_since(&git.with_index(BASE_INDEX)).await?;
    // A flag alone stays in the machine: it could hide a changed file from the person's `git
    // status`.
    changes.retain(|_, [old, new]| old.stages != new.stages);

    // The host's `git status` would enter a new submodule, and obey the settings that it has there.
    let top = &git_dir.about.repository.top;
    let is_unsafe = |path: &Vec<u8>, [old, new]: &mut [Entry; 2]| {
        let folder = top.join(String::from_utf8_lossy(path).as_ref());
        new.is_gitlink() && !old.is_gitlink() && !git_dir.submodules.contains(&folder)
    };
    let held: Entries = changes
        .extract_if(.., is_unsafe)
        .map(|(path, [old, _])| (path, old))
        .collect();
    back.set_entries(&held, config.hash_length()).await?;
    notices.extend(held.keys().map(|path| {
        let path = quoted(String::from_utf8_lossy(path));
        format!(
            "The agent staged {path} as a submodule. It is left out of your index, because \
             your git would obey the settings in it."
        )
    }));
    Ok(changes)
}

/// The objects that the work needs and the person lacks. `None` if there are none.
async fn pack(
    git_dir: &GitDir,
    git: &Git,
    work: &Work,
    staged: &BTreeMap<Vec<u8>, [Entry; 2]>,
    base: &Baseline,
) -> io::Result<Option<tokio::fs::File>> {
    let stashes = work.stash.iter().flat_map(Stash::ids).collect::<Vec<_>>();
    let wanted = (work
        .moved
        .iter()
        .filter_map(|name| work.refs.get(name))
        .chain(&stashes)
        .map(String::as_str))
    .chain(staged.values().flat_map(|[_, new]| new.ids()))
    .chain(work.operation.iter().flat_map(Operation::ids));
    let known = base
        .refs
        .iter()
        .filter(|(name, _)| !name.starts_with("refs/tags/"))
        .map(|(_, id)| id.as_str());
    git.export(&transfer::revisions(wanted, known), &git_dir.home.cache)
        .await
}

async fn take_objects(
    git_dir: &GitDir,
    host: &Git,
    config: &Config,
    pack: Option<tokio::fs::File>,
    lock: &FolderLock,
) -> io::Result<()> {
    let from = DirHandle::open(&git_dir.files())?;
    let to = DirHandle::open_locked(&git_dir.about.repository.common, lock)?;
    task::blocking(move || lfs::bring_back(from, to)).await?;
    let Some(pack) = pack else { return Ok(()) };
    host.import(pack, config.is_partial()).await
}

async fn take(
    git_dir: &GitDir,
    host: &Git,
    config: &Config,
    work: &Work,
    staged: &BTreeMap<Vec<u8>, [Entry; 2]>,
    base: &mut Baseline,
    notices: &mut Vec<String>,
) -> io::Result<()> {
    let repository = &git_dir.about.repository;
    let in_use = repository.branches_in_use(config.is_on("core.bare"));
    let meeting = Meeting {
        own: &work.refs,
        host: host.refs().await?,
        in_use,
    };
    // The staging and the unfinished merge belong to a checkout, which the person's may have left.
    let shares_checkout = !meeting.have_parted(base);
    // The index goes first: while the person's own `git commit` holds its lock, no ref must move.
    if shares_checkout && !staged.is_empty() {
        let theirs = host.entries().await?;
        let entry = |(path, [old, new]): (&Vec<u8>, &[Entry; 2])| {
            let now = theirs.get(path).cloned().unwrap_or_default();
            let skips_worktree = if now.stages.is_empty() {
                new.skips_worktree && config.is_on("core.sparsecheckout")
            } else {
                now.skips_worktree
            };
            let is_merged = matches!(&new.stages[..], [one] if one.ends_with(" 0"));
            (now.stages == old.stages).then(|| {
                let is_assumed_unchanged = now.is_assumed_unchanged && is_merged;
                (
                    path.clone(),
                    Entry {
                        stages: new.stages.clone(),
                        skips_worktree: skips_worktree && is_merged,
                        is_assumed_unchanged,
                    },
                )
            })
        };
        host.set_entries(
            &staged.iter().filter_map(entry).collect(),
            config.hash_length(),
        )
        .await?;
    }
    let before = meeting.host.clone();
    let why = format!("acp-runner: {}", git_dir.about.agent);
    meeting
        .settle(host, &work.moved, base, &why, notices)
        .await?;

    let mut moved = refs::deltas(&before, &host.refs().await?);
    moved.retain(|name, _| work.moved.contains(name) && can_be_undone(name));
    task::lock(&git_dir.moved_refs).extend(moved);

    if let Some(stash) = &work.stash {
        for id in stash.carry(&base.stashes, host).await? {
            host.remember("a stash", &id).await?;
        }
        base.stashes = stash.ids();
    }
    if let Some(operation) = &work.operation {
        let theirs = Operation::read(&repository.own)?;
        if !operation.runs_no_more_than(&theirs) {
            notices.push(
                "The agent's unfinished rebase names programs to run, so only the agent can \
                 go on with it."
                    .into(),
            );
            return Ok(());
        }
        if shares_checkout && theirs.digest() == base.operation {
            operation.write(&repository.own)?;
        }
        base.operation = operation.digest();
    }
    Ok(())
}
