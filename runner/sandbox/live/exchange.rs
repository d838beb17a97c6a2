//! Keeps a machine's own git directory in step with the person's, in both directions.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::bring_back::{self, Work};
use super::git_dir::{GitDir, keep_file};
use super::layout::text;
use super::operation::Operation;
use super::stash::Stash;
use crate::base::text::quoted;
use crate::base::{lock, task};
use crate::link::Link;
use crate::sandbox::engine::Engine;
use crate::workspace::fs::DirHandle;
use crate::workspace::git::{self, Baseline, Git, Repository, Snapshot, refs};

impl GitDir {
    pub(super) fn work(&self) -> io::Result<Option<Work>> {
        Work::find(self, &self.baseline()?)
    }

    /// Whether it has commits, refs or stashes that have not come back, or may have.
    pub fn holds_work(&self) -> bool {
        !self.about.is_read_only
            && self
                .work()
                .map_or(true, |work| work.is_some_and(|it| it.has_history()))
    }

    /// Brings the agent's work back and then, if it `follows`, takes the person's in.
    ///
    /// Returns sentences for the person.
    pub async fn exchange(
        &self,
        engine: &Engine,
        link: &Link,
        follows: bool,
    ) -> io::Result<Vec<String>> {
        let this = self.clone();
        let (_lock, mut base, mut notices) = task::blocking(move || this.begin()).await?;
        let Repository { top, own, .. } = &self.about.repository;
        // With no session, the machine has no work tree.
        let git = Git::new(link, own, if follows { top } else { Path::new("/") });
        let mut outcome = Ok(());
        if !self.about.is_read_only {
            outcome = Box::pin(bring_back::run(self, engine, &git, &mut base, &mut notices)).await;
        }
        if follows {
            notices.extend(Box::pin(self.follow(&git, &mut base)).await?);
        }
        match outcome {
            Err(error) if error.kind() != io::ErrorKind::NotFound => notices.push(format!(
                "The agent's work in git has not all come back to {}: {}. It is kept, \
                 and tried again at each turn.",
                quoted(top.display()),
                quoted(error)
            )),
            _ => {}
        }
        Ok(notices)
    }

    fn begin(&self) -> io::Result<(File, Baseline, Vec<String>)> {
        let lock = lock::block(&self.folder().join("exchange"))
            .map_err(|it| io::Error::other(it.to_string()))?;
        let (mut base, files, mut notices) = (self.baseline()?, self.files(), Vec::new());
        // An emptied directory would look like the deletion of every branch.
        let mut directory = DirHandle::open(&files)?;
        let mut has = |name| directory.stat(Path::new(name)).map(|found| found.is_some());
        let is_whole = has(git::SETTINGS)? && has(refs::HEAD)?;
        if !is_whole && !base.files.is_empty() {
            for name in [refs::HEAD, "refs", "logs"].map(|name| files.join(name)) {
                let _ = fs::remove_file(&name).or_else(|_| fs::remove_dir_all(&name));
            }
            base.clear();
            notices.push(
                "The agent wrecked its own git directory, and was given a new one. \
                 Yours is untouched."
                    .into(),
            );
        }
        let stores = [self.borrowed("objects")]
            .into_iter()
            .chain(self.about.lenders.clone());
        let alternates: String = stores.map(|store| text(&store) + "\n").collect();
        keep_file(
            &files,
            Path::new("objects/info/alternates"),
            alternates.as_bytes(),
        )?;
        Ok((lock, base, notices))
    }

    async fn follow(&self, git: &Git, base: &mut Baseline) -> io::Result<Vec<String>> {
        let this = self.clone();
        let (host, stash, operation) = task::blocking(move || {
            let Repository { common, own, .. } = &this.about.repository;
            let host = Snapshot::take(&this.about.repository, &this.view, own)?;
            let stash = Stash::read(common, host.stash.as_ref())?;
            io::Result::Ok((host, stash, Operation::read(own)?))
        })
        .await?;
        let notices = if host.has_news(base) {
            git::follow(git, &host, base).await?
        } else {
            Vec::new()
        };
        let before = (base.stashes.clone(), base.operation.clone());
        if stash.ids() != base.stashes {
            match stash.carry(&base.stashes, git).await {
                Ok(_) => base.stashes = stash.ids(),
                Err(error) => tracing::debug!("the stash stays out of the machine: {error}"),
            }
        }
        if operation.digest() != base.operation {
            operation.write(&self.files())?;
            base.operation = operation.digest();
        }
        if before != (base.stashes.clone(), base.operation.clone()) {
            base.save().await?;
        }
        Ok(notices)
    }
}
