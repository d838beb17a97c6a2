//! Changes as `git apply` reads them.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::ZlibEncoder;
use sha2::Digest;

use super::changes::Changes;
use super::ledger::Kind;
use super::path::CheckedPath;
use super::spool::Content;
use crate::base::diff::Hunks;

const BASE_85: &[u8] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line of a binary patch holds this many bytes.
const LINE: u64 = 52;

impl Changes {
    pub fn write_patch(&self, out: &mut dyn Write) -> io::Result<()> {
        let is_link = |content: Content| content.version.kind == Kind::Link;
        for change in self.shown() {
            let path = &change.path;
            match (&change.twin, change.old, change.new) {
                (Some(from), ..) => {
                    writeln!(
                        out,
                        "diff --git {} {}",
                        self.quoted("a/", from),
                        self.quoted("b/", path)
                    )?;
                    let (from, to) = (self.quoted("", from), self.quoted("", path));
                    writeln!(
                        out,
                        "similarity index 100%\nrename from {from}\nrename to {to}"
                    )?;
                }
                // Git has no one step from a file to a link.
                (_, Some(old), Some(new)) if is_link(old) != is_link(new) => {
                    self.write_file(path, [Some(old), None], out)?;
                    self.write_file(path, [None, Some(new)], out)?;
                }
                (_, old, new) => self.write_file(path, [old, new], out)?,
            }
        }
        out.flush()
    }

    fn write_file(
        &self,
        path: &CheckedPath,
        sides @ [old, new]: [Option<Content>; 2],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let [a, b] = ["a/", "b/"].map(|side| self.quoted(side, path));
        writeln!(out, "diff --git {a} {b}")?;
        let mut same_mode = String::new();
        match sides.map(|side| side.map(|it| it.version.kind.mode())) {
            [None, new] => writeln!(out, "new file mode {:o}", new.unwrap_or_default())?,
            [Some(old), None] => writeln!(out, "deleted file mode {old:o}")?,
            [Some(old), Some(new)] if old != new => {
                writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
            }
            [Some(mode), _] => same_mode = format!(" {mode:o}"),
        }
        if old.map(|it| it.version.sha256) == new.map(|it| it.version.sha256) {
            return Ok(());
        }
        writeln!(
            out,
            "index {}..{}{same_mode}",
            self.object_id(old)?,
            self.object_id(new)?
        )?;

        let texts = sides.map(|side| side.map_or(Some(Vec::new()), |it| self.spool.text(&it)));
        let [Some(old_text), Some(new_text)] = texts else {
            writeln!(out, "GIT binary patch")?;
            // The second is for `git apply --reverse`.
            return [new, old]
                .into_iter()
                .try_for_each(|side| self.write_literal(side, out));
        };
        let hunks = Hunks::between(&old_text, &new_text).unified();
        if !hunks.is_empty() {
            let [a, b] =
                [(old, &a), (new, &b)].map(|(side, name)| side.map_or("/dev/null", |_| name));
            writeln!(out, "--- {a}\n+++ {b}")?;
        }
        out.write_all(&hunks.concat())
    }

    /// Git takes a binary patch only with the whole ids of both sides.
    fn object_id(&self, content: Option<Content>) -> io::Result<String> {
        fn hash<H: Digest>(size: u64, mut bytes: impl Read) -> io::Result<String> {
            let (mut hasher, mut buffer) =
                (H::new_with_prefix(format!("blob {size}\0")), [0; 16 << 10]);
            while let count @ 1.. = bytes.read(&mut buffer)? {
                hasher.update(&buffer[..count]);
            }
            Ok(hex::encode(hasher.finalize()))
        }
        match content {
            None => Ok("00".repeat(self.hash_length)),
            Some(it) if self.hash_length == 32 => {
                hash::<sha2::Sha256>(it.size, self.spool.open(&it))
            }
            Some(it) => hash::<sha1::Sha1>(it.size, self.spool.open(&it)),
        }
    }

    fn write_literal(&self, content: Option<Content>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "literal {}", content.map_or(0, |it| it.size))?;
        let bytes = content.map_or(Box::new(io::empty()) as Box<dyn Read>, |it| {
            self.spool.open(&it)
        });
        let mut deflated = io::BufReader::new(ZlibEncoder::new(bytes, Compression::fast()));
        let mut bytes = Vec::new();
        while let count @ 1.. = (&mut deflated).take(LINE).read_to_end(&mut bytes)? {
            // The letters of the alphabet say how many bytes the line has.
            let mut line = vec![BASE_85[9 + count]];
            bytes.resize(count.next_multiple_of(4), 0);
            for word in bytes
                .as_chunks()
                .0
                .iter()
                .map(|word| u32::from_be_bytes(*word))
            {
                line.extend(
                    (0..5)
                        .rev()
                        .map(|at| BASE_85[(word / 85_u32.pow(at) % 85) as usize]),
                );
            }
            line.push(b'\n');
            out.write_all(&line)?;
            bytes.clear();
        }
        writeln!(out)
    }

    fn quoted(&self, side: &str, path: &CheckedPath) -> String {
        let prefix = self.prefix.iter().flat_map(|prefix| [prefix.bytes(), b"/"]);
        let path = prefix.chain([path.bytes()]).collect::<Vec<_>>().concat();
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
        let spell = |byte: &u8| {
            if is_plain(byte) || *byte == b' ' {
                char::from(*byte).into()
            } else {
                format!("\\{byte:03o}")
            }
        };
        let quote = if path.iter().all(is_plain) { "" } else { "\"" };
        format!(
            "{quote}{side}{}{quote}",
            path.iter().map(spell).collect::<String>()
        )
    }
}
