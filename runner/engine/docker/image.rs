//! Finds, pulls, builds, loads and saves images.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bollard::body_try_stream;
use bollard::query_parameters::{
    BuildImageOptionsBuilder, CreateImageOptionsBuilder, ImportImageOptions,
    ListImagesOptionsBuilder, RemoveImageOptions,
};
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{DockerEngine, Error, Result, UPLOAD_CHUNK_BYTES, WithAction, filter, found, registry};
use crate::base::host::Destination;
use crate::base::progress::Progress;

/// A registry that has said nothing by now is out of reach.
const REGISTRY_TIMEOUT: Duration = Duration::from_secs(10);

/// One tag of an image, with the image's size in bytes.
pub struct Image {
    pub tag: String,
    pub size: u64,
}

impl DockerEngine {
    /// Returns the id of an image, or `None` if the engine lacks it.
    pub async fn image_id(&self, image: &str) -> Result<Option<String>> {
        let inspected = self
            .docker
            .inspect_image(image)
            .await
            .with_action(format!("look up image {image}"));
        Ok(found(inspected)?.and_then(|image| image.id))
    }

    /// Returns the image's id, after pulling it if the engine lacks it.
    pub async fn require_image(&self, image: &str) -> Result<String> {
        if let Some(id) = self.image_id(image).await? {
            return Ok(id);
        }
        self.pull(image, &Progress::start(&format!("pulling {image}")))
            .await?;
        let vanished = || Error::Pull {
            image: image.to_owned(),
            reason: "it was removed at once".into(),
        };
        self.image_id(image).await?.ok_or_else(vanished)
    }

    /// Pulls an image, with the person's credentials for its registry.
    pub async fn pull(&self, image: &str, progress: &Progress) -> Result<()> {
        let failed = |reason| Error::Pull {
            image: image.to_owned(),
            reason,
        };
        // With no tag, the engine would pull every one.
        let (name, tag) = registry::split_tag(image);
        let options = CreateImageOptionsBuilder::new().from_image(name).tag(tag);
        let credentials = registry::credentials(image).await;
        let steps = self
            .docker
            .create_image(Some(options.build()), None, credentials);
        let mut steps = std::pin::pin!(steps);
        let Ok(mut step) = tokio::time::timeout(REGISTRY_TIMEOUT, steps.next()).await else {
            let seconds = REGISTRY_TIMEOUT.as_secs();
            return Err(failed(format!(
                "its registry did not answer in {seconds} s"
            )));
        };
        while let Some(result) = step {
            match result.with_action("pull an image") {
                Ok(info) => progress.stage(&info.status.unwrap_or_default()),
                Err(Error::Refused { reason, .. }) => return Err(failed(reason)),
                Err(other) => return Err(other),
            }
            step = steps.next().await;
        }
        Ok(())
    }

    /// Returns the proxy's address for a build, which has the network of the engine's computer.
    pub fn proxy_for_build(&self, proxy: String) -> Option<String> {
        proxy_as_engine_sees_it(proxy, self.is_in_vm, self.is_remote())
    }

    /// Builds `tag` from a tar archive that holds a Dockerfile.
    pub async fn build_image(
        &self,
        tag: &str,
        context: Vec<u8>,
        arguments: &HashMap<String, String>,
        progress: &Progress,
    ) -> Result<()> {
        // The host's network, because an engine kept for machines may have no bridge.
        let options = BuildImageOptionsBuilder::new()
            .t(tag)
            .buildargs(arguments)
            .networkmode("host")
            .forcerm(true);
        let mut steps = self.docker.build_image(
            options.build(),
            None,
            Some(bollard::body_full(context.into())),
        );
        while let Some(step) = steps
            .try_next()
            .await
            .with_action(format!("build image {tag}"))?
        {
            progress.stage(step.stream.unwrap_or_default().trim());
        }
        Ok(())
    }

