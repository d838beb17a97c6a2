//! Takes the secrets that the host put into a request out of the reply, as it streams past.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::HeaderMap;
use hyper::header::{self, HeaderValue};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::base::secret::Secret;
use crate::config::registries::{Swap, Swaps};

/// The length of the shortest key that is masked. Local servers take a word such as `ollama` for a
/// key, and masking that would garble replies.
const SHORTEST_KEY: usize = 8;
/// How long a WebSocket's bytes are held back. A message may end as a key begins, with nothing to
/// follow it.
const LONGEST_HOLD: Duration = Duration::from_millis(200);
const WEBSOCKET_BUFFER: usize = 64 << 10;

/// The endings of files that a client checks against a checksum. They may name their registry, and
/// are not where a server writes addresses.
const PACKAGE_FILES: [&str; 14] = [
    "aar", "bz2", "conda", "crate", "gem", "gz", "jar", "metadata", "mod", "module", "nupkg",
    "pom", "whl", "zip",
];

/// The secrets to take out of one reply. The default changes nothing.
#[derive(Clone, Default)]
pub struct Mask {
    /// The secrets. Each is replaced by a text of the same length, in this order.
    keys: Vec<Swap>,
    /// More of them, for a redirect or an error.
    keys_of_errors: Vec<Swap>,
    /// The end of the last chunk, if it could begin a key and so waits for the next.
    held: Vec<u8>,
}

impl Mask {
    /// Returns a mask that replaces each of `secrets` with stars.
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> Self {
        let keys = secrets.into_iter().map(|secret| secret.expose().trim());
        let starred = |key: &str| Swap {
            real: key.to_owned(),
            seen: "*".repeat(key.len()),
        };
        let keys = keys
            .filter(|key| key.len() >= SHORTEST_KEY)
            .map(starred)
            .collect();
        Self {
            keys,
            ..Self::default()
        }
    }

    /// Also swaps the hidden parts of registries' addresses, in the reply to a request for `path`.
    #[must_use]
    pub fn swapping(mut self, swaps: Swaps, path: &str) -> Self {
        let is_package = path
            .rsplit_once('.')
            .is_some_and(|(_, end)| PACKAGE_FILES.contains(&end));
        self.keys.extend(swaps.unique);
        if !is_package {
            self.keys.extend(swaps.in_addresses);
        }
        self.keys_of_errors = swaps.bare;
        self
    }

