//! Makes a machine's git directory follow the person's repository, and keeps what the agent did.
//!
//! The machine must have the person's objects already. Each step can be cut short at any point:
//! what is about to be written is noted first, so it is never taken for the agent's work.

use std::collections::BTreeSet;
use std::io;

use super::baseline::Baseline;
use super::command::Git;
use super::index::{self, Entries};
use super::refs::{self, HEAD, Move, Refs, SYMBOLIC};
use super::snapshot::{SETTINGS, Snapshot};
use super::{index_file, settings, subfolder};
use crate::base::{digest, task};
use crate::link::Files;
use crate::workspace::fs::RelPath;

/// These files in the git directory hold the person's index as it last went in, and the next one.
pub const BASE_INDEX: &str = "acp-runner/index";
const NEXT_INDEX: &str = "acp-runner/index.next";
const REFLOG: &str = "acp-runner: follow your repository";

/// Returns sentences for the person.
pub async fn follow(git: &Git, host: &Snapshot, base: &mut Baseline) -> io::Result<Vec<String>> {
    let mut files = git.files().await?;
    let is_new = files
        .read(&git.directory.join(HEAD), 1 << 20)
        .await?
        .is_none();
    let is_foreign = !is_new && base.files.is_empty();
    if is_new {
        base.clear();
        base.refs.clone_from(&host.refs);
        base.save().await?;
    }
    for (name, content) in host.changed_files(base) {
        let path = git.directory.join(name);
        if content.is_empty() {
            files.remove(&path).await?;
        } else {
            files.write(&path, 0o644, content).await?;
        }
    }
    if is_new {
        create(git, host, &mut files).await?;
    }
    files.flush().await?;

    let mut notices = Vec::new();
    let followed = async {
        if is_foreign {
            adopt(git, host, base).await?;
        }
        if !is_new && (host.refs != base.refs || !base.pending.is_empty()) {
            notices = follow_refs(git, host, base).await?;
        }
        if host.masks != base.masks {
            git.mark("--no-skip-worktree", &base.masks).await?;
        }
        let has_new_index = !is_new && host.has_new_index(base);
        if has_new_index {
            follow_index(git, host, base, &mut files).await?;
        }
        if has_new_index || host.masks != base.masks {
            git.mark("--skip-worktree", &host.masks).await?;
        }
        if !host.prefix.is_top() {
            git.leave_outside_alone(&host.prefix, host.config.hash_length())
                .await?;
        }
        io::Result::Ok(())
    };
    match followed.await {
        // Where there is no git, nothing needs a history. It is caught up on if one comes.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        followed => followed?,
    }
    let digests = host
        .files
        .iter()
        .map(|(name, content)| ((*name).to_owned(), digest::short([content])));
    base.files = digests.collect();
    base.index = host.index;
    base.masks.clone_from(&host.masks);
    base.save().await.map(|()| notices)
}

/// Needs no git, and keeps refs in files whatever the person's format, so any git can read it.
async fn create(git: &Git, host: &Snapshot, files: &mut Files) -> io::Result<()> {
    let at = |name: &str| git.directory.join(name);
    for folder in ["objects/info", "refs/heads", "refs/tags", "hooks", "info"] {
        files.make_folder(&at(folder)).await?;
    }
    let mut config = settings::format(&host.config);
    config.set("include", None, "path", SETTINGS);
    // A subfolder's git directory is in that folder, since only that is on a volume.
    let beside = git
        .directory
        .parent()
        .filter(|_| git.directory.ends_with(".git"));
    if let Some(prefix) = beside.and_then(|folder| RelPath::below(&git.top, folder)) {
        let top = subfolder::way_to_top(&prefix);
        config.set("core", None, "worktree", &top);
    }
    files
        .write(&at("config"), 0o644, config.0.as_bytes())
        .await?;
    files.remove(&at(NEXT_INDEX)).await?;
    send_index(git, host, files, &[BASE_INDEX, "index"]).await?;

    let mut packed = String::new();
    for (name, value) in host.refs.iter().filter(|(name, _)| *name != HEAD) {
        if value.starts_with(SYMBOLIC) {
            files
                .write(&at(name), 0o644, format!("{value}\n").as_bytes())
                .await?;
        } else {
            packed.extend([value, " ", name, "\n"]);
        }
    }
    files
        .write(&at("packed-refs"), 0o644, packed.as_bytes())
        .await?;
    let head = host
        .refs
        .get(HEAD)
        .ok_or_else(|| io::Error::other("its `HEAD` is damaged"))?;
    // It comes last, since a directory that has it counts as whole.
    files
        .write(&at(HEAD), 0o644, format!("{head}\n").as_bytes())
        .await
}

