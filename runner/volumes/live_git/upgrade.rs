//! Brings back the commits in the git directories that earlier releases kept in the data folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;

use super::agent_state::AgentState;
use super::bring_back::{Exchanged, Work};
use super::git_dir::{BASELINE, Delivered, GitDir, borrowed_mounts, identity};
use super::host_git::start_helper;
use crate::base::document::Version1;
use crate::base::home::Home;
use crate::base::lock;
use crate::base::text::quoted;
use crate::engine::Engine;
use crate::engine::plan::Mount;
use crate::workspace::git::{Baseline, Repository, View};

/// The `about.json` that describes one such directory.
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

/// Brings back the work of each such directory that no machine has, and removes the directory.
/// Returns sentences for the person.
///
/// With `around`, it takes only those of the repositories above or below that folder.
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
        if !is_meant {
            continue;
        }
        let Ok(Some(_lock)) = lock::try_now(&folder) else {
            continue;
        };
        let brought = Box::pin(bring_back(engine, home, &folder, about, &mut notices)).await;
        if let Err(error) = brought.and_then(|()| fs::remove_dir_all(&folder)) {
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

/// Brings the commits, refs and stashes of the directory in `folder` into the person's repository.
async fn bring_back(
    engine: &Engine,
    home: &Home,
    folder: &Path,
    about: About,
    notices: &mut Vec<String>,
) -> io::Result<()> {
    let files = folder.join("files");
    let mut state = AgentState::default();
    state.parse(&files)?;
    let base = Baseline::read(&folder.join(BASELINE))?;
    let has_history = Work::find(state, &base).is_some_and(|work| work.has_history());
    if about.is_read_only || !has_history {
        return Ok(());
    }
    let repository = about.repository;
    let recorded = about.identity.map(|(_device, inode, born)| (inode, born));
    if identity(&repository.own) != recorded {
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
        given: Delivered::default(),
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
