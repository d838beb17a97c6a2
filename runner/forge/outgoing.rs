//! The scratch repository from which the person's git pushes.
//!
//! It borrows the person's objects, and has none of their repository's hooks. An agent's objects
//! come in through a strict import, so no setting of a machine's is ever read here.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use super::program::{self, Printed};
use super::push::{self, Force, Kind, Plan, Planned, TAGS, Update};
use super::remote::{Remote, Remotes};
use crate::base::failure::{Context, Failure, Result};
use crate::base::text::{self, quoted};
use crate::base::{disk, lock};
use crate::workspace::fs::{DirHandle, FileKind, RelPath};
use crate::workspace::git::refs::{self, Refs};
use crate::workspace::git::settings::{self, without_credentials};
use crate::workspace::git::transfer::revisions;
use crate::workspace::git::{Git, index, lfs, ref_files};
use crate::workspace::review::flags;
use crate::workspace::store::BlobId;

/// Git reads the ids of this many LFS contents from one command line.
const LFS_BATCH: usize = 500;
/// A scratch repository is in use while this file in it is locked.
const IN_USE: &str = "in-use";
const MAX_SHALLOW: u64 = 64 << 20;
/// The person's settings that would make a push do more than was shown.
const NO_EXTRAS: [(&str, &str); 6] = [
    ("core.hookspath", "/dev/null"),
    ("push.pushoption", ""),
    ("push.followtags", "false"),
    ("push.recursesubmodules", "no"),
    ("push.negotiate", "false"),
    ("remote.origin.mirror", "false"),
];
/// Git would otherwise run in the lending repository, or believe its indexes.
const SCRATCH_SETTINGS: &str = "[core]
\talternateRefsCommand = true
\tcommitGraph = false
\tmultiPackIndex = false
[pack]
\tuseBitmaps = false
";

pub struct Outgoing {
    pub remotes: Remotes,
    pub remote: Remote,
    /// The same remote, after the person's `insteadOf` rules.
    pub resolved: Remote,
    pub persons_refs: Refs,
    git: Git,
    _folder: TempDir,
    _in_use: File,
}

/// A remote's branches and tags.
#[derive(Debug, Clone, Default)]
pub struct Advertised {
    pub refs: Refs,
    /// The default branch's full name.
    pub default: Option<String>,
}

/// How a push went.
#[derive(Debug, Clone, Default)]
pub struct Pushed {
    /// Why each ref that was not updated was not.
    pub failures: BTreeMap<String, String>,
    /// What the remote said, such as its link for a pull request.
    pub remarks: String,
}

impl Outgoing {
    /// Makes the repository in the folder `cache`, and reaches no network. It blocks.
    pub fn create(remotes: Remotes, remote: Remote, cache: &Path) -> Result<Self> {
        let resolved = remotes.resolve(&remote, true)?;
        let repository = &remotes.repository;
        let make = || {
            let pushes = cache.join("pushes");
            disk::make_folder(&pushes)?;
            remove_abandoned(&pushes)?;
            let folder = TempDir::new_in(pushes)?;
            let directory = folder.path().join(".git");
            for inner in ["objects/info", "objects/pack", "refs"] {
                disk::make_folder(&directory.join(inner))?;
            }
            let alternate = repository.common.join("objects");
            let shallow = DirHandle::open(&repository.common)?
                .read_file(Path::new("shallow"), MAX_SHALLOW)?;
            let config = settings::format(&remotes.config).0 + SCRATCH_SETTINGS;
            for (name, content) in [
                ("HEAD", &b"ref: refs/heads/none\n"[..]),
                ("config", config.as_bytes()),
                (
                    "objects/info/alternates",
                    alternate.as_os_str().as_encoded_bytes(),
                ),
                ("shallow", &shallow),
            ] {
                if !content.is_empty() {
                    fs::write(directory.join(name), content)?;
                }
            }
            let refs = ref_files::read(&repository.common, &repository.own)?;
            io::Result::Ok((Git::on_host(&directory, folder.path()), folder, refs))
        };
        let (git, folder, persons_refs) = make().context(|| "cannot prepare the push")?;
        Ok(Self {
            remotes,
            remote,
            resolved,
            persons_refs,
            git,
            _in_use: lock::share(&folder.path().join(IN_USE))?,
            _folder: folder,
        })
    }

    pub fn git_directory(&self) -> &Path {
        &self.git.directory
    }

