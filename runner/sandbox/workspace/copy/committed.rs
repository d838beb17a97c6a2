//! What the commits in a copy hold at the changed paths. Git is asked in the machine.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::beneath::Shape;
use super::changes::Changes;
use super::ledger::Kind;
use super::path::CheckedPath;
use super::source::MAX_BYTES;
use super::spool::{Content, Spool};
use crate::link::{Link, Spawn, Status};

/// The person's own HEAD as of the last sync, the copy's, and its newest stash.
const NAMES: &str = "refs/acp-runner/host\nHEAD\nrefs/stash\n";
/// For more paths than this, a commit is listed whole.
const MAX_NAMED: usize = 200;
const MAX_LISTING: u64 = 256 << 20;

/// The changed paths that one commit has, each with its kind and its object's id.
pub type Tree = BTreeMap<CheckedPath, (Kind, String)>;

#[derive(Default)]
pub struct Committed {
    /// The person's last commit. Empty if they have none.
    pub host: Tree,
    /// The last commit that the two have in common, if the copy lacks some of the person's.
    pub shared: Option<Tree>,
    pub head: Tree,
    pub stash: Tree,
    /// Where each object is in the spool, and its size.
    objects: HashMap<String, (u64, u64)>,
}

struct Git<'a> {
    link: &'a Link,
    top: &'a Path,
}

impl Committed {
    /// `None` if the machine has no git, or the copy no repository.
    pub async fn fetch(link: &Link, changes: &mut Changes) -> io::Result<Option<Self>> {
        let git = Git {
            link,
            top: &changes.top,
        };
        let Some(named) = git.text(&["cat-file", "--batch-check"], NAMES).await? else {
            return Ok(None);
        };
        let named = String::from_utf8_lossy(&named).into_owned();
        let mut ids = named.lines().map(object_id);
        let [mut host, head, stash] = [(); 3].map(|()| ids.next().flatten());
        if host.is_none() {
            host = git.first_head().await?.unwrap_or_else(|| head.clone());
        }
        let mut shared = None;
        if let (Some(host), Some(head)) = (&host, &head)
            && host != head
            && let Some(found) = git.text(&["merge-base", host, head], "").await?
        {
            shared = object_id(&String::from_utf8_lossy(&found)).filter(|shared| shared != host);
        }

        let paths: BTreeSet<_> = changes.list.iter().map(|change| &change.path).collect();
        let mut committed = Self {
            host: git.tree(host.as_deref(), &paths).await?,
            ..Self::default()
        };
        committed.stash = git.tree(stash.as_deref(), &paths).await?;
        committed.head = if head == host {
            committed.host.clone()
        } else {
            git.tree(head.as_deref(), &paths).await?
        };
        if shared.is_some() {
            committed.shared = Some(git.tree(shared.as_deref(), &paths).await?);
        }

        let trees = [&committed.host, &committed.head, &committed.stash].into_iter();
        let ids = trees
            .chain(&committed.shared)
            .flat_map(Tree::values)
            .map(|(_, id)| id.as_str());
        let ids: String = ids
            .collect::<BTreeSet<_>>()
            .into_iter()
            .flat_map(|id| [id, "\n"])
            .collect();
        let start = changes.spool.end()?;
        if !ids.is_empty() {
            git.run(
                &["cat-file", "--batch"],
                &ids,
                MAX_BYTES,
                &mut changes.spool.file,
            )
            .await?;
        }
        committed.objects = find_objects(&changes.spool, start)?;
        Ok(Some(committed))
    }

    /// The file that `tree` has at `path`. An object that git could not give counts as no file.
    pub fn file(
        &self,
        tree: &Tree,
        path: &CheckedPath,
        spool: &Spool,
    ) -> io::Result<Option<Content>> {
        let found = tree
            .get(path)
            .and_then(|(kind, id)| Some((*kind, self.objects.get(id)?)));
        found
            .map(|(kind, &(offset, size))| spool.content_at(offset, size, kind))
            .transpose()
    }
}

fn object_id(line: &str) -> Option<String> {
    let word = line.split_whitespace().next()?;
    let is_id = matches!(word.len(), 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && word.bytes().any(|byte| byte != b'0')).then(|| word.to_owned())
}

