//! Brings the person's history into a copy's git directory.

use std::io;
use std::path::Path;

use super::refs::{self, Refs};
use super::{Baseline, Git, HOST_REF, Snapshot, follow, index_file};
use crate::base::task;
use crate::base::text::quoted;
use crate::link::Uploader;

/// Follows the files of a sync, or of the first copy. Returns notices for the person, as Markdown.
pub async fn deliver(
    git: &Git,
    host: &Snapshot,
    mut base: Baseline,
    shared: Option<&Path>,
    cache: &Path,
) -> io::Result<Vec<String>> {
    let followed = async {
        if !host.prefix.is_top() && git.exists().await? && !git.find_top(&host.prefix).await? {
            let notice =
                "The copy has none of your history, as the agent has made a repository there.";
            return Ok(vec![notice.to_owned()]);
        }
        git.send_objects(host, shared, cache).await?;
        let last_commit = base.refs.get(HOST_REF);
        // It is noted ahead, so that a sync that is cut short still ends in the notice.
        base.is_stale |= last_commit.is_some() && last_commit != host.refs.get(HOST_REF);
        if host.has_new_index(&base) {
            make_submodule_folders(git, host).await?;
        }
        let mut notices = follow(git, host, &mut base).await?;
        if base.is_stale {
            let stale = staleness(git, &host.refs).await?;
            base.is_stale = stale.is_some();
            base.save().await?;
            notices.extend(stale);
        }
        io::Result::Ok(notices)
    };
    match followed.await {
        // The agent can break its own git, and must still be able to take a turn and mend it.
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            let why = quoted(error);
            Ok(vec![format!(
                "The copy's history is stale, because git fails there: {why}."
            )])
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        followed => followed,
    }
}

/// Gives each submodule its folder, even one with no files. Git takes a missing one for deleted.
async fn make_submodule_folders(git: &Git, host: &Snapshot) -> io::Result<()> {
    let repository = host.repository.clone();
    let hash_length = host.config.hash_length();
    let prefix = host.prefix.clone();
    let paths = task::blocking(move || {
        index_file::tracked(&repository, hash_length, |path, mode| {
            mode == index_file::GITLINK
                && path.is_within(&prefix)
                && repository.top.join(path.as_path()).is_dir()
        })
    });
    let folders: Vec<_> = paths
        .await?
        .iter()
        .map(|path| git.top.join(path.as_path()))
        .collect();
    if !folders.is_empty() {
        let make = move |uploader: &mut Uploader| {
            folders
                .iter()
                .try_for_each(|folder| uploader.put_folder(folder, 0o755))
        };
        git.files().await?.put_all(make).await?;
    }
    Ok(())
}

async fn staleness(git: &Git, host: &Refs) -> io::Result<Option<String>> {
    let own = git.refs().await?;
    let (Some(ours), Some(theirs)) = (refs::commit(&own), refs::commit(host)) else {
        return Ok(None);
    };
    Ok((!git.is_ancestor(theirs, ours).await).then(|| {
        format!(
            "The copy's history is stale: the agent's branch lacks your commit {theirs:.8}, though \
             your files have arrived. The agent can merge `{HOST_REF}`."
        )
    }))
}
