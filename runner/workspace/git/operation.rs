//! An unfinished merge, rebase, cherry-pick or revert, which either side can take up.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::refs::is_id;
use crate::base::digest;
use crate::link::Files;
use crate::workspace::fs::{DirHandle, Shape};

const FILES: &str = "MERGE_HEAD MERGE_MSG MERGE_MODE MERGE_AUTOSTASH SQUASH_MSG CHERRY_PICK_HEAD \
    REVERT_HEAD REBASE_HEAD";
pub const FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
/// The files in those folders that hold only ids, names, messages and patches.
const INERT: &str = "abort-safety allow_rerere_autoupdate amend applying author-script autostash \
    cdate_is_adate current-fixups done drop_redundant_commits end final-commit head head-name info \
    interactive keep keep_redundant_commits last message message-fixup message-squash messageid \
    msg msgnum next no-reschedule-failed-exec onto orig-head original-commit patch quiet quoted-cr \
    rebasing rewritten rewritten-list rewritten-pending scissors sign signoff squash-onto \
    stopped-sha threeway utf8 verbose git-rebase-todo.backup";
const TODO: [&str; 2] = ["git-rebase-todo", "todo"];
/// The commands of a to-do list that run no program.
const STEPS: &str = "p pick r reword e edit s squash f fixup b break d drop l label t \
    reset m merge revert noop";
/// It names the person's signing key.
const SIGNING: &str = "gpg_sign_opt";
const MAX_BYTES: u64 = 256 << 20;

/// Its files, by their paths in a git directory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation(BTreeMap<PathBuf, Vec<u8>>);

impl Operation {
    pub fn read(directory: &Path) -> io::Result<Self> {
        let mut directory = DirHandle::open(directory)?;
        let mut files = BTreeMap::new();
        let mut room = MAX_BYTES;
        for folder in [""].into_iter().chain(FOLDERS).map(Path::new) {
            for (name, about) in directory.list(folder)? {
                let Ok(name) = String::from_utf8(name) else {
                    continue;
                };
                let is_part = if folder == "" {
                    lists(FILES, &name)
                } else {
                    name != SIGNING
                };
                if is_part && matches!(about.shape, Shape::Leaf(_)) {
                    let content = directory.read_file(&folder.join(&name), room)?;
                    room -= content.len() as u64;
                    files.insert(folder.join(name), content);
                }
            }
        }
        Ok(Self(files))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns a digest of its files, which is empty if there is no operation.
    pub fn digest(&self) -> String {
        let pieces = self
            .0
            .iter()
            .flat_map(|(path, content)| [path.as_os_str().as_encoded_bytes(), content]);
        if self.0.is_empty() {
            String::new()
        } else {
            digest::short(pieces)
        }
    }

    /// Returns the objects that it may need.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        let texts = self
            .0
            .values()
            .filter_map(|content| str::from_utf8(content).ok());
        texts
            .flat_map(str::split_whitespace)
            .filter(|word| is_id(word))
    }

    /// Says whether going on with it would run nothing that going on with `trusted` would not.
    pub fn runs_no_more_than(&self, trusted: &Self) -> bool {
        self.0.iter().all(|(path, content)| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let known = trusted.0.get(path).map_or(&[][..], Vec::as_slice);
            let is_plain = |line: &[u8]| {
                let word = line
                    .trim_ascii()
                    .split(u8::is_ascii_whitespace)
                    .next()
                    .unwrap_or_default();
                matches!(word.first(), None | Some(b'#'))
                    || lists(STEPS, &String::from_utf8_lossy(word))
                    || known
                        .split(|byte| *byte == b'\n')
                        .any(|known| known == line)
            };
            if TODO.contains(&&*name) {
                return content.split(|byte| *byte == b'\n').all(is_plain);
            }
            content == known
                || lists(FILES, &name)
                || lists(INERT, &name)
                || name.bytes().all(|byte| byte.is_ascii_digit())
        })
    }

    /// Puts it in the place of the one that a machine's git directory has.
    pub async fn send(&self, files: &mut Files, directory: &Path) -> io::Result<()> {
        for name in FILES.split_whitespace().chain(FOLDERS) {
            files.remove(&directory.join(name)).await?;
        }
        for (path, content) in &self.0 {
            files.write(&directory.join(path), 0o644, content).await?;
        }
        files.flush().await
    }

    /// Puts it in the place of the one that `directory` has.
    pub fn write(&self, directory: &Path) -> io::Result<()> {
        let old = Self::read(directory)?;
        let mut directory = DirHandle::open(directory)?;
        for (path, content) in self
            .0
            .iter()
            .filter(|(path, content)| old.0.get(*path) != Some(content))
        {
            directory.write_file(path, &mut &content[..])?;
        }
        let ended = FOLDERS
            .iter()
            .filter(|folder| !self.0.keys().any(|path| path.starts_with(folder)));
        let signing: Vec<_> = ended
            .map(|folder| Path::new(folder).join(SIGNING))
            .collect();
        let gone = old.0.keys().filter(|path| !self.0.contains_key(*path));
        signing
            .iter()
            .chain(gone)
            .try_for_each(|path| directory.remove(path))
    }
}

/// Says whether an entry of a git directory belongs to an operation.
pub fn is_part(name: &str) -> bool {
    lists(FILES, name) || FOLDERS.contains(&name)
}

fn lists(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|listed| listed == word)
}
