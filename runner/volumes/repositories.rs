//! The person's repository and a copy's, as the operations reach them.

use std::io;

use super::connection::Connection;
use super::live_git::HostGit;
use crate::base::task::Task;
use crate::engine::Engine;
use crate::workspace::fs::RelPath;
use crate::workspace::git::refs::{RefDeltas, Refs};
use crate::workspace::git::{
    self, Baseline, Carried, Committed, Git, GitState, Module, Modules, Snapshot, Staging,
};
use crate::workspace::history::{Rebase, Side};
use crate::workspace::ops::Repositories;
use crate::workspace::store::Blobs;
use crate::workspace::worktree::FolderInfo;

pub struct RealRepositories<'a> {
    connection: &'a Connection<'a>,
    folder_info: &'a FolderInfo,
    /// The person's repository and its submodules, once any has been found to have news.
    news: Option<(Snapshot, Vec<Module>)>,
    /// The filling of the shared history, while that runs.
    sharing: Option<Task<io::Result<()>>>,
}

impl Connection<'_> {
    /// Returns the git of the copy.
    pub fn git(&self) -> io::Result<Git> {
        let top = self.handle.top();
        Ok(Git::new(&self.link()?, &top.join(".git"), top))
    }

    pub fn baseline(&self) -> io::Result<Baseline> {
        Baseline::read(&self.handle.stored.path("git.json"))
    }
}

impl<'a> RealRepositories<'a> {
    pub fn new(connection: &'a Connection<'a>, folder_info: &'a FolderInfo) -> Self {
        Self {
            connection,
            folder_info,
            news: None,
            sharing: None,
        }
    }

    /// Returns the git of the copy, with a work tree that may begin above the folder.
    fn git(&self) -> io::Result<Git> {
        let mut git = self.connection.git()?;
        self.folder_info.work_tree().clone_into(&mut git.top);
        Ok(git)
    }

    fn modules(&self) -> io::Result<Modules> {
        Modules::read(self.connection.handle.stored.path("submodules.json"))
    }

    /// Runs `work` with git on the person's repository.
    async fn in_persons<T>(
        &self,
        work: impl AsyncFnOnce(&Git, &Carried) -> io::Result<T>,
    ) -> io::Result<T> {
        let carried = self
            .folder_info
            .repository
            .as_ref()
            .ok_or(io::ErrorKind::NotFound)?;
        let handle = self.connection.handle;
        let repository = &carried.repository;
        let mut own = None;
        if self.folder_info.is_trusted {
            own = HostGit::persons(repository).await;
        }
        let host = if let Some(own) = own {
            own
        } else {
            let engine = Engine::connect(handle.home()).await?;
            let settings = handle.stored.path("config");
            HostGit::start_for(&engine, handle.home(), repository, &settings).await?
        };
        let done = work(&host.git, carried).await;
        host.stop().await;
        done
    }
}

