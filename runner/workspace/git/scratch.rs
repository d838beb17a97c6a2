//! A repository in a machine that has nothing of the agent's, in which a branch is put together.
//!
//! It has the person's objects and settings, so its git stores a file as theirs would: with their
//! line endings, attributes and LFS.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;

use super::branch::{Commit, Commits};
use super::objects::Objects;
use super::transfer::{self, MAX_PACK};
use super::{Carried, Git, SETTINGS, Snapshot, index, refs};
use crate::base::blocking::Waiter;
use crate::base::disk;
use crate::link::Link;
use crate::workspace::fs::{FileKind, RelPath, Shape};
use crate::workspace::merge::Texts;
use crate::workspace::store::{BlobId, Blobs, Entry, Overlay, Tree};

const TOP: &str = "/tmp/branch";
/// Each commit takes a few runs of git.
const MAX_COMMITS: usize = 10_000;
const MAX_TEXT: u64 = 8 << 20;

/// The person's name and address are in the settings, if they have any.
const COMMIT: &str = r#"name=$1 message=$2; shift 2
git var GIT_COMMITTER_IDENT >/dev/null 2>&1 ||
  export GIT_AUTHOR_NAME="$name" GIT_AUTHOR_EMAIL="$name@acp-runner.invalid" \
    GIT_COMMITTER_NAME="$name" GIT_COMMITTER_EMAIL="$name@acp-runner.invalid"
git commit-tree --no-gpg-sign -m "$message" "$@""#;

pub struct Scratch {
    git: Git,
    waiter: Waiter,
    pub host: Snapshot,
    persons_objects: Objects,
    /// Who makes the commit of what the agent left uncommitted, if the person has no name.
    pub author: String,
    pub message: String,
}

/// A pack and its index, each with its path in a git directory.
pub type PackFiles = Vec<(PathBuf, File)>;

impl Scratch {
    /// Makes the repository, with the person's objects. It may borrow from the directory `shared`.
    pub fn create(
        link: &Link,
        waiter: &Waiter,
        carried: &Carried,
        shared: Option<&Path>,
        cache: &Path,
    ) -> io::Result<Self> {
        let top = Path::new(TOP);
        let git = Git::new(link, &top.join(".git"), top);
        let host = carried.snapshot(&git.directory)?;
        let is_sha256 = carried.hash_length == 32;
        waiter.wait(async {
            let mut files = link.files().await?;
            files.make_folder(top).await?;
            files.flush().await?;
            let format = if is_sha256 {
                "--object-format=sha256"
            } else {
                "--object-format=sha1"
            };
            git.text(&["init", "--quiet", format]).await?;
            git.text(&["config", "include.path", SETTINGS]).await?;
            git.text(&["config", "core.sparseCheckout", "false"])
                .await?;
            for (name, content) in host.files.iter().filter(|(_, content)| !content.is_empty()) {
                files
                    .write(&git.directory.join(name), 0o644, content)
                    .await?;
            }
            files.flush().await?;
            git.send_objects(&host, shared, cache).await
        })?;
        let hash = if is_sha256 {
            gix_hash::Kind::Sha256
        } else {
            gix_hash::Kind::Sha1
        };
        Ok(Self {
            git,
            waiter: waiter.clone(),
            persons_objects: Objects::open(&host.repository.common, hash)?,
            host,
            author: String::new(),
            message: String::new(),
        })
    }

    pub fn import(&self, pack: tokio::fs::File) -> io::Result<()> {
        self.waiter
            .wait(self.git.import(pack, self.host.config.is_partial()))
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        self.waiter.wait(self.git.run(arguments, input))
    }

