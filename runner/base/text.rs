//! Keeps other people's text as text.

use std::fmt::Write;

use crate::base::secret;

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

/// A name of someone else's choosing, as Markdown that is only text.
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

/// The first few names, and how many more there are.
pub fn some_of(mut names: Vec<String>) -> String {
    const MAX_NAMED: usize = 8;
    let more = names.len().saturating_sub(MAX_NAMED);
    names.truncate(MAX_NAMED);
    names.extend((more > 0).then(|| format!("and {more} more")));
    names.join(", ")
}

/// A number with its noun, such as "1 file" or "2 files".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// One word of a command that a hint invites the reader to paste.
pub fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-:+=@,".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|name| {
            (
                strsim::normalized_damerau_levenshtein(&word, &name.to_lowercase()),
                name,
            )
        })
        .filter(|(likeness, name)| *likeness >= 0.5 || word.starts_with(&name.to_lowercase()))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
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
