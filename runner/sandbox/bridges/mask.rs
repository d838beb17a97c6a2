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

/// Local servers take a word such as `ollama` for a key, and masking that would garble replies.
const SHORTEST_KEY: usize = 8;
/// A WebSocket's message may end as a key begins, with nothing to follow it.
const LONGEST_HOLD: Duration = Duration::from_millis(200);

/// The default changes nothing.
#[derive(Clone, Default)]
pub struct Mask {
    keys: Vec<Vec<u8>>,
    /// Only an ending that could begin a key waits for the next chunk.
    held: Vec<u8>,
}

impl Mask {
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> Self {
        let keys = secrets.into_iter().map(|secret| secret.expose().trim().as_bytes().to_vec());
        Self { keys: keys.filter(|key| key.len() >= SHORTEST_KEY).collect(), held: Vec::new() }
    }

    /// A reply in pieces, or compressed, could not be masked.
    pub fn prepare(&self, request: &mut HeaderMap) {
        if !self.keys.is_empty() {
            request.remove(header::RANGE);
            request.remove(header::SEC_WEBSOCKET_EXTENSIONS);
            request.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
    }

    /// `None` if it is compressed all the same.
    pub fn reply(mut self, reply: Response) -> Option<Response> {
        if self.keys.is_empty() {
            return Some(reply);
        }
        let (mut head, body) = reply.into_parts();
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            return None;
        }
        head.extensions.clear();
        head.headers.remove(header::ACCEPT_RANGES);
        for value in head.headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            self.cover(&mut bytes);
            *value = HeaderValue::from_bytes(&bytes).expect("asterisks are valid in a header");
        }
        let chunks = body.into_data_stream().map(Some).chain(stream::iter([None]));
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
            let mut buffer = vec![0; 64 << 10];
            loop {
                let bytes = tokio::select! {
                    biased;
                    count = from_server.read(&mut buffer) => match count? {
                        0 => break,
                        count => self.pass(&buffer[..count]),
                    },
                    () = tokio::time::sleep(LONGEST_HOLD), if !self.held.is_empty() => self.release(),
                };
                to_machine.write_all(&bytes).await?;
                to_machine.flush().await?;
            }
            to_machine.write_all(&self.release()).await?;
            to_machine.shutdown().await
        };
        let _ = tokio::try_join!(up, down);
    }

    /// Keeps the length, so that `Content-Length` still holds.
    fn cover(&self, bytes: &mut [u8]) {
        for key in &self.keys {
            let starts: Vec<_> = memchr::memmem::find_iter(bytes, key).collect();
            for start in starts {
                bytes[start..start + key.len()].fill(b'*');
            }
        }
    }

    fn pass(&mut self, chunk: &[u8]) -> Bytes {
        let mut bytes = [&self.held, chunk].concat();
        self.cover(&mut bytes);
        let cuts = self.keys.iter().filter_map(|key| {
            let mut starts = bytes.len().saturating_sub(key.len())..bytes.len();
            starts.find(|&start| key.starts_with(&bytes[start..]))
        });
        let cut = cuts.min().unwrap_or(bytes.len());
        self.held = bytes.split_off(cut);
        bytes.into()
    }

    fn release(&mut self) -> Bytes {
        std::mem::take(&mut self.held).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_however_it_is_cut_and_other_bytes_do_not_wait() {
        let text = b"sk sk-sk-12345 and sk-12345 or other-key\n";
        for size in 1..text.len() {
            let mut mask = Mask::of(&["sk-12345", "other-key"].map(Secret::new));
            let passed: Vec<_> = text.chunks(size).flat_map(|chunk| mask.pass(chunk)).collect();
            assert_eq!(passed, b"sk sk-******** and ******** or *********\n");
        }
    }
}
