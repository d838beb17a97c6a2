//! The git repository in a copy: the history that goes in, and the work that is no changed file.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::PrivateCopy;
use super::history::HOST_REF;
use super::ledger::Ledger;
use super::path::MAX_DEPTH;
use super::source::{MAX_FILES, Survey};
use crate::base::task;
use crate::base::text::quoted;
use crate::link::{Files, Link, Listed, Putter};
use crate::sandbox::workspace::git::refs::{self, HEAD, Refs, STASH};
use crate::sandbox::workspace::git::{self, Baseline, Git, Snapshot, index_file};

/// The runner's own refs in a copy.
pub const OURS: &str = "refs/acp-runner/";

/// The host's history, which has moved since it was last delivered.
pub struct HostChanges {
    host: Snapshot,
    base: Baseline,
}

impl PrivateCopy {
    pub(super) fn baseline(&self) -> io::Result<Baseline> {
        Baseline::read(
            &self
                .store
                .ledger(&self.volume.name)
                .with_extension("git.json"),
        )
    }

    pub(super) fn git(&self, link: &Link) -> Git {
        Git::new(link, &self.top().join(".git"), self.top())
    }

    /// Sentences on where git in the copy differs from the person's, and whether it needs git-lfs.
    pub fn git_limits(&self) -> (Vec<String>, bool) {
        let history = self
            .source
            .outline()
            .ok()
            .and_then(super::source::Outline::copied_history);
        history
            .map(|it| (it.limits().unwrap_or_default(), it.repository.has_lfs()))
            .unwrap_or_default()
    }

    pub(super) async fn host_history(&self) -> io::Result<Option<Snapshot>> {
        let source = self.source.clone();
        task::blocking(move || {
            let outline = source
                .outline()
                .map_err(|failure| io::Error::other(failure.to_string()))?;
            Ok(outline
                .copied_history()
                .and_then(|history| history.snapshot().ok()))
        })
        .await
    }
}

/// May block, and is called before every turn.
pub fn host_changes(
    copy: &PrivateCopy,
    _: &Ledger,
    survey: &mut Survey,
) -> io::Result<Option<HostChanges>> {
    let Some(host) = survey.history.take() else {
        return Ok(None);
    };
    let base = copy.baseline()?;
    Ok((host.has_news(&base) || base.is_stale).then_some(HostChanges { host, base }))
}

/// Follows the files of a sync, or of the first copy. Returns notices for the person, as Markdown.
pub async fn deliver(
    copy: &PrivateCopy,
    HostChanges { host, mut base }: HostChanges,
    ledger: &mut Ledger,
    link: &Link,
    is_first: bool,
) -> io::Result<Vec<String>> {
    let git = copy.git(link);
    let followed = async {
        if is_first {
            copy.fill_shared_history(link, &host).await?;
        }
        copy.send_objects(&git, &host).await?;
        if is_as_delivered(ledger, &git).await?
            && let Ok(refs) = git.refs().await
        {
            base.refs = refs;
        }
        let has_moved = base
            .refs
            .get(HOST_REF)
            .is_some_and(|it| Some(it) != host.refs.get(HOST_REF));
        // It is noted ahead, so that a sync that is cut short still ends in the notice.
        base.is_stale |= has_moved || !ledger.history.is_empty();
        if host.has_new_index(&base) {
            make_submodule_folders(&git, &host).await?;
        }
        let mut notices = git::follow(&git, &host, &mut base).await?;
        if base.is_stale {
            let stale = staleness(&git, &host.refs).await?;
            base.is_stale = stale.is_some();
            base.save().await?;
            notices.extend(stale);
        }
        Ok(notices)
    };
    match followed.await {
        // The agent can break its own git, and must still be able to take a turn and mend it.
        Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::InvalidData => {
            Ok(vec![format!(
                "The copy's history is stale, because git fails there: {}.",
                quoted(error)
            )])
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        followed => followed.inspect(|_| ledger.history.clear()),
    }
}

/// Gives each submodule its folder, even one with no files. Git takes a missing one for deleted.
async fn make_submodule_folders(git: &Git, host: &Snapshot) -> io::Result<()> {
    let repository = host.repository.clone();
    let hash_length = host.config.hash_length();
    let folders = task::blocking(move || {
        index_file::tracked(&repository, hash_length, |path, mode| {
            mode == index_file::GITLINK && repository.top.join(path.as_path()).is_dir()
        })
    });
    let folders: Vec<_> = folders
        .await?
        .iter()
        .map(|path| git.top.join(path.as_path()))
        .collect();
    if !folders.is_empty() {
        let make = move |putter: &mut Putter| {
            folders
                .iter()
                .try_for_each(|folder| putter.put_folder(folder, 0o755))
        };
        git.link.files().await?.put_all(make).await?;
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
            "The copy's history is stale: the agent's branch lacks your commit {}, though your files keep arriving. The agent can merge `{HOST_REF}`.",
            &theirs[..8]
        )
    }))
}

