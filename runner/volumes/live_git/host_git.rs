//! Git on the person's own repository, which no machine has written.
//!
//! It is their own git if they trust the repository, whose settings that obeys. Otherwise, and if
//! they have none, it runs in a helper with settings of our own making.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::git_dir::GitDir;
use crate::base::data_file::DataFile;
use crate::base::disk;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::{Home, resolve_existing};
use crate::config::trust::Trust;
use crate::engine::plan::{Mount, Plan, Role};
use crate::engine::{Engine, Running};
use crate::part::{Store, base};
use crate::workspace::git::settings::{self, Settings};
use crate::workspace::git::{Config, Git, Repository};

/// The time that a helper's git has to stop. It then removes its locks, which a kill would leave
/// behind.
const GRACE: Duration = Duration::from_secs(2);

/// A git that may run on the person's repository, with its helper if it has one.
pub struct HostGit {
    pub git: Git,
    helper: Option<Running>,
}

impl HostGit {
    /// Returns the git that takes in the work of a machine's git directory.
    pub async fn of(engine: &Engine, git_dir: &GitDir) -> Result<Self> {
        let repository = &git_dir.repository;
        if git_dir.is_persons
            && let Some(own) = Self::persons(repository).await
        {
            return Ok(own);
        }
        let home = &git_dir.home;
        let settings = git_dir.state.join("config");
        let image = git_dir.image.clone();
        let alternates = &git_dir.alternates;
        Self::start(engine, home, repository, &settings, image, alternates).await
    }

    /// Returns the person's own git, if they have one that can read the repository.
    pub async fn persons(repository: &Repository) -> Option<Self> {
        let git = Git::on_host(&repository.own, &repository.top);
        git.text(&["rev-parse", "--git-dir"]).await.ok()?;
        Some(Self { git, helper: None })
    }

    /// Makes a repository at `top` with the person's own git. Returns false if they have none.
    pub async fn init(top: &Path) -> std::io::Result<bool> {
        let git = Git::on_host(&top.join(".git"), top);
        match git.text(&["init", "--quiet"]).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
            Ok(_) => Ok(true),
        }
    }

    /// Starts a helper from the base image. Its settings are written to the file `settings`.
    pub async fn start_for(
        engine: &Engine,
        home: &Home,
        repository: &Repository,
        settings: &Path,
    ) -> Result<Self> {
        let mut trusted = Vec::new();
        for (path, is_trusted) in repository.alternates(&Trust::read(home)?) {
            if is_trusted {
                trusted.push(path);
            }
        }
        let start = Self::start(engine, home, repository, settings, None, &trusted);
        Box::pin(start).await
    }

    /// Starts a helper from `image`, with the object folders that the repository borrows from.
    async fn start(
        engine: &Engine,
        home: &Home,
        repository: &Repository,
        settings: &Path,
        image: Option<String>,
        alternates: &[PathBuf],
    ) -> Result<Self> {
        let Repository { top, common, own } = repository;
        let config = Config::read(&resolve_existing(&home.user), Some(repository), false)
            .context(|| format!("cannot read the git settings of {}", top.display()))?;
        disk::write(settings, helper_settings(&config).0.as_bytes())?;

        let mut mounts = vec![
            Mount::bind(top, top, true),
            Mount::bind(common, common, false),
            Mount::bind(settings, &common.join("config"), true),
        ];
        for objects in alternates {
            mounts.push(Mount::bind(objects, objects, true));
        }
        // The git of an image of the person's may be too old for a reftable.
        let image = if is_reftable(&config) { None } else { image };
        let helper = start_helper(engine, home, image, mounts).await?;
        Ok(Self {
            git: Git::new(&helper.link, own, top),
            helper: Some(helper),
        })
    }

    /// Stops the helper, if there is one.
    pub async fn stop(self) {
        if let Some(helper) = self.helper {
            helper.stop().await;
        }
    }
}

fn is_reftable(config: &Config) -> bool {
    config.get("extensions.refstorage") == Some("reftable")
}

/// Returns the settings that a helper's git has in place of the repository's own.
fn helper_settings(config: &Config) -> Settings {
    let mut ours = Settings::carried(config, false);
    ours.0.push_str(&settings::format(config).0);
    if is_reftable(config) {
        ours.set("core", None, "repositoryformatversion", "1");
        ours.set("extensions", None, "refstorage", "reftable");
    }
    let sharing = config.get("core.sharedrepository").unwrap_or("false");
    ours.set("core", None, "sharedrepository", sharing);
    ours
}

/// Starts a machine with git and these mounts of the host's, from `image` or else the base image.
pub(super) async fn start_helper(
    engine: &Engine,
    home: &Home,
    image: Option<String>,
    mounts: Vec<Mount>,
) -> Result<Running> {
    let store = match Store::of(engine, home) {
        Some(store) if !engine.is_remote() => store,
        _ => return Err(Failure::new("this engine cannot mount your repository")),
    };
    let image = match image {
        Some(image) => image,
        None => base::require(&store).await?,
    };
    let image = store.engine.prepare(&image, engine.user(), &[]).await?;
    let plan = Plan {
        mounts,
        grace: GRACE,
        ..Plan::new(Role::Builder, image, engine.user())
    };
    Ok(engine.start(&plan).await?)
}
