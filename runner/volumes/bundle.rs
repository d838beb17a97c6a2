//! Exports the agent's commits. Git runs in a machine, since the copy's configuration is the
//! agent's.

use std::io::{self, BufRead, Read};
use std::path::Path;

use super::Handle;
use super::connection::Reach;
use crate::base::failure::{Failure, Result};
use crate::workspace::git::refs::{self, BRANCHES, HEAD, Move, Refs, STASH};
use crate::workspace::git::transfer::MAX_PACK;
use crate::workspace::git::{Baseline, Git};

/// A bundle holds only what refs name, so each entry of the stash is given one.
const STASHES: &str = "refs/acp-runner/stash/";

impl Handle {
    /// Writes the agent's commits to a bundle, and returns the refspecs with which `git fetch`
    /// takes all of it.
    pub async fn bundle(&self, output: &Path) -> Result<Vec<String>> {
        self.require_copy("commits to bundle")?;
        let output = output.to_owned();
        let written = self.run_connected(
            "bundle",
            Reach::WritingWithGit,
            move |_, sides, connection| {
                let git = connection.git()?;
                let handle = connection.handle;
                let host = sides
                    .folder_info
                    .carried()
                    .and_then(|carried| carried.snapshot(&git.directory).ok());
                if let Some(host) = &host {
                    // Git must know the person's latest commits, to leave them out.
                    let shared = handle.shared_directory();
                    connection.waiter.wait(git.send_objects(
                        host,
                        shared.as_deref(),
                        &handle.home().cache,
                    ))?;
                }
                let host = host.map(|host| host.refs).unwrap_or_default();
                connection
                    .waiter
                    .wait(write_bundle(&git, &connection.baseline()?, &host, &output))
            },
        );
        let refspecs = written.await?;
        if refspecs.is_empty() {
            return Err(
                Failure::new("the copy holds no commit that the folder lacks")
                    .with_hint("`acp-runner diff` shows work that is not committed"),
            );
        }
        Ok(refspecs)
    }
}

async fn write_bundle(
    git: &Git,
    base: &Baseline,
    host: &Refs,
    output: &Path,
) -> io::Result<Vec<String>> {
    let own = git.refs().await?;
    let mut wanted = git.own_refs(&own, base, host).await;
    wanted.retain(|name| name != STASH && name != HEAD);
    wanted.extend(name_stashes(git, &own).await?);
    wanted.extend(refs::commit(&own).map(|_| HEAD.to_owned()));
    let known = host
        .values()
        .filter(|value| refs::is_id(value))
        .map(|id| format!("^{id}"));
    let revisions: String = wanted
        .into_iter()
        .chain(known)
        .map(|line| line + "\n")
        .collect();
    let count = ["rev-list", "--ignore-missing", "--max-count=1", "--stdin"];
    if git.run(&count, revisions.as_bytes()).await?.is_empty() {
        return Ok(Vec::new());
    }

    let output = std::path::absolute(output)?;
    let partial = tempfile::NamedTempFile::new_in(output.parent().unwrap_or(&output))?;
    let mut file = tokio::fs::File::from_std(partial.reopen()?);
    let create = [
        "bundle",
        "create",
        "--quiet",
        "-",
        "--ignore-missing",
        "--stdin",
    ];
    git.transfer(&create, revisions.as_bytes(), &mut file, MAX_PACK)
        .await?;
    file.sync_all().await?;
    let refspecs = refspecs(&partial.reopen()?, &own, host);
    partial.persist(output)?;
    Ok(refspecs)
}

async fn name_stashes(git: &Git, own: &Refs) -> io::Result<Vec<String>> {
    let listed = git
        .ask(&["log", "--walk-reflogs", "--format=%H", STASH, "--"])
        .await?
        .unwrap_or_default();
    let named = listed
        .lines()
        .filter(|id| refs::is_id(id))
        .enumerate()
        .map(|(number, id)| {
            let name = format!("{STASHES}{number}");
            Move {
                old: own.get(&name).cloned(),
                new: Some(id.to_owned()),
                name,
            }
        });
    let named: Vec<_> = named.collect();
    let names = named.iter().map(|change| change.name.clone()).collect();
    git.move_refs(named, "acp-runner: bundle")
        .await
        .pop()
        .map_or(Ok(names), |(_, error)| Err(error))
}

/// Returns the refspecs that fetch the refs in the bundle's header. One that the person has too
/// goes to `FETCH_HEAD`.
fn refspecs(bundle: &std::fs::File, own: &Refs, host: &Refs) -> Vec<String> {
    let lines = io::BufReader::new(bundle.take(refs::MAX_FILE))
        .lines()
        .map_while(io::Result::ok);
    let header = lines.take_while(|line| !line.is_empty());
    let name = |line: String| {
        let (id, name) = line.split_once(' ')?;
        refs::is_id(id).then(|| name.to_owned())
    };
    let mut names: Vec<_> = header
        .filter_map(name)
        .filter(|name| name == HEAD || name.starts_with("refs/"))
        .collect();
    names.sort();
    let refspec = |name: &String| {
        // A branch's name could otherwise be read as an option, or as a forced update.
        let short = name
            .strip_prefix(BRANCHES)
            .filter(|short| !short.starts_with(['-', '+']))
            .unwrap_or(name);
        match host.contains_key(name) || name == HEAD {
            true if refs::branch(own) == Some(name) => None,
            true => Some(short.to_owned()),
            false => Some(format!("{short}:{short}")),
        }
    };
    names.iter().filter_map(refspec).collect()
}