/// All below `top` in the machine that is no folder, or is a folder that `enters` refuses.
pub(super) async fn walk(
    files: &mut Files,
    top: &Path,
    enters: impl Fn(&Path) -> bool,
) -> io::Result<Vec<(PathBuf, Listed)>> {
    let (mut found, mut folders, mut count) = (Vec::new(), vec![PathBuf::new()], 0);
    while !folders.is_empty() {
        let batch = folders.split_off(folders.len().saturating_sub(512));
        let absolute: Vec<_> = batch.iter().map(|folder| top.join(folder)).collect();
        for (folder, entries) in batch.iter().zip(files.list(&absolute).await?) {
            let entries = entries.unwrap_or_default();
            count += entries.len();
            for entry in entries {
                let path = folder.join(String::from_utf8_lossy(&entry.name).as_ref());
                if entry.mode & 0o170_000 == 0o040_000
                    && path.iter().count() < MAX_DEPTH
                    && enters(&path)
                {
                    folders.push(path);
                } else {
                    found.push((path, entry));
                }
            }
        }
        if count > 4 * MAX_FILES {
            return Err(io::Error::other(format!(
                "it holds more than {} files",
                4 * MAX_FILES
            )));
        }
    }
    Ok(found)
}

/// Whether no ref file has changed, in a copy whose ledger lists them as version 1 does.
async fn is_as_delivered(ledger: &Ledger, git: &Git) -> io::Result<bool> {
    if ledger.history.is_empty() {
        return Ok(false);
    }
    let is_ref = |path: &Path| {
        [HEAD, "packed-refs", "refs", "reftable"]
            .iter()
            .any(|it| path.starts_with(it))
    };
    let now = walk(&mut git.link.files().await?, &git.directory, is_ref).await?;
    let now: HashSet<_> = now
        .iter()
        .filter(|(path, _)| is_ref(path))
        .map(|(path, it)| (&**path, it.stamp))
        .collect();
    let then = ledger
        .history
        .iter()
        .map(|(path, base)| (path.as_path(), base.in_copy));
    Ok(now == then.filter(|(path, _)| is_ref(path)).collect())
}

/// The refs, and a detached `HEAD`, that hold something that the person's repository lacks.
pub(super) async fn own_refs(git: &Git, base: &Baseline, host: &Refs) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for (name, ours) in git.refs().await? {
        let theirs = if name == HEAD {
            refs::commit(host)
        } else {
            host.get(&name)
        };
        let is_new =
            refs::is_id(&ours) && !name.starts_with(OURS) && base.is_moved(&name, Some(&ours));
        match theirs {
            Some(theirs) if !is_new || *theirs == ours || git.is_ancestor(&ours, theirs).await => {}
            _ => names.extend(is_new.then_some(name)),
        }
    }
    Ok(names)
}

/// A phrase for each piece of work that is no changed file. The copy may be mounted read-only.
pub async fn work(copy: &PrivateCopy, ledger: &Ledger, link: &Link) -> io::Result<Vec<String>> {
    let (git, mut work) = (copy.git(link), Vec::new());
    let is_git = |path: &Path| path.ends_with(".git");
    let found = match walk(&mut link.files().await?, copy.top(), |path| !is_git(path)).await {
        Ok(found) => found,
        Err(error) => return Ok(vec![format!("folders that cannot be checked ({error})")]),
    };
    let mut tops: Vec<_> = found
        .iter()
        .filter(|(path, _)| is_git(path))
        .filter_map(|(path, _)| path.parent())
        .collect();
    tops.sort();
    if tops.first() == Some(&Path::new("")) && !is_as_delivered(ledger, &git).await? {
        let host = copy
            .host_history()
            .await?
            .map(|host| host.refs)
            .unwrap_or_default();
        match own_refs(&git, &copy.baseline()?, &host).await {
            Ok(names) => work.extend(names.iter().map(|name| {
                match (name.as_str(), refs::kind_and_name(name)) {
                    (HEAD, _) => "commits on no branch".to_owned(),
                    (STASH, _) => "a stash".to_owned(),
                    (_, ("branch", name)) => format!("commits of its own on branch {name}"),
                    (_, (kind, name)) => format!("{kind} {name}"),
                }
            })),
            Err(error) => work.push(format!("a git history that cannot be checked ({error})")),
        }
    }
    let nested = tops.iter().filter(|top| **top != "");
    work.extend(nested.map(|top| format!("a nested repository in {}", top.display())));
    Ok((!work.is_empty())
        .then(|| crate::base::text::some_of(work))
        .into_iter()
        .collect())
}
