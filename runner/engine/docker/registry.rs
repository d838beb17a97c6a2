//! Image names, and the person's credentials for their registries.

use bollard::auth::DockerCredentials;
use bollard::query_parameters::PushImageOptionsBuilder;
use docker_credential::{DockerCredential, get_credential, get_podman_credential};
use futures_util::TryStreamExt;

use super::{DockerEngine, Doing, Result};
use crate::base::progress::Progress;
use crate::base::task;

/// Docker keeps the credentials of its default registry under a name that ends so.
const DEFAULT_REGISTRY: &str = "/v1/";

/// The name, and the tag or digest.
pub fn split_tag(image: &str) -> (&str, &str) {
    let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    image
        .split_once('@')
        .or(tagged)
        .unwrap_or((image, "latest"))
}

/// The credentials that `docker login` or `podman login` left, credential helpers included.
pub async fn credentials(image: &str) -> Option<DockerCredentials> {
    let first = image.split_once('/').map(|(first, _)| first.to_owned());
    let named = first.filter(|first| first.contains(['.', ':']) || first == "localhost");
    task::blocking(move || {
        let server = named.or_else(default_registry)?;
        let found = get_credential(&server)
            .or_else(|_| get_podman_credential(&server))
            .ok()?;
        let mut credentials = DockerCredentials {
            serveraddress: Some(server),
            ..Default::default()
        };
        match found {
            DockerCredential::IdentityToken(token) => credentials.identitytoken = Some(token),
            DockerCredential::UsernamePassword(name, password) => {
                (credentials.username, credentials.password) = (Some(name), Some(password));
            }
        }
        Some(credentials)
    })
    .await
}

fn default_registry() -> Option<String> {
    let config =
        std::fs::read(super::locate::config_folder(&std::env::home_dir()?).join("config.json"))
            .ok()?;
    let config: serde_json::Value = serde_json::from_slice(&config).ok()?;
    let is_default = |name: &&String| name.contains(".docker.") && name.ends_with(DEFAULT_REGISTRY);
    config["auths"]
        .as_object()?
        .keys()
        .find(is_default)
        .cloned()
}

impl DockerEngine {
    pub async fn push(&self, image: &str) -> Result<()> {
        let (progress, (name, tag)) = (
            Progress::start(&format!("pushing {image}")),
            split_tag(image),
        );
        let options = PushImageOptionsBuilder::new().tag(tag).build();
        // The engine wants the header, even empty.
        let mut steps = self.docker.push_image(
            name,
            Some(options),
            Some(credentials(image).await.unwrap_or_default()),
        );
        while let Some(step) = steps
            .try_next()
            .await
            .doing(format!("push image {image}"))?
        {
            progress.stage(&step.status.unwrap_or_default());
        }
        Ok(())
    }
}