async fn send_index(git: &Git, host: &Snapshot, files: &mut Files, to: &[&str]) -> io::Result<()> {
    let repository = host.repository.clone();
    let prefix = host.prefix.clone();
    let hash_length = host.config.hash_length();
    let read = task::blocking(move || {
        if prefix.is_top() {
            return index_file::parts(&repository);
        }
        // Git cannot even read a sparse index that expects a file whose content it lacks.
        let is_in_folder = |path: &[u8]| subfolder::is_in_folder(path, &prefix);
        let index = index_file::with_checkout_of(&repository, hash_length, is_in_folder)?;
        Ok(vec![("index".to_owned(), index)])
    });
    let mut parts = read.await?;
    // The index goes after the shared part that it rests on.
    parts.sort_by_key(|(name, _)| name == "index");
    for (name, content) in &parts {
        for name in if name == "index" {
            to.to_vec()
        } else {
            vec![name.as_str()]
        } {
            files
                .write(&git.directory.join(name), 0o644, content)
                .await?;
        }
    }
    Ok(())
}

/// Takes on a git directory that has no baseline: the agent's own, or one of an older runner.
async fn adopt(git: &Git, host: &Snapshot, base: &mut Baseline) -> io::Result<()> {
    git.text(&[
        "config",
        "--replace-all",
        "include.path",
        SETTINGS,
        SETTINGS,
    ])
    .await?;
    let start = r#"test -e "$GIT_INDEX_FILE" || git read-tree HEAD || true"#;
    git.with_index(BASE_INDEX).script(start, &[]).await?;
    let own = git.refs().await?;
    // A branch that the person has too, or a commit of theirs, is most likely where they left it.
    let is_theirs = match (
        refs::branch(&own),
        refs::commit(&own),
        refs::commit(&host.refs),
    ) {
        (Some(branch), ..) => host.refs.contains_key(branch),
        (None, Some(ours), Some(theirs)) => git.is_ancestor(ours, theirs).await,
        _ => false,
    };
    if is_theirs && !base.refs.contains_key(HEAD) {
        base.mark_synced(HEAD, own.get(HEAD));
    }
    Ok(())
}

