//! Finds what one of the person's commits holds at some paths, with no git.

use std::collections::{BTreeSet, HashMap};
use std::io;

use gix_hash::ObjectId;
use gix_object::tree::EntryKind;
use gix_object::{CommitRefIter, TreeRefIter};

use super::objects::{Objects, damaged, unless_damaged};
use super::{Carried, lfs};
use crate::workspace::fs::{FileKind, RelPath};
use crate::workspace::store::{Blobs, Entry, Overlay, copy_hashed};

/// A larger content is only hashed, since nothing compares its lines.
const MAX_KEPT: u64 = 8 << 20;

type Listing = HashMap<Vec<u8>, (EntryKind, ObjectId)>;

/// What one of the person's commits holds at some paths. A path that is missing cannot be told.
#[derive(Default)]
pub struct Committed {
    pub files: Overlay,
    /// The paths among them that are in LFS.
    pub in_lfs: BTreeSet<RelPath>,
}

struct Reader {
    objects: Objects,
    trees: HashMap<ObjectId, Option<Listing>>,
}

/// Returns the files that `commit` has at `paths`, which are below `prefix` in the repository.
///
/// A file in LFS stands as its content. A path that cannot be told is left out: one in a submodule,
/// or one whose objects the repository lacks.
pub fn committed(
    carried: &Carried,
    commit: &str,
    prefix: &RelPath,
    paths: &[RelPath],
    blobs: &Blobs,
) -> io::Result<Committed> {
    let commit = ObjectId::from_hex(commit.as_bytes()).map_err(damaged)?;
    let objects = Objects::open(&carried.repository.common, commit.kind())?;
    let mut reader = Reader {
        objects,
        trees: HashMap::new(),
    };
    let mut found = Committed::default();
    let Some(text) = reader.read(&commit)? else {
        return Ok(found);
    };
    let root = CommitRefIter::from_bytes(&text, commit.kind())
        .tree_id()
        .map_err(damaged)?;

    let mut writer = blobs.writer(paths.len());
    for path in paths {
        let (kind, id) = match reader.find(root, &prefix.join(path))? {
            Found::File(kind, id) => (kind, id),
            Found::Nothing => {
                found.files.insert(path.clone(), None);
                continue;
            }
            Found::Unknown => continue,
        };
        let Some(place) = reader.objects.find(&id) else {
            continue;
        };
        let mut keep = || {
            let (_, size, mut content) = reader.objects.stream(&id, place)?;
            if size > MAX_KEPT {
                return copy_hashed(&mut content, &mut io::sink());
            }
            let mut text = Vec::new();
            let blob = writer.add(size, &mut content, &mut text)?;
            let pointed_at = lfs::pointed_at(&text);
            found.in_lfs.extend(pointed_at.map(|_| path.clone()));
            io::Result::Ok(pointed_at.unwrap_or(blob))
        };
        if let Some(blob) = unless_damaged(&id, keep())? {
            found.files.insert(
                path.clone(),
                Some(Entry {
                    blob,
                    kind,
                    mode: kind.usual_mode(),
                }),
            );
        }
    }
    writer.finish()?;
    Ok(found)
}

enum Found {
    File(FileKind, ObjectId),
    Nothing,
    Unknown,
}

impl Reader {
    fn read(&mut self, id: &ObjectId) -> io::Result<Option<Vec<u8>>> {
        let Some(place) = self.objects.find(id) else {
            return Ok(None);
        };
        Ok(unless_damaged(id, self.objects.read(id, place))?.map(|(_, content)| content))
    }

    fn listing(&mut self, tree: ObjectId) -> io::Result<Option<&Listing>> {
        if !self.trees.contains_key(&tree) {
            let listing = self.read(&tree)?.map(|content| {
                let entries = TreeRefIter::from_bytes(&content, tree.kind()).map_while(Result::ok);
                let pair = |entry: gix_object::tree::EntryRef| {
                    (
                        entry.filename.to_vec(),
                        (entry.mode.kind(), entry.oid.to_owned()),
                    )
                };
                entries.map(pair).collect()
            });
            self.trees.insert(tree, listing);
        }
        Ok(self.trees[&tree].as_ref())
    }

    fn find(&mut self, root: ObjectId, path: &RelPath) -> io::Result<Found> {
        let mut reached = (EntryKind::Tree, root);
        for name in path.bytes().split(|byte| *byte == b'/') {
            let tree = match reached {
                (EntryKind::Tree, tree) => tree,
                (EntryKind::Commit, _) => return Ok(Found::Unknown),
                _ => return Ok(Found::Nothing),
            };
            let Some(listing) = self.listing(tree)? else {
                return Ok(Found::Unknown);
            };
            let Some(entry) = listing.get(name) else {
                return Ok(Found::Nothing);
            };
            reached = *entry;
        }
        Ok(match reached {
            (EntryKind::Blob, id) => Found::File(FileKind::File, id),
            (EntryKind::BlobExecutable, id) => Found::File(FileKind::Executable, id),
            (EntryKind::Link, id) => Found::File(FileKind::Link, id),
            (EntryKind::Tree | EntryKind::Commit, _) => Found::Nothing,
        })
    }
}
