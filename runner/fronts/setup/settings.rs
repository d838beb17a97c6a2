//! Adds to an editor's settings file, leaving every other byte of it as it is.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::disk;
use crate::base::document::{self, edit};
use crate::base::failure::{Context, Result};

const OWNER_ONLY: u32 = 0o600;

/// What is to be written for an editor.
pub enum Settings {
    /// What a file of the person's must hold.
    Json(Value),
    /// The whole of a file that is the runner's own.
    Script(String),
}

/// What [`write()`] did to the file.
pub enum Written {
    Unchanged,
    Created,
    Changed { backup: PathBuf },
}

/// Lays `wanted` over the file. A list that is there already stays, with any flags that the person
/// has added to it.
pub fn write(path: &Path, wanted: &Settings) -> Result<Written> {
    let before = match document::read_text(path) {
        Err(error) if error.is_missing() => None,
        text => Some(text?),
    };
    let text = before.as_deref().unwrap_or_default();
    let after = match wanted {
        Settings::Json(wanted) => edit::lay_over(path, text, wanted, edit::Lists::Keep)?,
        Settings::Script(script) => script.clone(),
    };
    let written = match before {
        None => Written::Created,
        Some(before) if before == after => return Ok(Written::Unchanged),
        Some(_) => {
            let backup = back_up(path).context(|| format!("cannot back up {}", path.display()))?;
            Written::Changed { backup }
        }
    };
    disk::rewrite(path, after.as_bytes())?;
    Ok(written)
}

/// Copies the file to a name that no earlier backup has. Only its owner can read the copy, since
/// settings hold tokens.
fn back_up(path: &Path) -> std::io::Result<PathBuf> {
    let content = std::fs::read(path)?;
    let mut backup = path.with_added_extension("bak");
    for number in 2_u32.. {
        let created = std::fs::File::options()
            .write(true)
            .create_new(true)
            .mode(OWNER_ONLY)
            .open(&backup);
        match created {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                backup = path.with_added_extension(format!("bak{number}"));
            }
            file => {
                file?.write_all(&content)?;
                break;
            }
        }
    }
    Ok(backup)
}
