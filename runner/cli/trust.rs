//! `trust [DIR]`

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{output, place};
use crate::base::data_file::DataFile;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::config::trust::{Trust, TrustedFolder};
use crate::folders::Folder;

#[derive(clap::Args)]
pub struct Args {
    /// The folder, with those below it [default: the current one]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Cover other repositories below it too
    #[arg(long, conflicts_with_all = ["list", "remove"])]
    recursive: bool,
    /// List the trusted folders
    #[arg(long, conflicts_with_all = ["folder", "remove"])]
    list: bool,
    /// Stop trusting the folder
    #[arg(long)]
    remove: bool,
    /// Print JSON
    #[arg(long, requires = "list")]
    json: bool,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let given = self.folder.as_deref().unwrap_or(Path::new("."));
        if self.list {
            let mut folders = Trust::read(home)?.folders;
            folders.retain(|trusted| !trusted.is_replaced());
            output::print_list(&folders, self.json, to_json, to_line);
            Ok(())
        } else if self.remove {
            // The folder may be gone by now, so it is not opened.
            let path = place::resolve(given)?;
            Trust::edit(home, |trust| remove(trust, &path))
        } else {
            let folder = Folder::open(given)?;
            Trust::add(home, Path::new(&folder.path), self.recursive)?;
            output::note(&format!("trusted {}", folder.path));
            Ok(())
        }
    }
}

fn to_json(trusted: &TrustedFolder) -> Value {
    json!({ "path": trusted.path, "recursive": trusted.recursive })
}

fn to_line(trusted: &TrustedFolder) -> String {
    let path = text::one_line(&trusted.path.to_string_lossy());
    if trusted.recursive {
        format!("{path} (recursive)")
    } else {
        path
    }
}

/// Takes a folder off the list. Fails if it is not on it, and warns if it stays trusted.
fn remove(trust: &mut Trust, path: &Path) -> Result<()> {
    let was_listed = trust.folders.iter().any(|trusted| trusted.path == path);
    trust.folders.retain(|trusted| trusted.path != path);
    let still = format!("{} is covered by a trusted folder above it", path.display());
    match (was_listed, trust.covers(path)) {
        (true, false) => {}
        (true, true) => tracing::warn!("{still}"),
        (false, true) => {
            return Err(Failure::new(still).with_hint("`acp-runner trust --list` shows them"));
        }
        (false, false) => {
            return Err(Failure::new(format!(
                "{} is not a trusted folder",
                path.display()
            )));
        }
    }
    Ok(())
}
