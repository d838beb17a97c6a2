//! Downloads a part's archive and checks it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::unpack::{self, GIB, MAX_BYTES};
use super::{Error, Miss};
use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::{Context, Failure, Result, with_causes};
use crate::base::home::Home;
use crate::base::host::Destination;
use crate::base::progress::Progress;
use crate::base::{digest, disk, net, task};
use crate::config::part::Source;
use crate::config::registries::Registries;

/// The start of an address that stands for the person's own mirror of conda-forge.
const CONDA_MIRROR: &str = "{conda-forge}";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// The checksums of first downloads, by address, for pins that came with none.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Recorded {
    version: Version1,
    sha256: BTreeMap<String, String>,
}

impl DataFile for Recorded {
    const FILE: &str = "checksums.json";
}

/// Downloads the source's archive, and checks it against its pinned checksum, or else that of its
/// first download.
pub async fn fetch(source: &Source, home: &Home, progress: &Progress) -> Result<File, Miss> {
    let (file, found) = download(&source.url, home, progress).await?;
    let expected = match &source.sha256 {
        Some(pinned) => pinned.to_lowercase(),
        None => first_checksum(home, &source.url, &found)?,
    };
    if found == expected {
        return Ok(file);
    }

    let url = source.url.clone();
    let mut failure = Failure::from(Error::Checksum {
        url,
        expected,
        found,
    });
    if source.sha256.is_none() {
        failure = failure.with_hint(format!(
            "it has changed since its first download; to accept that, take its line out of {}",
            home.data.join(Recorded::FILE).display()
        ));
    }
    Err(failure.into())
}

/// Returns the checksum of the first download of `url`. If there was none, it records `found`.
fn first_checksum(home: &Home, url: &str, found: &str) -> Result<String> {
    Recorded::edit(home, |recorded| {
        if let Some(first) = recorded.sha256.get(url) {
            return Ok(first.clone());
        }
        tracing::warn!(
            "no checksum is known for {url}; recording sha256 {found} from this first download"
        );
        recorded.sha256.insert(url.to_owned(), found.to_owned());
        Ok(found.to_owned())
    })
}

fn client(builder: reqwest::ClientBuilder) -> Result<reqwest::Client> {
    let client = builder.read_timeout(STALL_TIMEOUT).build();
    client.context(|| "cannot set up HTTPS")
}

/// Returns a request for `path` below the person's mirror of conda-forge, with their credentials.
fn mirror_request(path: &str, home: &Home) -> Result<reqwest::RequestBuilder, Miss> {
    let (registries, dialer) = Registries::for_conda(home, &[]);
    let url = registries
        .conda_mirror()
        .and_then(|mirror| Url::parse(&format!("{mirror}{path}")).ok())
        .ok_or_else(|| Miss::Unreachable("your .condarc names no mirror".into()))?;
    let origin = Destination::of_url(&url)
        .map(|destination| destination.origin(url.scheme()))
        .unwrap_or_default();
    let real_path = registries.real_request(&origin, &url[url::Position::BeforePath..]);

    // A `Referer` would show a token in the address to the host that it redirects to.
    let client = client(net::http_client_by(dialer).referer(false))?;
    let mut request = client.get(format!("{origin}{real_path}"));
    if let Some(credential) = registries.credential(&origin, url.path()) {
        request = request.header("authorization", credential.header());
    }
    Ok(request)
}

fn unreachable(url: &str, error: reqwest::Error) -> Miss {
    Miss::Unreachable(format!("{url}: {}", with_causes(&error.without_url())))
}

/// Requests `url`, and returns a successful response whose body has not been read.
async fn get(url: &str, home: &Home) -> Result<reqwest::Response, Miss> {
    let request = match url.strip_prefix(CONDA_MIRROR) {
        Some(path) => mirror_request(path, home)?,
        None => client(net::http_client())?.get(url),
    };
    let Ok(response) = tokio::time::timeout(ANSWER_TIMEOUT, request.send()).await else {
        let seconds = ANSWER_TIMEOUT.as_secs();
        return Err(Miss::Unreachable(format!(
            "{url}: no answer in {seconds} s"
        )));
    };
    response
        .and_then(reqwest::Response::error_for_status)
        .map_err(|error| unreachable(url, error))
}

/// Downloads an archive or a program, and returns the file, rewound, with its SHA-256.
pub(super) async fn download(
    url: &str,
    home: &Home,
    progress: &Progress,
) -> Result<(File, String), Miss> {
    let mut response = get(url, home).await?;

    let bar = progress.transfer("downloading", response.content_length().unwrap_or_default());
    let cannot_save = || format!("cannot save {url} in {}", home.cache.display());
    let mut file = disk::scratch_file(&home.cache).context(cannot_save)?;
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| unreachable(url, error))?
    {
        bar.inc(chunk.len() as u64);
        if bar.position() > MAX_BYTES {
            let message = format!("{url} is larger than {} GiB", MAX_BYTES / GIB);
            return Err(Failure::new(message).into());
        }
        file.write_all(&chunk).context(cannot_save)?;
    }
    file.rewind().context(cannot_save)?;

    // A proxy's sign-in page must not have its checksum recorded, or pinned by a bump.
    if unpack::format_of(&file).context(cannot_save)?.is_none() {
        return Err(Miss::Unreachable(format!(
            "{url}: it is not a tar, tar.gz, tar.bz2, tar.xz or zip archive, or a Linux program"
        )));
    }
    let hashed = task::blocking(move || {
        let sha256 = digest::sha256_of(&file)?;
        file.rewind()?;
        io::Result::Ok((file, sha256))
    });
    Ok(hashed.await.context(cannot_save)?)
}
