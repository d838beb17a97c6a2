//! Keeps other people's text as text.

use std::fmt::Write;

use unicode_width::UnicodeWidthChar;

use crate::base::secret;

/// How many names [`some_of`] spells out.
const MAX_NAMED: usize = 8;
/// How alike two words must be, from 0 to 1, for one to pass for a slip for the other.
const MIN_LIKENESS: f64 = 0.5;

/// Spells out the characters that a terminal would obey, or that reorder what is around them.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            '\n' | '\t' => out.push(character),
            '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => {
                out.extend(character.escape_unicode());
            }
            _ if character.is_control() => {
                let _ = write!(out, "\\x{:02x}", u32::from(character));
            }
            _ => out.push(character),
        }
    }
    out
}

/// Makes text printable and masks every secret, for logs and errors.
pub fn for_display(text: &str) -> String {
    printable(&secret::mask(text))
}

/// Keeps text on one line, for a table's cell or a prompt, where a break could pass for our output.
pub fn one_line(text: &str) -> String {
    for_display(text).replace('\n', "\\n").replace('\t', " ")
}

/// Returns a name of someone else's choosing, as Markdown that is only text.
pub fn quoted(name: impl std::fmt::Display) -> String {
    format!("`{}`", one_line(&name.to_string()).replace('`', "\\x60"))
}

/// Puts text into a Markdown code block that it cannot end.
pub fn fenced(text: &str) -> String {
    let longest_run = text.split(|letter| letter != '`').map(str::len).max();
    let fence = "`".repeat(longest_run.unwrap_or(0).max(2) + 1);
    format!("{fence}text\n{}\n{fence}", for_display(text))
}

/// Cuts text to at most `limit` characters, at the end of a word if there is one.
pub fn shortened(text: &str, limit: usize) -> String {
    if text.chars().nth(limit).is_none() {
        return text.to_owned();
    }
    let start: String = text.chars().take(limit - 1).collect();
    let words = start.rsplit_once(' ').map_or(&*start, |(words, _)| words);
    format!("{words}…")
}

/// Splits a text into pieces of at most `width` columns. There is at least one.
pub fn split_at_width(text: &str, width: usize) -> Vec<String> {
    let mut pieces = Vec::new();
    let mut piece = String::new();
    let mut used = 0;
    for letter in text.chars() {
        let columns = letter.width().unwrap_or(0);
        if used + columns > width {
            pieces.push(std::mem::take(&mut piece));
            used = 0;
        }
        piece.push(letter);
        used += columns;
    }
    pieces.push(piece);
    pieces
}

/// Returns the first few names, and how many more there are.
pub fn some_of(mut names: Vec<String>) -> String {
    if names.len() > MAX_NAMED {
        let more = names.len() - MAX_NAMED;
        names.truncate(MAX_NAMED);
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}

/// Returns a number with its noun, such as "1 file" or "2 files".
pub fn counted(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// Quotes one word of a command that a hint invites the reader to paste.
pub fn shell_word(word: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._-:+=@,".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Returns the candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let mut likely = Vec::new();
    for name in candidates {
        let lower = name.to_lowercase();
        let likeness = strsim::normalized_damerau_levenshtein(&word, &lower);
        if likeness >= MIN_LIKENESS || word.starts_with(&lower) {
            likely.push((likeness, name));
        }
    }
    let (_, name) = likely
        .into_iter()
        .max_by(|(left, _), (right, _)| left.total_cmp(right))?;
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_sequences_are_spelled_out() {
        assert_eq!(
            printable("a\x1b[2J\x07\u{9b}b\r\nc\rd"),
            "a\\x1b[2J\\x07\\x9bb\nc\\x0dd"
        );
        assert_eq!(printable("\u{202E}é"), "\\u{202e}é");
    }

    #[test]
    fn a_quoted_word_cannot_end_its_quotes() {
        assert_eq!(shell_word("/a/b-c"), "/a/b-c");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }

    #[test]
    fn only_a_likely_slip_is_suggested() {
        assert_eq!(nearest("comand", ["cwd", "command"]), Some("command"));
        assert_eq!(nearest("environment", ["env", "engine"]), Some("env"));
        assert_eq!(nearest("zebra", ["cwd", "command"]), None);
    }
}