    /// Runs a command that prints one object's id.
    fn run_for_id(&self, arguments: &[&str], input: &[u8]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, input)?)
            .trim()
            .to_owned())
    }

    /// Returns the input for listing what `tip` reaches, and neither the person nor `bases` do.
    fn new_since(&self, tip: &str, bases: &[String]) -> Vec<u8> {
        let known = self.host.refs.values().chain(bases).map(String::as_str);
        transfer::revisions([tip], known)
    }

    fn read_tree(&self, commit: Option<&str>) -> io::Result<()> {
        self.run(&["read-tree", commit.unwrap_or("--empty")], b"")
            .map(drop)
    }

    /// Returns the entries that `git add` would make of these files in a checkout of `commit`.
    pub fn add_files(&self, commit: Option<&str>, files: &Tree, blobs: &Blobs) -> io::Result<Tree> {
        if files.is_empty() {
            return Ok(Tree::new());
        }
        self.read_tree(commit)?;
        let mut machine = self.waiter.wait(self.git.files())?;
        machine.put_each(&self.waiter, |uploader| {
            files.iter().try_for_each(|(path, entry)| {
                let mut content = blobs.reader(&entry.blob)?;
                let to = self.git.top.join(path.as_path());
                let out = uploader.put(&to, entry.kind.git_mode(), content.size)?;
                io::copy(&mut content, out).map(drop)
            })
        })?;
        let list: Vec<_> = files
            .keys()
            .flat_map(|path| [path.bytes(), b"\0"])
            .collect();
        let list = list.concat();
        let add = ["update-index", "--add", "--replace", "-z", "--stdin"];
        self.waiter.wait(
            self.git
                .transfer(&add, &list[..], tokio::io::sink(), 1 << 20),
        )?;
        let tree = self.run_for_id(&["write-tree", "--missing-ok"], b"")?;
        let clear = "find . -mindepth 1 -maxdepth 1 ! -name .git -exec rm -rf {} +";
        self.waiter.wait(self.git.script(clear, &[]))?;

        let mut stored = self.tree(Some(&tree))?;
        stored.retain(|path, _| files.contains_key(path));
        match files.keys().find(|path| !stored.contains_key(*path)) {
            Some(path) => Err(io::Error::other(format!("git takes no file named {path}"))),
            None => Ok(stored),
        }
    }

    pub fn count_new_commits(&self, tip: &str) -> io::Result<usize> {
        let listed = self.run(
            &["rev-list", "--ignore-missing", "--stdin"],
            &self.new_since(tip, &[]),
        )?;
        Ok(memchr::memchr_iter(b'\n', &listed).count())
    }

    /// Lists the objects of `tip` that the person lacks, and fails if any is missing.
    pub fn new_objects(&self, tip: &str) -> io::Result<Vec<u8>> {
        let mut list = vec![
            "rev-list",
            "--objects",
            "--no-object-names",
            "--ignore-missing",
        ];
        list.extend(
            self.host
                .config
                .is_partial()
                .then_some("--missing=allow-promisor"),
        );
        list.push("--stdin");
        self.run(&list, &self.new_since(tip, &[]))
    }

    /// Lists the contents in LFS that these objects point at.
    pub fn lfs_contents(&self, objects: &[u8]) -> io::Result<BTreeSet<BlobId>> {
        self.waiter.wait(self.git.lfs_contents(objects))
    }

    /// Packs these objects, and fetches the pack into the folder `cache`.
    pub fn pack(&self, objects: &[u8], cache: &Path) -> io::Result<PackFiles> {
        let mut id = Vec::new();
        let make = ["pack-objects", "--quiet", "pack"];
        self.waiter
            .wait(self.git.transfer(&make, objects, &mut id, 1 << 20))?;
        let id = String::from_utf8_lossy(&id).trim().to_owned();

        let mut machine = self.waiter.wait(self.git.files())?;
        let mut parts = Vec::new();
        // Git goes by the index, so that comes last.
        for name in ["pack", "idx"].map(|ending| format!("pack-{id}.{ending}")) {
            let mut part = disk::scratch_file(cache)?;
            let path = [self.git.top.join(&name)];
            self.waiter
                .wait(machine.read_into(&path, MAX_PACK, &mut part))?;
            if !refs::is_id(&id) || part.stream_position()? == 0 {
                return Err(io::Error::other("git made no pack"));
            }
            part.rewind()?;
            parts.push((Path::new("objects/pack").join(name), part));
        }
        Ok(parts)
    }

    fn hex(&self, blob: &BlobId) -> String {
        hex::encode(&blob.0[..self.host.config.hash_length()])
    }
}

/// Returns git's id of a content in the place of ours, with zeros after a short one.
fn blob_id(hex: &[u8]) -> io::Result<BlobId> {
    let mut id = [0; 32];
    let place = id
        .get_mut(..hex.len() / 2)
        .ok_or(io::ErrorKind::InvalidData)?;
    hex::decode_to_slice(hex, place).map_err(io::Error::other)?;
    Ok(BlobId(id))
}

/// Makes an entry of git's mode and id. The mode of a deletion makes none.
fn entry_of(mode: &[u8], id: &[u8]) -> io::Result<Option<Entry>> {
    let mode = u32::from_str_radix(&String::from_utf8_lossy(mode), 8).map_err(io::Error::other)?;
    let kind = match Shape::of_mode(mode) {
        Shape::Leaf(kind) => kind,
        _ if mode == FileKind::Submodule.git_mode() => FileKind::Submodule,
        _ => return Ok(None),
    };
    Ok(Some(Entry {
        blob: blob_id(id)?,
        kind,
        mode: kind.usual_mode(),
    }))
}

impl Texts for Scratch {
    fn text(&self, id: &BlobId) -> io::Result<Option<Vec<u8>>> {
        let id = self.hex(id);
        let size = self.waiter.wait(self.git.ask(&["cat-file", "-s", &id]))?;
        if size
            .and_then(|size| size.parse::<u64>().ok())
            .is_none_or(|size| size > MAX_TEXT)
        {
            return Ok(None);
        }
        let text = self.run(&["cat-file", "blob", &id], b"")?;
        Ok(memchr::memchr(0, &text).is_none().then_some(text))
    }

    fn add(&self, text: &[u8]) -> io::Result<BlobId> {
        blob_id(
            self.run_for_id(&["hash-object", "-w", "--no-filters", "--stdin"], text)?
                .as_bytes(),
        )
    }
}

