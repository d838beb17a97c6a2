//! Finds the engine as the Docker CLI does, then tries the usual sockets.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::Docker;
use bollard::models::SystemVersion;
use serde_json::Value;

use super::{Error, Result};
use crate::base::digest;

/// Where `./x engine` puts the engine that it starts.
const PRIVATE_SOCKET: &str = "/run/acp-runner/docker.sock";

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// ssh may be asking for a passphrase.
const SSH_ANSWER_TIMEOUT: Duration = Duration::from_mins(1);
/// Loading an image answers only when it is done.
const CALL_TIMEOUT: Duration = Duration::from_mins(30);

/// An engine's address, its client, and what it says of itself.
type Connected = (String, Docker, SystemVersion);

/// Where an engine is.
struct Endpoint {
    address: String,
    /// The folder of its TLS files, if it has any.
    keys: Option<PathBuf>,
}

/// Connects to the engine that the person chose, or else to the first that answers.
pub async fn connect(user_home: &Path) -> Result<Connected> {
    if let Some(Endpoint { address, keys }) = chosen_endpoint(user_home)? {
        return try_address(address, keys).await;
    }
    let mut forbidden = None;
    for socket in usual_sockets(user_home) {
        if matches!(socket.try_exists(), Ok(false)) {
            continue;
        }
        match try_address(format!("unix://{}", socket.display()), None).await {
            Ok(connected) => return Ok(connected),
            Err(error @ Error::Forbidden(_)) => forbidden = forbidden.or(Some(error)),
            Err(error) => tracing::debug!("{error}"),
        }
    }
    let address = "/var/run/docker.sock or any other usual socket".to_owned();
    Err(forbidden.unwrap_or(Error::Absent {
        address,
        source: None,
    }))
}

/// Returns a variable of the environment, unless it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns the folder of the Docker CLI's settings.
pub fn config_folder(user_home: &Path) -> PathBuf {
    variable("DOCKER_CONFIG").map_or_else(|| user_home.join(".docker"), PathBuf::from)
}

/// Returns the engine that the person chose with `DOCKER_HOST` or with a context.
fn chosen_endpoint(user_home: &Path) -> Result<Option<Endpoint>> {
    let folder = config_folder(user_home);
    if let Some(address) = variable("DOCKER_HOST") {
        let uses_tls = variable("DOCKER_TLS_VERIFY").is_some();
        let keys = variable("DOCKER_CERT_PATH").map_or(folder, PathBuf::from);
        let keys = uses_tls.then_some(keys);
        return Ok(Some(Endpoint { address, keys }));
    }

    let context = variable("DOCKER_CONTEXT")
        .or_else(|| json_field(&folder.join("config.json"), "/currentContext"))
        .unwrap_or_default();
    if context.is_empty() || context == "default" {
        return Ok(None);
    }
    let name = digest::sha256(context.as_bytes());
    let meta = folder.join(format!("contexts/meta/{name}/meta.json"));
    let address = json_field(&meta, "/Endpoints/docker/Host").ok_or(Error::NoContext(context))?;
    let keys = folder.join(format!("contexts/tls/{name}/docker"));
    let keys = keys.exists().then_some(keys);
    Ok(Some(Endpoint { address, keys }))
}

/// Returns the string at `pointer` in a JSON file.
fn json_field(file: &Path, pointer: &str) -> Option<String> {
    let bytes = std::fs::read(file).ok()?;
    let document: Value = serde_json::from_slice(&bytes).ok()?;
    document.pointer(pointer)?.as_str().map(str::to_owned)
}

