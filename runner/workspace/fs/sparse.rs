//! Writes a file with holes where it has long runs of zeros.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

const BLOCK: usize = 4096;

/// Writes a new file from its start. It is whole only after [`SparseWriter::finish`].
pub struct SparseWriter<'a> {
    file: &'a File,
    length: u64,
    ends_in_hole: bool,
}

impl<'a> SparseWriter<'a> {
    pub fn new(file: &'a File) -> Self {
        Self {
            file,
            length: 0,
            ends_in_hole: false,
        }
    }

    pub fn finish(self) -> io::Result<()> {
        if self.ends_in_hole {
            self.file.set_len(self.length)?;
        }
        Ok(())
    }
}

impl Write for SparseWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_zeros = |block: &[u8]| *block == [0; BLOCK][..block.len()];
        let mut blocks = bytes.chunks(BLOCK);
        let Some(first) = blocks.next() else {
            return Ok(0);
        };
        self.ends_in_hole = is_zeros(first);
        let alike = blocks.take_while(|block| is_zeros(block) == self.ends_in_hole);
        let count = first.len() + alike.map(<[u8]>::len).sum::<usize>();
        if !self.ends_in_hole {
            self.file.write_all_at(&bytes[..count], self.length)?;
        }
        self.length += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
