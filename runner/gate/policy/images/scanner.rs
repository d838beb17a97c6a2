//! Finds the images in Markdown that arrives piece by piece.

use super::fences::Fences;

/// How far ahead of `![` its end is looked for, in bytes and in brackets.
const MAX_LABEL: usize = 4096;
const MAX_BRACKETS: usize = 64;
const IMAGE_TAG: &str = "img";

/// What has to be remembered of a text so far, to break the images in its next piece.
#[derive(Default)]
pub struct Scanner {
    fences: Fences,
    previous: Previous,
    /// How the text ended wherever it was interrupted. An editor may join what follows to any.
    loose_ends: Previous,
    /// Whether an `![` was passed whose end is unknown, so that any `](` might complete it.
    has_open_image: bool,
    /// Whether an `![name]` was passed. It is an image only if `[name]: address` stands somewhere,
    /// so whichever of the two comes later is broken.
    has_reference: bool,
    /// Whether a `[name]:` was passed.
    has_definition: bool,
    /// Whether a `[` began a line and is still open.
    is_in_label: bool,
    /// Whether the text was ever interrupted within such a label.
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

/// What is done before a character.
#[derive(PartialEq)]
enum Action {
    Keep,
    /// A space is put in.
    Break,
    /// It depends on text that has yet to come.
    Wait,
}

impl Scanner {
    /// Guards a text that nothing is joined to.
    pub fn whole(text: &str) -> String {
        // The last character completes nothing, so no action has to allow for more.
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
                Action::Wait if can_wait => return (safe, text[at..].to_owned()),
                Action::Keep => {}
                Action::Break | Action::Wait => {
                    safe.push(' ');
                    self.note(' ');
                }
            }
            safe.push(character);
            self.note(character);
        }
        (safe, String::new())
    }

    /// Moves past a character that is sent.
    fn note(&mut self, character: char) {
        if self.previous.bracket && !self.previous.escaped_bracket {
            self.is_in_label = false;
        }
        if character == '[' && self.fences.is_at_line_start() {
            self.is_in_label = true;
        }
        self.previous = Previous {
            bang: character == '!',
            angle: character == '<',
            bracket: character == ']',
            backslash: character == '\\',
            escaped_bracket: character == ']' && self.previous.backslash,
        };
        self.fences.feed(character);
    }

    /// Decides whether a space must go before `character`, with which `rest` begins.
    fn judge(&mut self, character: char, rest: &str, can_wait: bool) -> Action {
        let Previous {
            bang,
            angle,
            bracket,
            ..
        } = self.previous;
        if !(bang || angle || bracket) || self.fences.is_in_code() {
            return Action::Keep;
        }
        match character {
            '[' if bang => self.judge_image(rest, can_wait),
            'i' | 'I' if angle => judge_tag(rest),
            '(' if bracket && self.has_open_image => Action::Break,
            ':' if bracket && (self.is_in_label || self.has_loose_label) => self.judge_definition(),
            _ => Action::Keep,
        }
    }

    /// Decides on the `:` of a `[name]:`.
    fn judge_definition(&mut self) -> Action {
        if self.has_reference {
            return Action::Break;
        }
        self.has_definition = true;
        Action::Keep
    }

    /// Decides on the `[` of an `![`, with which `label` begins.
    fn judge_image(&mut self, label: &str, can_wait: bool) -> Action {
        if self.has_definition {
            return Action::Break;
        }
        match judge_label(label) {
            Some(Action::Break) => return Action::Break,
            Some(Action::Wait) if can_wait => return Action::Wait,
            Some(Action::Keep) => {}
            Some(Action::Wait) | None => self.has_open_image = true,
        }
        self.has_reference = true;
        Action::Keep
    }
}

/// Decides by whether an address follows the label that `text` begins with. Returns `None` for a
/// label that is too long to tell.
fn judge_label(text: &str) -> Option<Action> {
    let mut depth = 0_usize;
    let mut brackets = 0;
    let mut is_plain = true;
    for (at, pair) in text.as_bytes().windows(2).enumerate() {
        if at > MAX_LABEL || brackets > MAX_BRACKETS {
            return None;
        }
        match pair {
            b"](" => return Some(Action::Break),
            b"\n\n" => return Some(Action::Keep),
            [b'[', _] => {
                depth += 1;
                brackets += 1;
            }
            [b']', _] if is_plain && depth == 1 => return Some(Action::Keep),
            [b']', _] => depth = depth.saturating_sub(1),
            // Each of these can hide a bracket, so the label may go on to the paragraph's end.
            [b'`' | b'\\' | b'<' | b'$', _] => is_plain = false,
            _ => {}
        }
    }
    Some(Action::Wait)
}

/// Decides by whether `text`, after a `<`, is an `img` tag that may have attributes.
fn judge_tag(text: &str) -> Action {
    let (name, rest) = text.split_at(text.floor_char_boundary(IMAGE_TAG.len()));
    if !IMAGE_TAG.starts_with(&name.to_ascii_lowercase()) {
        return Action::Keep;
    }
    match rest.chars().next() {
        None => Action::Wait,
        Some(next) if next.is_whitespace() || next == '/' => Action::Break,
        Some(_) => Action::Keep,
    }
}