    /// Also hides what `other` does.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.keys.extend(other.keys);
        self.keys_of_errors.extend(other.keys_of_errors);
        self
    }

    /// Makes a request ask for a reply that can be masked: one that is whole and not compressed.
    pub fn prepare(&self, request: &mut HeaderMap) {
        if !self.keys.is_empty() || !self.keys_of_errors.is_empty() {
            request.remove(header::RANGE);
            request.remove(header::SEC_WEBSOCKET_EXTENSIONS);
            request.insert(
                header::ACCEPT_ENCODING,
                HeaderValue::from_static("identity"),
            );
        }
    }

    /// Returns the reply with its headers and body masked, or `None` if it is compressed after all.
    pub fn reply(mut self, reply: Response) -> Option<Response> {
        if !reply.status().is_success() {
            self.keys.append(&mut self.keys_of_errors);
        }
        if self.keys.is_empty() {
            return Some(reply);
        }
        let (mut head, body) = reply.into_parts();
        let encoding = head.headers.get(header::CONTENT_ENCODING);
        if encoding.is_some_and(|encoding| encoding != "identity") {
            return None;
        }

        head.extensions.clear();
        head.headers.remove(header::ACCEPT_RANGES);
        for value in head.headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            self.cover(&mut bytes);
            *value = HeaderValue::from_bytes(&bytes).expect("stand-ins are valid in a header");
        }

        // A `None` marks the end, at which what is held goes out.
        let chunks = body
            .into_data_stream()
            .map(Some)
            .chain(stream::iter([None]));
        let body = Body::from_stream(chunks.map(move |chunk| match chunk {
            Some(chunk) => chunk.map(|chunk| self.pass(&chunk)),
            None => Ok(self.release()),
        }));
        Some(Response::from_parts(head, body))
    }

    /// Carries a WebSocket both ways. A server's frames hold their text as it is.
    pub async fn splice(
        mut self,
        machine: impl AsyncRead + AsyncWrite,
        server: impl AsyncRead + AsyncWrite,
    ) {
        let (mut from_machine, mut to_machine) = tokio::io::split(machine);
        let (mut from_server, mut to_server) = tokio::io::split(server);
        let up = async {
            tokio::io::copy(&mut from_machine, &mut to_server).await?;
            to_server.shutdown().await
        };
        let down = async {
            let mut buffer = vec![0; WEBSOCKET_BUFFER];
            loop {
                let bytes = tokio::select! {
                    biased;
                    count = from_server.read(&mut buffer) => match count? {
                        0 => break,
                        count => self.pass(&buffer[..count]),
                    },
                    () = tokio::time::sleep(LONGEST_HOLD), if !self.held.is_empty() => {
                        self.release()
                    }
                };
                to_machine.write_all(&bytes).await?;
                to_machine.flush().await?;
            }
            to_machine.write_all(&self.release()).await?;
            to_machine.shutdown().await
        };
        let _ = tokio::try_join!(up, down);
    }

    /// Replaces each key in `bytes`. The length stays, so that `Content-Length` still holds.
    fn cover(&self, bytes: &mut [u8]) {
        for key in &self.keys {
            let starts: Vec<_> = memchr::memmem::find_iter(bytes, &key.real).collect();
            for start in starts {
                bytes[start..start + key.real.len()].copy_from_slice(key.seen.as_bytes());
            }
        }
    }

    /// Returns a chunk masked, after what was held and without an ending that could begin a key.
    fn pass(&mut self, chunk: &[u8]) -> Bytes {
        let mut bytes = [&self.held, chunk].concat();
        self.cover(&mut bytes);
        let cut = self
            .keys
            .iter()
            .filter_map(|key| start_of_partial(&bytes, key.real.as_bytes()))
            .min();
        self.held = bytes.split_off(cut.unwrap_or(bytes.len()));
        bytes.into()
    }

    /// Returns what is held, as it is.
    fn release(&mut self) -> Bytes {
        std::mem::take(&mut self.held).into()
    }
}

/// Returns where the longest ending of `bytes` starts with which `key` begins.
fn start_of_partial(bytes: &[u8], key: &[u8]) -> Option<usize> {
    let earliest = bytes.len().saturating_sub(key.len());
    (earliest..bytes.len()).find(|&start| key.starts_with(&bytes[start..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_is_swapped_in_addresses_and_errors_and_never_in_a_package() {
        let swap = |real: &str, seen: &str| {
            vec![Swap {
                real: real.into(),
                seen: seen.into(),
            }]
        };
        let swaps = Swaps {
            unique: swap("t0ken", "11111"),
            in_addresses: swap("/a/ours", "/a/2222"),
            bare: swap("ours", "2222"),
        };
        let passed = async |status: u16, path: &str| {
            let reply = Response::builder()
                .status(status)
                .body("t0ken /a/ours ours".into());
            let reply = Mask::default()
                .swapping(swaps.clone(), path)
                .reply(reply.unwrap());
            axum::body::to_bytes(reply.unwrap().into_body(), 100)
                .await
                .unwrap()
        };
        assert_eq!(passed(200, "/a/index.json").await, "11111 /a/2222 ours");
        assert_eq!(passed(200, "/a/b-1.pom").await, "11111 /a/ours ours");
        assert_eq!(passed(404, "/a/b-1.pom").await, "11111 /a/2222 2222");
    }

    #[test]
    fn a_key_is_masked_however_it_is_cut_and_other_bytes_do_not_wait() {
        let text = b"sk sk-sk-12345 and sk-12345 or other-key\n";
        for size in 1..text.len() {
            let mut mask = Mask::of(&["sk-12345", "other-key"].map(Secret::new));
            let passed: Vec<_> = text
                .chunks(size)
                .flat_map(|chunk| mask.pass(chunk))
                .collect();
            assert_eq!(passed, b"sk sk-******** and ******** or *********\n");
        }
    }
}