impl Repositories for RealRepositories<'_> {
    fn committed(
        &mut self,
        commit: &str,
        paths: &[RelPath],
        blobs: &Blobs,
    ) -> io::Result<Committed> {
        let Some(carried) = &self.folder_info.repository else {
            return Ok(Committed::default());
        };
        let read = || git::committed(carried, commit, &self.folder_info.prefix, paths, blobs);
        match read() {
            // The person's git has packed an object away meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => read(),
            committed => committed,
        }
    }

    fn state(&mut self) -> io::Result<GitState> {
        let git = self.git()?;
        let base = self.connection.baseline()?;
        let modules = self.modules()?;
        let found = self.connection.waiter.wait(async {
            let mut state = git.state(&base, &self.folder_info.refs).await?;
            if let Some(carried) = self.folder_info.carried() {
                state.narrow_to(carried.prefix.as_path());
            }
            if !modules.is_empty() {
                let persons = self.folder_info.submodules();
                modules
                    .add_state(&mut state, &git, &self.folder_info.top, &persons)
                    .await?;
            }
            io::Result::Ok(state)
        });
        match found {
            // An agent that has no git has made no commit.
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && !self.connection.is_helper() =>
            {
                Ok(GitState::default())
            }
            Err(error) if is_gits_own(&error) => Ok(GitState::unchecked(&error)),
            found => found,
        }
    }

    fn has_news(&mut self) -> io::Result<bool> {
        let Some(carried) = self.folder_info.carried() else {
            return Ok(false);
        };
        let directory = self.folder_info.top.join(".git");
        let host = match carried.snapshot(&directory) {
            Ok(host) => host,
            Err(error) => {
                let top = self.folder_info.top.display();
                tracing::warn!("cannot read the repository of {top}: {error}");
                return Ok(false);
            }
        };
        let base = self.connection.baseline()?;
        let modules = Module::read_all(self.folder_info.submodules(), &directory);
        let has_news =
            host.has_news(&base) || base.is_stale || self.modules()?.have_news(&modules)?;
        self.news = has_news.then_some((host, modules));
        Ok(has_news)
    }

    fn send_ahead(&mut self) -> io::Result<()> {
        if self.connection.is_filling()
            && self.has_news()?
            && let Some((host, _)) = self.news.take()
        {
            // The task must not keep the workspace locked once the operation has ended.
            let handle = self.connection.handle.released();
            let link = self.connection.link()?;
            let fill = async move { handle.fill_shared_history(&link, &host).await };
            self.sharing = Some(self.connection.waiter.spawn(fill));
        }
        Ok(())
    }

    fn follow(&mut self) -> io::Result<Vec<String>> {
        let Some((host, modules)) = self.news.take() else {
            return Ok(Vec::new());
        };
        let Connection { handle, waiter, .. } = self.connection;
        let git = self.git()?;
        if let Some(sharing) = self.sharing.take() {
            waiter.wait(sharing)??;
        }
        let base = self.connection.baseline()?;
        let shared = handle.shared_directory();
        let cache = &handle.home().cache;
        let mut notices = waiter.wait(git::deliver(&git, &host, base, shared.as_deref(), cache))?;
        let mut given = self.modules()?;
        notices.extend(waiter.wait(given.follow(&git, &self.folder_info.top, &modules, cache))?);
        Ok(notices)
    }

    fn followed(&mut self) -> io::Result<Refs> {
        Ok(self.connection.baseline()?.refs)
    }

    fn shift_followed(&mut self, rebase: &Rebase) -> io::Result<()> {
        let mut base = self.connection.baseline()?;
        for (name, delta) in &rebase.followed {
            base.mark_synced(name, delta.after.as_ref());
        }
        // With no stamp, the next update sends the person's index again.
        base.index = 0;
        let base_index = self.git()?.with_index(git::BASE_INDEX);
        let commits = [rebase.from.commit(), rebase.to.commit()];
        let waiter = &self.connection.waiter;
        waiter.wait(base.save())?;
        match waiter.wait(base_index.shift_index(commits)) {
            Err(error) if is_gits_own(&error) => Ok(()),
            shifted => shifted,
        }
    }

    fn shift_refs(&mut self, side: Side, deltas: &RefDeltas) -> io::Result<Vec<String>> {
        let waiter = &self.connection.waiter;
        let shifted = match side {
            Side::Volume => match self.folder_info.carried() {
                Some(carried) => waiter.wait(self.git()?.shift_refs_in(carried, deltas)),
                None => waiter.wait(self.git()?.shift_refs(deltas)),
            },
            Side::Folder => {
                waiter.wait(self.in_persons(async |git, _| git.shift_refs_alone(deltas).await))
            }
        };
        waiter.check()?;
        // Refs that cannot be moved must not hold up every later command.
        Ok(shifted.unwrap_or_else(|error| {
            tracing::warn!("{error}");
            deltas.keys().cloned().collect()
        }))
    }

    fn restage(&mut self, staging: Staging) -> io::Result<Staging> {
        let waiter = &self.connection.waiter;
        let restage =
            async |git: &Git, carried: &Carried| git.restage(staging, carried.hash_length).await;
        let restaged = waiter.wait(self.in_persons(restage));
        waiter.check()?;
        Ok(restaged.unwrap_or_else(|error| {
            tracing::warn!("what is staged stays as it is: {error}");
            Staging::default()
        }))
    }
}

/// Says whether git is missing or has refused, as opposed to a machine that is lost.
fn is_gits_own(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::InvalidData
    )
}
