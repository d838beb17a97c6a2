//! Sends git's objects to a copy, and shares the first of them among a folder's copies.
//!
//! They are in a volume that every machine mounts read-only, and that each copy's git borrows from.
//! So a task cannot change another's history. Later objects go to each copy's own git directory.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::PrivateCopy;
use super::beneath::Beneath;
use super::history::{self, Objects};
use super::ledger::Kind;
use super::path::CheckedPath;
use super::repository::walk;
use super::source::Tally;
use crate::base::machine_paths::HISTORIES;
use crate::base::task;
use crate::sandbox::link::{Files, Putter};
use crate::sandbox::plan::{Mount, Role, label};
use crate::sandbox::workspace::git::{Git, Snapshot};

impl PrivateCopy {
    fn shared_history(&self) -> Option<(&String, PathBuf)> {
        let name = self.volume.labels.get(label::HISTORY)?;
        Some((name, Path::new(HISTORIES).join(name)))
    }

    pub(super) fn history_mount(&self, read_only: bool) -> Option<Mount> {
        let (name, target) = self.shared_history()?;
        let labels = Role::History.labels_for(
            "",
            self.volume.label(label::HOME),
            self.volume.label(label::FOLDER),
        );
        Some(Mount::Volume {
            name: name.clone(),
            target: target.to_str()?.into(),
            read_only,
            labels,
        })
    }

    /// Sends all the objects that the person has now, and returns their repository as it then was.
    pub(super) async fn send_history(&self, git: &Git) -> io::Result<Option<Snapshot>> {
        let Some(host) = self.host_history().await? else { return Ok(None) };
        let objects = list(&host.repository.common).await?;
        self.send_objects(git, &host.repository.common, objects, false).await.map(|()| Some(host))
    }

    /// Sends the objects that the copy lacks. None is removed: the agent's commits may rest on it.
    pub(super) async fn send_objects(
        &self,
        git: &Git,
        from: &Path,
        mut objects: Objects,
        may_share: bool,
    ) -> io::Result<()> {
        let (mut files, shared) =
            (git.link.files().await?, self.shared_history().map(|(_, path)| path));
        let mut to = git.directory.clone();
        if let Some(shared) = shared.clone().filter(|_| may_share) {
            // Other tasks may be starting too.
            files.lock(&shared).await?;
            to = shared;
        }
        // The person's git may pack them meanwhile, which takes some files away and adds others.
        for _ in 0..3 {
            let (own, mut lent) = (objects_in(&mut files, &git.directory).await?, HashSet::new());
            if let Some(shared) = &shared {
                lent = objects_in(&mut files, shared).await?;
                if !lent.is_empty() || may_share {
                    let line = format!("{}/objects\n", shared.display());
                    files
                        .write(
                            &git.directory.join("objects/info/alternates"),
                            0o644,
                            line.as_bytes(),
                        )
                        .await?;
                    files.make_folder(&to.join("objects")).await?;
                }
            }
            objects.retain(|path| !own.contains(path.as_path()) && !lent.contains(path.as_path()));
            let (source, to) = (from.to_owned(), to.clone());
            if files.put_all(move |putter| send(&objects, &source, &to, putter)).await?.0 {
                return Ok(());
            }
            objects = list(from).await?;
        }
        Err(io::Error::other("its repository keeps changing"))
    }
}

async fn list(common: &Path) -> io::Result<Objects> {
    let common = common.to_owned();
    task::blocking(move || history::objects(&common, &mut Tally::default())).await
}

async fn objects_in(files: &mut Files, directory: &Path) -> io::Result<HashSet<PathBuf>> {
    let found = walk(files, directory, |path| path.starts_with("objects")).await?;
    Ok(found.into_iter().map(|(path, _)| path).collect())
}

/// False if one of them has gone.
fn send(objects: &[CheckedPath], from: &Path, to: &Path, putter: &mut Putter) -> io::Result<bool> {
    let mut directory = Beneath::open(from)?;
    for path in objects {
        let Some((_, about, content)) = directory.read(path.as_path())? else { return Ok(false) };
        let out = putter.put(&to.join(path.as_path()), Kind::File.mode(), about.size)?;
        io::copy(&mut content.chain(io::repeat(0)).take(about.size), out)?;
    }
    Ok(true)
}
