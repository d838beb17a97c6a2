//! Gives a new workspace the folder's files, and once the person's installed dependencies.

use std::collections::BTreeSet;
use std::io::{self, Read};

use super::{Mirror, Round, Watch};
use crate::base::progress::Progress;
use crate::config::toolchain::TABLE;
use crate::workspace::fs::{RelPath, Stat};
use crate::workspace::history::{Side, Stage, Workspace};
use crate::workspace::ops::{Sides, source};
use crate::workspace::store::{FolderModes, Snapshot};
use crate::workspace::worktree::{FolderInfo, Opened, USUAL_FOLDER_MODE, Worktree};

/// A copy of more files or bytes than this shows its progress.
const MANY_FILES: usize = 2000;
const MANY_BYTES: u64 = 100 << 20;

impl Mirror {
    /// Notes the folder's bulk and its repositories, which a new machine has to have mounted. It
    /// refuses a folder past the limits.
    pub fn scan_folder(&mut self, workspace: &mut Workspace, sides: &mut Sides) -> io::Result<()> {
        let unwatched = &mut |_, _: &[RelPath]| Ok(());
        let walk = self.walk(Side::Folder, workspace, sides, Round::default(), unwatched)?;
        let live = &mut workspace.state.live;
        live.bulk = walk.bulk;
        live.repositories
            .clone_from(&self.folder.walker.repositories);
        workspace.save()
    }

    pub(super) fn fill(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        watch: Watch,
    ) -> io::Result<()> {
        let mut walk = self.walk(Side::Folder, workspace, sides, Round::default(), watch)?;
        let mut folders = self.folder.walker.folder_modes.clone();
        walk.empty_folders.remove(&RelPath::default());
        for folder in &walk.empty_folders {
            folders.entry(folder.clone()).or_insert(USUAL_FOLDER_MODE);
        }
        folders.retain(|folder, _| walk.listed.contains(folder));
        // The order in which they were written is what `make` goes by.
        walk.suspects.sort_by_key(|(_, stat)| stat.modified);

        let title = format!(
            "copying {} into its workspace",
            sides.folder_info.top.display()
        );
        let (_progress, advance) = show_progress(&title, &walk.suspects);
        let blobs = workspace.blobs.clone();
        let sent = source::send(sides, &walk.suspects, &folders, &blobs, &advance)?;
        workspace.start_from(Snapshot::new(sent.in_volume, &blobs)?);
        workspace.start_folder_from(Snapshot::new(sent.in_folder, &blobs)?);

        let state = &mut workspace.state;
        state.live.empty_folders = walk.empty_folders;
        state.live.bulk.extend(walk.bulk);
        state.origin.advance(sides.folder_info.checkout(), false);
        state.stage = Stage::Ready;
        workspace.save()
    }

    /// Copies in each of the person's dependency folders that serves a machine too, unless the
    /// workspace has ever had it. `foreign` are those that are known not to.
    pub fn seed(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        foreign: &BTreeSet<RelPath>,
    ) -> io::Result<()> {
        for folder in &self.volume.walker.dependencies {
            let seeded = &mut workspace.state.live.seeded;
            if TABLE.generated.is_portable(folder.name()) && !seeded.contains_key(folder) {
                seeded.insert(folder.clone(), true);
            }
        }
        let seeded = &workspace.state.live.seeded;
        let cut_short = seeded.iter().filter(|(_, is_whole)| !**is_whole);
        let mut wanted: BTreeSet<_> = cut_short.map(|(folder, _)| folder.clone()).collect();
        let is_new = |folder: &&RelPath| {
            TABLE.generated.is_portable(folder.name())
                && !seeded.contains_key(*folder)
                && !foreign.contains(*folder)
        };
        wanted.extend(
            self.folder
                .walker
                .dependencies
                .iter()
                .filter(is_new)
                .cloned(),
        );

        for folder in wanted {
            let (files, folders) = self.list_all(sides.folder, sides.folder_info, &folder)?;
            // A package manager that has only begun has made none of its files yet.
            if files.is_empty() {
                continue;
            }
            workspace.state.live.seeded.insert(folder.clone(), false);
            workspace.save()?;
            copy_unkept(sides, &folder, &files, &folders)?;
            workspace.state.live.seeded.insert(folder, true);
        }
        workspace.save()
    }

    /// Lists the files and the folders below `top`, but for hidden and mounted ones.
    fn list_all(
        &self,
        tree: &mut dyn Worktree,
        folder_info: &FolderInfo,
        top: &RelPath,
    ) -> io::Result<(Vec<(RelPath, Stat)>, FolderModes)> {
        let mut files = Vec::new();
        let mut folders = FolderModes::new();
        let mut queue = vec![top.clone()];
        while let Some(folder) = queue.pop() {
            let listing = tree.list(std::slice::from_ref(&folder))?.pop().flatten();
            for (name, stat) in listing.unwrap_or_default() {
                let Some(path) = folder.child(&name) else {
                    continue;
                };
                if folder_info.hidden.contains(&path) || self.mounted.contains(&path) {
                    continue;
                }
                if stat.is_folder() {
                    folders.insert(path.clone(), stat.mode);
                    queue.push(path);
                } else if stat.kind().is_some() {
                    files.push((path, stat));
                }
            }
        }
        Ok((files, folders))
    }

    /// Forgets the paths that are bulk no longer, and what their mounts have left in the volume.
    pub fn forget_bulk(
        workspace: &mut Workspace,
        sides: &mut Sides,
        paths: &BTreeSet<RelPath>,
    ) -> io::Result<()> {
        for path in paths {
            let beside = sides.volume.list(&[path.parent()])?.pop().flatten();
            let mut entries = beside.into_iter().flatten();
            let found = entries.find(|(name, _)| name == path.name());
            if found.is_some_and(|(_, stat)| !stat.is_folder() && stat.size == 0) {
                sides.volume.purge(std::slice::from_ref(path))?;
            }
            workspace.state.live.bulk.remove(path);
        }
        if paths.is_empty() {
            return Ok(());
        }
        sides.volume.set_folders(&FolderModes::new(), paths)
    }
}

/// Copies files into the volume, and keeps them in no history.
fn copy_unkept(
    sides: &mut Sides,
    top: &RelPath,
    files: &[(RelPath, Stat)],
    folders: &FolderModes,
) -> io::Result<()> {
    let (_progress, advance) = show_progress(&format!("copying {top} into the workspace"), files);
    let source = &mut *sides.folder;
    let filled = sides.volume.fill(&mut |filler| {
        for (folder, mode) in folders {
            filler.folder(folder, *mode)?;
        }
        source.read(files, &mut |position, opened| {
            advance();
            if let Opened::File(kind, stat, content) = opened {
                let out = filler.file(&files[position].0, kind, stat.mode, stat.size)?;
                io::copy(&mut content.chain(io::repeat(0)).take(stat.size), out)?;
            }
            Ok(())
        })
    });
    filled.map(drop)
}

/// Returns a bar if the files are many, and what advances it by one file.
fn show_progress(title: &str, files: &[(RelPath, Stat)]) -> (Option<Progress>, impl Fn() + use<>) {
    let bytes: u64 = files.iter().map(|(_, stat)| stat.size).sum();
    let progress = (files.len() > MANY_FILES || bytes > MANY_BYTES).then(|| Progress::start(title));
    let bar = progress
        .as_ref()
        .map(|progress| progress.count("files", files.len() as u64));
    (progress, move || bar.iter().for_each(|bar| bar.inc(1)))
}
