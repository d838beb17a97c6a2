//! The git directories of a copy's submodules, each of which follows the person's as the top does.
//!
//! They are below `.git/modules`, and a submodule's folder has only a pointer. So the agent's
//! commits outlast that folder, whoever removes it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::refs::Refs;
use super::submodules::{self, Submodule, Submodules};
use super::{Baseline, Git, GitState, Snapshot, deliver, ref_files};
use crate::base::digest;
use crate::base::document::Version1;
use crate::link::Files;
use crate::workspace::fs::{RelPath, Shape};
use crate::workspace::store::record::{self, Durability};

const MAX_POINTER: u64 = 1 << 16;

/// The note of the git directories that a copy has been given for its submodules.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Modules {
    version: Version1,
    #[serde(skip)]
    file: PathBuf,
    /// The key is the git directory's path in the copy's own.
    given: BTreeMap<String, ModulePath>,
}

/// Where the person has a submodule, or last had it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ModulePath {
    path: String,
    is_checked_out: bool,
}

/// One of the person's submodules at one moment.
pub struct Module {
    directory: String,
    place: ModulePath,
    host: Snapshot,
}

/// What is at the `.git` of a submodule's folder in the copy.
#[derive(PartialEq, Eq)]
enum Pointer {
    Ours,
    Absent,
    /// The folder is gone or empty, as after `git rm`.
    NoFiles,
    /// A repository that the agent has put there.
    Other,
}

impl Module {
    /// Reads each submodule for a copy whose git directory is `outer`.
    pub fn read_all(submodules: Submodules, outer: &Path) -> Vec<Self> {
        let read = |submodule: Submodule| {
            let Submodule {
                path,
                directory,
                carried,
            } = submodule;
            let host = carried
                .snapshot(&outer.join(&directory))
                .inspect_err(|error| tracing::warn!("cannot read the submodule {path}: {error}"));
            Some(Self {
                host: host.ok()?,
                directory,
                place: ModulePath {
                    path,
                    is_checked_out: true,
                },
            })
        };
        submodules.carried.into_iter().filter_map(read).collect()
    }
}

impl Modules {
    /// Reads the note in `file`. Each submodule's baseline is beside it.
    pub fn read(file: PathBuf) -> io::Result<Self> {
        let note = record::read_json(&file)?.unwrap_or_default();
        Ok(Self { file, ..note })
    }

    pub fn is_empty(&self) -> bool {
        self.given.is_empty()
    }

    fn baseline(&self, directory: &str) -> io::Result<Baseline> {
        let name = format!("git-{}.json", digest::short([directory]));
        Baseline::read(&self.file.with_file_name(name))
    }

    /// Says whether the person's submodules have something that the copy's have not followed.
    pub fn have_news(&self, modules: &[Module]) -> io::Result<bool> {
        for module in modules {
            if self.has_news(module)? {
                return Ok(true);
            }
        }
        Ok(!self.left_behind(modules).is_empty())
    }

    fn has_news(&self, module: &Module) -> io::Result<bool> {
        let base = self.baseline(&module.directory)?;
        let is_in_place = self.given.get(&module.directory) == Some(&module.place);
        Ok(!is_in_place || base.is_stale || module.host.has_news(&base))
    }

    /// Lists the git directory and the old path of each submodule that the person has moved or
    /// no longer has checked out.
    fn left_behind(&self, modules: &[Module]) -> Vec<(String, String)> {
        let is_left = |(directory, place): &(&String, &ModulePath)| {
            let is_same = |now: &Module| now.directory == **directory && now.place == **place;
            place.is_checked_out && !modules.iter().any(is_same)
        };
        let left = self.given.iter().filter(is_left);
        left.map(|(directory, place)| (directory.clone(), place.path.clone()))
            .collect()
    }

    /// Lets the submodules of the copy of `folder` follow the person's. Returns notices for the
    /// person, as Markdown.
    pub async fn follow(
        &mut self,
        outer: &Git,
        folder: &Path,
        modules: &[Module],
        cache: &Path,
    ) -> io::Result<Vec<String>> {
        let mut notices = Vec::new();
        if self.is_empty() && modules.is_empty() {
            return Ok(notices);
        }
        let mut files = outer.files().await?;
        self.remove_old_pointers(&mut files, folder, modules)
            .await?;

        for module in modules {
            let Module {
                directory, host, ..
            } = module;
            let path = &module.place.path;
            let git = inner(outer, directory, &folder.join(path));
            let found = pointer_at(&mut files, folder, path, directory).await?;
            let is_whole = found == Pointer::Ours && git.exists().await?;
            let is_agents_choice = matches!(found, Pointer::Other | Pointer::NoFiles);
            if is_agents_choice || is_whole && !self.has_news(module)? {
                continue;
            }
            // Work is looked for only in the directories that the note names.
            if !self.given.contains_key(directory) {
                self.note(directory, path, false)?;
            }
            let said = deliver(&git, host, self.baseline(directory)?, None, cache).await?;
            notices.extend(said.iter().map(|notice| submodules::about(path, notice)));
            let pointer = pointer_to(path, directory);
            files
                .write(&git.top.join(".git"), 0o644, pointer.as_bytes())
                .await?;
            files.flush().await?;
            self.note(directory, path, true)?;
        }
        Ok(notices)
    }

