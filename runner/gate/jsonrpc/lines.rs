//! Reads newline-delimited messages with bounded memory.

use std::io;
use std::pin::Pin;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

pub const MAX_LINE: usize = 64 << 20;
/// A parsed value takes some 70 bytes however short its text, so their number is capped too.
pub const MAX_VALUES: usize = 2_000_000;
const MAX_OUTLINE: usize = 16 << 10;
const MAX_OUTLINED_STRING: usize = 512;

pub enum Line {
    Whole(Vec<u8>),
    /// The outline of a line that is past a limit.
    TooLarge(Vec<u8>),
}

impl Line {
    /// The bytes that it takes in memory.
    pub fn size(&self) -> usize {
        let (Self::Whole(bytes) | Self::TooLarge(bytes)) = self;
        bytes.len()
    }
}

pub struct Lines(BufReader<Pin<Box<dyn AsyncRead + Send>>>);

impl Lines {
    pub fn new(reader: Pin<Box<dyn AsyncRead + Send>>) -> Self {
        Self(BufReader::with_capacity(64 << 10, reader))
    }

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
                Some(outline) => outline.feed(piece),
                None => line.extend_from_slice(piece),
            }
            let taken = piece.len() + usize::from(end.is_some());
            let is_last = end.is_some() || available.is_empty();
            self.0.consume(taken);
            if is_last {
                let crowded = || {
                    (line.len() > MAX_VALUES)
                        .then(|| ShallowJson::of(&line))
                        .filter(|outline| outline.values > MAX_VALUES)
                };
                return Ok(Some(
                    overflow
                        .or_else(crowded)
                        .map_or(Line::Whole(line), |outline| Line::TooLarge(outline.text)),
                ));
            }
        }
    }
}

/// A JSON text with all that is nested emptied, which still tells its `id` and `method`.
#[derive(Default)]
pub struct ShallowJson {
    pub text: Vec<u8>,
    values: usize,
    depth: usize,
    /// Where the open string began in `text`.
    string: Option<usize>,
    string_length: usize,
    is_escaped: bool,
}

impl ShallowJson {
    pub fn of(json: &[u8]) -> Self {
        let mut outline = Self::default();
        outline.feed(json);
        outline
    }

    fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if let Some(start) = self.string {
                self.string_length += 1;
                let closes = byte == b'"' && !self.is_escaped;
                self.is_escaped = byte == b'\\' && !self.is_escaped;
                if closes {
                    self.string = None;
                } else if self.string_length > MAX_OUTLINED_STRING {
                    self.text.truncate(start + 1);
                    continue;
                }
                self.keep(byte, self.depth);
                continue;
            }
            let outer_depth = match byte {
                b'{' | b'[' => {
                    self.values += 1;
                    self.depth += 1;
                    self.depth - 1
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.depth
                }
                b'"' => {
                    (self.string, self.string_length) = (Some(self.text.len()), 0);
                    self.depth
                }
                b' ' | b'\t' | b'\r' => continue,
                _ => {
                    self.values += usize::from(byte == b',');
                    self.depth
                }
            };
            self.keep(byte, outer_depth);
        }
    }

    fn keep(&mut self, byte: u8, depth: usize) {
        if depth <= 1 && self.text.len() < MAX_OUTLINE {
            self.text.push(byte);
        }
    }
}
