//! Sends many files to a machine, from a thread that may block.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::file_op::{ABSENT, ANYTHING, FileOp, UNUSED};
use super::wire::CHUNK;

/// One batch of writes, which the machine answers with a stamp for each file.
pub struct Uploader {
    out: BufWriter<Box<dyn Write + Send>>,
    /// How many stamps the answer will have.
    count: usize,
}

impl Uploader {
    pub(super) fn new(stream: impl Write + Send + 'static) -> Self {
        Self {
            out: BufWriter::with_capacity(CHUNK, Box::new(stream)),
            count: 0,
        }
    }

    /// Asks for the stamps, and returns a buffer for the answer.
    pub(super) fn finish(mut self) -> io::Result<Vec<u8>> {
        self.out.write_all(&FileOp::Stamps.encode())?;
        self.out.flush()?;
        Ok(vec![0; self.count * size_of::<u64>()])
    }

    /// Starts to send a file. Exactly `size` bytes must then be written to what it returns.
    pub fn put(&mut self, path: &Path, mode: u32, size: u64) -> io::Result<&mut dyn Write> {
        self.begin(path, mode, size, ANYTHING)
    }

    /// Starts to send a file as [`Uploader::put`] does. It is faster, since the file may be left
    /// half written.
    pub fn put_in_place(
        &mut self,
        path: &Path,
        mode: u32,
        size: u64,
    ) -> io::Result<&mut dyn Write> {
        self.begin(path, mode, size, UNUSED)
    }

    /// Replaces a file only if it still has the stamp `over`, or is still absent. `write` writes
    /// exactly `size` bytes, and says whether they are to be kept.
    pub fn swap(
        &mut self,
        path: &Path,
        (mode, size): (u32, u64),
        over: Option<u64>,
        write: impl FnOnce(&mut dyn Write) -> io::Result<bool>,
    ) -> io::Result<()> {
        let over = match over {
            Some(stamp) => condition(stamp),
            None => ABSENT,
        };
        let out = self.begin(path, mode, size, over)?;
        let is_wanted = write(out)?;
        out.write_all(&[is_wanted.into()])
    }

    fn begin(
        &mut self,
        path: &Path,
        mode: u32,
        size: u64,
        over: u64,
    ) -> io::Result<&mut dyn Write> {
        let op = FileOp::Put {
            path: bytes(path),
            mode,
            size,
            over,
        };
        self.out.write_all(&op.encode())?;
        self.count += 1;
        Ok(&mut self.out)
    }

    pub fn put_folder(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        let op = FileOp::PutFolder {
            path: bytes(path),
            mode,
        };
        self.out.write_all(&op.encode())
    }

    /// Removes a file only if it still has this stamp. It is answered as a file that was put is.
    pub fn discard_if(&mut self, path: &Path, stamp: u64, prunes: bool) -> io::Result<()> {
        self.count += 1;
        let op = FileOp::Discard {
            path: bytes(path),
            over: condition(stamp),
            prunes,
        };
        self.out.write_all(&op.encode())
    }
}

/// Returns a stamp as the condition of a write. A stamp comes from the machine, and must not pass
/// for one of the values that are no condition.
fn condition(stamp: u64) -> u64 {
    stamp | 1
}

/// Decodes the answer to [`FileOp::Stamps`]. `None` is for a path that stays as it was.
pub(super) fn decode_stamps(answer: &[u8]) -> Vec<Option<u64>> {
    let (stamps, _) = answer.as_chunks();
    stamps
        .iter()
        .map(|stamp| match u64::from_be_bytes(*stamp) {
            ABSENT => None,
            stamp => Some(stamp),
        })
        .collect()
}

/// Returns a path as a request has it.
pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
