//! Finds the objects that a repository's refs and index reach.
//!
//! Only those go into a copy. The rest is what the person has put away: a stash, a file that was
//! once staged, a commit that was amended. The copy of a subfolder gets no content from outside it.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fs::File;
use std::io;
use std::path::PathBuf;

use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind, TagRefIter, TreeRefIter};

use super::objects::{Location, Objects, digest_of_packs, unless_damaged};
use super::pack::Pack;
use super::subfolder::Placement;
use super::{Repository, Snapshot, index_file};
use crate::base::digest;
use crate::workspace::fs::RelPath;

/// Where a walk through a repository begins.
#[derive(Clone)]
pub struct Roots {
    repository: Repository,
    /// The folder whose contents are wanted.
    prefix: RelPath,
    hash: gix_hash::Kind,
    /// What the refs name.
    pub tips: BTreeSet<ObjectId>,
    has_index: bool,
    is_partial: bool,
    /// The commits whose parents a shallow clone does not count.
    shallow: BTreeSet<ObjectId>,
}

/// The objects that a machine has.
#[derive(Default)]
pub struct Held {
    loose: HashSet<ObjectId>,
    packs: Vec<gix_pack::index::File<Vec<u8>>>,
    /// The horizon of the last walk for them. While the repository has the same, each object that
    /// is held has all that it reaches.
    pub horizon: Option<String>,
}

/// An object that another one names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Link {
    id: ObjectId,
    /// What it is named as. A ref, a tag or a commit's parent may name any kind.
    kind: Option<Kind>,
    zone: Placement,
}

impl Held {
    pub fn add_loose(&mut self, id: ObjectId) {
        self.loose.insert(id);
    }

    /// Adds the objects in a pack's index. One that is damaged adds none.
    pub fn add_pack(&mut self, index: Vec<u8>, roots: &Roots) {
        self.packs
            .extend(gix_pack::index::File::from_data(index, PathBuf::new(), roots.hash).ok());
    }

    fn has(&self, id: &ObjectId) -> bool {
        self.packs.iter().any(|index| index.lookup(id).is_some()) || self.loose.contains(id)
    }
}

impl Roots {
    /// Returns the refs and the index of a repository.
    pub fn of(host: &Snapshot) -> Self {
        let is_sha256 = host.config.hash_length() == 32;
        let hash = if is_sha256 {
            gix_hash::Kind::Sha256
        } else {
            gix_hash::Kind::Sha1
        };
        let id = |word: &[u8]| ObjectId::from_hex(word).ok().filter(|id| id.kind() == hash);
        let shallow = host.files.iter().filter(|(name, _)| *name == "shallow");
        let shallow = shallow.flat_map(|(_, lines)| lines.split(u8::is_ascii_whitespace));
        Self {
            repository: host.repository.clone(),
            prefix: host.prefix.clone(),
            hash,
            tips: host
                .refs
                .values()
                .filter_map(|value| id(value.as_bytes()))
                .collect(),
            has_index: true,
            is_partial: host.config.is_partial(),
            shallow: shallow.filter_map(id).collect(),
        }
    }

    /// Returns the same repository with only these tips, and without its index.
    pub fn only(&self, tips: BTreeSet<ObjectId>) -> Self {
        Self {
            tips,
            has_index: false,
            ..self.clone()
        }
    }

    /// Returns a digest of where the history ends: at a shallow clone's depth, and at the folder.
    pub fn bounds(&self) -> String {
        let folder = Some(self.prefix.bytes()).filter(|_| !self.prefix.is_top());
        digest::short(self.shallow.iter().map(ObjectId::as_slice).chain(folder))
    }

    /// Packs all that they reach and a machine lacks, into `scratch`. Also returns the horizon,
    /// which changes when a shallow or partial clone gets objects that its commits named before.
    pub fn pack(&self, held: &Held, scratch: &File) -> io::Result<(Option<Pack>, String)> {
        // The packs are listed first, so that one that arrives meanwhile changes the next horizon.
        let packs = self
            .is_partial
            .then(|| digest_of_packs(&self.repository.common))
            .transpose()?;
        let horizon = digest::short(packs.into_iter().chain([self.bounds()]));
        let pack = self.with_objects(|objects| {
            let is_whole = held.horizon.as_ref() == Some(&horizon);
            let lacking = self.lacking(objects, held, is_whole)?;
            Pack::write(objects, lacking, scratch)
        })?;
        Ok((pack, horizon))
    }

    /// Returns those of the commits and tags in `sought` that the tips no longer reach.
    pub fn unreached(&self, sought: &BTreeSet<ObjectId>) -> io::Result<BTreeSet<ObjectId>> {
        if sought.is_subset(&self.tips) {
            return Ok(BTreeSet::new());
        }
        self.with_objects(|objects| {
            let mut unreached = sought - &self.tips;
            let mut queue: VecDeque<_> = self.tips.iter().copied().collect();
            let mut seen = HashSet::new();
            while let Some(id) = queue.pop_front().filter(|_| !unreached.is_empty()) {
                unreached.remove(&id);
                if seen.insert(id)
                    && let Some(place) = objects.find(&id)
                    && let Some((kind, content)) = unless_damaged(&id, objects.read(&id, place))?
                {
                    queue.extend(self.ancestry(&id, kind, &content));
                }
            }
            Ok(unreached)
        })
    }

