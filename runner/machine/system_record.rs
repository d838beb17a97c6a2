//! What the host remembers of the system of a folder's machines.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::document::{self, Version1};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::{digest, disk, lock};
use crate::config::record::Agent;
use crate::engine::DockerEngine;
use crate::engine::plan::label;
use crate::folders::Folders;
use crate::part::base;

/// What the host remembers of the system of one folder's machines.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SystemRecord {
    version: Version1,
    /// What apt was asked to install. A machine that lacks one installs it again.
    pub packages: BTreeSet<String>,
    /// The id of the image that was kept last. With none, the engine need not be asked for any.
    pub last_image: Option<String>,
}

/// The line of images that one agent's machines in one folder start from, each adding to the last.
#[derive(Debug, Clone)]
pub struct Lineage {
    pub tag: String,
    /// The image that the first of them started from.
    pub source: String,
}

impl SystemRecord {
    fn path(home: &Home, folder: &str) -> PathBuf {
        home.data
            .join(format!("systems/{}.json", digest::short([folder])))
    }

    pub fn read(home: &Home, folder: &str) -> Result<Self> {
        Ok(document::read_or_default(&Self::path(home, folder))?)
    }

    /// Changes the folder's record under its lock.
    pub fn edit(home: &Home, folder: &str, change: impl FnOnce(&mut Self)) -> Result<()> {
        let path = Self::path(home, folder);
        let _lock = lock::block(&path)?;
        let mut record = Self::read(home, folder)?;
        change(&mut record);
        disk::write_json(&path, &record)
    }

    /// Makes the folder's next machines start from a new system.
    pub async fn forget(engine: &DockerEngine, home: &Home, folder: &str) -> Result<()> {
        Self::edit(home, folder, |record| *record = Self::default())?;
        for system in engine.kept_systems().await? {
            if system.label(label::FOLDER) == folder {
                engine.forget_system(&system.name).await?;
            }
        }
        Ok(())
    }
}

impl Lineage {
    /// Returns the lineage of an agent's machines in these folders.
    ///
    /// What an untrusted machine has installed must not run once the folder is trusted, nor with
    /// another agent's secrets. So each has a line of its own.
    pub async fn of(
        engine: &DockerEngine,
        agent: &Agent,
        folders: &Folders,
        home: &Home,
    ) -> Result<Self> {
        let (source, own_id) = match &agent.machine.image {
            Some(image) => {
                let id = engine.require_image(image).await?;
                let is_handed_over = wants_hand_over(home, image);
                (image.clone(), format!("{id}{is_handed_over}"))
            }
            None => (base::tag(), String::new()),
        };
        let trust = folders.trusted.to_string();
        let made_of = [
            &source,
            &own_id,
            &agent.machine.state,
            &engine.system_digest(),
        ];
        let whose = [&*engine.owner.id, &agent.id, folders.main(), &trust];
        let key = digest::short(whose.into_iter().chain(made_of.map(String::as_str)));
        Ok(Self {
            tag: format!("acp-runner/system:{key}"),
            source,
        })
    }
}

fn hand_over_mark(home: &Home, image: &str) -> PathBuf {
    home.cache
        .join(Path::new("sudo").join(digest::short([image])))
}

/// Returns whether `sudo` has been called in an image of the person's, which is then worth a copy.
pub fn wants_hand_over(home: &Home, image: &str) -> bool {
    hand_over_mark(home, image).exists()
}

/// Notes that `sudo` has been called in an image of the person's.
pub fn ask_for_hand_over(home: &Home, image: &str) -> Result<()> {
    let mark = hand_over_mark(home, image);
    disk::write_quickly(&mark, b"").context(|| format!("cannot write {}", mark.display()))
}
