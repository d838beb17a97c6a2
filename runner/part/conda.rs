//! Takes a package from conda-forge, for hosts that reach only package mirrors.

use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use super::{Miss, tool};
use crate::base::arch::Arch;
use crate::base::failure::Context;
use crate::base::home::Home;
use crate::base::progress::Progress;
use crate::base::{disk, task};
use crate::config::part::Source;

/// A tar archive of the package and its libraries, relocated to `root`.
pub async fn pack(
    source: &Source,
    root: &str,
    arch: Arch,
    home: &Home,
    progress: &Progress,
) -> Result<File, Miss> {
    progress.stage("installing from conda-forge");
    let cache = home.cache.clone();
    let scratch = disk::make_folder(&cache)
        .and_then(|()| tempfile::tempdir_in(&cache))
        .context(|| format!("cannot write in {}", cache.display()))?;
    let prefix = scratch.path().join("prefix");
    let mut micromamba = Command::new("micromamba");
    micromamba
        .args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--relocate-prefix",
            root,
        ])
        .args([
            "--platform",
            if arch == Arch::X64 {
                "linux-64"
            } else {
                "linux-aarch64"
            },
        ])
        .arg("--prefix")
        .arg(&prefix)
        .arg(format!("{}=={}", source.package, source.version))
        // Solve for the oldest glibc that a machine's image may have, not for the host's.
        .env("CONDA_OVERRIDE_GLIBC", "2.28")
        .current_dir(scratch.path())
        .stdout(Stdio::null());
    tool::run(&mut micromamba)
        .await
        .map_err(Miss::Unreachable)?;
    Ok(task::blocking(move || archive(&prefix, &cache))
        .await
        .context(|| format!("cannot pack {}", source.package))?)
}

fn archive(folder: &Path, cache: &Path) -> io::Result<File> {
    // It has the address of each package, and so any token in that of the person's mirror.
    std::fs::remove_dir_all(folder.join("conda-meta"))?;
    let mut archive = tar::Builder::new(BufWriter::new(disk::scratch_file(cache)?));
    archive.follow_symlinks(false);
    archive.append_dir_all(".", folder)?;
    let mut file = archive.into_inner()?.into_inner()?;
    file.rewind()?;
    Ok(file)
}
