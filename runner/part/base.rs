//! The default image: glibc, git with LFS, CA roots and the small everyday tools.

use std::collections::HashMap;
use std::io::Seek;

use tokio::process::Command;

use super::mirrors::{self, Origin};
use super::{Error, Miss, Store, tool};
use crate::base::arch::Arch;
use crate::base::failure::{Context, Result};
use crate::base::progress::Progress;
use crate::base::{digest, disk};
use crate::engine;
use crate::engine::archive::Archive;
use crate::engine::plan::User;

const DOCKERFILE: &str = include_str!("../../images/base/Dockerfile");
const PACKAGES: &str = include_str!("../../images/base/packages");

/// The engine's lock would announce a wait for another runner, where this one is building.
static BUILDING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub fn tag() -> String {
    format!("acp-runner/base:{}", digest::short([DOCKERFILE, PACKAGES]))
}

pub async fn require(store: &Store) -> Result<String> {
    let tag = tag();
    let is_there = async || store.engine.image_id(&tag).await.map(|id| id.is_some());
    if !is_there().await? {
        let _building = BUILDING.lock().await;
        let build = async {
            if is_there().await? {
                Ok(())
            } else {
                build(store, &tag).await
            }
        };
        store.engine.with_lock("base", Box::pin(build)).await?;
    }
    Ok(tag)
}

async fn build(store: &Store, tag: &str) -> Result<()> {
    let progress = Progress::start("building the base image");
    let mut reasons = Vec::new();
    for origin in [None]
        .into_iter()
        .chain(mirrors::of_this_host().into_iter().map(Some))
    {
        let built = match &origin {
            None => from_registry(store, tag, &progress).await,
            Some(origin) => from_mirror(store, tag, origin, &progress).await,
        };
        match built {
            Ok(()) => {
                if let Some(Origin { suite, .. }) = origin.filter(|origin| origin.is_old) {
                    tracing::warn!(
                        "the base image is made from {suite}, \
                         whose git cannot read a reftable repository, as {}",
                        reasons.pop().unwrap_or_default()
                    );
                }
                return Ok(());
            }
            Err(Miss::Failed(failure)) => return Err(failure),
            Err(Miss::Unreachable(reason)) => {
                tracing::info!("base image: {reason}");
                reasons.push(reason);
            }
        }
    }
    reasons.dedup();
    Err(Error::Unreachable {
        what: "the base image".into(),
        reasons,
    }
    .into())
}

async fn from_registry(store: &Store, tag: &str, progress: &Progress) -> Result<(), Miss> {
    let parent = DOCKERFILE
        .lines()
        .find_map(|line| line.strip_prefix("FROM "))
        .expect("the Dockerfile has a FROM line");
    let mut context = Archive::new(User::ROOT);
    let packed = context
        .file("Dockerfile", 0o644, DOCKERFILE.as_bytes())
        .and(context.file("packages", 0o644, PACKAGES.as_bytes()));
    let context = packed
        .and(context.finish())
        .context(|| "cannot pack the base image's files")?;
    // The engine keeps these out of the image's history.
    let proxies = ["http_proxy", "https_proxy", "no_proxy"]
        .into_iter()
        .filter_map(|name| {
            let value = std::env::var(name)
                .or_else(|_| std::env::var(name.to_uppercase()))
                .ok()?;
            let value = if name == "no_proxy" {
                value
            } else {
                store.engine.proxy_for_build(value)?
            };
            Some((name.to_owned(), value))
        });
    let build = async {
        if store.engine.image_id(parent).await?.is_none() {
            store.engine.pull(parent, progress).await?;
        }
        store
            .engine
            .build_image(tag, context, &proxies.collect::<HashMap<_, _>>(), progress)
            .await
    };
    build.await.map_err(|error| match error {
        engine::Error::Pull { .. } | engine::Error::Refused { .. } => {
            Miss::Unreachable(error.to_string())
        }
        other => other.into(),
    })
}

async fn from_mirror(
    store: &Store,
    tag: &str,
    origin: &Origin,
    progress: &Progress,
) -> Result<(), Miss> {
    progress.stage("mmdebstrap");
    let saving = || format!("cannot write in {}", store.home.cache.display());
    let mut root = disk::scratch_file(&store.home.cache).context(saving)?;
    let lists = tempfile::tempdir_in(&store.home.cache).context(saving)?;
    // The end of the name tells `mmdebstrap` which of apt's two formats the list has.
    let sources = origin.sources.as_ref().map(|(name, text)| {
        let path = lists.path().join(name);
        std::fs::write(&path, text).map(|()| path)
    });
    let sources = sources.transpose().context(saving)?;
    let mut mmdebstrap = Command::new("mmdebstrap");
    mmdebstrap
        .args([
            "--variant=minbase",
            "--format=tar",
            r#"--aptopt=Acquire::Retries "1""#,
            r#"--aptopt=Acquire::http::Timeout "10""#,
        ])
        .arg(if store.engine.arch == Arch::X64 {
            "--architectures=amd64"
        } else {
            "--architectures=arm64"
        })
        .arg(format!(
            "--include={}",
            PACKAGES.split_whitespace().collect::<Vec<_>>().join(",")
        ))
        .args([&origin.suite, "-"])
        .args(sources)
        .current_dir("/")
        .stdout(root.try_clone().context(saving)?);
    tool::run(&mut mmdebstrap)
        .await
        .map_err(Miss::Unreachable)?;
    progress.stage("importing");
    root.rewind().context(saving)?;
    Ok(store
        .engine
        .import_root(tag, tokio::fs::File::from_std(root), Vec::new())
        .await?)
}