    pub async fn import(&self, pack: tokio::fs::File) -> io::Result<()> {
        self.git
            .import(pack, self.remotes.config.is_partial())
            .await
    }

    /// Runs the person's git with their credentials, which it then leaves out of what git said.
    async fn reach(&self, arguments: &[&str], more: &[(&str, &str)]) -> Result<Printed> {
        let settings = [&NO_EXTRAS[..], more].concat();
        let mut git = self.remotes.git(&self.git.top, &self.remote, &settings);
        git.args(arguments);
        let mut printed = program::run(git, b"").await?;
        let lines = printed.stderr.lines().map(|line| {
            let line = line.replace(self.resolved.url(), &self.resolved.address());
            text::for_display(line.trim_end()) + "\n"
        });
        printed.stderr = lines.collect();
        Ok(printed)
    }

    /// Asks the remote what it has.
    pub async fn list(&self) -> Result<Advertised> {
        let at_push_address = [("remote.listed.url", self.resolved.url())];
        let patterns = [refs::HEAD, "refs/heads/*", "refs/tags/*"];
        let list = [&["ls-remote", "--symref", "listed"][..], &patterns].concat();
        let outcome = format!("git cannot reach {}", self.resolved.address());
        let listed = self
            .reach(&list, &at_push_address)
            .await?
            .checked(&outcome)?;
        let mut advertised = Advertised::default();
        for (value, name) in listed
            .text()
            .lines()
            .filter_map(|line| line.split_once('\t'))
        {
            if name == refs::HEAD {
                let target = value.strip_prefix(refs::SYMBOLIC).map(str::to_owned);
                advertised.default = advertised.default.or(target);
            } else if refs::is_id(value) && !name.ends_with("^{}") {
                advertised.refs.insert(name.into(), value.into());
            }
        }
        Ok(advertised)
    }

    pub async fn plan(&self, updates: &[Update], remote: &Advertised) -> Result<Plan> {
        let mut refs = Vec::new();
        for update in updates {
            let planned = self.plan_one(update, remote).await;
            refs.push(planned.context(|| format!("cannot read {}", quoted(&update.name)))?);
        }
        Ok(Plan {
            address: self.resolved.address(),
            refs,
        })
    }

    async fn plan_one(&self, update: &Update, remote: &Advertised) -> io::Result<Planned> {
        let old = remote.refs.get(&update.name);
        let mut planned = Planned {
            update: update.clone(),
            old: old.cloned(),
            kind: self.kind_of(update, old).await,
            is_default: push::is_default(&update.name, remote.default.as_deref()),
            commits: Vec::new(),
            dropped: None,
            ci_files: BTreeSet::new(),
        };
        let Some(new) = update.new.as_deref().filter(|_| planned.changes_remote()) else {
            return Ok(planned);
        };
        self.git
            .text(&["cat-file", "-e", &format!("{new}^{{commit}}")])
            .await?;
        planned.commits = self.commits(&self.lacked(new, remote)).await?;
        let mut paths = self.paths_of(&planned.commits).await?;
        if let Some(old) = old
            && self.has(old).await?
        {
            let dropped = self.commits(&revisions([&**old], [new])).await?;
            planned.dropped = Some(dropped.len());
            let changed = ["diff-tree", "-r", "-z", "--name-only", old, new];
            paths.extend(
                index::names(&self.git.run(&changed, b"").await?).filter_map(RelPath::parse),
            );
        }
        let ci_files = paths.iter().filter(|path| flags::is_ci(path));
        planned.ci_files = ci_files.map(ToString::to_string).collect();
        Ok(planned)
    }

    async fn kind_of(&self, update: &Update, old: Option<&String>) -> Kind {
        let is_tag = update.name.starts_with(TAGS);
        match (old, update.new.as_ref()) {
            (old, new) if old == new => Kind::UpToDate,
            (None, _) => Kind::New,
            (_, None) => Kind::Deletion,
            (Some(old), Some(new)) if !is_tag && self.git.is_ancestor(old, new).await => {
                Kind::FastForward
            }
            _ if update.force == Force::Always => Kind::Forced,
            (Some(old), _) if update.force == Force::Over(old.clone()) => Kind::Forced,
            _ => Kind::Behind,
        }
    }

    async fn has(&self, id: &str) -> io::Result<bool> {
        Ok(self.git.ask(&["cat-file", "-e", id]).await?.is_some())
    }