/// Each object is a line with its id, type and size, and then its content and a line feed.
fn find_objects(spool: &Spool, mut offset: u64) -> io::Result<HashMap<String, (u64, u64)>> {
    let mut objects = HashMap::new();
    loop {
        let mut line = Vec::new();
        offset += BufReader::new(spool.from(offset).take(128)).read_until(b'\n', &mut line)? as u64;
        match String::from_utf8_lossy(&line)
            .split_whitespace()
            .collect::<Vec<_>>()[..]
        {
            [_, "missing"] => {}
            [id, _, size] if let Ok(size @ ..MAX_BYTES) = size.parse::<u64>() => {
                objects.insert(id.to_owned(), (offset, size));
                offset += size + 1;
            }
            _ => return Ok(objects),
        }
    }
}

impl Git<'_> {
    /// Where HEAD was before the agent first moved it, if it has. That may be no commit.
    async fn first_head(&self) -> io::Result<Option<Option<String>>> {
        let (mut files, log) = (self.link.files().await?, self.top.join(".git/logs/HEAD"));
        let log = super::scan::read_if_allowed(&mut files, &log, MAX_LISTING).await?;
        Ok(String::from_utf8_lossy(&log).lines().next().map(object_id))
    }

    async fn tree(&self, commit: Option<&str>, paths: &BTreeSet<&CheckedPath>) -> io::Result<Tree> {
        let Some(commit) = commit else {
            return Ok(Tree::new());
        };
        let named: Option<Vec<_>> = paths
            .iter()
            .map(|it| str::from_utf8(it.bytes()).ok())
            .collect();
        let named = named
            .filter(|named| named.len() <= MAX_NAMED)
            .unwrap_or_default();
        let listed = self
            .text(
                &[&["ls-tree", "-rz", commit, "--"], &named[..]].concat(),
                "",
            )
            .await?;
        let entry = |entry: &[u8]| {
            let (about, path) = entry.split_at(memchr::memchr(b'\t', entry)?);
            let path = CheckedPath::parse(&path[1..]).filter(|path| paths.contains(path))?;
            let (mode, id) = str::from_utf8(about).ok()?.split_once(" blob ")?;
            let Shape::Leaf(kind) = Shape::of_mode(u32::from_str_radix(mode, 8).ok()?) else {
                return None;
            };
            Some((path, (kind, object_id(id)?)))
        };
        Ok(listed
            .unwrap_or_default()
            .split(|&byte| byte == 0)
            .filter_map(entry)
            .collect())
    }

    /// What git prints. `None` if it fails.
    async fn text(&self, args: &[&str], input: &str) -> io::Result<Option<Vec<u8>>> {
        let mut out = Vec::new();
        Ok(self
            .run(args, input, MAX_LISTING, &mut out)
            .await?
            .then_some(out))
    }

    /// Says whether git was there, and succeeded within `limit` bytes.
    async fn run(
        &self,
        args: &[&str],
        input: &str,
        limit: u64,
        out: &mut (dyn Write + Send),
    ) -> io::Result<bool> {
        let argv = ["git", "--literal-pathspecs", "--no-replace-objects"]
            .iter()
            .chain(args);
        let spawn = Spawn {
            argv: argv.map(|word| (*word).to_owned()).collect(),
            env: vec!["GIT_DIR=.git".into(), "GIT_NO_LAZY_FETCH=1".into()],
            cwd: self.top.to_string_lossy().into_owned(),
            ..Spawn::default()
        };
        let Ok(git) = self.link.spawn(&spawn).await else {
            return Ok(false);
        };
        let (mut stdin, mut stdout) = (git.stdio.clone(), git.stdio.clone().take(limit));
        let write = async {
            // If git has gone already, its status says so.
            let _ = stdin.write_all(input.as_bytes()).await;
            stdin.shutdown().await
        };
        let read = async {
            let mut buffer = vec![0; 64 << 10];
            while let count @ 1.. = stdout.read(&mut buffer).await? {
                out.write_all(&buffer[..count])?;
            }
            Ok(stdout.limit() > 0 && git.exit.wait().await? == Status::Code(0))
        };
        let both = async { tokio::try_join!(write, read) };
        git.stdio
            .unless_silent(both)
            .await
            .map(|((), is_done)| is_done)
    }
}