    /// Takes the pointer out of each folder that is no longer its submodule's.
    async fn remove_old_pointers(
        &mut self,
        files: &mut Files,
        folder: &Path,
        modules: &[Module],
    ) -> io::Result<()> {
        let left = self.left_behind(modules);
        let mut tops = Vec::new();
        for (directory, path) in &left {
            if pointer_at(files, folder, path, directory).await? == Pointer::Ours {
                let top = folder.join(path);
                files.discard(&top.join(".git")).await?;
                tops.push(top);
            }
        }
        // Git takes a submodule whose folder is missing for deleted.
        for top in tops.iter().filter(|top| top.is_dir()) {
            files.make_folder(top).await?;
        }
        files.flush().await?;
        left.iter()
            .try_for_each(|(directory, path)| self.note(directory, path, false))
    }

    fn note(&mut self, directory: &str, path: &str, is_checked_out: bool) -> io::Result<()> {
        let place = ModulePath {
            path: path.to_owned(),
            is_checked_out,
        };
        if self.given.get(directory) == Some(&place) {
            return Ok(());
        }
        self.given.insert(directory.to_owned(), place);
        record::write_json(&self.file, self, Durability::Synced)
    }

    /// Adds to `state` what the agent has done in the submodules of the copy of `folder`.
    pub async fn add_state(
        &self,
        state: &mut GitState,
        outer: &Git,
        folder: &Path,
        persons: &Submodules,
    ) -> io::Result<()> {
        let mut files = outer.files().await?;
        for (directory, ModulePath { path, .. }) in &self.given {
            let Some(below) = RelPath::parse(path.as_bytes()) else {
                continue;
            };
            let found = pointer_at(&mut files, folder, path, directory).await?;
            // Git needs some work tree, and with no files all that is staged is only staged.
            let work_tree = match found {
                Pointer::Ours => folder.join(path),
                _ => outer.directory.join(directory),
            };
            let git = inner(outer, directory, &work_tree);
            let base = self.baseline(directory)?;
            let own = match git.state(&base, &refs_of(persons, directory)).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    GitState::unchecked(&error)
                }
                own => own?,
            };
            if found != Pointer::Other {
                state.submodules.insert(below.clone());
            }
            let mut work = own.work();
            if own.has_staged && !own.has_staged_only && git.has_own_staging().await? {
                work.push("staged changes".to_owned());
            }
            let placed = |work: String| format!("{work} in the submodule {below}");
            state
                .work_in_submodules
                .extend(work.into_iter().map(placed));
            state
                .stashed
                .extend(own.stashed.iter().map(|stashed| below.join(stashed)));
        }
        Ok(())
    }
}

fn inner(outer: &Git, directory: &str, work_tree: &Path) -> Git {
    outer.at(&outer.directory.join(directory), work_tree)
}

/// Returns the person's refs in the submodule that has this git directory, if they still have it.
fn refs_of(persons: &Submodules, directory: &str) -> Refs {
    let mut all = persons.carried.iter();
    let Some(submodule) = all.find(|submodule| submodule.directory == directory) else {
        return Refs::new();
    };
    let repository = &submodule.carried.repository;
    ref_files::read(&repository.common, &repository.own).unwrap_or_default()
}

/// Returns the text of the `.git` file in the folder at `path`, as git itself writes it.
fn pointer_to(path: &str, directory: &str) -> String {
    let way_up = "../".repeat(path.split('/').count());
    format!("gitdir: {way_up}.git/{directory}\n")
}

async fn pointer_at(
    files: &mut Files,
    folder: &Path,
    path: &str,
    directory: &str,
) -> io::Result<Pointer> {
    let top = folder.join(path);
    let Some(entries) = files
        .list(std::slice::from_ref(&top))
        .await?
        .pop()
        .flatten()
    else {
        return Ok(Pointer::Other);
    };
    if entries.is_empty() {
        return Ok(Pointer::NoFiles);
    }
    let Some(entry) = entries.iter().find(|entry| entry.name == b".git") else {
        return Ok(Pointer::Absent);
    };
    if Shape::of_mode(entry.mode) == Shape::Folder || entry.size > MAX_POINTER {
        return Ok(Pointer::Other);
    }
    let text = files
        .read_if_allowed(&top.join(".git"), MAX_POINTER)
        .await?;
    Ok(if text == pointer_to(path, directory).as_bytes() {
        Pointer::Ours
    } else {
        Pointer::Other
    })
}
