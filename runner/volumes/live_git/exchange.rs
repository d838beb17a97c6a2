//! Keeps a machine's own git directory in step with the person's, in both directions.

use std::io;
use std::path::Path;

use super::agent_state::AgentState;
use super::bring_back::{self, Exchanged, Work};
use super::git_dir::{BASELINE, GitDir, borrowed};
use super::hooks::Hooks;
use super::stash::Stash;
use crate::base::task;
use crate::engine::Engine;
use crate::link::{Files, Link};
use crate::workspace::git::operation::Operation;
use crate::workspace::git::refs;
use crate::workspace::git::{self, Baseline, Git, Repository, Snapshot};

const ALTERNATES_MODE: u32 = 0o644;

/// What the person's git directory holds now.
struct HostState {
    snapshot: Snapshot,
    stash: Stash,
    operation: Operation,
    hooks: Hooks,
}

impl HostState {
    fn read(git_dir: &GitDir) -> io::Result<Self> {
        let Repository { common, own, .. } = &git_dir.repository;
        let mut snapshot = Snapshot::take(&git_dir.repository, &git_dir.view, &git_dir.directory)?;
        let stash = Stash::read(common, snapshot.stash.as_ref())?;
        let hooks = Hooks::of(git_dir, &mut snapshot)?;
        let operation = Operation::read(own)?;
        Ok(Self {
            snapshot,
            stash,
            operation,
            hooks,
        })
    }

    /// Returns whether anything but the hooks has changed since `base`.
    fn differs_from(&self, base: &Baseline) -> bool {
        self.snapshot.has_news(base)
            || self.stash.ids() != base.stashes
            || self.operation.digest() != base.operation
    }
}

impl GitDir {
    /// Brings the agent's work back, and returns whether it has looked for any.
    ///
    /// While the agent's git is changing its index, it does nothing, unless it `insists`.
    pub async fn bring_back(
        &self,
        engine: &Engine,
        link: &Link,
        insists: bool,
        exchanged: &mut Exchanged,
    ) -> io::Result<bool> {
        let mut files = link.files().await?;
        let mut base = self.baseline()?;
        let state = AgentState::read(&mut files, &self.directory, &self.home.cache).await?;
        if state.is_locked && !insists {
            return Ok(false);
        }

        // An emptied directory would look like the deletion of every branch.
        let was_set_up = !base.files.is_empty();
        let is_whole = state.has_head() && state.has_settings;
        if was_set_up && !is_whole {
            self.remove_refs(&mut files).await?;
            base.clear();
            exchanged.notices.push(
                "The agent wrecked its own git directory, and was given a new one. \
                 Yours is untouched."
                    .into(),
            );
            base.save().await?;
            return Ok(true);
        }

        let Some(work) = Work::find(state, &base) else {
            return Ok(true);
        };
        self.write_alternates(&mut files).await?;
        let git = self.git(link);
        let run = bring_back::run(self, engine, &git, &work, &mut base, exchanged);
        match Box::pin(run).await {
            Ok(()) => Ok(true),
            // A machine that has no git has made no commit.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !work.has_history() => {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    async fn remove_refs(&self, files: &mut Files) -> io::Result<()> {
        for name in [refs::HEAD, "refs", "logs"] {
            files.remove(&self.directory.join(name)).await?;
        }
        files.flush().await
    }

    /// Returns whether a git directory has commits, refs or stashes that have not come back.
    /// `state` is its folder on the host.
    pub async fn holds_work(
        link: &Link,
        directory: &Path,
        state: &Path,
        cache: &Path,
    ) -> io::Result<bool> {
        let mut files = link.files().await?;
        let agent_state = AgentState::read(&mut files, directory, cache).await?;
        let base = Baseline::read(&state.join(BASELINE))?;
        Ok(Work::find(agent_state, &base).is_some_and(|work| work.has_history()))
    }

    /// Takes in what the person has done in their git. Returns sentences for them.
    pub async fn follow(&mut self, link: &Link) -> io::Result<Vec<String>> {
        let this = self.clone();
        let mut host = task::blocking(move || HostState::read(&this)).await?;
        let git = self.git(link);
        let mut base = self.baseline()?;
        let has_changed = host.differs_from(&base);
        let hooks_digest = Some(host.hooks.digest());
        if !has_changed && self.given.has_alternates && self.given.hooks == hooks_digest {
            return Ok(Vec::new());
        }

        let mut files = link.files().await?;
        self.write_alternates(&mut files).await?;
        self.given.has_alternates = true;
        if has_changed && !self.borrows {
            self.send_objects(&git, &mut host).await?;
        }

        let mut notices = Vec::new();
        if host.snapshot.has_news(&base) {
            notices = git::follow(&git, &host.snapshot, &mut base).await?;
        }
        if host.stash.ids() != base.stashes {
            match host.stash.replay(&base.stashes, &git).await {
                Ok(_) => base.stashes = host.stash.ids(),
                Err(error) => tracing::debug!("the stash stays out of the machine: {error}"),
            }
        }
        if host.operation.digest() != base.operation {
            host.operation.send(&mut files, &self.directory).await?;
            base.operation = host.operation.digest();
        }
        if self.given.hooks != hooks_digest {
            host.hooks.send(&mut files, &mut base.hooks).await?;
            self.given.hooks = hooks_digest;
        }
        base.save().await?;
        Ok(notices)
    }

    /// Tells the machine's git which object folders it borrows from, if any.
    async fn write_alternates(&self, files: &mut Files) -> io::Result<()> {
        let file = self.directory.join("objects/info/alternates");
        if self.borrows {
            let own = borrowed(&self.repository, "objects");
            let mut lines = Vec::new();
            for folder in std::iter::once(&own).chain(&self.alternates) {
                lines.extend(folder.as_os_str().as_encoded_bytes());
                lines.push(b'\n');
            }
            files.write(&file, ALTERNATES_MODE, &lines).await?;
        } else {
            files.remove(&file).await?;
        }
        files.flush().await
    }

    /// Sends the objects of the person's refs and index, of their stash and of an unfinished merge.
    async fn send_objects(&self, git: &Git, host: &mut HostState) -> io::Result<()> {
        let mut other_ids = host.stash.ids();
        other_ids.extend(host.operation.ids().map(str::to_owned));

        // The other ids count as refs for this one call.
        let snapshot = &mut host.snapshot;
        let real_refs = snapshot.refs.clone();
        for id in other_ids {
            snapshot.refs.insert(id.clone(), id);
        }
        let sent = git.send_objects(snapshot, None, &self.home.cache).await;
        snapshot.refs = real_refs;
        sent
    }
}