    /// Returns the revisions for what `tip` has and the remote lacks. What the person has fetched
    /// from there counts too, since the remote may have moved on to commits that they lack.
    fn lacked(&self, tip: &str, remote: &Advertised) -> Vec<u8> {
        let fetched = Advertised::as_fetched(&self.persons_refs, &self.remote.name);
        let still_there = fetched
            .refs
            .iter()
            .filter(|(name, _)| remote.refs.contains_key(*name));
        let known = remote.refs.values().chain(still_there.map(|(_, id)| id));
        revisions([tip], known.map(String::as_str))
    }

    /// Says whether the remote has the commit.
    pub async fn is_published(&self, commit: &str, remote: &Advertised) -> io::Result<bool> {
        Ok(self.commits(&self.lacked(commit, remote)).await?.is_empty())
    }

    async fn commits(&self, revisions: &[u8]) -> io::Result<Vec<(String, String)>> {
        let list = [
            "rev-list",
            "--pretty=oneline",
            "--ignore-missing",
            "--stdin",
        ];
        let listed = self.git.run(&list, revisions).await?;
        let listed = String::from_utf8_lossy(&listed);
        let lines = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(lines
            .map(|(id, subject)| (id.into(), subject.into()))
            .collect())
    }

    /// Lists the paths that these commits change. A merge changes what is as in no parent.
    async fn paths_of(&self, commits: &[(String, String)]) -> io::Result<BTreeSet<RelPath>> {
        let ids: String = commits.iter().flat_map(|(id, _)| [id, "\n"]).collect();
        let list = "diff-tree --stdin -r -z -c --root --name-only --no-commit-id";
        let list: Vec<_> = list.split(' ').collect();
        let names = self.git.run(&list, ids.as_bytes()).await?;
        Ok(index::names(&names).filter_map(RelPath::parse).collect())
    }

    /// Lists the paths that are changed by those of the plan's commits which the person lacks.
    pub async fn paths_of_new_commits(&self, plan: &Plan) -> io::Result<BTreeSet<RelPath>> {
        let tips = plan
            .changes()
            .filter_map(|planned| planned.update.new.as_deref());
        let known = self.persons_refs.values().map(String::as_str);
        let mut commits = self.commits(&revisions(tips, known)).await?;
        let pushed: BTreeSet<_> = plan
            .changes()
            .flat_map(|planned| &planned.commits)
            .collect();
        commits.retain(|commit| pushed.contains(commit));
        self.paths_of(&commits).await
    }

    /// Lists the LFS contents that the plan's commits point at, and that the remote may lack.
    pub async fn lfs_contents(&self, plan: &Plan, remote: &Advertised) -> Result<BTreeSet<BlobId>> {
        let find = async {
            let mut contents = BTreeSet::new();
            for tip in plan
                .changes()
                .filter_map(|planned| planned.update.new.as_deref())
            {
                let list = "rev-list --objects --no-object-names --missing=allow-any \
                    --ignore-missing --stdin";
                let list: Vec<_> = list.split_whitespace().collect();
                let objects = self.git.run(&list, &self.lacked(tip, remote)).await?;
                contents.extend(self.git.lfs_contents(&objects).await?);
            }
            io::Result::Ok(contents)
        };
        find.await.context(|| "cannot find the push's LFS files")
    }

    /// Uploads these contents, from this repository's store or else from the person's.
    pub async fn push_lfs(&self, contents: &BTreeSet<BlobId>, remote: &Advertised) -> Result<()> {
        if contents.is_empty() {
            return Ok(());
        }
        for id in contents {
            self.borrow_lfs(id)
                .context(|| format!("the LFS content {id} is missing"))?;
        }
        // Git LFS takes its server from the `.lfsconfig` of `HEAD`, which the agent must not write.
        let default = remote
            .default
            .as_ref()
            .and_then(|name| remote.refs.get(name));
        if let Some(tip) = default.filter(|_| self.remotes.is_trusted) {
            let _ = self
                .git
                .text(&["update-ref", "--no-deref", refs::HEAD, tip])
                .await;
        }
        let ids: Vec<_> = contents.iter().map(ToString::to_string).collect();
        let store = self.git.directory.join("lfs");
        let settings = [("lfs.storage", &*store.to_string_lossy())];
        for batch in ids.chunks(LFS_BATCH) {
            let mut arguments = vec!["lfs", "push", "--object-id", "origin"];
            arguments.extend(batch.iter().map(String::as_str));
            let uploaded = self.reach(&arguments, &settings).await?;
            uploaded.checked("git cannot upload the LFS files")?;
        }
        Ok(())
    }

