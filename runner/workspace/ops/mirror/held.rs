//! Tells which of the agent's changes the person's computer would run with nobody asking for it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::base::home::resolve_existing;
use crate::workspace::fs::{FileKind, RelPath, folded_path};
use crate::workspace::review::flags;
use crate::workspace::store::{Blobs, Version};
use crate::workspace::worktree::{FolderInfo, Walker};

const OBEYED: &str = "your git obeys it";

pub struct Holder<'a> {
    pub folder_info: &'a FolderInfo,
    folder: &'a Walker,
    mounted: &'a BTreeSet<RelPath>,
    /// What the git of each repository obeys, once that has been needed.
    obeyed: BTreeMap<RelPath, BTreeSet<RelPath>>,
    /// Where the person's links with the names of such files lead, each with its kind.
    linked: Option<Vec<(RelPath, &'static str)>>,
}

impl<'a> Holder<'a> {
    pub fn new(
        folder_info: &'a FolderInfo,
        folder: &'a Walker,
        mounted: &'a BTreeSet<RelPath>,
    ) -> Self {
        Self {
            folder_info,
            folder,
            mounted,
            obeyed: BTreeMap::new(),
            linked: None,
        }
    }

    /// Says what kind of file it is, if giving the folder this version needs a yes.
    pub fn reason(
        &mut self,
        path: &RelPath,
        new: Version,
        blobs: &Blobs,
    ) -> io::Result<Option<&'static str>> {
        if let Some(kind) = flags::runs_unasked(path).or_else(|| self.kind_of_link_to(path)) {
            return Ok(Some(kind));
        }
        if let Some(link) = new.filter(|entry| entry.kind == FileKind::Link) {
            let target = blobs.read(&link.blob)?;
            match flags::link_target(&self.folder_info.top, path, &target) {
                None => return Ok(Some(flags::LINK_OUT)),
                // In a writable mount the agent can put a link of its own at any time.
                Some(inside) if inside.is_within_any(self.mounted) => {
                    return Ok(Some("a link into a mount"));
                }
                // An editor that reads files for the agent would follow it.
                Some(inside) if self.folder_info.leads_to_hidden(&inside) => {
                    return Ok(Some("a link that leads to a hidden path"));
                }
                Some(_) => {}
            }
        }
        // The folder itself may be a part of a git directory.
        let is_in_git_directory = self.folder_info.top.iter().any(|name| name == ".git");
        Ok((is_in_git_directory || self.is_obeyed(path)).then_some(OBEYED))
    }

    /// Says what kind of file this is, if the person has a link to it such as `.envrc`.
    fn kind_of_link_to(&mut self, path: &RelPath) -> Option<&'static str> {
        let top = &self.folder_info.top;
        let resolve = |link: &RelPath| {
            let kind = flags::runs_unasked(link)?;
            let absolute = top.join(link.as_path());
            // The link may lead to nothing yet.
            let target = absolute.parent()?.join(absolute.read_link().ok()?);
            Some((RelPath::below(top, &resolve_existing(&target))?, kind))
        };
        let find = || self.folder.links.iter().filter_map(resolve).collect();
        let spelled = folded_path(path);
        let mut linked = self.linked.get_or_insert_with(find).iter();
        let found = linked.find(|(target, _)| {
            let target = folded_path(target);
            spelled.starts_with(&target) || target.starts_with(&spelled)
        });
        found.map(|(_, kind)| *kind)
    }

    fn is_obeyed(&mut self, path: &RelPath) -> bool {
        let spelled = folded_path(path);
        let is_around = |other: &RelPath| spelled.starts_with(folded_path(other));
        if self.folder.git_directories.iter().any(is_around) {
            return true;
        }
        let top = RelPath::default();
        let nested = self.folder.repositories.iter();
        let mut around = nested.filter(|inner| is_around(inner)).chain([&top]);
        around.any(|repository| {
            let obeyed = self.obeyed.entry(repository.clone());
            let obeyed = obeyed.or_insert_with(|| self.folder_info.obeyed_in(repository));
            // A new link above such a path would lead git elsewhere.
            let is_below = |other: &RelPath| folded_path(other).starts_with(&spelled);
            obeyed
                .iter()
                .any(|other| is_around(other) || is_below(other))
        })
    }
}
