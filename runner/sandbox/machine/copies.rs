//! The private copies that one machine has.

use std::path::Path;
use std::sync::Mutex;

use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::task::lock;
use crate::config::record::Agent;
use crate::link::Link;
use crate::sandbox::engine::Engine;
use crate::sandbox::folders::Folders;
use crate::sandbox::live::Layout;
use crate::sandbox::workspace::copy::{CopyStore, LeftOut, Locked, Opening, PrivateCopy};

#[derive(Default)]
pub struct Copies {
    pub all: Vec<(PrivateCopy, LeftOut)>,
    /// Those to bring up to date once the machine runs.
    behind: Vec<Opening>,
    /// A lock keeps a copy from being discarded until a machine has it.
    locks: Vec<Locked>,
    /// What the sync at the start had to say, kept until a session can be told.
    notices: Mutex<Vec<String>>,
}

impl Copies {
    /// Adds their mounts to `layout`. They stay locked until [`Copies::catch_up`].
    pub async fn open(
        engine: &Engine,
        home: &Home,
        agent: &Agent,
        folders: &Folders,
        layout: &mut Layout,
    ) -> Result<Self> {
        let mut copies = Self::default();
        for folder in folders.outermost().into_iter().filter(|_| folders.is_copy) {
            let store = CopyStore::new(engine, home, &agent.id, folder, folders.task.as_deref());
            let opening = Opening::begin(store, agent).await?;
            let copy = opening.locked.copy.clone();
            copy.mounts(folders.is_read_only)
                .into_iter()
                .for_each(|mount| layout.add(mount));
            copies.all.push((copy.clone(), opening.left_out()));
            copies.locks.push(opening.locked.clone());
            if opening.needs_keeper() || folders.is_read_only {
                let notices = opening.finish(None).await?;
                lock(&copies.notices).extend(notices);
            } else {
                copies.behind.push(opening);
            }
            if !layout.private.is_empty() && Path::new(folders.main()).starts_with(folder) {
                copy.make_folders(&layout.private).await?;
            }
        }
        Ok(copies)
    }

    pub async fn catch_up(&mut self, link: &Link) -> Result<()> {
        for opening in self.behind.drain(..) {
            let notices = opening.finish(Some(link)).await?;
            lock(&self.notices).extend(notices);
        }
        self.locks.clear();
        Ok(())
    }

    /// Returns the notices that no session has had yet. `link` must be able to write the copies.
    pub async fn sync(&self, link: Option<&Link>) -> Result<Vec<String>> {
        for (copy, _) in &self.all {
            for notice in copy.sync(link).await? {
                let mut notices = lock(&self.notices);
                if !notices.contains(&notice) {
                    notices.push(notice);
                }
            }
        }
        Ok(std::mem::take(&mut lock(&self.notices)))
    }
}
