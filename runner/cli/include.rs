//! `include PATH…`

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::copy::resolve_parents;
use super::{output, place};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::workspace::fs::RelPath;
use crate::workspace::history::Withheld;
use crate::workspace::ops;
use crate::workspace::worktree::{FolderInfo, HostWorktree};

#[derive(clap::Args)]
pub struct Args {
    /// A file, or a folder with all that is in it
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let here = place::resolve(Path::new("."))?;
        let outcomes = self
            .paths
            .iter()
            .map(|path| include(home, &here.join(path)));
        output::fail_on_any(outcomes.filter_map(Result::err).collect())
    }
}

/// Forgets that git once ignored `path`, and says what follows from that.
fn include(home: &Home, path: &Path) -> Result<()> {
    let path = resolve_parents(path);
    refuse_if_covered(home, &path)?;
    let name = text::one_line(&path.to_string_lossy());
    if Withheld::forget(home, &path)? {
        output::note(&format!(
            "{name} goes in with a copy's next turn or a task's update, less what git ignores"
        ));
    } else if path.symlink_metadata().is_ok() {
        output::note(&format!("no earlier ignore rule keeps {name} out"));
    } else {
        return Err(Failure::new(format!("there is no {name}")));
    }
    Ok(())
}

/// Fails if the path would stay out all the same.
fn refuse_if_covered(home: &Home, path: &Path) -> Result<()> {
    let withheld = Withheld::read(home, path)?;
    let Some(top) = withheld.copied_folder() else {
        return Ok(());
    };
    let Some(below) = RelPath::below(top, path) else {
        return Ok(());
    };

    // A folder that cannot be listed whole may still be copied, with its bulk hidden.
    let scan = FolderInfo::read(top, None, home).and_then(|folder_info| {
        let folder_info = Rc::new(folder_info);
        let mut worktree = HostWorktree::open(folder_info.clone(), home, None)?;
        ops::scan_folder(&mut worktree, &folder_info, home)
    });
    let Ok(scan) = scan else {
        return Ok(());
    };

    let ignored = &scan.left_out.ignored;
    if ignored.iter().any(|ignored| below.is_within(ignored)) {
        return Err(
            Failure::new(text::one_line(&format!("git ignores {below}"))).with_hint(
                "take it out of the ignore rules first, or track it with `git add --force`; in a \
                 trusted folder, `.worktreeinclude` can name it",
            ),
        );
    }

    let remembered = Withheld::read(home, top)?.paths();
    match below.parents().find(|folder| remembered.contains(folder)) {
        Some(folder) => Err(
            Failure::new(text::one_line(&format!("all of {folder} is left out")))
                .with_hint("include that folder, or track the file with `git add`"),
        ),
        None => Ok(()),
    }
}
