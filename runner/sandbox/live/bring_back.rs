//! Brings the agent's commits, refs, staging and stashes into the person's repository.
//!
//! The agent's git makes a pack. A *keeper* then takes it in as a fetch would: a machine that has
//! the person's git directory, settings of our own making, and nothing of the agent's.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::AsyncSeekExt;

use super::git_dir::GitDir;
use super::layout::bind;
use super::lfs;
use super::operation::Operation;
use super::ref_moves::{self, Meeting};
use super::stash::Stash;
use crate::base::failure::Result;
use crate::base::lock::FolderLock;
use crate::base::text::quoted;
use crate::base::{disk, task};
use crate::sandbox::engine::{Engine, Running};
use crate::sandbox::part::{Store, base as base_image};
use crate::sandbox::plan::{Mount, Plan, Role};
use crate::sandbox::workspace::copy::beneath::Beneath;
use crate::sandbox::workspace::git::index::{Entries, Entry};
use crate::sandbox::workspace::git::refs::{self, Refs};
use crate::sandbox::workspace::git::settings::{self, Settings};
use crate::sandbox::workspace::git::{
    BASE_INDEX, Baseline, Config, Git, Repository, index_file, index_stamp,
};

/// The machine's index, held still while it comes back.
const BACK_INDEX: &str = "acp-runner/index.back";
const MAX_PACK: u64 = 16 << 30;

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
        let mut refs = refs::read(&files, &files)?;
        let stash = Stash::read(&files, refs.remove(refs::STASH).as_ref())?;
        let (operation, stamp) = (Operation::read(&files)?, index_stamp(&files)?);
        let mut directory = Beneath::open(&files)?;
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
        let keeper = start_keeper(git_dir, engine, &config);
        let (keeper, pack) =
            tokio::join!(Box::pin(keeper), pack(git_dir, git, &work, &staged, base));
        let keeper = keeper.map_err(|failure| io::Error::other(failure.to_string()))?;
        let Repository { top, own, common } = &git_dir.about.repository;
        let host = Git::new(&keeper.link, own, top);
        let taken = async {
            let lock = FolderLock::wait(&git_dir.home, common).await;
            let lock = lock.map_err(|failure| io::Error::other(failure.to_string()))?;
            take_objects(git_dir, &host, &config, pack?, &lock).await?;
            take(git_dir, &host, &config, &work, &staged, base, notices).await
        };
        let taken = Box::pin(taken).await;
        keeper.stop().await;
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
        format!("The agent staged {path} as a submodule. It is left out of your index, because your git would obey the settings in it.")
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
        .map(|(_, id)| ("^", id.as_str()));
    let lines = wanted
        .map(|id| ("", id))
        .chain(known)
        .filter(|(_, id)| refs::is_id(id));
    let lines: String = lines.flat_map(|(sign, id)| [sign, id, "\n"]).collect();
    let listing = [
        "rev-list",
        "--objects",
        "--missing=allow-any",
        "--ignore-missing",
        "--stdin",
    ];
    let objects = git.run(&listing, lines.as_bytes()).await?;

    let mut pack = tokio::fs::File::from_std(disk::scratch_file(&git_dir.home.cache)?);
    git.transfer(
        &[
            "pack-objects",
            "--quiet",
            "--local",
            "--non-empty",
            "--stdout",
        ],
        &objects[..],
        &mut pack,
        MAX_PACK,
    )
    .await?;
    let is_empty = pack.stream_position().await? == 0;
    pack.rewind().await?;
    Ok((!is_empty).then_some(pack))
}

async fn take_objects(
    git_dir: &GitDir,
    host: &Git,
    config: &Config,
    pack: Option<tokio::fs::File>,
    lock: &FolderLock,
) -> io::Result<()> {
    let from = Beneath::open(&git_dir.files())?;
    let to = Beneath::open_locked(&git_dir.about.repository.common, lock)?;
    task::blocking(move || lfs::bring_back(from, to)).await?;
    let Some(pack) = pack else { return Ok(()) };
    host.take_pack(pack, config.is_partial()).await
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
    let why = format!("acp-runner: {}", git_dir.about.agent);
    meeting
        .settle(host, &work.moved, base, &why, notices)
        .await?;

    if let Some(stash) = &work.stash {
        for id in stash.carry(&base.stashes, host).await? {
            ref_moves::remember(host, "a stash", &id).await?;
        }
        base.stashes = stash.ids();
    }
    if let Some(operation) = &work.operation {
        let theirs = Operation::read(&repository.own)?;
        if !operation.runs_no_more_than(&theirs) {
            notices.push("The agent's unfinished rebase names programs to run, so only the agent can go on with it.".into());
            return Ok(());
        }
        if shares_checkout && theirs.digest() == base.operation {
            operation.write(&repository.own)?;
        }
        base.operation = operation.digest();
    }
    Ok(())
}

async fn start_keeper(git_dir: &GitDir, engine: &Engine, config: &Config) -> Result<Running> {
    let Repository { top, common, .. } = &git_dir.about.repository;
    let is_reftable = config.get("extensions.refstorage") == Some("reftable");
    let mut own = Settings::carried(config, false);
    own.0.push_str(&settings::format(config).0);
    if is_reftable {
        own.set("core", None, "repositoryformatversion", "1");
        own.set("extensions", None, "refstorage", "reftable");
    }
    own.set(
        "core",
        None,
        "sharedrepository",
        config.get("core.sharedrepository").unwrap_or("false"),
    );
    let file = git_dir.folder().join("config");
    disk::write(&file, own.0.as_bytes())?;
    let mounts = [
        bind(top, top, true),
        bind(common, common, false),
        bind(&file, &common.join("config"), true),
    ];
    // The git of an image of the person's may be too old for a reftable.
    let image = git_dir.about.image.clone().filter(|_| !is_reftable);
    keeper(
        git_dir,
        engine,
        image,
        mounts.into_iter().chain(git_dir.lender_mounts()).collect(),
    )
    .await
}

/// A machine with git and these mounts, from `image` or else the base image.
pub async fn keeper(
    git_dir: &GitDir,
    engine: &Engine,
    image: Option<String>,
    mounts: Vec<Mount>,
) -> Result<Running> {
    let store = Store::of(engine, &git_dir.home);
    let store = store
        .ok_or_else(|| crate::base::failure::Failure::new("this engine has no live folders"))?;
    let image = match image {
        Some(image) => image,
        None => base_image::require(&store).await?,
    };
    let image = store.engine.prepare(&image, engine.user(), &[]).await?;
    // Git removes its locks when it is asked to stop, which a kill would leave behind.
    let grace = Duration::from_secs(2);
    Ok(engine
        .start(&Plan {
            mounts,
            grace,
            ..Plan::new(Role::Builder, image, engine.user())
        })
        .await?)
}