    /// Runs `work` on the objects, and again if the person's git has packed some away meanwhile.
    fn with_objects<T>(&self, work: impl Fn(&mut Objects) -> io::Result<T>) -> io::Result<T> {
        for _ in 0..3 {
            let objects = Objects::open(&self.repository.common, self.hash);
            match objects.and_then(|mut objects| work(&mut objects)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                done => return done,
            }
        }
        Err(io::Error::other("its repository keeps changing"))
    }

    /// Finds the objects that are reached and not held. With `is_whole` the walk ends at each
    /// object that is held, so it costs only what is new.
    fn lacking(
        &self,
        objects: &mut Objects,
        held: &Held,
        is_whole: bool,
    ) -> io::Result<Vec<(Location, ObjectId)>> {
        let mut queue: Vec<_> = self.tips.iter().map(|&id| self.link(id, None)).collect();
        if self.has_index {
            let named = index_file::objects(&self.repository, self.hash.len_in_bytes())?;
            queue.extend(named.iter().filter_map(|named| self.link_of_index(named)));
        }
        let mut seen: HashSet<_> = queue.iter().copied().collect();
        let mut lacking = Vec::new();
        while let Some(link) = queue.pop() {
            let Link { id, zone, .. } = link;
            let is_held = held.has(&id);
            if is_held && is_whole && !self.may_be_hollow(link) {
                continue;
            }
            let Some(place) = objects.find(&id) else {
                continue;
            };
            let mut is_wanted = zone == Placement::Inside;
            if link.kind != Some(Kind::Blob)
                && let Some((kind, content)) = unless_damaged(&id, objects.read(&id, place))?
            {
                is_wanted |= kind != Kind::Blob;
                let links = self.links(link, kind, &content);
                queue.extend(links.into_iter().filter(|link| seen.insert(*link)));
            }
            if is_wanted && !is_held {
                lacking.push((place, id));
            }
        }
        Ok(lacking)
    }

    /// Says whether a machine may have this tree without its contents, from when it was outside.
    fn may_be_hollow(&self, link: Link) -> bool {
        !self.prefix.is_top() && link.kind == Some(Kind::Tree) && link.zone != Placement::Outside
    }

    /// Returns the link to an object that no path leads to.
    fn link(&self, id: ObjectId, kind: Option<Kind>) -> Link {
        let zone = Placement::of_top(&self.prefix);
        Link { id, kind, zone }
    }

    fn link_of_index(&self, named: &index_file::Named) -> Option<Link> {
        Link::of_entry(named.id, named.mode, |is_folder| match &named.path {
            _ if self.prefix.is_top() => Placement::Inside,
            Some(path) => Placement::of_path(path, is_folder, &self.prefix),
            None => Placement::Outside,
        })
    }

    /// Lists all that an object names.
    fn links(&self, from: Link, kind: Kind, content: &[u8]) -> Vec<Link> {
        if kind == Kind::Tree {
            let entries = TreeRefIter::from_bytes(content, self.hash).map_while(Result::ok);
            let link = |entry: gix_object::tree::EntryRef| {
                let zone = |is_folder| from.zone.of_entry(entry.filename, is_folder, &self.prefix);
                Link::of_entry(entry.oid.to_owned(), entry.mode.value().into(), zone)
            };
            return entries.filter_map(link).collect();
        }
        let ids = self.ancestry(&from.id, kind, content);
        let mut links: Vec<_> = ids.into_iter().map(|id| self.link(id, None)).collect();
        if kind == Kind::Commit {
            let tree = CommitRefIter::from_bytes(content, self.hash).tree_id().ok();
            links.extend(tree.map(|id| self.link(id, Some(Kind::Tree))));
        }
        links
    }

    /// Lists a commit's parents, or what a tag names.
    fn ancestry(&self, id: &ObjectId, kind: Kind, content: &[u8]) -> Vec<ObjectId> {
        match kind {
            Kind::Commit if !self.shallow.contains(id) => {
                CommitRefIter::from_bytes(content, self.hash)
                    .parent_ids()
                    .collect()
            }
            Kind::Tag => {
                Vec::from_iter(TagRefIter::from_bytes(content, self.hash).target_id().ok())
            }
            _ => Vec::new(),
        }
    }
}

impl Link {
    /// Returns the link of an entry in a tree or an index. `zone_of` is told whether that is a
    /// folder. `None` for a submodule, whose commit is another repository's.
    fn of_entry(id: ObjectId, mode: u32, zone_of: impl Fn(bool) -> Placement) -> Option<Self> {
        let kind = match mode & 0o170_000 {
            index_file::GITLINK => return None,
            index_file::TREE => Kind::Tree,
            _ => Kind::Blob,
        };
        Some(Self {
            id,
            kind: Some(kind),
            zone: zone_of(kind == Kind::Tree),
        })
    }
}

#[cfg(test)]
mod tests;
