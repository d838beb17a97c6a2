//! Takes the scripts that commands in the person's settings name.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use super::Gatherer;
use crate::machine::seed::references::CommandPath;

const OWNER_EXECUTE_BIT: u32 = 0o100;
const SCRIPT_EXTENSIONS: [&str; 10] = [
    "sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "yaml",
];

impl Gatherer<'_> {
    /// Takes each script that the machine lacks, and reports the programs that it cannot have.
    pub(super) fn take_programs(&mut self) {
        for named in std::mem::take(&mut self.programs) {
            self.take_program(&named);
        }
    }

    fn take_program(&mut self, CommandPath { path, is_program }: &CommandPath) {
        let in_home = below(self.from.user, path);
        if self.is_in_machine(path, in_home) || !path.is_file() {
            return;
        }
        let is_script = is_script(path);
        if is_script && let Some(in_home) = in_home {
            let target = Path::new("home")
                .join(in_home)
                .to_string_lossy()
                .into_owned();
            if let Some(file) = self.read_referenced(path) {
                self.seeds.files.insert(target.clone(), file);
                self.seeds.links.insert(in_home.to_owned(), target);
            }
        } else if *is_program || is_script || in_home.is_some() {
            let why = "a command in the settings needs it, and will fail; \
                       `machine.copy` can bring it";
            self.leave_out(path, why);
        }
    }

    /// Returns whether the machine has the path already: in its system, a seed or a folder.
    fn is_in_machine(&self, path: &Path, in_home: Option<&Path>) -> bool {
        if path.starts_with("/bin") || path.starts_with("/usr/bin") {
            return true;
        }
        match in_home {
            Some(below) => self.seeds.links.keys().any(|seed| below.starts_with(seed)),
            None => self.from.is_in_folders(path),
        }
    }
}

/// Returns the rest of a path that is below `top`, unless it has a `..`.
fn below<'a>(top: &Path, path: &'a Path) -> Option<&'a Path> {
    let rest = path.strip_prefix(top).ok()?;
    let is_plain = rest
        .components()
        .all(|step| matches!(step, Component::Normal(_)));
    is_plain.then_some(rest)
}

/// Returns whether a file is executable, or has a script's extension.
fn is_script(path: &Path) -> bool {
    let is_executable = path
        .metadata()
        .is_ok_and(|about| about.permissions().mode() & OWNER_EXECUTE_BIT != 0);
    let real = path.canonicalize().unwrap_or_default();
    let extension = real.extension().unwrap_or_default();
    is_executable || SCRIPT_EXTENSIONS.iter().any(|known| extension == *known)
}
