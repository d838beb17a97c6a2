//! The git repository in a copy: the history that goes in, and the work that is no changed file.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::PrivateCopy;
use super::beneath::{About, Beneath, Shape};
use super::history::{self, History};
use super::ledger::{Base, Ledger, Table, UNKNOWN, Version};
use super::path::CheckedPath;
use super::scan;
use super::source::Survey;
use crate::link::{Files, Link, Putter};

/// The host's history, which has moved since it was last delivered.
pub struct News {
    history: History,
    listed: Vec<(CheckedPath, About)>,
}

/// May block, and is called before every turn.
#[expect(clippy::unnecessary_wraps, reason = "its callers are ready for it to read files")]
pub fn news(_: &PrivateCopy, ledger: &Ledger, survey: &mut Survey) -> io::Result<Option<News>> {
    let moved = survey.history.take().filter(|(_, listed)| has_moved(&ledger.history, listed));
    Ok(moved.map(|(history, listed)| News { history, listed }))
}

/// Follows the files of a sync. Returns notices for the person, as Markdown.
pub async fn deliver(
    copy: &PrivateCopy,
    News { history, listed }: News,
    ledger: &mut Ledger,
    link: &Link,
) -> io::Result<Vec<String>> {
    let (mut files, git) = (link.files().await?, copy.top().join(".git"));
    let is_first = ledger.history.is_empty();
    let is_ours = !has_own_refs(&ledger.history, &mut files, copy.top()).await?;
    let (mut remove, mut put) = (Vec::new(), Vec::new());
    if is_ours {
        let is_gone = |path: &CheckedPath, _: &mut Base| {
            // Objects stay, since the agent's commits may rest on them.
            !history::is_object(path) && listed.binary_search_by(|it| it.0.cmp(path)).is_err()
        };
        remove.extend(ledger.history.extract_if(.., is_gone).map(|(path, _)| path));
    }
    for (path, about) in listed {
        let is_object = history::is_object(&path);
        let base = ledger.history.get(&path);
        let is_new = base.is_none_or(|base| !is_object && !base.is_on_host(&about));
        if is_new && (is_ours || is_object) {
            put.push((history.home_of(&path).clone(), path));
        }
    }
    let to = git.clone();
    let (sent, stamps) = files.put_all(move |putter| send(remove, put, &to, putter)).await?;
    for ((path, base), stamp) in sent.into_iter().zip(stamps) {
        ledger.history.extend(stamp.map(|in_copy| (path, Base { in_copy, ..base })));
    }
    if is_ours {
        files.make_folder(&git.join("objects")).await?;
        files.make_folder(&git.join("refs/heads")).await?;
    }
    if is_ours && is_first {
        files.write(&git.join("config"), 0o644, history.config.as_bytes()).await?;
    }
    files.settle().await.map(|()| Vec::new())
}

/// A phrase for each piece of work that is no changed file. The copy may be mounted read-only.
pub async fn work(copy: &PrivateCopy, ledger: &Ledger, link: &Link) -> io::Result<Vec<String>> {
    let has_commits = has_own_refs(&ledger.history, &mut link.files().await?, copy.top()).await?;
    Ok(has_commits.then(|| "commits of its own".to_owned()).into_iter().collect())
}

fn has_moved(known: &Table, listed: &[(CheckedPath, About)]) -> bool {
    let refs = || listed.iter().filter(|(path, _)| history::is_ref(path));
    refs().any(|(path, about)| known.get(path).is_none_or(|base| !base.is_on_host(about)))
        || refs().count() != known.keys().filter(|path| history::is_ref(path)).count()
}

/// Whether the agent has committed, branched or tagged. Its refs are then left as they are.
async fn has_own_refs(known: &Table, files: &mut Files, top: &Path) -> io::Result<bool> {
    let is_wanted = |path: &CheckedPath| history::is_ref(path) && path.bytes() != b"objects";
    let mut refs = scan::scan(files, &top.join(".git"), is_wanted).await?;
    refs.retain(|_, found| found.shape != Shape::Folder);
    let known = known.iter().filter(|(path, _)| history::is_ref(path));
    let now = refs.iter().map(|(path, found)| (path, found.stamp));
    Ok(!now.eq(known.map(|(path, base)| (path, base.in_copy))))
}

/// Each path in `put` comes with the host's folder that it is read from.
fn send(
    remove: Vec<CheckedPath>,
    put: Vec<(PathBuf, CheckedPath)>,
    to: &Path,
    putter: &mut Putter,
) -> io::Result<Vec<(CheckedPath, Base)>> {
    for path in remove {
        putter.discard(&to.join(path.as_path()))?;
    }
    let mut sent = Vec::new();
    for (from, path) in put {
        let Some((kind, about, content)) = Beneath::open(&from)?.read(path.as_path())? else {
            continue;
        };
        let mut content = content.chain(io::repeat(0)).take(about.size);
        let out = putter.put(&to.join(path.as_path()), kind.mode(), about.size)?;
        let version = Version::of(kind, &mut content, out)?;
        sent.push((path, Base { version, on_host: about.stamp, in_copy: UNKNOWN }));
    }
    Ok(sent)
}