    /// Makes `tag` from a tar archive of a root file system. `changes` are lines of a Dockerfile.
    pub async fn import_root(
        &self,
        tag: &str,
        root: impl AsyncRead + Send + 'static,
        changes: Vec<String>,
    ) -> Result<()> {
        let options = CreateImageOptionsBuilder::new()
            .from_src("-")
            .repo(tag)
            .changes(changes)
            .build();
        let steps = self.docker.create_image(
            Some(options),
            Some(body_try_stream(ReaderStream::with_capacity(
                root,
                UPLOAD_CHUNK_BYTES,
            ))),
            None,
        );
        steps
            .try_collect::<Vec<_>>()
            .await
            .with_action(format!("import image {tag}"))
            .map(drop)
    }

    /// Loads what [`DockerEngine::save_image`] wrote.
    pub async fn load_image(&self, archive: impl AsyncRead + Send + 'static) -> Result<()> {
        let steps = self.docker.import_image(
            ImportImageOptions::default(),
            body_try_stream(ReaderStream::with_capacity(archive, UPLOAD_CHUNK_BYTES)),
            None,
        );
        steps
            .try_collect::<Vec<_>>()
            .await
            .with_action("load an image")
            .map(drop)
    }

    /// Returns a reader of the image as a tar archive.
    pub fn save_image(&self, tag: &str) -> impl AsyncRead + Unpin {
        StreamReader::new(Box::pin(
            self.docker.export_image(tag).map_err(io::Error::other),
        ))
    }

    /// Lists the images whose name matches a pattern such as `acp-runner/*`.
    pub async fn images(&self, pattern: &str) -> Result<Vec<Image>> {
        let options = ListImagesOptionsBuilder::new()
            .filters(&filter("reference", pattern))
            .shared_size(true)
            .build();
        let listed = self
            .docker
            .list_images(Some(options))
            .await
            .with_action("list images")?;
        let images = listed.into_iter().flat_map(|image| {
            let size = image.size.unsigned_abs();
            image
                .repo_tags
                .into_iter()
                .map(move |tag| Image { tag, size })
        });
        Ok(images.collect())
    }

    /// Removes an image. Returns false if a container is using it, in which case it stays.
    pub async fn remove_image(&self, tag: &str) -> Result<bool> {
        let removed = self
            .docker
            .remove_image(tag, None::<RemoveImageOptions>, None)
            .await;
        match found(removed.with_action(format!("remove image {tag}"))) {
            Err(error) if error.is_conflict() => Ok(false),
            other => other.map(|_| true),
        }
    }
}

/// Returns the address at which the engine reaches a proxy, if it can.
///
/// A virtual machine knows our loopback by a name, and another computer cannot reach it.
fn proxy_as_engine_sees_it(proxy: String, is_in_vm: bool, is_remote: bool) -> Option<String> {
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    let Ok(mut url) = url::Url::parse(&format!("{scheme}{proxy}")) else {
        return Some(proxy);
    };
    let is_on_loopback =
        Destination::of_url(&url).is_some_and(|destination| destination.host.is_loopback());
    if !is_on_loopback || !is_in_vm {
        return Some(proxy);
    }
    if is_remote {
        return None;
    }
    url.set_host(Some("host.docker.internal")).ok()?;
    Some(url.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_proxy_on_loopback_is_named_as_the_engine_sees_it() {
        let seen = |proxy: &str, apart, remote| {
            super::proxy_as_engine_sees_it(proxy.into(), apart, remote)
        };
        let named = "http://me:pw@host.docker.internal:3128/";
        assert_eq!(
            seen("http://me:pw@127.0.0.1:3128", true, false).unwrap(),
            named
        );
        assert_eq!(seen("me:pw@localhost:3128", true, false).unwrap(), named);
        assert_eq!(
            seen("localhost:3128", false, false).unwrap(),
            "localhost:3128"
        );
        assert_eq!(seen("localhost:3128", true, true), None);
        assert_eq!(
            seen("proxy.test:3128", true, true).unwrap(),
            "proxy.test:3128"
        );
    }
}
