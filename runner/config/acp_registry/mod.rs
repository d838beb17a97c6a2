//! The public registry of ACP agents: its index, and an entry as a part and a record.
//!
//! An entry is a stranger's data. All of it but a name, a description and the arguments goes into
//! the part, where only the agent's own machine is affected.

mod entry;
mod record;

use std::path::Path;
use std::time::Duration;

pub use entry::{ListedAgent, Offer};
pub use record::{Key, remove_part, store};
use serde_json::Value;
use url::Url;

use crate::base::document::{self, Format};
use crate::base::failure::{Context, Failure, Result};
use crate::base::host::Destination;
use crate::base::{net, text};

const PUBLIC: &str = "https://cdn.agentclientprotocol.com/registry/v1/latest/registry.json";
/// The largest index that is downloaded. The public index is under a hundredth of this.
const MAX_INDEX: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

/// A list of agents, from the public registry or from a place that the person names.
pub struct Index {
    origin: String,
    /// Whether it is from this computer, and so may name a download with no TLS.
    is_local: bool,
    /// The entries as they are written, so that a bad one stops no other.
    pub entries: Vec<Value>,
}

impl Index {
    /// Reads the public index, or `from`: a file or an address, of an index or of one entry.
    pub async fn read(from: Option<&str>) -> Result<Self> {
        let origin = from.unwrap_or(PUBLIC);
        let url = match Url::parse(origin) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => {
                let text = document::read_text(Path::new(origin))?;
                return Self::parse(&text, origin.to_owned(), true);
            }
        };

        let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let is_local = Destination::of_url(&url).is_none_or(|server| server.host.is_loopback());
        let body = download(url)
            .await
            .context(|| format!("cannot read {shown}"))
            .map_err(|failure| failure.with_hint("`--from FILE` takes a saved copy"))?;
        let text =
            document::text_from(&body[..]).map_err(|problem| problem.in_file(Path::new(&shown)))?;
        Self::parse(&text, shown, is_local)
    }

    fn parse(text: &str, origin: String, is_local: bool) -> Result<Self> {
        let value = Format::Json
            .parse(text)
            .map_err(|problem| problem.in_file(Path::new(&origin)))?;
        let entries = if let Some(agents) = value.get("agents") {
            agents.as_array().cloned().unwrap_or_default()
        } else if value.get("distribution").is_some() {
            vec![value]
        } else {
            return Err(Failure::new(format!(
                "{origin} has no `agents`, and is no entry"
            )));
        };
        Ok(Self {
            origin,
            is_local,
            entries,
        })
    }

    /// Finds the entry of this id, and checks it.
    pub fn entry(&self, id: &str) -> Result<ListedAgent> {
        let Some(found) = self.entries.iter().find(|entry| entry["id"] == id) else {
            let ids = self.entries.iter().filter_map(|entry| entry["id"].as_str());
            let hint = match text::nearest(id, ids) {
                Some(nearest) => format!("did you mean {}?", text::shell_word(nearest)),
                None => "`acp-runner agents search` lists the agents".into(),
            };
            return Err(Failure::new(format!("{} has no agent {id}", self.origin)).with_hint(hint));
        };
        ListedAgent::read(found, self.is_local)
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
