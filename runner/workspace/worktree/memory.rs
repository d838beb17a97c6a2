//! A folder or a volume in memory, for tests.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;

use super::{Batch, Filler, Listing, OnRead, Opened, Produce, Volume, Worktree, Written};
use crate::workspace::fs::{FileKind, RelPath, Shape, Stamp, Stat, UNKNOWN, crash};
use crate::workspace::store::{BlobId, Blobs, Entry, FolderModes, Version};

/// The text of each file, by its path.
pub type Texts = BTreeMap<String, String>;

#[derive(Default)]
pub struct MemoryWorktree {
    files: BTreeMap<RelPath, File>,
    folder_modes: FolderModes,
    /// The last stamp that was given out.
    clock: Stamp,
    /// The paths in git's index, in order.
    pub tracked: Vec<RelPath>,
    /// Words that another program appends to a file, just as the runner is about to write that.
    pub racing_words: Option<String>,
    /// The files that a program has open for writing.
    pub open: BTreeSet<RelPath>,
    /// The folders that have been made for their own sake. Any other goes with its last file.
    pub made_folders: BTreeSet<RelPath>,
    /// The paths that have been written or removed, as a watcher would hear of them.
    pub events: Vec<RelPath>,
}

struct File {
    kind: FileKind,
    mode: u16,
    content: Vec<u8>,
    stamp: Stamp,
}

/// Gathers the stamps of a first copy.
struct MemoryFiller<'a> {
    tree: &'a mut MemoryWorktree,
    stamps: Vec<Option<Stamp>>,
}

pub fn path(text: &str) -> RelPath {
    RelPath::parse(text.as_bytes()).unwrap()
}

impl File {
    fn stat(&self) -> Stat {
        Stat {
            shape: Shape::Leaf(self.kind),
            mode: self.mode,
            size: self.content.len() as u64,
            stamp: self.stamp,
            exact_stamp: self.stamp,
            modified: self.stamp,
        }
    }
}

impl MemoryWorktree {
    pub fn text(&self, name: &str) -> Option<String> {
        let file = self.files.get(&path(name))?;
        Some(String::from_utf8_lossy(&file.content).into_owned())
    }

    pub fn texts(&self) -> Texts {
        let names = self.files.keys().map(ToString::to_string);
        names
            .filter_map(|name| Some((name.clone(), self.text(&name)?)))
            .collect()
    }

    /// Writes a file as an editor does, so that it keeps its permissions.
    pub fn save(&mut self, name: &str, text: &str) {
        let mode = self.mode(name).unwrap_or(0o644);
        self.put(&path(name), FileKind::File, mode, text.into());
    }

    /// Removes a file, or a folder with all that it holds.
    pub fn delete(&mut self, name: &str) {
        self.delete_below(&path(name));
    }

    /// Returns the permissions of a file, or those of a folder if it has been given any.
    pub fn mode(&self, name: &str) -> Option<u16> {
        let of_file = self.files.get(&path(name)).map(|file| file.mode);
        of_file.or(self.folder_modes.get(&path(name)).copied())
    }

    pub fn set_mode(&mut self, name: &str, mode: u16) {
        match self.files.remove(&path(name)) {
            Some(file) => drop(self.put(&path(name), file.kind, mode, file.content)),
            None => drop(self.folder_modes.insert(path(name), mode)),
        }
    }

    fn put(&mut self, path: &RelPath, kind: FileKind, mode: u16, content: Vec<u8>) -> Stamp {
        self.clock += 1;
        self.events.push(path.clone());
        let file = File {
            kind,
            mode,
            content,
            stamp: self.clock,
        };
        self.files.insert(path.clone(), file);
        self.clock
    }

    fn delete_below(&mut self, top: &RelPath) {
        self.events.push(top.clone());
        self.files.retain(|path, _| !path.is_within(top));
        top.remove_within(&mut self.made_folders);
        let files = &self.files;
        self.folder_modes
            .retain(|folder, _| files.keys().any(|path| path.is_within(folder)));
    }

    fn version(&self, path: &RelPath) -> Version {
        self.files.get(path).map(|file| Entry {
            blob: BlobId::of(&file.content),
            kind: file.kind,
            mode: file.mode,
        })
    }

