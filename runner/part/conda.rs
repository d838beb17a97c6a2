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

/// The oldest glibc that a machine's image may have. Packages are chosen for this, and not for the
/// system on which micromamba runs.
pub const OLDEST_GLIBC: &str = "2.28";

/// Returns a tar archive of the package and its libraries, relocated to `root`.
pub async fn pack(
    source: &Source,
    root: &str,
    arch: Arch,
    home: &Home,
    progress: &Progress,
) -> Result<File, Miss> {
    progress.stage("installing from conda-forge");
    let cache = home.cache.clone();
    let cannot_write = || format!("cannot write in {}", cache.display());
    disk::make_folder(&cache).context(cannot_write)?;
    let scratch = tempfile::tempdir_in(&cache).context(cannot_write)?;
    let prefix = scratch.path().join("prefix");

    let platform = match arch {
        Arch::X64 => "linux-64",
        Arch::Arm64 => "linux-aarch64",
    };
    let mut micromamba = Command::new("micromamba");
    micromamba
        .args(["create", "--yes", "--quiet"])
        .args(["--override-channels", "--channel", "conda-forge"])
        .args(["--relocate-prefix", root])
        .args(["--platform", platform])
        .arg("--prefix")
        .arg(&prefix)
        .arg(format!("{}=={}", source.package, source.version))
        .env("CONDA_OVERRIDE_GLIBC", OLDEST_GLIBC)
        .current_dir(scratch.path())
        .stdout(Stdio::null());
    tool::run(&mut micromamba)
        .await
        .map_err(Miss::Unreachable)?;

    let packed = task::blocking(move || archive(&prefix, &cache)).await;
    Ok(packed.context(|| format!("cannot pack {}", source.package))?)
}

/// Packs an installed prefix into a scratch file in `cache`, and returns that rewound.
fn archive(folder: &Path, cache: &Path) -> io::Result<File> {
    // This folder has each package's address, which may hold a token for the person's mirror.
    std::fs::remove_dir_all(folder.join("conda-meta"))?;
    let mut archive = tar::Builder::new(BufWriter::new(disk::scratch_file(cache)?));
    archive.follow_symlinks(false);
    archive.append_dir_all(".", folder)?;
    let mut file = archive.into_inner()?.into_inner()?;
    file.rewind()?;
    Ok(file)
}
