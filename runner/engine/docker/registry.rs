//! Image names, and the person's credentials for their registries.

use bollard::auth::DockerCredentials;
use bollard::query_parameters::PushImageOptionsBuilder;
use docker_credential::{DockerCredential, get_credential, get_podman_credential};
use futures_util::TryStreamExt;

use super::{DockerEngine, Result, WithAction};
use crate::base::progress::Progress;
use crate::base::task;

/// Docker keeps the credentials of its default registry under a name that ends so.
const DEFAULT_REGISTRY: &str = "/v1/";

/// Splits an image into its name, and its tag or digest.
pub fn split_tag(image: &str) -> (&str, &str) {
    let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    image
        .split_once('@')
        .or(tagged)
        .unwrap_or((image, "latest"))
}

/// Returns the credentials that `docker login` or `podman login` left for an image's registry.
///
/// Credential helpers are asked too.
pub async fn credentials(image: &str) -> Option<DockerCredentials> {
    let named = named_registry(image).map(str::to_owned);
    task::blocking(move || credentials_for(named.or_else(default_registry)?)).await
}

/// Returns the registry with which an image's name starts, if it starts with one.
fn named_registry(image: &str) -> Option<&str> {
    let (first, _) = image.split_once('/')?;
    let is_host = first.contains(['.', ':']) || first == "localhost";
    is_host.then_some(first)
}

fn credentials_for(server: String) -> Option<DockerCredentials> {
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
            credentials.username = Some(name);
            credentials.password = Some(password);
        }
    }
    Some(credentials)
}

/// Returns the name under which the Docker CLI keeps its default registry's credentials.
fn default_registry() -> Option<String> {
    let folder = super::locate::config_folder(&std::env::home_dir()?);
    let config = std::fs::read(folder.join("config.json")).ok()?;
    let config: serde_json::Value = serde_json::from_slice(&config).ok()?;
    let is_default = |name: &&String| name.contains(".docker.") && name.ends_with(DEFAULT_REGISTRY);
    config["auths"]
        .as_object()?
        .keys()
        .find(is_default)
        .cloned()
}

impl DockerEngine {
    /// Pushes an image, with the person's credentials for its registry.
    pub async fn push(&self, image: &str) -> Result<()> {
        let progress = Progress::start(&format!("pushing {image}"));
        let (name, tag) = split_tag(image);
        let options = PushImageOptionsBuilder::new().tag(tag).build();
        // The engine wants the header, even empty.
        let credentials = credentials(image).await.unwrap_or_default();
        let mut steps = self
            .docker
            .push_image(name, Some(options), Some(credentials));
        while let Some(step) = steps
            .try_next()
            .await
            .with_action(format!("push image {image}"))?
        {
            progress.stage(&step.status.unwrap_or_default());
        }
        Ok(())
    }
}
