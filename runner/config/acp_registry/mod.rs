//! The public registry of ACP agents: its index, and an entry as a part and a record.
//!
//! An entry is a stranger's data. All of it but a name, a description and the arguments goes into
//! the part, where only the agent's own machine is affected.

mod entry;
mod record;

use std::path::Path;
use std::time::Duration;

pub use entry::{Entry, Offer};
pub use record::{Key, remove_part, store};
use serde_json::Value;
use url::Url;

use crate::base::document::{self, Format};
use crate::base::failure::{Context, Failure, Result};
use crate::base::host::Destination;
use crate::base::{net, text};

const PUBLIC: &str = "https://cdn.agentclientprotocol.com/registry/v1/latest/registry.json";
/// The public index is under a hundredth of this.
const MAX_INDEX: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Index {
    origin: String,
    /// Whether it is from this computer, and so may name a download with no TLS.
    is_local: bool,
    /// As they are written, so that a bad one stops no other.
    pub entries: Vec<Value>,
}

impl Index {
    /// `from` is a file or an address, of an index or of one entry.
    pub async fn read(from: Option<&str>) -> Result<Self> {
        let origin = from.unwrap_or(PUBLIC);
        let url = Url::parse(origin)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let shown = url.as_ref().map_or(origin.to_owned(), |it| {
            format!("{}{}", it.origin().ascii_serialization(), it.path())
        });
        let text = match &url {
            None => document::read_text(Path::new(origin))?,
            Some(url) => {
                let body = download(url.clone())
                    .await
                    .context(|| format!("cannot read {shown}"));
                let body = body.map_err(|it| it.with_hint("`--from FILE` takes a saved copy"))?;
                document::text_from(&body[..]).map_err(|it| it.in_file(Path::new(&shown)))?
            }
        };
        let entries = match Format::Json
            .parse(&text)
            .map_err(|it| it.in_file(Path::new(&shown)))?
        {
            Value::Object(index) if index.contains_key("agents") => {
                index["agents"].as_array().cloned().unwrap_or_default()
            }
            entry if entry.get("distribution").is_some() => vec![entry],
            _ => {
                return Err(Failure::new(format!(
                    "{shown} has no `agents`, and is no entry"
                )));
            }
        };
        let host = url.as_ref().and_then(Destination::of_url);
        Ok(Self {
            origin: shown,
            is_local: host.is_none_or(|it| it.host.is_loopback()),
            entries,
        })
    }

    pub fn entry(&self, id: &str) -> Result<Entry> {
        let Some(found) = self.entries.iter().find(|entry| entry["id"] == id) else {
            let ids = self.entries.iter().filter_map(|entry| entry["id"].as_str());
            let hint = text::nearest(id, ids).map_or_else(
                || "`acp-runner agents search` lists the agents".into(),
                |nearest| format!("did you mean {}?", text::shell_word(nearest)),
            );
            return Err(Failure::new(format!("{} has no agent {id}", self.origin)).with_hint(hint));
        };
        Entry::read(found, self.is_local)
            .map_err(|why| Failure::new(format!("{}: entry {id}: {why}", self.origin)))
    }
}

async fn download(url: Url) -> std::io::Result<Vec<u8>> {
    let failed = |error: reqwest::Error| std::io::Error::other(error.without_url());
    let client = net::http_client()
        .timeout(TIMEOUT)
        .build()
        .map_err(failed)?;
    let response = client
        .get(url)
        .send()
        .await
        .and_then(reqwest::Response::error_for_status);
    let mut response = response.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend(chunk);
        if body.len() > MAX_INDEX {
            return Err(std::io::Error::other(format!(
                "it is larger than {} MiB",
                MAX_INDEX >> 20
            )));
        }
    }
    Ok(body)
}
