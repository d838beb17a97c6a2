//! Downloads a part's archive and checks it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

use super::unpack::{self, MAX_BYTES};
use super::{Error, Miss};
use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::{Context, Failure, Result, with_causes};
use crate::base::home::Home;
use crate::base::host::Destination;
use crate::base::progress::Progress;
use crate::base::{disk, net};
use crate::config::part::Source;
use crate::config::registries::Registries;

/// At the start of an address, it stands for the person's own mirror of conda-forge.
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

pub async fn fetch(source: &Source, home: &Home, progress: &Progress) -> Result<File, Miss> {
    let (file, found) = download(&source.url, home, progress).await?;
    let expected = match &source.sha256 {
        Some(pinned) => pinned.to_lowercase(),
        None => Recorded::edit(home, |recorded| {
            let first = recorded
                .sha256
                .entry(source.url.clone())
                .or_insert_with(|| {
                    tracing::warn!(
                        "no checksum is known for {}; \
                         recording sha256 {found} from this first download",
                        source.url
                    );
                    found.clone()
                });
            Ok(first.clone())
        })?,
    };
    if found != expected {
        let failure = Failure::from(Error::Checksum {
            url: source.url.clone(),
            expected,
            found,
        });
        if source.sha256.is_some() {
            return Err(failure.into());
        }
        let record = home.data.join(Recorded::FILE);
        let hint = format!(
            "it has changed since its first download; to accept that, take its line out of {}",
            record.display()
        );
        return Err(failure.with_hint(hint).into());
    }
    Ok(file)
}

fn request(url: &str, home: &Home) -> Result<reqwest::RequestBuilder, Miss> {
    let client = |builder: reqwest::ClientBuilder| {
        builder
            .read_timeout(STALL_TIMEOUT)
            .build()
            .context(|| "cannot set up HTTPS")
    };
    let Some(rest) = url.strip_prefix(CONDA_MIRROR) else {
        return Ok(client(net::http_client())?.get(url));
    };
    let (registries, dialer) = Registries::for_conda(home, &[]);
    let url = registries
        .conda_mirror()
        .and_then(|it| Url::parse(&format!("{it}{rest}")).ok());
    let url = url.ok_or_else(|| Miss::Unreachable("your .condarc names no mirror".into()))?;
    let origin = Destination::of_url(&url)
        .map(|it| it.origin(url.scheme()))
        .unwrap_or_default();
    let credential = registries.credential(&origin, url.path());
    let real = registries.real_request(&origin, &url[url::Position::BeforePath..]);
    // A `Referer` would show a token in the address to the host that it redirects to.
    let request =
        client(net::http_client_by(dialer).referer(false))?.get(format!("{origin}{real}"));
    Ok(credential
        .into_iter()
        .fold(request, |to, it| to.header("authorization", it.header())))
}

/// The file, rewound, and its sha256.
pub(super) async fn download(
    url: &str,
    home: &Home,
    progress: &Progress,
) -> Result<(File, String), Miss> {
    let unreachable = |error: reqwest::Error| {
        Miss::Unreachable(format!("{url}: {}", with_causes(&error.without_url())))
    };
    let request = request(url, home)?;
    let mut response = tokio::time::timeout(ANSWER_TIMEOUT, request.send())
        .await
        .map_err(|_| {
            Miss::Unreachable(format!(
                "{url}: no answer in {} s",
                ANSWER_TIMEOUT.as_secs()
            ))
        })?
        .and_then(reqwest::Response::error_for_status)
        .map_err(unreachable)?;

    let bar = progress.transfer("downloading", response.content_length().unwrap_or_default());
    let saving = || format!("cannot save {url} in {}", home.cache.display());
    let mut file = disk::scratch_file(&home.cache).context(saving)?;
    let mut hasher = Sha256::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        bar.inc(chunk.len() as u64);
        if bar.position() > MAX_BYTES {
            return Err(
                Failure::new(format!("{url} is larger than {} GiB", MAX_BYTES >> 30)).into(),
            );
        }
        hasher.update(&chunk);
        file.write_all(&chunk).context(saving)?;
    }
    file.rewind().context(saving)?;
    // A proxy's sign-in page must not have its checksum recorded, or pinned by a bump.
    if unpack::shape_of(&file).context(saving)?.is_none() {
        return Err(Miss::Unreachable(format!(
            "{url}: it is not a tar, tar.gz, tar.bz2, tar.xz or zip archive, or a Linux program"
        )));
    }
    Ok((file, hex::encode(hasher.finalize())))
}
