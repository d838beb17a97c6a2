//! Reads newline-delimited messages with bounded memory.

use std::io;
use std::pin::Pin;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::shallow::ShallowJson;

pub const MAX_LINE: usize = 64 << 20;
/// The most values in a line. A parsed value takes some 70 bytes however short its text.
pub const MAX_VALUES: usize = 2_000_000;
const READ_BUFFER: usize = 64 << 10;

/// One line, without its line feed.
pub enum Line {
    Whole(Vec<u8>),
    /// A line that is past a limit, with all that is nested in it emptied.
    TooLarge(Vec<u8>),
}

impl Line {
    /// Returns a line that is within [`MAX_LINE`] as it is, unless it has too many values.
    fn checked(bytes: Vec<u8>) -> Self {
        // Each value takes a byte at least, so a shorter line need not be counted.
        if bytes.len() > MAX_VALUES {
            let shallow = ShallowJson::of(&bytes);
            if shallow.values > MAX_VALUES {
                return Self::TooLarge(shallow.text);
            }
        }
        Self::Whole(bytes)
    }

    /// Returns the bytes that it takes in memory.
    pub fn size(&self) -> usize {
        let (Self::Whole(bytes) | Self::TooLarge(bytes)) = self;
        bytes.len()
    }
}

/// A reader of lines that never keeps more of one than the limit.
pub struct Lines(BufReader<Pin<Box<dyn AsyncRead + Send>>>);

impl Lines {
    pub fn new(reader: Pin<Box<dyn AsyncRead + Send>>) -> Self {
        Self(BufReader::with_capacity(READ_BUFFER, reader))
    }

    /// Returns the next line, or `None` at the end of the input. The last needs no line feed.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        let mut line = Vec::new();
        let mut overflow: Option<ShallowJson> = None;
        loop {
            let available = self.0.fill_buf().await?;
            if available.is_empty() && line.is_empty() && overflow.is_none() {
                return Ok(None);
            }

            let end = memchr::memchr(b'\n', available);
            let piece = &available[..end.unwrap_or(available.len())];
            if overflow.is_none() && line.len() + piece.len() > MAX_LINE {
                overflow = Some(ShallowJson::of(&std::mem::take(&mut line)));
            }
            match &mut overflow {
                Some(shallow) => shallow.feed(piece),
                None => line.extend_from_slice(piece),
            }

            let taken = piece.len() + usize::from(end.is_some());
            let is_last = end.is_some() || available.is_empty();
            self.0.consume(taken);
            if is_last {
                return Ok(Some(match overflow {
                    Some(shallow) => Line::TooLarge(shallow.text),
                    None => Line::checked(line),
                }));
            }
        }
    }
}
