//! Takes the real key out of an upstream's reply as it streams past.

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::header::HeaderValue;

use crate::sandbox::bridges::http;

/// Local servers take a word such as `ollama` for a key, and masking that would garble replies.
const SHORTEST_KEY: usize = 8;

pub fn reply(reply: reqwest::Response, key: &str) -> Response {
    let key = key.trim().as_bytes();
    let (status, mut headers) = (reply.status(), reply.headers().clone());
    http::remove_hop_headers(&mut headers);
    let mut response = if key.len() < SHORTEST_KEY {
        Response::new(Body::from_stream(reply.bytes_stream()))
    } else {
        for value in headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            cover(&mut bytes, key);
            *value = HeaderValue::from_bytes(&bytes).expect("asterisks are valid in a header");
        }
        let mut mask = Mask { key: key.to_vec(), held: Vec::new() };
        let chunks = reply.bytes_stream().map(Some).chain(stream::iter([None]));
        Response::new(Body::from_stream(chunks.map(move |chunk| match chunk {
            Some(chunk) => chunk.map(|chunk| mask.pass(&chunk)),
            None => Ok(std::mem::take(&mut mask.held).into()),
        })))
    };
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// Keeps the length, so that `Content-Length` still holds.
fn cover(bytes: &mut [u8], key: &[u8]) {
    let starts: Vec<_> = memchr::memmem::find_iter(bytes, key).collect();
    for start in starts {
        bytes[start..start + key.len()].fill(b'*');
    }
}

struct Mask {
    key: Vec<u8>,
    /// Only an ending that could begin the key waits for the next chunk.
    held: Vec<u8>,
}

impl Mask {
    fn pass(&mut self, chunk: &[u8]) -> Bytes {
        let mut bytes = [&self.held, chunk].concat();
        cover(&mut bytes, &self.key);
        let mut starts = bytes.len().saturating_sub(self.key.len())..bytes.len();
        let cut = starts.find(|&start| self.key.starts_with(&bytes[start..]));
        self.held = bytes.split_off(cut.unwrap_or(bytes.len()));
        bytes.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_however_it_is_cut_and_other_bytes_do_not_wait() {
        let text = b"sk sk-sk-12345 and sk-12345\n";
        for size in 1..text.len() {
            let mut mask = Mask { key: b"sk-12345".to_vec(), held: Vec::new() };
            let passed: Vec<_> = text.chunks(size).flat_map(|chunk| mask.pass(chunk)).collect();
            assert_eq!(passed, b"sk sk-******** and ********\n");
        }
    }
}
