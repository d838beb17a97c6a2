//! Lets a program in a machine draw on the person's terminal, and do nothing else with it.
//!
//! Each sequence is parsed and written afresh, so the terminal cannot read one otherwise
//! than we do.

use std::collections::BTreeSet;
use std::io::Write;

use vte::{Params, Parser, Perform};

/// The alternate screen, the mouse, focus reports and bracketed paste.
const LASTING_MODES: [u16; 10] = [47, 1000, 1002, 1003, 1004, 1005, 1006, 1047, 1049, 2004];

#[derive(Default)]
pub struct Filter {
    parser: Parser,
    writer: Writer,
}

#[derive(Default)]
struct Writer {
    out: Vec<u8>,
    modes: BTreeSet<u16>,
    /// How many keyboard modes it has pushed.
    keyboards: usize,
}

impl Filter {
    pub fn pass(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.parser.advance(&mut self.writer, bytes);
        std::mem::take(&mut self.writer.out)
    }

    /// Turns off what a program that was killed has left on.
    pub fn finish(self) -> Vec<u8> {
        let Writer {
            modes, keyboards, ..
        } = self.writer;
        let keyboards = (keyboards > 0).then(|| format!("\x1b[<{keyboards}u"));
        let modes = modes.iter().map(|mode| format!("\x1b[?{mode}l"));
        keyboards
            .into_iter()
            .chain(modes)
            .chain(["\x1b[m\x1b[?25h".into()])
            .collect::<String>()
            .into()
    }
}

impl Perform for Writer {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.out
                .extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    /// From the bell to the shifts. Of the others, ENQ makes a terminal type, and those above 127
    /// begin sequences.
    fn execute(&mut self, byte: u8) {
        self.out
            .extend((0x07..=0x0f).contains(&byte).then_some(byte));
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], is_cut: bool, byte: u8) {
        // The last two end a string, and begin a title in tmux.
        if !(is_cut || intermediates.is_empty() && b"\\k".contains(&byte)) {
            self.out.extend([&[0x1b], intermediates, &[byte]].concat());
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_cut: bool, action: char) {
        let numbers: Vec<_> = params.iter().map(|param| param[0]).collect();
        let (marks, rest) =
            intermediates.split_at(intermediates.iter().take_while(|it| **it >= b'<').count());
        match (marks, action) {
            // Of what acts on the window, only questions about its size pass. `i` prints.
            (_, 't') if !matches!(numbers[..], [14 | 16 | 18]) => return,
            _ if is_cut || action == 'i' => return,
            (b"?", 'h') => self
                .modes
                .extend(numbers.iter().filter(|it| LASTING_MODES.contains(it))),
            (b"?", 'l') => self.modes.retain(|mode| !numbers.contains(mode)),
            (b">", 'u') => self.keyboards += 1,
            (b"<", 'u') => self.keyboards = self.keyboards.saturating_sub(1),
            _ => {}
        }
        let spell = |param: &[u16]| {
            param
                .iter()
                .map(u16::to_string)
                .collect::<Vec<_>>()
                .join(":")
        };
        // The parser gives a zero where there was no number.
        let params = params.iter().map(spell).collect::<Vec<_>>().join(";");
        let params = if params == "0" { "" } else { &params };
        self.out
            .extend([b"\x1b[", marks, params.as_bytes(), rest].concat());
        let _ = write!(self.out, "{action}");
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], ends_with_bell: bool) {
        let text = String::from_utf8_lossy(&params.join(&b';')).into_owned();
        let is_harmless = match params {
            // A title, and questions about colours.
            [b"0" | b"1" | b"2", ..] | [b"4" | b"10" | b"11" | b"12", .., b"?"] => true,
            [b"8", _, address, ..] => {
                address.is_empty()
                    || address.starts_with(b"https://")
                    || address.starts_with(b"http://")
            }
            _ => false,
        };
        if is_harmless && !text.contains(char::is_control) {
            let _ = write!(
                self.out,
                "\x1b]{text}{}",
                if ends_with_bell { "\x07" } else { "\x1b\\" }
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The result is the same wherever the bytes are cut.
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
