//! Brings back the commits in the git directories that earlier releases kept in the data folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;

use super::bring_back::{Exchanged, Work};
use super::git_dir::{GitDir, Given, borrowed_mounts, identity};
use super::host_git::start_helper;
use super::own::Own;
use crate::base::document::Version1;
use crate::base::home::Home;
use crate::base::lock;
use crate::base::text::quoted;
use crate::engine::Engine;
use crate::engine::plan::Mount;
use crate::workspace::git::{Baseline, Repository, View};

/// The `about.json` beside each of them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct About {
    #[serde(rename = "version")]
    _version: Version1,
    agent: String,
    repository: Repository,
    /// The device, the inode and the birth time of the person's git directory.
    identity: Option<(u64, u64, Option<SystemTime>)>,
    #[serde(rename = "lenders")]
    alternates: Vec<PathBuf>,
    image: Option<String>,
    is_read_only: bool,
}

/// Empties and removes each that no machine has. With `around`, only those of the repositories
/// above or below that folder. Returns sentences for the person.
pub async fn run(engine: &Engine, home: &Home, around: Option<&Path>) -> Vec<String> {
    let mut notices = Vec::new();
    let entries = fs::read_dir(home.data.join("git")).into_iter().flatten();
    for folder in entries.flatten().map(|entry| entry.path()) {
        let bytes = fs::read(folder.join("about.json")).unwrap_or_default();
        let Ok(about) = serde_json::from_slice::<About>(&bytes) else {
            continue;
        };
        let top = about.repository.top.clone();
        let is_meant = around.is_none_or(|own| own.starts_with(&top) || top.starts_with(own));
        let Some(Ok(Some(_lock))) = is_meant.then(|| lock::try_now(&folder)) else {
            continue;
        };
        let emptied = Box::pin(empty(engine, home, &folder, about, &mut notices)).await;
        if let Err(error) = emptied.and_then(|()| fs::remove_dir_all(&folder)) {
            notices.push(format!(
                "An agent's commits for {} have not come back, and are kept in {}: {}.",
                quoted(top.display()),
                quoted(folder.join("files").display()),
                quoted(error)
            ));
        }
    }
    notices
}

async fn empty(
    engine: &Engine,
    home: &Home,
    folder: &Path,
    about: About,
    notices: &mut Vec<String>,
) -> io::Result<()> {
    let files = folder.join("files");
    let mut own = Own::default();
    own.parse(&files)?;
    let base = Baseline::read(&folder.join("baseline.json"))?;
    if about.is_read_only || Work::find(own, &base).is_none_or(|work| !work.has_history()) {
        return Ok(());
    }
    let repository = about.repository;
    if identity(&repository.own) != about.identity.map(|(_, inode, born)| (inode, born)) {
        return Err(io::Error::other("that repository is gone"));
    }

    let directory = repository.top.join(".git");
    let mut mounts = borrowed_mounts(&repository, &about.alternates);
    mounts.push(Mount::bind(&files, &directory, false));
    let git_dir = GitDir {
        view: View {
            user: home.user.clone(),
            is_trusted: false,
            is_copy: false,
            excluded: Vec::new(),
        },
        home: home.clone(),
        directory,
        state: folder.to_owned(),
        mirrored: repository.top.clone(),
        neighbours: Vec::new(),
        agent: about.agent,
        image: about.image.clone(),
        alternates: about.alternates,
        borrows: true,
        is_persons: false,
        takes_hooks: false,
        given: Given::default(),
        repository,
    };
    let helper = start_helper(engine, home, about.image, mounts).await?;
    let mut exchanged = Exchanged::default();
    let brought = git_dir.bring_back(engine, &helper.link, true, &mut exchanged);
    let brought = brought.await;
    helper.stop().await;
    notices.extend(exchanged.notices);
    brought.map(drop)
}
