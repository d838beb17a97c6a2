//! The default image: glibc, git with LFS, CA roots and the small everyday tools.

use std::collections::HashMap;
use std::io::{self, Seek};

use tokio::process::Command;

use super::mirrors::{self, Origin};
use super::unpack::FILE_MODE;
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

/// Held while this runner builds the image. The engine's lock alone would announce a wait for
/// another runner.
static BUILDING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Returns the image's tag, which changes with its Dockerfile and its packages.
pub fn tag() -> String {
    format!("acp-runner/base:{}", digest::short([DOCKERFILE, PACKAGES]))
}

/// Returns the image's tag, and builds the image if the engine lacks it.
pub async fn require(store: &Store) -> Result<String> {
    let tag = tag();
    if store.engine.image_id(&tag).await?.is_some() {
        return Ok(tag);
    }

    let _building = BUILDING.lock().await;
    let build_if_missing = async {
        if store.engine.image_id(&tag).await?.is_some() {
            return Ok(());
        }
        build(store, &tag).await
    };
    store
        .engine
        .with_lock("base", Box::pin(build_if_missing))
        .await?;
    Ok(tag)
}

/// Builds the image from its Dockerfile, or else from the first package mirror that answers.
async fn build(store: &Store, tag: &str) -> Result<()> {
    let progress = Progress::start("building the base image");
    let mut reasons = Vec::new();
    let outcome = from_registry(store, tag, &progress).await;
    if has_built(outcome, &mut reasons)? {
        return Ok(());
    }

    for origin in mirrors::of_this_host() {
        let outcome = from_mirror(store, tag, &origin, &progress).await;
        if has_built(outcome, &mut reasons)? {
            if origin.is_old {
                tracing::warn!(
                    "the base image is made from {}, \
                     whose git cannot read a reftable repository, as {}",
                    origin.suite,
                    reasons.pop().unwrap_or_default()
                );
            }
            return Ok(());
        }
    }

    reasons.dedup();
    let what = "the base image".into();
    Err(Error::Unreachable { what, reasons }.into())
}

/// Returns whether an attempt has succeeded. If its source was unreachable, it adds the reason.
fn has_built(outcome: Result<(), Miss>, reasons: &mut Vec<String>) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(Miss::Failed(failure)) => Err(failure),
        Err(Miss::Unreachable(reason)) => {
            tracing::info!("base image: {reason}");
            reasons.push(reason);
            Ok(false)
        }
    }
}

/// Has the engine build the Dockerfile, whose parent image comes from a registry.
async fn from_registry(store: &Store, tag: &str, progress: &Progress) -> Result<(), Miss> {
    let parent = DOCKERFILE
        .lines()
        .find_map(|line| line.strip_prefix("FROM "))
        .expect("the Dockerfile has a FROM line");
    let context = build_context().context(|| "cannot pack the base image's files")?;
    let build = async {
        if store.engine.image_id(parent).await?.is_none() {
            store.engine.pull(parent, progress).await?;
        }
        let proxies = proxy_arguments(store);
        store
            .engine
            .build_image(tag, context, &proxies, progress)
            .await
    };
    build.await.map_err(|error| match error {
        engine::Error::Pull { .. } | engine::Error::Refused { .. } => {
            Miss::Unreachable(error.to_string())
        }
        other => other.into(),
    })
}

/// Returns a tar archive of the Dockerfile and the list of packages.
fn build_context() -> io::Result<Vec<u8>> {
    let mut context = Archive::new(User::ROOT);
    context.file("Dockerfile", FILE_MODE, DOCKERFILE.as_bytes())?;
    context.file("packages", FILE_MODE, PACKAGES.as_bytes())?;
    context.finish()
}

/// Returns the host's proxy settings as build arguments, which the engine keeps out of the image's
/// history.
fn proxy_arguments(store: &Store) -> HashMap<String, String> {
    let mut arguments = HashMap::new();
    for name in ["http_proxy", "https_proxy", "no_proxy"] {
        let Ok(value) = std::env::var(name).or_else(|_| std::env::var(name.to_uppercase())) else {
            continue;
        };
        if name == "no_proxy" {
            arguments.insert(name.to_owned(), value);
        } else if let Some(proxy) = store.engine.proxy_for_build(value) {
            arguments.insert(name.to_owned(), proxy);
        }
    }
    arguments
}

/// Makes a root file system with the host's `mmdebstrap`, and imports it as the image.
async fn from_mirror(
    store: &Store,
    tag: &str,
    origin: &Origin,
    progress: &Progress,
) -> Result<(), Miss> {
    progress.stage("mmdebstrap");
    let cannot_write = || format!("cannot write in {}", store.home.cache.display());
    let mut root = disk::scratch_file(&store.home.cache).context(cannot_write)?;
    let lists = tempfile::tempdir_in(&store.home.cache).context(cannot_write)?;

    let mut command = mmdebstrap(store.engine.arch, &origin.suite);
    if let Some((name, text)) = &origin.sources {
        // The end of the name tells `mmdebstrap` which of apt's two formats the list has.
        let list = lists.path().join(name);
        std::fs::write(&list, text).context(cannot_write)?;
        command.arg(list);
    }
    command.stdout(root.try_clone().context(cannot_write)?);
    tool::run(&mut command).await.map_err(Miss::Unreachable)?;

    progress.stage("importing");
    root.rewind().context(cannot_write)?;
    let root = tokio::fs::File::from_std(root);
    store.engine.import_root(tag, root, Vec::new()).await?;
    Ok(())
}

/// Returns the command that prints a tar archive of `suite` with the image's packages.
fn mmdebstrap(arch: Arch, suite: &str) -> Command {
    let architecture = match arch {
        Arch::X64 => "amd64",
        Arch::Arm64 => "arm64",
    };
    let packages: Vec<_> = PACKAGES.split_whitespace().collect();
    let mut command = Command::new("mmdebstrap");
    command
        .args(["--variant=minbase", "--format=tar"])
        .arg(r#"--aptopt=Acquire::Retries "1""#)
        .arg(r#"--aptopt=Acquire::http::Timeout "10""#)
        .arg(format!("--architectures={architecture}"))
        .arg(format!("--include={}", packages.join(",")))
        .args([suite, "-"])
        .current_dir("/");
    command
}
