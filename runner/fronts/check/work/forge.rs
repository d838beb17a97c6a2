//! A forge that has one repository of one commit, in version 2 of git's protocol.
//!
//! It is made here, since a computer that only runs `check` may have no git.

use std::io::{self, Write};

use axum::Router;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use sha1::{Digest, Sha1};

/// The packet that ends a message. It is as long as the length that begins any other packet.
const FLUSH: &[u8] = b"0000";
/// The first byte of each packet that carries a piece of the pack.
const PACK_CHANNEL: u8 = 1;
const PACK_VERSION: u32 = 2;
/// The bit that says that an object's header goes on in the next byte.
const HAS_MORE_BYTES: u8 = 0x80;

/// The kind of a git object, with its number in a pack.
#[derive(Debug, Clone, Copy)]
enum ObjectKind {
    Commit = 1,
    Tree = 2,
    Blob = 3,
}

struct Object {
    kind: ObjectKind,
    content: Vec<u8>,
}

/// Returns the routes through which git fetches `greeting.git`.
pub fn routes() -> io::Result<Router> {
    let blob = Object {
        kind: ObjectKind::Blob,
        content: b"hello".into(),
    };
    let entry = [&b"100644 greeting.txt\0"[..], &blob.id()].concat();
    let tree = Object {
        kind: ObjectKind::Tree,
        content: entry,
    };
    let person = "Check <check@check.test> 1 +0000";
    let text = format!(
        "tree {}\nauthor {person}\ncommitter {person}\n\nGreet\n",
        hex::encode(tree.id())
    );
    let commit = Object {
        kind: ObjectKind::Commit,
        content: text.into(),
    };

    let capabilities = message(&[b"version 2\n", b"ls-refs\n", b"fetch\n"]);
    let main = format!("{} refs/heads/main\n", hex::encode(commit.id()));
    let refs = message(&[main.as_bytes()]);
    let pack = [vec![PACK_CHANNEL], pack(&[commit, tree, blob])?].concat();
    let objects = message(&[b"packfile\n", &pack]);

    let advertisement = [(CONTENT_TYPE, "application/x-git-upload-pack-advertisement")];
    let answer = async move |request: Bytes| {
        let lists_refs = memchr::memmem::find(&request, b"command=ls-refs").is_some();
        let result = if lists_refs { refs } else { objects };
        let headers = [(CONTENT_TYPE, "application/x-git-upload-pack-result")];
        (headers, result)
    };
    Ok(Router::new()
        .route(
            "/greeting.git/info/refs",
            get((advertisement, capabilities)),
        )
        .route("/greeting.git/git-upload-pack", post(answer)))
}

/// Makes a packet of each line, and ends with a flush.
fn message(lines: &[&[u8]]) -> Vec<u8> {
    let mut message = Vec::new();
    for line in lines {
        message.extend(format!("{:04x}", FLUSH.len() + line.len()).as_bytes());
        message.extend(*line);
    }
    message.extend(FLUSH);
    message
}

/// Returns a pack file of the objects.
fn pack(objects: &[Object]) -> io::Result<Vec<u8>> {
    let count = u32::try_from(objects.len()).map_err(io::Error::other)?;
    let mut pack = [*b"PACK", PACK_VERSION.to_be_bytes(), count.to_be_bytes()].concat();
    for object in objects {
        pack.extend(object.header()?);
        let mut compressed = ZlibEncoder::new(&mut pack, Compression::default());
        compressed.write_all(&object.content)?;
        compressed.finish()?;
    }
    let checksum = Sha1::digest(&pack);
    pack.extend(checksum);
    Ok(pack)
}

impl Object {
    fn id(&self) -> Vec<u8> {
        let header = format!("{:?} {}\0", self.kind, self.content.len()).to_lowercase();
        Sha1::digest([header.as_bytes(), &self.content].concat()).to_vec()
    }

    /// Returns its header in a pack: a bit for "more", the kind, and the size with its low four
    /// bits first. Two bytes hold the size of each object here.
    fn header(&self) -> io::Result<[u8; 2]> {
        let size = u8::try_from(self.content.len()).map_err(io::Error::other)?;
        let kind_bits = (self.kind as u8) << 4;
        let low_size_bits = size & 0x0f;
        Ok([HAS_MORE_BYTES | kind_bits | low_size_bits, size >> 4])
    }
}