    fn list_one(&self, folder: &RelPath) -> Listing {
        let mut entries = BTreeMap::new();
        let files = self.files.iter().map(|(path, file)| (path, Some(file)));
        for (path, file) in files.chain(self.made_folders.iter().map(|path| (path, None))) {
            let mut lineage = path.parents().chain([path.clone()]);
            let is_child = |step: &RelPath| folder.child(step.name()).as_ref() == Some(step);
            let Some(child) = lineage.find(is_child) else {
                continue;
            };
            let stat = match file.filter(|_| child == *path) {
                Some(file) => file.stat(),
                None => Stat {
                    shape: Shape::Folder,
                    mode: self.folder_modes.get(&child).copied().unwrap_or(0o755),
                    size: 0,
                    stamp: UNKNOWN,
                    exact_stamp: UNKNOWN,
                    modified: 0,
                },
            };
            entries.insert(child.name().to_vec(), stat);
        }
        entries.into_iter().collect()
    }

    fn lose_race(&mut self, path: &RelPath) {
        if let Some(words) = self.racing_words.take() {
            let name = path.to_string();
            let text = self.text(&name).unwrap_or_default();
            self.save(&name, &format!("{text}{name} {words}\n"));
        }
    }
}

impl Worktree for MemoryWorktree {
    fn list(&mut self, folders: &[RelPath]) -> io::Result<Vec<Option<Listing>>> {
        let listings = folders.iter().map(|folder| Some(self.list_one(folder)));
        Ok(listings.collect())
    }

    fn read(&mut self, files: &[(RelPath, Stat)], visit: OnRead) -> io::Result<()> {
        for (position, (path, _)) in files.iter().enumerate() {
            match self.files.get(path) {
                Some(file) => {
                    let content = &mut &file.content[..];
                    visit(position, Opened::File(file.kind, file.stat(), content))?;
                }
                None => visit(position, Opened::Absent)?,
            }
        }
        Ok(())
    }

    fn lock(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn write(&mut self, batch: &Batch, blobs: &Blobs) -> io::Result<Vec<Written>> {
        let mut written = Vec::new();
        for (edit, _) in &batch.edits {
            crash::before_write()?;
            self.lose_race(&edit.path);
            if self.version(&edit.path) != edit.expected {
                written.push(Written::Changed);
                continue;
            }
            let Some(new) = edit.new else {
                self.delete_below(&edit.path);
                written.push(Written::Done(UNKNOWN));
                continue;
            };
            for folder in edit.path.parents() {
                if let Some(mode) = batch.folder_modes.get(&folder) {
                    self.folder_modes.entry(folder).or_insert(*mode);
                }
            }
            let stamp = self.put(&edit.path, new.kind, new.mode, blobs.read(&new.blob)?);
            written.push(Written::Done(stamp));
        }
        Ok(written)
    }

    fn set_folders(&mut self, made: &FolderModes, removed: &BTreeSet<RelPath>) -> io::Result<()> {
        for folder in removed.iter().rev() {
            if self.list_one(folder).is_empty() && self.made_folders.remove(folder) {
                self.events.push(folder.clone());
            }
        }
        self.made_folders.extend(made.keys().cloned());
        self.events.extend(made.keys().cloned());
        Ok(())
    }

    fn open_for_writing(&mut self, paths: &[RelPath]) -> io::Result<BTreeSet<RelPath>> {
        let open = paths.iter().filter(|path| self.open.contains(*path));
        Ok(open.cloned().collect())
    }

    fn remove_partials(&mut self, _folders: &[RelPath]) -> io::Result<()> {
        Ok(())
    }

    fn tracked(&mut self, _folder: &RelPath) -> io::Result<Arc<Vec<RelPath>>> {
        Ok(self.tracked.clone().into())
    }
}

impl Volume for MemoryWorktree {
    fn purge(&mut self, paths: &[RelPath]) -> io::Result<()> {
        crash::before_write()?;
        for path in paths {
            self.delete_below(path);
        }
        Ok(())
    }

    fn empty(&mut self) -> io::Result<()> {
        self.delete_below(&RelPath::default());
        Ok(())
    }

    fn fill(&mut self, produce: Produce) -> io::Result<Vec<Option<Stamp>>> {
        let mut filler = MemoryFiller {
            tree: self,
            stamps: Vec::new(),
        };
        produce(&mut filler)?;
        Ok(filler.stamps)
    }
}

impl Filler for MemoryFiller<'_> {
    fn folder(&mut self, path: &RelPath, mode: u16) -> io::Result<()> {
        self.tree.folder_modes.insert(path.clone(), mode);
        self.tree.made_folders.insert(path.clone());
        Ok(())
    }

    fn file(
        &mut self,
        path: &RelPath,
        kind: FileKind,
        mode: u16,
        _size: u64,
    ) -> io::Result<&mut dyn Write> {
        crash::before_write()?;
        let stamp = self.tree.put(path, kind, mode, Vec::new());
        self.stamps.push(Some(stamp));
        Ok(&mut self.tree.files.get_mut(path).unwrap().content)
    }
}
