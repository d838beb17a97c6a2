//! Empty folders and files that the host needs only while a machine has a mount on them.
//!
//! Each is noted before it is made. Machines share a lock on the note, and [`sweep`] removes what
//! nobody holds.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::document::Version1;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::{Home, resolve_existing};
use crate::base::{digest, disk, lock};

#[derive(Serialize, Deserialize)]
struct Note {
    version: Version1,
    /// The mount point, and then the folders above it that were made for it.
    made: Vec<PathBuf>,
}

fn notes(home: &Home) -> PathBuf {
    home.data.join("mount-points")
}

/// Made here, as the caller: the engine would make it as root. It stays while the lock is held.
pub fn claim(home: &Home, path: &Path, is_folder: bool) -> Result<Option<File>> {
    if resolve_existing(path) != path || path.is_symlink() {
        let path = path.display();
        return Err(Failure::new(format!(
            "cannot mount over {path}, which is behind a link"
        )));
    }
    let note = notes(home).join(digest::short([path.as_os_str().as_encoded_bytes()]) + ".json");
    // A sweep removes the path before its note, so this order never takes ours for the person's.
    if !note.exists() && path.exists() {
        return Ok(None);
    }
    let lock = lock::share(&note)?;
    if !path.exists() {
        let made = path
            .ancestors()
            .take_while(|it| !it.exists())
            .map(Path::to_owned)
            .collect();
        disk::write_json(
            &note,
            &Note {
                version: Version1,
                made,
            },
        )?;
        let make = || -> io::Result<()> {
            fs::create_dir_all(if is_folder {
                path
            } else {
                path.parent().unwrap_or(path)
            })?;
            if !is_folder {
                File::options().append(true).create(true).open(path)?;
            }
            Ok(())
        };
        make().context(|| format!("cannot create {}", path.display()))?;
    }
    Ok(Some(lock))
}

/// What the person has put something in meanwhile is theirs, and stays.
pub fn sweep(home: &Home) {
    let files = fs::read_dir(notes(home))
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path());
    for file in files.filter(|it| it.extension().is_some_and(|end| end == "json")) {
        let Ok(Some(_lock)) = lock::try_now(&file) else {
            continue;
        };
        let note = fs::read(&file)
            .ok()
            .and_then(|it| serde_json::from_slice::<Note>(&it).ok());
        let Some(Note { made, .. }) = note else {
            continue;
        };
        for path in made {
            let is_empty_file = path
                .symlink_metadata()
                .is_ok_and(|it| it.is_file() && it.len() == 0);
            let _ = if is_empty_file {
                fs::remove_file(path)
            } else {
                fs::remove_dir(path)
            };
        }
        let _ = fs::remove_file(file);
    }
}
