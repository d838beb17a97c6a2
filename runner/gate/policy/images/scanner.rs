//! Finds the images in Markdown that arrives piece by piece.

use super::fences::Fences;

/// How far ahead of `![` its end is looked for, in bytes and in brackets.
const MAX_LABEL: usize = 4096;
const MAX_BRACKETS: usize = 64;

#[derive(Default)]
pub struct Scanner {
    fences: Fences,
    previous: Previous,
    /// How the text ended wherever it was interrupted. An editor may join what follows to any.
    loose_ends: Previous,
    /// Whether an `![` was passed whose end is unknown, so that any `](` might complete it.
    has_open_image: bool,
    /// `![name]` is an image only if `[name]: address` stands somewhere. The later one is broken.
    has_reference: bool,
    has_definition: bool,
    /// Whether a `[` began this line, or one that was interrupted, and is still open.
    is_in_label: bool,
    has_loose_label: bool,
}

/// What the last character was, or may have been.
#[derive(Default, Clone, Copy)]
struct Previous {
    bang: bool,
    angle: bool,
    bracket: bool,
    backslash: bool,
    escaped_bracket: bool,
}

#[derive(PartialEq)]
enum Verdict {
    Keep,
    Break,
    /// It depends on text that has yet to come.
    Wait,
}

impl Scanner {
    /// Guards a text that nothing is joined to.
    pub fn whole(text: &str) -> String {
        // The last character completes nothing, so no verdict has to allow for more.
        let mut safe = Self::default().finish(&format!("{text}\0"));
        safe.pop();
        safe
    }

    /// Returns the text that is safe to send, and the rest, which must begin the next piece.
    pub fn scan(&mut self, text: &str) -> (String, String) {
        self.read(text, true)
    }

    /// Guards the last piece before an interruption.
    pub fn finish(&mut self, text: &str) -> String {
        let (safe, _) = self.read(text, false);
        self.fences.interrupt();
        self.has_loose_label |= self.is_in_label;
        self.loose_ends.bang |= self.previous.bang;
        self.loose_ends.angle |= self.previous.angle;
        self.loose_ends.bracket |= self.previous.bracket;
        self.previous = self.loose_ends;
        safe
    }

    fn read(&mut self, text: &str, can_wait: bool) -> (String, String) {
        let mut safe = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            match self.judge(character, &text[at..], can_wait) {
                Verdict::Wait if can_wait => return (safe, text[at..].to_owned()),
                Verdict::Keep => {}
                _ => {
                    safe.push(' ');
                    self.note(' ');
                }
            }
            safe.push(character);
            self.note(character);
        }
        (safe, String::new())
    }

    fn note(&mut self, character: char) {
        self.is_in_label &= !self.previous.bracket || self.previous.escaped_bracket;
        self.is_in_label |= character == '[' && self.fences.is_at_line_start();
        self.previous = Previous {
            bang: character == '!',
            angle: character == '<',
            bracket: character == ']',
            backslash: character == '\\',
            escaped_bracket: character == ']' && self.previous.backslash,
        };
        self.fences.feed(character);
    }

    /// Whether a space must go before `character`, with which `rest` begins.
    fn judge(&mut self, character: char, rest: &str, can_wait: bool) -> Verdict {
        let Previous {
            bang,
            angle,
            bracket,
            ..
        } = self.previous;
        match character {
            _ if !(bang || angle || bracket) || self.fences.is_in_code() => Verdict::Keep,
            '[' if bang => self.judge_image(rest, can_wait),
            'i' | 'I' if angle => judge_tag(rest),
            '(' if bracket && self.has_open_image => Verdict::Break,
            ':' if bracket && (self.is_in_label || self.has_loose_label) => {
                self.has_definition |= !self.has_reference;
                if self.has_reference {
                    Verdict::Break
                } else {
                    Verdict::Keep
                }
            }
            _ => Verdict::Keep,
        }
    }

    fn judge_image(&mut self, label: &str, can_wait: bool) -> Verdict {
        let verdict = if self.has_definition {
            Some(Verdict::Break)
        } else {
            judge_label(label)
        };
        match verdict {
            Some(Verdict::Break) => return Verdict::Break,
            Some(Verdict::Wait) if can_wait => return Verdict::Wait,
            Some(Verdict::Keep) => {}
            _ => self.has_open_image = true,
        }
        self.has_reference = true;
        Verdict::Keep
    }
}

/// Whether an address follows the label that `text` begins with. A long one has no verdict.
fn judge_label(text: &str) -> Option<Verdict> {
    let mut depth = 0_usize;
    let mut brackets = 0;
    let mut is_plain = true;
    for (at, pair) in text.as_bytes().windows(2).enumerate() {
        match pair {
            _ if at > MAX_LABEL || brackets > MAX_BRACKETS => return None,
            b"](" => return Some(Verdict::Break),
            b"\n\n" => return Some(Verdict::Keep),
            [b'[', _] => (depth, brackets) = (depth + 1, brackets + 1),
            [b']', _] if is_plain && depth == 1 => return Some(Verdict::Keep),
            [b']', _] => depth = depth.saturating_sub(1),
            // Each of these can hide a bracket, so the label may go on to the paragraph's end.
            [b'`' | b'\\' | b'<' | b'$', _] => is_plain = false,
            _ => {}
        }
    }
    Some(Verdict::Wait)
}

/// Whether `text`, after a `<`, is an `img` tag that may have attributes.
fn judge_tag(text: &str) -> Verdict {
    let (name, rest) = text.split_at(text.floor_char_boundary(3));
    match rest.chars().next() {
        _ if !"img".starts_with(&name.to_ascii_lowercase()) => Verdict::Keep,
        None => Verdict::Wait,
        Some(next) if next.is_whitespace() || next == '/' => Verdict::Break,
        Some(_) => Verdict::Keep,
    }
}
