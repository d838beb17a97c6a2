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

/// Git removes its locks when it is asked to stop, which a kill would leave behind.
const GRACE: Duration = Duration::from_secs(2);

pub struct HostGit {
    pub git: Git,
    helper: Option<Running>,
}

impl HostGit {
    /// Returns the git that takes in the work of a machine's git directory.
    pub async fn of(engine: &Engine, git_dir: &GitDir) -> Result<Self> {
        let GitDir {
            home,
            repository,
            image,
            alternates,
            ..
        } = git_dir;
        if git_dir.is_persons
            && let Some(own) = Self::persons(repository).await
        {
            return Ok(own);
        }
        let settings = git_dir.state.join("config");
        Self::start(
            engine,
            home,
            repository,
            &settings,
            image.clone(),
            alternates,
        )
        .await
    }

    /// Returns the person's own git, if they have one that can read the repository.
    pub async fn persons(repository: &Repository) -> Option<Self> {
        let git = Git::on_host(&repository.own, &repository.top);
        let answer = git.text(&["rev-parse", "--git-dir"]).await;
        answer.is_ok().then_some(Self { git, helper: None })
    }

    /// Makes a repository at `top` with the person's own git. Returns false if they have none.
    pub async fn init(top: &Path) -> std::io::Result<bool> {
        let git = Git::on_host(&top.join(".git"), top);
        match git.text(&["init", "--quiet"]).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            made => made.map(|_| true),
        }
    }

    /// Starts a helper from the base image. Its settings are written to the file `settings`.
    pub async fn start_for(
        engine: &Engine,
        home: &Home,
        repository: &Repository,
        settings: &Path,
    ) -> Result<Self> {
        let alternates = repository.alternates(&Trust::read(home)?).into_iter();
        let trusted: Vec<_> = alternates
            .filter_map(|(path, is_trusted)| is_trusted.then_some(path))
            .collect();
        Box::pin(Self::start(
            engine, home, repository, settings, None, &trusted,
        ))
        .await
    }

    /// Starts one from `image`, with the object folders that the repository borrows from.
    async fn start(
        engine: &Engine,
        home: &Home,
        repository: &Repository,
        settings: &Path,
        image: Option<String>,
        alternates: &[PathBuf],
    ) -> Result<Self> {
        let Repository { top, common, own } = repository;
        let config = Config::read(&resolve_existing(&home.user), Some(repository), false);
        let config =
            config.context(|| format!("cannot read the git settings of {}", top.display()))?;
        let is_reftable = config.get("extensions.refstorage") == Some("reftable");
        let mut ours = Settings::carried(&config, false);
        ours.0.push_str(&settings::format(&config).0);
        if is_reftable {
            ours.set("core", None, "repositoryformatversion", "1");
            ours.set("extensions", None, "refstorage", "reftable");
        }
        let sharing = config.get("core.sharedrepository").unwrap_or("false");
        ours.set("core", None, "sharedrepository", sharing);
        disk::write(settings, ours.0.as_bytes())?;

        let mut mounts = vec![
            Mount::bind(top, top, true),
            Mount::bind(common, common, false),
            Mount::bind(settings, &common.join("config"), true),
        ];
        mounts.extend(
            alternates
                .iter()
                .map(|objects| Mount::bind(objects, objects, true)),
        );
        // The git of an image of the person's may be too old for a reftable.
        let helper = start_helper(engine, home, image.filter(|_| !is_reftable), mounts).await?;
        Ok(Self {
            git: Git::new(&helper.link, own, top),
            helper: Some(helper),
        })
    }

    pub async fn stop(self) {
        if let Some(helper) = self.helper {
            helper.stop().await;
        }
    }
}

/// Starts a machine with git and these mounts of the host's, from `image` or else the base image.
pub(super) async fn start_helper(
    engine: &Engine,
    home: &Home,
    image: Option<String>,
    mounts: Vec<Mount>,
) -> Result<Running> {
    let store = Store::of(engine, home).filter(|_| !engine.is_remote());
    let store = store.ok_or_else(|| Failure::new("this engine cannot mount your repository"))?;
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