async fn follow_refs(git: &Git, host: &Snapshot, base: &mut Baseline) -> io::Result<Vec<String>> {
    let own = git.refs().await?;
    let names = host
        .refs
        .keys()
        .chain(base.refs.keys())
        .chain(base.pending.keys());
    let mut moves = Vec::new();
    let mut notices = Vec::new();
    for name in names.cloned().collect::<BTreeSet<_>>() {
        let ours = own.get(&name);
        let theirs = host.refs.get(&name);
        let follows = match (ours, theirs) {
            _ if ours == theirs => {
                base.mark_synced(&name, theirs);
                false
            }
            _ if !base.is_moved(&name, ours) => true,
            _ if theirs == base.refs.get(&name) => {
                base.mark_synced(&name, theirs);
                false
            }
            (None, _) => true,
            (Some(ours), Some(theirs)) if git.is_ancestor(ours, theirs).await => true,
            (Some(ours), Some(theirs)) if is_taken(git, &name, &own, &host.refs).await? => {
                let aside = refs::aside(&name, ours);
                let kept = Move {
                    name: aside.clone(),
                    old: own.get(&aside).cloned(),
                    new: Some(ours.clone()),
                };
                let is_kept = git.move_refs(vec![kept], REFLOG).await.is_empty();
                notices.extend(is_kept.then(|| {
                    format!(
                        "Your commit {} holds the agent's work, so its {} follows yours again. \
                         Its own commits are on its {}.",
                        &theirs[..8],
                        refs::describe(&name),
                        refs::describe(&aside)
                    )
                }));
                is_kept
            }
            _ => false,
        };
        if follows {
            let pending = base.pending.entry(name.clone()).or_default();
            pending.extend((!pending.contains(&theirs.cloned())).then(|| theirs.cloned()));
            moves.push(Move {
                name,
                old: ours.cloned(),
                new: theirs.cloned(),
            });
        }
    }
    if !moves.is_empty() {
        base.save().await?;
    }
    let refused = git.move_refs(moves.clone(), REFLOG).await;
    for Move { name, new, .. } in &moves {
        match refused.iter().find(|(change, _)| change.name == *name) {
            None => base.mark_synced(name, new.as_ref()),
            Some((_, why)) if name == HEAD || Some(name.as_str()) == refs::branch(&host.refs) => {
                notices.push(format!(
                    "The agent's git cannot follow yours: {}.",
                    crate::base::text::quoted(why)
                ));
            }
            Some((_, why)) => tracing::debug!("{name} stays as it is in the machine: {why}"),
        }
    }
    Ok(notices)
}

/// Says whether the person has committed all that the agent's commits on the branch `name` changed.
async fn is_taken(git: &Git, name: &str, own: &Refs, host: &Refs) -> io::Result<bool> {
    let is_shared = [own, host]
        .iter()
        .all(|refs| refs::branch(refs) == Some(name));
    let (true, Some(ours), Some(theirs)) = (is_shared, refs::commit(own), refs::commit(host))
    else {
        return Ok(false);
    };
    let differing = async |against: &str| {
        git.run(
            &[
                "diff",
                "-z",
                "--name-only",
                "--no-renames",
                "--no-ext-diff",
                against,
                "--",
            ],
            b"",
        )
        .await
    };
    let (committed, unlike_theirs) = match (
        differing(&format!("{theirs}...{ours}")).await,
        differing(theirs).await,
    ) {
        (Ok(committed), Ok(unlike_theirs)) => (committed, unlike_theirs),
        (Err(error), _) | (_, Err(error)) if error.kind() != io::ErrorKind::InvalidData => {
            return Err(error);
        }
        _ => return Ok(false),
    };
    let committed: BTreeSet<_> = index::names(&committed).collect();
    Ok(!index::names(&unlike_theirs).any(|path| committed.contains(path)))
}

/// Makes the person's changes to their index in the machine's, which keeps the agent's staging.
async fn follow_index(
    git: &Git,
    host: &Snapshot,
    base: &mut Baseline,
    files: &mut Files,
) -> io::Result<()> {
    // With no stamp, a sync that is cut short is taken up again even if the index stays as it is.
    base.index = 0;
    base.save().await?;
    take_next_index(git, host).await?;
    send_index(git, host, files, &[NEXT_INDEX]).await?;
    files.flush().await?;
    take_next_index(git, host).await
}

async fn take_next_index(git: &Git, host: &Snapshot) -> io::Result<()> {
    let next = git.with_index(NEXT_INDEX);
    if next
        .script(r#"! test -e "$GIT_INDEX_FILE" || echo there"#, &[])
        .await?
        .is_empty()
    {
        return Ok(());
    }
    let changes = next.changes_since(&git.with_index(BASE_INDEX)).await?;
    let entries: Entries = changes
        .into_iter()
        .filter(|(path, _)| subfolder::is_in_folder(path, &host.prefix))
        .map(|(path, [_, new])| (path, new))
        .collect();
    git.set_entries(&entries, host.config.hash_length()).await?;
    next.script(r#"mv -f "$GIT_INDEX_FILE" "$GIT_DIR/$1""#, &[BASE_INDEX])
        .await
        .map(drop)
}
