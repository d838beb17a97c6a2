//! Keeps the top level of a JSON text that cannot be parsed whole.

const MAX_TEXT: usize = 16 << 10;
/// A longer string is emptied.
const MAX_STRING: usize = 512;

/// A JSON text with all that is nested emptied, which still tells its `id` and `method`.
#[derive(Default)]
pub struct ShallowJson {
    pub text: Vec<u8>,
    /// About how many values the whole text has: its opening brackets and its commas.
    pub values: usize,
    depth: usize,
    /// Where the open string began in `text`, if one is open.
    string_start: Option<usize>,
    string_length: usize,
    /// Whether the last byte was a backslash that escapes the next.
    is_escaped: bool,
}

impl ShallowJson {
    pub fn of(json: &[u8]) -> Self {
        let mut shallow = Self::default();
        shallow.feed(json);
        shallow
    }

    /// Takes the next piece of the text.
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match self.string_start {
                Some(start) => self.feed_in_string(byte, start),
                None => self.feed_outside_string(byte),
            }
        }
    }

    fn feed_in_string(&mut self, byte: u8, start: usize) {
        self.string_length += 1;
        let closes = byte == b'"' && !self.is_escaped;
        self.is_escaped = byte == b'\\' && !self.is_escaped;
        if closes {
            self.string_start = None;
        } else if self.string_length > MAX_STRING {
            // Only the opening quote stays.
            return self.text.truncate(start + 1);
        }
        self.keep(byte);
    }

    fn feed_outside_string(&mut self, byte: u8) {
        match byte {
            // A bracket belongs to the level outside it.
            b'{' | b'[' => {
                self.values += 1;
                self.keep(byte);
                self.depth += 1;
            }
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                self.keep(byte);
            }
            b'"' => {
                self.string_start = Some(self.text.len());
                self.string_length = 0;
                self.keep(byte);
            }
            b',' => {
                self.values += 1;
                self.keep(byte);
            }
            b' ' | b'\t' | b'\r' => {}
            _ => self.keep(byte),
        }
    }

    /// Adds a byte to `text`, unless it is nested or there is no more room.
    fn keep(&mut self, byte: u8) {
        if self.depth <= 1 && self.text.len() < MAX_TEXT {
            self.text.push(byte);
        }
    }
}
