//! Lets a program in a machine draw on the person's terminal, and do nothing else with it.
//!
//! Each sequence is parsed and written afresh, so the terminal cannot read one otherwise
//! than we do.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::RangeInclusive;

use vte::{Params, Parser, Perform};

/// The modes that outlast a program: the alternate screen, the mouse, focus reports and bracketed
/// paste.
const LASTING_MODES: [u16; 10] = [47, 1000, 1002, 1003, 1004, 1005, 1006, 1047, 1049, 2004];
/// The control characters from the bell to the shifts. Of the others, ENQ makes a terminal type,
/// and those above 127 begin sequences.
const HARMLESS_CONTROLS: RangeInclusive<u8> = 0x07..=0x0f;
/// The operations on the window that only ask for its size.
const SIZE_QUERIES: [u16; 3] = [14, 16, 18];
const RESET_STYLE_AND_SHOW_CURSOR: &[u8] = b"\x1b[m\x1b[?25h";

/// The filter for one stream of a program's output.
#[derive(Default)]
pub struct Filter {
    parser: Parser,
    writer: Writer,
}

/// What writes afresh each sequence that may pass.
#[derive(Default)]
struct Writer {
    out: Vec<u8>,
    /// The lasting modes that the program has turned on.
    modes: BTreeSet<u16>,
    /// How many keyboard modes the program has pushed.
    keyboards: usize,
}

impl Filter {
    /// Returns what may reach the terminal of the program's next bytes.
    pub fn pass(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.parser.advance(&mut self.writer, bytes);
        std::mem::take(&mut self.writer.out)
    }

    /// Returns the sequences that turn off what a program has left on, as one that was killed does.
    pub fn finish(self) -> Vec<u8> {
        let Writer {
            modes, keyboards, ..
        } = self.writer;
        let mut out = Vec::new();
        if keyboards > 0 {
            let _ = write!(out, "\x1b[<{keyboards}u");
        }
        for mode in modes {
            let _ = write!(out, "\x1b[?{mode}l");
        }
        out.extend_from_slice(RESET_STYLE_AND_SHOW_CURSOR);
        out
    }
}

impl Writer {
    /// Notes what a control sequence turns on or off, so that it can be undone at the end.
    fn track_modes(&mut self, marks: &[u8], numbers: &[u16], action: char) {
        match (marks, action) {
            (b"?", 'h') => {
                let lasting = numbers.iter().filter(|mode| LASTING_MODES.contains(mode));
                self.modes.extend(lasting);
            }
            (b"?", 'l') => self.modes.retain(|mode| !numbers.contains(mode)),
            (b">", 'u') => self.keyboards += 1,
            (b"<", 'u') => self.keyboards = self.keyboards.saturating_sub(1),
            _ => {}
        }
    }
}

/// Returns the numbers of a control sequence as they are written.
fn spell(params: &Params) -> String {
    let mut spelled = Vec::new();
    for param in params {
        let parts: Vec<_> = param.iter().map(u16::to_string).collect();
        spelled.push(parts.join(":"));
    }
    // The parser gives a zero where there was no number.
    if spelled == ["0"] {
        return String::new();
    }
    spelled.join(";")
}

impl Perform for Writer {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.out
                .extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    fn execute(&mut self, byte: u8) {
        if HARMLESS_CONTROLS.contains(&byte) {
            self.out.push(byte);
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], is_cut: bool, byte: u8) {
        // `ESC \` ends a string, and `ESC k` begins a title in tmux.
        let is_string_mark = intermediates.is_empty() && matches!(byte, b'\\' | b'k');
        if is_cut || is_string_mark {
            return;
        }
        self.out.extend_from_slice(b"\x1b");
        self.out.extend_from_slice(intermediates);
        self.out.push(byte);
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_cut: bool, action: char) {
        let numbers: Vec<_> = params.iter().map(|param| param[0]).collect();
        let is_size_query = matches!(numbers[..], [number] if SIZE_QUERIES.contains(&number));
        let acts_on_window = action == 't' && !is_size_query;
        let uses_printer = action == 'i';
        if is_cut || acts_on_window || uses_printer {
            return;
        }

        // Private marks, such as `?`, go before the numbers, and other intermediates after them.
        let is_private_mark = |byte: &&u8| **byte >= b'<';
        let mark_count = intermediates.iter().take_while(is_private_mark).count();
        let (marks, rest) = intermediates.split_at(mark_count);
        self.track_modes(marks, &numbers, action);

        self.out.extend_from_slice(b"\x1b[");
        self.out.extend_from_slice(marks);
        self.out.extend_from_slice(spell(params).as_bytes());
        self.out.extend_from_slice(rest);
        let _ = write!(self.out, "{action}");
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], ends_with_bell: bool) {
        let text = String::from_utf8_lossy(&params.join(&b';')).into_owned();
        let is_harmless = match params {
            // A title, and questions about colours.
            [b"0" | b"1" | b"2", ..] | [b"4" | b"10" | b"11" | b"12", .., b"?"] => true,
            // A link to the web, or the end of a link.
            [b"8", _, address, ..] => {
                address.is_empty()
                    || address.starts_with(b"https://")
                    || address.starts_with(b"http://")
            }
            _ => false,
        };
        if is_harmless && !text.contains(char::is_control) {
            let end = if ends_with_bell { "\x07" } else { "\x1b\\" };
            let _ = write!(self.out, "\x1b]{text}{end}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Filters the bytes, and checks that the result is the same wherever they are cut.
    fn passed(bytes: &[u8]) -> String {
        let whole = Filter::default().pass(bytes);
        for cut in 0..bytes.len() {
            let mut filter = Filter::default();
            assert_eq!(
                [filter.pass(&bytes[..cut]), filter.pass(&bytes[cut..])].concat(),
                whole,
                "{cut}"
            );
        }
        String::from_utf8(whole).unwrap()
    }

    #[test]
    fn what_draws_passes_as_it_is() {
        let drawing = "é\r\n\
            \x1b[38;2;1;2;3m\x1b[4:3m\x1b[m\x1b[?1049h\x1b[>1u\x1b[?u\x1b[2 q\x1b[6n\x1b7\x1b(B\
            \x1b]0;title\x07\x1b]11;?\x1b\\\x1b]8;;https://a.test/?b;c\x1b\\link\x1b]8;;\x1b\\";
        assert_eq!(passed(drawing.as_bytes()), drawing);
        let mut filter = Filter::default();
        filter.pass(drawing.as_bytes());
        assert_eq!(filter.finish(), b"\x1b[<1u\x1b[?1049l\x1b[m\x1b[?25h");
    }

    #[test]
    fn what_acts_on_the_host_is_dropped() {
        let acting: [&[u8]; 10] = [
            b"\x1b]52;c;aGk=\x07",
            b"\x1b]52;c;?\x1b\\",
            b"\x1b]1337;File=:aGk=\x07",
            b"\x1b]5113;ac=send\x1b\\",
            b"\x1b]8;;file:///etc/passwd\x07",
            b"\x1b_Ga=T,t=f;L2V0Yw==\x1b\\",
            b"\x1bPtmux;\x1b\x1b]52;c;aGk=\x07\x1b\\",
            b"\x1b[21t\x1b[5i",
            b"\x05",
            b"\xc2\x9d",
        ];
        for bytes in acting {
            assert_eq!(
                passed(&[b"a", bytes, b"b"].concat()),
                "ab",
                "{}",
                bytes.escape_ascii()
            );
        }
    }
}