impl Commits for Scratch {
    fn tree(&self, commit: Option<&str>) -> io::Result<Tree> {
        let mut tree = Tree::new();
        let Some(commit) = commit else {
            return Ok(tree);
        };
        for line in index::names(&self.run(&["ls-tree", "-r", "-z", commit], b"")?) {
            let mut fields = line.splitn(4, |byte| b" \t".contains(byte));
            if let (Some(mode), Some(id), Some(path)) =
                (fields.next(), fields.nth(1), fields.next())
            {
                tree.extend(RelPath::parse(path).zip(entry_of(mode, id)?));
            }
        }
        Ok(tree)
    }

    fn is_ancestor(&self, older: &str, newer: &str) -> io::Result<bool> {
        let question = ["merge-base", "--is-ancestor", older, newer];
        Ok(self.waiter.wait(self.git.ask(&question))?.is_some())
    }

    fn is_persons_commit(&self, commit: &str) -> io::Result<bool> {
        let kind = self
            .waiter
            .wait(self.git.ask(&["cat-file", "-t", commit]))?;
        Ok(kind.is_some_and(|kind| kind == "commit") && self.count_new_commits(commit)? == 0)
    }

    fn is_persons_content(&self, blob: &BlobId) -> bool {
        let id = ObjectId::from_bytes_or_panic(&blob.0[..self.host.config.hash_length()]);
        self.persons_objects.find(&id).is_some()
    }

    fn own_commits(&self, tip: &str, bases: &[String]) -> io::Result<Vec<Commit>> {
        let list = [
            "rev-list",
            "--topo-order",
            "--reverse",
            "--parents",
            "--ignore-missing",
            "--stdin",
        ];
        let listed = self.run(&list, &self.new_since(tip, bases))?;
        let commit = |line: &str| {
            let mut ids = line.split(' ').map(str::to_owned);
            Commit {
                id: ids.next().unwrap_or_default(),
                parents: ids.collect(),
            }
        };
        let commits: Vec<_> = String::from_utf8_lossy(&listed)
            .lines()
            .map(commit)
            .collect();
        if commits.len() > MAX_COMMITS {
            return Err(io::Error::other(format!(
                "it would have over {MAX_COMMITS} new commits"
            )));
        }
        Ok(commits)
    }

    fn edits(&self, commit: &Commit) -> io::Result<Overlay> {
        let mut list = vec![
            "diff-tree",
            "-r",
            "-z",
            "--no-renames",
            "--no-commit-id",
            "--root",
        ];
        list.extend(commit.parents.first().map(String::as_str));
        list.push(&commit.id);
        let mut edits = Overlay::new();
        for (mode, id, name) in index::raw_changes(&self.run(&list, b"")?) {
            let path = RelPath::parse(name).ok_or_else(|| {
                io::Error::other(format!("a commit has a file named {}", name.escape_ascii()))
            })?;
            edits.insert(path, entry_of(mode, id)?);
        }
        Ok(edits)
    }

    fn commit(
        &self,
        parents: &[String],
        edits: &Overlay,
        like: Option<&str>,
    ) -> io::Result<String> {
        self.read_tree(parents.first().map(String::as_str))?;
        let mut lines = Vec::new();
        for (path, version) in edits {
            let mode = version.map_or(0, |entry| entry.kind.git_mode());
            let id = self.hex(&version.unwrap_or(Entry::UNKNOWN).blob);
            lines.extend([format!("{mode:o} {id}\t").as_bytes(), path.bytes(), b"\0"].concat());
        }
        self.waiter
            .wait(self.git.update_index("--index-info", &lines))?;
        let tree = self.run_for_id(&["write-tree", "--missing-ok"], b"")?;

        let Some(like) = like else {
            let mut arguments = vec![&*self.author, &self.message, &tree];
            arguments.extend(parents.iter().flat_map(|parent| ["-p", parent]));
            let printed = self.waiter.wait(self.git.script(COMMIT, &arguments))?;
            return Ok(String::from_utf8_lossy(&printed).trim().to_owned());
        };
        let original = self.run(&["cat-file", "commit", like], b"")?;
        let text = with_tree_and_parents(&original, &tree, parents);
        self.run_for_id(&["hash-object", "-w", "-t", "commit", "--stdin"], &text)
    }
}

/// Returns a commit's text with another tree and other parents, and so with no signature.
fn with_tree_and_parents(commit: &[u8], tree: &str, parents: &[String]) -> Vec<u8> {
    const KEPT: [&[u8]; 3] = [b"author ", b"committer ", b"encoding "];
    let end = memchr::memmem::find(commit, b"\n\n").map_or(commit.len(), |end| end + 1);
    let (headers, message) = commit.split_at(end);
    let mut text = format!("tree {tree}\n").into_bytes();
    for parent in parents {
        text.extend(format!("parent {parent}\n").bytes());
    }
    for line in headers.split_inclusive(|byte| *byte == b'\n') {
        if KEPT.iter().any(|start| line.starts_with(start)) {
            text.extend(line);
        }
    }
    text.extend(message);
    text
}
