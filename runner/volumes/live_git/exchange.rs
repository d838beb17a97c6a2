//! Keeps a machine's own git directory in step with the person's, in both directions.

use std::io;
use std::path::Path;

use super::bring_back::{self, Exchanged, Work};
use super::git_dir::{GitDir, borrowed};
use super::hooks::Hooks;
use super::own::Own;
use super::stash::Stash;
use crate::base::task;
use crate::engine::Engine;
use crate::link::{Files, Link};
use crate::workspace::git::operation::Operation;
use crate::workspace::git::refs;
use crate::workspace::git::{self, Baseline, Git, Repository, Snapshot};

impl GitDir {
    /// Brings the agent's work back. Returns false if its git is at work, and has to finish first,
    /// unless this `insists`.
    pub async fn bring_back(
        &self,
        engine: &Engine,
        link: &Link,
        insists: bool,
        exchanged: &mut Exchanged,
    ) -> io::Result<bool> {
        let mut files = link.files().await?;
        let mut base = self.baseline()?;
        let own = Own::read(&mut files, &self.directory, &self.home.cache).await?;
        if own.is_locked && !insists {
            return Ok(false);
        }
        // An emptied directory would look like the deletion of every branch.
        if !(own.has_head() && own.has_settings || base.files.is_empty()) {
            for name in [refs::HEAD, "refs", "logs"] {
                files.remove(&self.directory.join(name)).await?;
            }
            files.flush().await?;
            base.clear();
            exchanged.notices.push(
                "The agent wrecked its own git directory, and was given a new one. \
                 Yours is untouched."
                    .into(),
            );
            return base.save().await.map(|()| true);
        }
        let Some(work) = Work::find(own, &base) else {
            return Ok(true);
        };
        self.write_alternates(&mut files).await?;
        let git = self.git(link);
        let brought = bring_back::run(self, engine, &git, &work, &mut base, exchanged);
        match Box::pin(brought).await {
            // A machine that has no git has made no commit.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !work.has_history() => {
                Ok(true)
            }
            brought => brought.map(|()| true),
        }
    }

    /// Says whether a git directory has commits, refs or stashes that have not come back. `state`
    /// is its folder on the host.
    pub async fn holds_work(
        link: &Link,
        directory: &Path,
        state: &Path,
        cache: &Path,
    ) -> io::Result<bool> {
        let own = Own::read(&mut link.files().await?, directory, cache).await?;
        let base = Baseline::read(&state.join("baseline.json"))?;
        Ok(Work::find(own, &base).is_some_and(|work| work.has_history()))
    }

    /// Takes in what the person has done in their git. Returns sentences for them.
    pub async fn follow(&mut self, link: &Link) -> io::Result<Vec<String>> {
        let this = self.clone();
        let (mut host, stash, operation, hooks) = task::blocking(move || {
            let Repository { common, own, .. } = &this.repository;
            let mut host = Snapshot::take(&this.repository, &this.view, &this.directory)?;
            let stash = Stash::read(common, host.stash.as_ref())?;
            let hooks = Hooks::of(&this, &mut host)?;
            io::Result::Ok((host, stash, Operation::read(own)?, hooks))
        })
        .await?;
        let git = self.git(link);
        let mut base = self.baseline()?;
        let is_same = !host.has_news(&base)
            && stash.ids() == base.stashes
            && operation.digest() == base.operation;
        let hooks_digest = Some(hooks.digest());
        if is_same && self.given.has_alternates && self.given.hooks == hooks_digest {
            return Ok(Vec::new());
        }

        let mut files = link.files().await?;
        self.write_alternates(&mut files).await?;
        self.given.has_alternates = true;
        if !self.borrows && !is_same {
            self.send_objects(&git, &mut host, &stash, &operation)
                .await?;
        }
        let mut notices = Vec::new();
        if host.has_news(&base) {
            notices = git::follow(&git, &host, &mut base).await?;
        }
        if stash.ids() != base.stashes {
            match stash.carry(&base.stashes, &git).await {
                Ok(_) => base.stashes = stash.ids(),
                Err(error) => tracing::debug!("the stash stays out of the machine: {error}"),
            }
        }
        if operation.digest() != base.operation {
            operation.send(&mut files, &self.directory).await?;
            base.operation = operation.digest();
        }
        if self.given.hooks != hooks_digest {
            hooks.send(&mut files, &mut base.hooks).await?;
            self.given.hooks = hooks_digest;
        }
        base.save().await.map(|()| notices)
    }

    async fn write_alternates(&self, files: &mut Files) -> io::Result<()> {
        let file = self.directory.join("objects/info/alternates");
        if !self.borrows {
            files.remove(&file).await?;
            return files.flush().await;
        }
        let own = borrowed(&self.repository, "objects");
        let stores = [&own].into_iter().chain(&self.alternates);
        let lines = stores.flat_map(|store| [store.as_os_str().as_encoded_bytes(), b"\n"]);
        files
            .write(&file, 0o644, &lines.collect::<Vec<_>>().concat())
            .await?;
        files.flush().await
    }

    /// Sends the objects of the person's refs and index, of their stash and of an unfinished merge.
    async fn send_objects(
        &self,
        git: &Git,
        host: &mut Snapshot,
        stash: &Stash,
        operation: &Operation,
    ) -> io::Result<()> {
        let refs = host.refs.clone();
        let others = stash.ids().into_iter();
        let others = others.chain(operation.ids().map(str::to_owned));
        host.refs.extend(others.map(|id| (id.clone(), id)));
        let sent = git.send_objects(host, None, &self.home.cache).await;
        host.refs = refs;
        sent
    }
}
