//! Takes a file of instructions, and the files that it imports.

use std::path::{Component, Path, PathBuf};

use super::Gatherer;
use crate::base::digest;
use crate::machine::seed::kinds::is_login_file;
use crate::machine::seed::{File, references};

impl Gatherer<'_> {
    /// An import that leaves the file's own folder is put below it, where every agent may follow.
    pub(super) fn take_with_imports(
        &mut self,
        source: &Path,
        target: &str,
        mut file: File,
        depth: usize,
    ) {
        // This ends a circle of imports.
        self.seeds.files.insert(target.to_owned(), File::default());
        let text = if depth > 0 {
            String::from_utf8(file.content.clone()).unwrap_or_default()
        } else {
            String::new()
        };
        for range in references::imports(&text).into_iter().rev() {
            let given = PathBuf::from(text[range.clone()].replace("\\ ", " "));
            let beside = [source.to_owned(), source.canonicalize().unwrap_or_default()]
                .map(|it| it.with_file_name(&given));
            let in_home = given
                .strip_prefix("~")
                .map(|below| self.from.user.join(below));
            let found = in_home
                .into_iter()
                .chain(beside)
                .find(|it| it.is_file())
                .and_then(|it| it.canonicalize().ok());
            // The machine has the session's folders, and an agent may have written what is in them.
            let Some(path) =
                found.filter(|it| !self.from.folders.list.iter().any(|folder| folder.holds(it)))
            else {
                continue;
            };
            let mut below: PathBuf = given
                .components()
                .filter(|it| *it != Component::CurDir)
                .collect();
            if given.starts_with("~")
                || !below
                    .components()
                    .all(|it| matches!(it, Component::Normal(_)))
            {
                let name = path
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .replace(' ', "-");
                below = format!(
                    "imports/{}-{name}",
                    digest::short([path.as_os_str().as_encoded_bytes()])
                )
                .into();
                file.content
                    .splice(range, below.as_os_str().as_encoded_bytes().iter().copied());
            }
            let target = Path::new(target)
                .with_file_name(below)
                .to_string_lossy()
                .into_owned();
            if !self.seeds.files.contains_key(&target)
                && !is_login_file(&path, Path::new(&target), self.from.agent.row)
                && let Some(imported) = self.named(&path)
            {
                self.take_with_imports(&path, &target, imported, depth - 1);
            }
        }
        self.seeds.files.insert(target.to_owned(), file);
    }
}
