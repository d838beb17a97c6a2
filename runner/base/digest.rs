//! Hashes of content, and names that are made from them.

use std::io::{self, Read, Write};

use sha2::digest::Output;
use sha2::{Digest, Sha256};

/// How many bytes of a hash [`short`] keeps.
const SHORT_BYTES: usize = 8;
const BUFFER_BYTES: usize = 64 << 10;

/// Returns sixteen hex digits that change when any piece does.
pub fn short(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for piece in pieces {
        let length = piece.as_ref().len() as u64;
        hasher.update(length.to_be_bytes());
        hasher.update(piece);
    }
    hex::encode(&hasher.finalize()[..SHORT_BYTES])
}

/// Returns the SHA-256 of `bytes`, in hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Returns the SHA-256 of all that `reader` has, in hex.
pub fn sha256_of(reader: impl Read) -> io::Result<String> {
    let hash = copy_hashed::<Sha256>(reader, io::sink())?;
    Ok(hex::encode(hash))
}

/// Copies all that `reader` has to `out`, and returns its hash.
pub fn copy_hashed<D: Digest>(mut reader: impl Read, mut out: impl Write) -> io::Result<Output<D>> {
    let mut hasher = D::new();
    let mut buffer = vec![0; BUFFER_BYTES];
    while let count @ 1.. = reader.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
        out.write_all(&buffer[..count])?;
    }
    Ok(hasher.finalize())
}