fn usual_sockets(user_home: &Path) -> Vec<PathBuf> {
    let runtime = variable("XDG_RUNTIME_DIR")
        .unwrap_or_else(|| format!("/run/user/{}", rustix::process::getuid().as_raw()));
    let temporary = variable("TMPDIR").unwrap_or_else(|| "/tmp".to_owned());
    let mut sockets = vec![
        "/var/run/docker.sock".into(),
        user_home.join(".docker/run/docker.sock"),
        user_home.join(".docker/desktop/docker.sock"),
        user_home.join(".colima/default/docker.sock"),
        Path::new(&runtime).join("docker.sock"),
        PRIVATE_SOCKET.into(),
        Path::new(&runtime).join("podman/podman.sock"),
        "/run/podman/podman.sock".into(),
    ];
    // Podman 5 keeps a machine's socket in the first on macOS, and in the second on Linux.
    for folder in [temporary, runtime] {
        sockets.extend(podman_machines(&Path::new(&folder).join("podman")));
    }
    // Podman 4 links this to the socket of the machine that is running.
    sockets.push(user_home.join(".local/share/containers/podman/machine/podman.sock"));
    sockets
}

/// Lists the sockets of the person's Podman machines in `folder`, the default machine's first.
fn podman_machines(folder: &Path) -> Vec<PathBuf> {
    // Anybody can make this folder in `/tmp`, and an engine is given the folders and the secrets.
    let is_own = |path: &Path| {
        path.symlink_metadata()
            .is_ok_and(|about| about.uid() == rustix::process::getuid().as_raw())
    };
    if !is_own(folder) {
        return Vec::new();
    }
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut sockets: Vec<_> = entries.map(|entry| entry.path()).collect();
    sockets.retain(|path| path.to_string_lossy().ends_with("-api.sock") && is_own(path));
    sockets.sort_by_key(|path| {
        (
            !path.ends_with("podman-machine-default-api.sock"),
            path.clone(),
        )
    });
    sockets
}

async fn try_address(address: String, keys: Option<PathBuf>) -> Result<Connected> {
    let absent = |source| Error::Absent {
        address: address.clone(),
        source: Some(source),
    };
    // Tried by hand, because the client's own error hides whether permission was the trouble.
    if let Some(socket) = address.strip_prefix("unix://")
        && let Err(error) = tokio::net::UnixStream::connect(socket).await
    {
        return Err(match error.kind() {
            ErrorKind::PermissionDenied => Error::Forbidden(socket.into()),
            _ => absent(error.into()),
        });
    }
    let is_ssh = address.starts_with("ssh://");
    let docker = match keys {
        Some(keys) if address.starts_with("tcp://") => connect_with_tls(&address, &keys),
        _ if is_ssh => super::ssh::connect(&address),
        _ => Docker::connect_with_host(&address),
    };
    let docker = docker.map_err(|error| absent(error.into()))?;

    let timeout = if is_ssh {
        SSH_ANSWER_TIMEOUT
    } else {
        ANSWER_TIMEOUT
    };
    let about = docker
        .clone()
        .with_timeout(timeout)
        .version()
        .await
        .map_err(|error| absent(error.into()))?;
    Ok((address, docker.with_timeout(CALL_TIMEOUT), about))
}

fn connect_with_tls(address: &str, keys: &Path) -> Result<Docker, super::ApiError> {
    crate::base::net::choose_cryptography();
    Docker::connect_with_ssl(
        address,
        &keys.join("key.pem"),
        &keys.join("cert.pem"),
        &keys.join("ca.pem"),
        0,
        bollard::API_DEFAULT_VERSION,
    )
}

#[cfg(test)]
mod tests {
    use super::podman_machines;

    #[test]
    fn each_podman_machines_own_socket_is_found_and_the_default_comes_first() {
        let folder = tempfile::tempdir().unwrap();
        let wanted = [
            "podman-machine-default-api.sock",
            "big-api.sock",
            "work-api.sock",
        ];
        let others = [
            "podman-machine-default.sock",
            "work-gvproxy.sock",
            "gvproxy.pid",
        ];
        for name in wanted.iter().chain(&others) {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        assert_eq!(
            podman_machines(folder.path()),
            wanted.map(|name| folder.path().join(name))
        );
    }
}
