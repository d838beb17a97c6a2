//! Follows the fenced code blocks of a Markdown text.
//!
//! To take prose for code would let an image through. So after anything that parsers might read in
//! different ways, nothing counts as code any more.

/// What may stand before the first word of a line in a list or a quote.
const MARKERS: &str = " \t>*+-.):0123456789";
/// Only this much of a line is kept.
const MAX_LINE: usize = 512;
const MIN_FENCE_LENGTH: usize = 3;
/// With this many spaces before it, a fence may be indented code instead.
const CODE_INDENT: usize = 4;

/// Where a text stands with regard to fenced code.
#[derive(Default)]
pub struct Fences {
    /// The current line so far.
    line: String,
    open: Option<Fence>,
    /// Whether anything has come that parsers might read in different ways.
    is_unsure: bool,
    /// Whether a line like `---` has come, which some parsers take for the start of metadata.
    has_rule: bool,
    /// Whether the text was ever interrupted within a line.
    has_torn_line: bool,
    /// Whether this line may be the rest of such a line.
    may_be_rest: bool,
}

/// The line that opened a block of code.
#[derive(Clone, Copy)]
struct Fence {
    mark: char,
    length: usize,
    indent: usize,
}

impl Fences {
    /// Returns whether the next character is code to every parser.
    pub fn is_in_code(&self) -> bool {
        !self.is_unsure
            && self
                .open
                .is_some_and(|fence| indent_of(&self.line) >= fence.indent)
    }

    /// Returns whether the line has nothing so far but the markers of a list or a quote.
    pub fn is_at_line_start(&self) -> bool {
        without_markers(&self.line).is_empty()
    }

    pub fn feed(&mut self, character: char) {
        if matches!(character, '\n' | '\r') {
            self.end_line();
        } else if self.line.len() < MAX_LINE {
            self.line.push(character);
        }
    }

    /// Notes a place at which an editor may begin a new text, or go on with this or an earlier one.
    pub fn interrupt(&mut self) {
        let is_torn = !self.line.is_empty();
        let is_torn_before_a_word = is_torn && !self.line.contains(char::is_alphabetic);
        self.is_unsure |= self.open.is_some() || is_torn_before_a_word;
        self.end_line();
        self.is_unsure |= self.open.is_some();
        self.has_torn_line |= is_torn;
        self.may_be_rest = self.has_torn_line;
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let is_clear = match self.open {
            Some(fence) => self.end_line_of_code(&line, fence),
            None => self.end_line_of_prose(&line),
        };
        self.is_unsure |= !is_clear;
        self.may_be_rest = false;
    }

    /// Returns whether every parser agrees on where the code is after this line.
    fn end_line_of_prose(&mut self, line: &str) -> bool {
        let indent = indent_of(line);
        let text = without_markers(line);
        let is_cut = line.len() >= MAX_LINE;
        self.has_rule |= is_rule(line);
        let mark = if text.starts_with("```") {
            '`'
        } else if text.starts_with("~~~") {
            '~'
        } else {
            // HTML, mathematics and a link's definition can each swallow a fence.
            let is_definition =
                text.starts_with('[') && (text.contains("]:") || !text.contains(']'));
            let is_block = text.starts_with('<') || text.starts_with("$$") || line.contains(":::");
            let may_be_cut_fence = is_cut && text.len() < MIN_FENCE_LENGTH;
            return !(is_definition || is_block || may_be_cut_fence);
        };

        let info = text.trim_start_matches(mark);
        self.open = Some(Fence {
            mark,
            length: text.len() - info.len(),
            indent,
        });
        let is_alone = indent + text.len() == line.len() && indent < CODE_INDENT;
        is_alone && !is_cut && !self.may_be_rest && !info.contains('`')
    }

    /// Returns whether every parser agrees on where the code is after this line.
    fn end_line_of_code(&mut self, line: &str, fence: Fence) -> bool {
        let indent = indent_of(line);
        let text = line.trim_start();
        let rest = text.trim_start_matches(fence.mark);
        let is_cut = line.len() >= MAX_LINE;
        let marks = text.len() - rest.len();
        if marks >= fence.length && !rest.contains(char::is_alphanumeric) {
            self.open = None;
            let is_alone = indent + text.len() == line.len() && rest.trim_matches(' ').is_empty();
            return is_alone && indent == fence.indent && !is_cut;
        }

        let is_blank = indent == line.len();
        let stays_inside = is_blank || indent >= fence.indent;
        let may_end_metadata = self.has_rule && is_rule(line);
        let may_be_cut_fence = is_cut && rest.is_empty();
        stays_inside && !may_end_metadata && !may_be_cut_fence
    }
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn without_markers(line: &str) -> &str {
    line.trim_start_matches(|character| MARKERS.contains(character))
}

fn is_rule(line: &str) -> bool {
    ["---", "+++", "..."].contains(&line.trim_end())
}