    fn borrow_lfs(&self, id: &BlobId) -> io::Result<()> {
        let path = lfs::path_of(id);
        let mut own = DirHandle::open(&self.git.directory)?;
        if own.stat(&path)?.is_some() {
            return Ok(());
        }
        match DirHandle::open(&self.remotes.repository.common)?.read(&path)? {
            Some((FileKind::File | FileKind::Executable, _, mut content)) => {
                own.write_file(&path, &mut content)
            }
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Carries out the plan. A ref that has moved since it was made is left alone.
    pub async fn push(&self, plan: &Plan) -> Result<Pushed> {
        let mut pushed = Pushed::default();
        for behind in plan
            .refs
            .iter()
            .filter(|planned| planned.kind == Kind::Behind)
        {
            let is_tag = behind.update.name.starts_with(TAGS);
            let reason = if is_tag {
                "already exists"
            } else {
                "fetch first"
            };
            pushed
                .failures
                .insert(behind.update.name.clone(), reason.into());
        }
        if plan.changes().next().is_none() {
            return Ok(pushed);
        }
        let mut arguments = ["push", "--porcelain", "origin"]
            .map(str::to_owned)
            .to_vec();
        for Planned { update, old, .. } in plan.changes() {
            let name = &update.name;
            let old = old.as_deref().unwrap_or_default();
            arguments.push(format!("--force-with-lease={name}:{old}"));
            arguments.push(format!(
                "{}:{name}",
                update.new.as_deref().unwrap_or_default()
            ));
        }
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let printed = self.reach(&arguments, &[]).await?;
        let report = printed.text();
        let outcomes: BTreeMap<_, _> = report.lines().filter_map(outcome_in).collect();
        if outcomes.is_empty() {
            return Err(Failure::new(format!(
                "git cannot push: {}",
                printed.stderr.trim()
            )));
        }
        for name in plan.changes().map(|planned| &planned.update.name) {
            let failure = outcomes.get(&**name).copied().unwrap_or(Some("no answer"));
            let failure = failure.map(|reason| text::one_line(&without_credentials(reason)));
            pushed
                .failures
                .extend(failure.map(|reason| (name.clone(), reason)));
        }
        let remarks = printed.stderr.split_inclusive('\n');
        pushed.remarks = remarks.filter(|line| line.starts_with("remote:")).collect();
        Ok(pushed)
    }
}

/// Removes the scratch repositories of runners that were killed.
fn remove_abandoned(pushes: &Path) -> io::Result<()> {
    for entry in fs::read_dir(pushes)?.flatten() {
        let modified = entry.metadata().and_then(|stat| stat.modified());
        let age = modified.ok().and_then(|time| time.elapsed().ok());
        // One that has just been made may not be locked yet.
        if age > Some(Duration::from_mins(1)) && !lock::is_held(&entry.path().join(IN_USE)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

/// Reads a line of `git push --porcelain` as a ref's name, and the reason if it failed.
fn outcome_in(line: &str) -> Option<(&str, Option<&str>)> {
    let mut fields = line.splitn(3, '\t');
    let has_failed = fields.next()? == "!";
    let (_, name) = fields.next()?.split_once(':')?;
    let summary = fields.next()?;
    let reason = summary
        .split_once(" (")
        .and_then(|(_, rest)| rest.strip_suffix(')'));
    Some((name, has_failed.then(|| reason.unwrap_or(summary))))
}

impl Advertised {
    /// Returns what a repository with these refs has last fetched from the remote `name`.
    pub fn as_fetched(refs: &Refs, name: &str) -> Self {
        let prefix = format!("refs/remotes/{name}/");
        let at_remote = |tracking: &str| {
            Some(format!(
                "{}{}",
                refs::BRANCHES,
                tracking.strip_prefix(&prefix)?
            ))
        };
        let branches = refs.iter().filter(|(_, value)| refs::is_id(value));
        let head = refs.get(&format!("{prefix}{}", refs::HEAD));
        Self {
            refs: branches
                .filter_map(|(name, id)| Some((at_remote(name)?, id.clone())))
                .collect(),
            default: head.and_then(|value| at_remote(value.strip_prefix(refs::SYMBOLIC)?)),
        }
    }
}
