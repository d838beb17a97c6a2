//! Takes the scripts that commands in the person's settings name.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use super::Gatherer;

const SCRIPTS: [&str; 10] = [
    "sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "yaml",
];

impl Gatherer<'_> {
    /// Takes each script that the machine lacks, and reports the programs that it cannot have.
    pub(super) fn take_programs(&mut self) {
        for (path, is_program) in std::mem::take(&mut self.programs) {
            let below = path
                .strip_prefix(self.from.user)
                .ok()
                .filter(|it| it.components().all(|it| matches!(it, Component::Normal(_))));
            let is_there = ["/bin", "/usr/bin"].iter().any(|it| path.starts_with(it))
                || below.is_none()
                    && self
                        .from
                        .folders
                        .list
                        .iter()
                        .any(|folder| folder.holds(&path))
                || below
                    .is_some_and(|below| self.seeds.links.keys().any(|it| below.starts_with(it)));
            let Some(about) = path.metadata().ok().filter(|it| it.is_file() && !is_there) else {
                continue;
            };
            let is_script = about.permissions().mode() & 0o100 != 0
                || path.canonicalize().is_ok_and(|real| {
                    SCRIPTS
                        .iter()
                        .any(|it| real.extension().is_some_and(|own| own == *it))
                });
            match below.filter(|_| is_script) {
                Some(below) => {
                    let target = Path::new("home").join(below).to_string_lossy().into_owned();
                    if let Some(file) = self.named(&path) {
                        self.seeds.files.insert(target.clone(), file);
                        self.seeds.links.insert(below.to_owned(), target);
                    }
                }
                None if is_program || is_script || below.is_some() => {
                    self.leave(
                        &path,
                        "a command in the settings needs it, and will fail; \
                         `machine.copy` can bring it",
                    );
                }
                None => {}
            }
        }
    }
}
