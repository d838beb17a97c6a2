//! Where the runner keeps its files.

use std::io;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::base::digest;
use crate::base::failure::{Context, Result};
use crate::base::spelling::real_path;

/// The folders in which the runner keeps its files.
#[derive(Debug, Clone)]
pub struct Home {
    /// What a person writes: records, `config.json` and their own parts.
    pub config: PathBuf,
    /// What the runner writes and must keep.
    pub data: PathBuf,
    /// What can be made again.
    pub cache: PathBuf,
    /// The person's own home folder.
    pub user: PathBuf,
    /// Whether `ACP_RUNNER_HOME` chose the place.
    pub is_custom: bool,
}

impl Home {
    /// Finds the folders: under `ACP_RUNNER_HOME` if that is set, or else in the usual places.
    pub fn find() -> Result<Self> {
        let base = etcetera::choose_base_strategy().context(|| "cannot find your home folder")?;
        let user = base.home_dir().to_owned();
        if let Some(root) = std::env::var_os("ACP_RUNNER_HOME").filter(|root| !root.is_empty()) {
            let root = std::path::absolute(expand_tilde(Path::new(&root), &user))
                .context(|| "cannot resolve ACP_RUNNER_HOME")?;
            return Ok(Self::under(&root, user));
        }
        Ok(Self {
            config: base.config_dir().join("acp-runner"),
            data: base.data_dir().join("acp-runner"),
            cache: base.cache_dir().join("acp-runner"),
            user,
            is_custom: false,
        })
    }

    /// Returns a home that keeps everything under `root`.
    pub fn under(root: &Path, user: PathBuf) -> Self {
        // The id must not change with a trailing slash, or when the folder is first made.
        let root = resolve_with(Path::canonicalize, root);
        Self {
            config: root.clone(),
            cache: root.join("cache"),
            data: root,
            user,
            is_custom: true,
        }
    }

    /// Returns what tells this home from the others on this computer. Secrets and volumes are named
    /// after it, so it must never change.
    pub fn id(&self) -> String {
        let uid = rustix::process::getuid().as_raw().to_be_bytes();
        digest::short([self.data.as_os_str().as_encoded_bytes(), &uid])
    }

    /// Returns the runner's own folders, with their links resolved.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        [&self.config, &self.data, &self.cache]
            .into_iter()
            .map(|folder| resolve_existing(folder))
    }

    /// Makes a path from the person's settings absolute.
    ///
    /// A relative path starts at the home folder, since nothing in a project configures the runner.
    pub fn expand(&self, path: &str) -> PathBuf {
        self.user.join(expand_tilde(Path::new(path), &self.user))
    }
}

fn expand_tilde(path: &Path, home: &Path) -> PathBuf {
    match path.strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => path.to_owned(),
    }
}

/// Follows the links in as much of `path` as exists, and spells that as the disk does.
pub fn resolve_existing(path: &Path) -> PathBuf {
    resolve_with(real_path, path)
}

/// Resolves the longest start of `path` that can be resolved, and appends the rest.
fn resolve_with(resolve: fn(&Path) -> io::Result<PathBuf>, path: &Path) -> PathBuf {
    path.ancestors()
        .find_map(|known| {
            let mut resolved = resolve(known).ok()?;
            resolved.extend(path.strip_prefix(known).ok()?);
            Some(resolved)
        })
        .unwrap_or_else(|| path.to_owned())
}
