//! The way to a copy's volume: a running machine, or a helper container with no agent in it.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;

use super::Handle;
use crate::base::blocking::Waiter;
use crate::base::failure::{Context, Result};
use crate::base::machine_paths::{HOME, RUN, SCRATCH};
use crate::engine::archive::Archive;
use crate::engine::join;
use crate::engine::plan::{Mount, Plan, Role, label};
use crate::engine::{Engine, Running};
use crate::link::Link;
use crate::part::{Store, base};
use crate::workspace::history::{Stage, Workspace};

/// How an operation gets at the volume, if it has to.
#[derive(Clone)]
pub enum Reach {
    /// Through a machine that can write it.
    Through(Link),
    /// Through a machine that is running a session in it, or else a helper that only reads.
    Reading,
    Writing,
    /// Through a helper that is sure to have git, whose image may have to be built.
    WritingWithGit,
    /// Through a helper that can write the shared history too. No agent has had such a copy.
    Filling,
}

pub struct Connection<'a> {
    pub handle: &'a Handle,
    pub waiter: Waiter,
    reach: Reach,
    link: RefCell<Option<Link>>,
    helpers: RefCell<Vec<Running>>,
}

impl Reach {
    /// Returns the way through this machine, or with none through a helper that can write.
    pub fn through(link: Option<&Link>) -> Self {
        link.cloned().map_or(Self::Writing, Self::Through)
    }

    /// Returns the way through this machine, or with none any way that can read.
    pub fn through_or_reading(link: Option<&Link>) -> Self {
        link.cloned().map_or(Self::Reading, Self::Through)
    }

    /// Widens it for a workspace whose last operation or first copy has to be finished.
    pub(super) fn needed_by(self, workspace: &Workspace) -> Self {
        match self {
            Self::Writing | Self::Through(_)
                if workspace.state.stage == Stage::Filling && !workspace.is_live() =>
            {
                Self::Filling
            }
            Self::Reading if workspace.state.pending.is_some() => Self::Writing,
            reach => reach,
        }
    }
}

impl<'a> Connection<'a> {
    pub fn new(handle: &'a Handle, reach: Reach, waiter: Waiter) -> Self {
        Self {
            handle,
            waiter,
            reach,
            link: RefCell::default(),
            helpers: RefCell::default(),
        }
    }

    pub fn is_filling(&self) -> bool {
        matches!(self.reach, Reach::Filling)
    }

    /// Says whether the link leads to a helper, and not to the agent's own machine.
    pub fn is_helper(&self) -> bool {
        !self.helpers.borrow().is_empty()
    }

    pub fn engine(&self) -> Result<&Engine> {
        self.handle.engine()
    }

    /// Returns a link to a machine that has the volume, and starts one if need be.
    pub fn link(&self) -> io::Result<Link> {
        if let Some(link) = &*self.link.borrow() {
            return Ok(link.clone());
        }
        let link = match &self.reach {
            Reach::Through(link) => link.clone(),
            Reach::Reading => match self.join()? {
                Some(link) => link,
                None => self.start_helper(false, self.handle.mounts(true))?,
            },
            Reach::Writing => self.start_helper(false, self.handle.mounts(false))?,
            Reach::WritingWithGit => self.start_helper(true, self.handle.mounts(false))?,
            Reach::Filling => {
                let own = self.handle.mounts(false).into_iter().take(1);
                self.start_helper(false, own.chain(self.handle.history_mount(false)).collect())?
            }
        };
        Ok(self.link.borrow_mut().insert(link).clone())
    }

    fn join(&self) -> io::Result<Option<Link>> {
        let visitors = self.handle.stored.visitors()?;
        let mut running = visitors.iter().filter(|visitor| visitor.is_running);
        let connect = |machine| {
            self.waiter
                .wait(join::connect(self.handle.home(), machine))
                .ok()
        };
        Ok(running.find_map(|visitor| connect(&visitor.machine)))
    }

    /// Starts a helper with these mounts, which ends with this connection.
    pub fn start_helper(&self, needs_git: bool, mounts: Vec<Mount>) -> io::Result<Link> {
        let helper = self.waiter.wait(async {
            let engine = self.engine()?;
            let image = match Store::of(engine, self.handle.home()).filter(|_| needs_git) {
                Some(store) => {
                    let base = base::require(&store).await?;
                    store.engine.prepare(&base, store.engine.user, &[]).await?
                }
                None => self.image_at_hand(engine).await?,
            };
            Result::<_>::Ok(engine.start(&self.plan(engine, image, mounts)?).await?)
        })?;
        let link = helper.link.clone();
        self.helpers.borrow_mut().push(helper);
        Ok(link)
    }

    /// Returns the base image or the record's own, for the sake of git. Nothing is pulled or built,
    /// so with neither at hand the image has only the guest.
    async fn image_at_hand(&self, engine: &Engine) -> Result<String> {
        let agent = self.handle.agent()?;
        if let Some(docker) = engine.builder() {
            for image in [base::tag()].into_iter().chain(agent.machine.image.clone()) {
                if docker.image_id(&image).await?.is_none() {
                    continue;
                }
                let owned = [HOME, SCRATCH, RUN, &agent.machine.state];
                match Box::pin(docker.prepare(&image, docker.user, &owned)).await {
                    Ok(prepared) => return Ok(prepared),
                    Err(error) => tracing::debug!("a helper cannot start from {image}: {error}"),
                }
            }
        }
        Ok(engine
            .helper_image(agent.machine.image.as_deref(), &self.handle.stored.name)
            .await?)
    }

    fn plan(&self, engine: &Engine, image: String, mounts: Vec<Mount>) -> Result<Plan> {
        let mut plan = Plan::new(Role::Builder, image, engine.user());
        // The label has it scheduled beside a machine that has the copy mounted.
        plan.labels
            .insert(label::RECORD.into(), self.handle.record().into());
        let is_written = |mount: &&Mount| {
            matches!(
                mount,
                Mount::Volume {
                    read_only: false,
                    ..
                }
            )
        };
        let written: Vec<_> = mounts.iter().filter(is_written).collect();
        if !written.is_empty() {
            // The engine makes a new volume as root, and this gives it to the caller.
            let mut overlay = Archive::new(engine.user());
            let inner = self.handle.live.to_give.iter();
            let inner = inner.map(|folder| self.handle.top().join(folder.as_path()));
            let tops = written.iter().map(|mount| PathBuf::from(mount.target()));
            let packed = tops.chain(inner).try_for_each(|path| overlay.folder(path));
            plan.overlay = packed
                .and_then(|()| overlay.finish())
                .context(|| "cannot plan a helper")?;
        }
        Ok(Plan { mounts, ..plan })
    }
}

impl Drop for Connection<'_> {
    /// Ends the helper, if one was started. If the caller was cancelled, a helper ends by itself
    /// with its link.
    fn drop(&mut self) {
        for helper in self.helpers.take() {
            let _ = self.waiter.wait(async {
                helper.stop().await;
                io::Result::Ok(())
            });
        }
    }
}
