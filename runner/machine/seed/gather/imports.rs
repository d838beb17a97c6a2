//! Takes a file of instructions, and the files that it imports.

use std::path::{Component, Path, PathBuf};

use super::Gatherer;
use crate::base::digest;
use crate::machine::seed::kinds::is_login_file;
use crate::machine::seed::{SeedFile, references};

impl Gatherer<'_> {
    /// Takes a file, and the files that it imports, down to `depth` levels.
    ///
    /// An import that leaves the file's own folder is put below it, where every agent may follow.
    pub(super) fn take_with_imports(
        &mut self,
        source: &Path,
        target: &str,
        mut file: SeedFile,
        depth: usize,
    ) {
        // This ends a circle of imports.
        self.seeds
            .files
            .insert(target.to_owned(), SeedFile::default());
        let text = if depth > 0 {
            String::from_utf8(file.content.clone()).unwrap_or_default()
        } else {
            String::new()
        };

        // The last comes first, so that rewriting one moves none of those that are still to come.
        for range in references::imports(&text).into_iter().rev() {
            let given = PathBuf::from(text[range.clone()].replace("\\ ", " "));
            let Some(path) = self.find_import(source, &given) else {
                continue;
            };
            let below = if let Some(below) = plain_path_below(&given) {
                below
            } else {
                let moved = moved_name(&path);
                file.content.splice(range, moved.bytes());
                PathBuf::from(moved)
            };
            let target = Path::new(target)
                .with_file_name(below)
                .to_string_lossy()
                .into_owned();
            if !self.seeds.files.contains_key(&target)
                && !is_login_file(&path, Path::new(&target), self.from.agent.row)
                && let Some(imported) = self.read_referenced(&path)
            {
                self.take_with_imports(&path, &target, imported, depth - 1);
            }
        }
        self.seeds.files.insert(target.to_owned(), file);
    }

    /// Returns the real path of the file that `source` imports as `given`, if it is to be taken.
    fn find_import(&self, source: &Path, given: &Path) -> Option<PathBuf> {
        let mut candidates = Vec::new();
        if let Ok(below) = given.strip_prefix("~") {
            candidates.push(self.from.user.join(below));
        }
        let real_source = source.canonicalize().unwrap_or_default();
        candidates.push(source.with_file_name(given));
        candidates.push(real_source.with_file_name(given));

        let found = candidates.iter().find(|path| path.is_file())?;
        let real = found.canonicalize().ok()?;
        // The machine has the session's folders, and an agent may have written what is in them.
        if self.from.is_in_folders(&real) {
            return None;
        }
        Some(real)
    }
}

/// Returns an import's path without its `.` steps, if it stays below the importing file's folder.
fn plain_path_below(given: &Path) -> Option<PathBuf> {
    if given.starts_with("~") {
        return None;
    }
    let mut below = PathBuf::new();
    for step in given.components() {
        match step {
            Component::Normal(name) => below.push(name),
            Component::CurDir => {}
            _ => return None,
        }
    }
    Some(below)
}

/// Returns the path that a file from elsewhere gets below the importing file's folder.
fn moved_name(path: &Path) -> String {
    let key = digest::short([path.as_os_str().as_encoded_bytes()]);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    format!("imports/{key}-{}", name.replace(' ', "-"))
}
