//! The other files that a set-up names: what instructions import, and what hooks run.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// The settings whose words may be paths of programs.
const COMMANDS: [&str; 5] = ["command", "args", "bash", "notify", "recipe_path"];
/// The ways in which a command spells the person's home.
const HOME_SPELLINGS: [&str; 3] = ["~/", "$HOME/", "${HOME}/"];
/// A shell ends a word at these too, where `shlex` ends one only at white space.
const OPERATORS: [&str; 5] = [";", "|", "&", "(", ")"];

/// An absolute path that a command in the settings names.
#[derive(Debug, PartialEq, Eq)]
pub struct CommandPath {
    pub path: PathBuf,
    /// Whether it is the command's first word.
    pub is_program: bool,
}

/// Returns where each `@path` is in a text, without the `@`. Blocks of code are passed over.
pub fn imports(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut line_start = 0;
    let mut is_code = false;
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with("```") {
            is_code = !is_code;
        }
        if !is_code {
            for range in imports_in_line(line) {
                found.push(line_start + range.start..line_start + range.end);
            }
        }
        line_start += line.len();
    }
    found
}

fn imports_in_line(line: &str) -> Vec<Range<usize>> {
    let bytes = line.as_bytes();
    let is_escaped = |at: usize| at > 0 && bytes[at - 1] == b'\\';
    let is_gap = |at: usize| bytes[at].is_ascii_whitespace() && !is_escaped(at);
    let mut found = Vec::new();
    for (sign, _) in line.match_indices('@') {
        let starts_word = sign == 0 || is_gap(sign - 1);
        if starts_word {
            let end = (sign..bytes.len()).find(|&at| is_gap(at) || bytes[at] == b'#');
            found.push(sign + 1..end.unwrap_or(bytes.len()));
        }
    }
    found
}

/// Lists the absolute paths in the commands of some settings. `user` is the person's home.
pub fn programs(settings: &Value, is_command: bool, user: &Path) -> Vec<CommandPath> {
    match settings {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, value)| programs(value, COMMANDS.contains(&name.as_str()), user))
            .collect(),
        Value::Array(items) => items
            .iter()
            .flat_map(|item| programs(item, is_command, user))
            .collect(),
        Value::String(line) if is_command => paths_in_command(line, user),
        _ => Vec::new(),
    }
}

fn paths_in_command(line: &str, user: &Path) -> Vec<CommandPath> {
    let mut paths = Vec::new();
    for (position, word) in words(line).iter().enumerate() {
        let path = expand_home(word, user);
        if path.is_absolute() {
            paths.push(CommandPath {
                path,
                is_program: position == 0,
            });
        }
    }
    paths
}

fn expand_home(word: &str, user: &Path) -> PathBuf {
    let below = HOME_SPELLINGS
        .iter()
        .find_map(|home| word.strip_prefix(home));
    match below {
        Some(below) => user.join(below),
        None => PathBuf::from(word),
    }
}

/// Splits a command as a shell would, closely enough to find paths in it.
///
/// Each operator gets a space on both sides. Outside quotes that makes it a word of its own, and
/// inside quotes the spaces are taken away again.
fn words(line: &str) -> Vec<String> {
    let mut spaced = line.to_owned();
    for operator in OPERATORS {
        spaced = spaced.replace(operator, &format!(" {operator} "));
        // An escaped one is a part of its word.
        spaced = spaced.replace(&format!("\\ {operator} "), &format!("\\{operator}"));
    }

    let mut words = Vec::new();
    for mut word in shlex::Shlex::new(&spaced) {
        if word.is_empty() || OPERATORS.contains(&word.as_str()) {
            continue;
        }
        for operator in OPERATORS {
            word = word.replace(&format!(" {operator} "), operator);
        }
        words.push(word);
    }
    words
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_operator_ends_a_word_unless_it_is_quoted_or_escaped() {
        let line = r#"(~/a.sh;~/b.sh|cat)&&"/c (old).sh" /d\ \(old\).sh 'e | f'"#;
        assert_eq!(
            words(line),
            [
                "~/a.sh",
                "~/b.sh",
                "cat",
                "/c (old).sh",
                "/d (old).sh",
                "e | f"
            ]
        );
    }

    #[test]
    fn imports_and_programs_are_found_as_people_write_them() {
        let text = "@a.md see @~/my\\ b.md#part\r\nme@host `@c.md`\n```\n@d.md\n```\n- @../é.md";
        let found: Vec<_> = imports(text)
            .into_iter()
            .map(|range| &text[range])
            .collect();
        assert_eq!(found, ["a.md", "~/my\\ b.md", "../é.md"]);

        let hooks = json!({
            "other": "/x",
            "hooks": [{ "command": r#"~/a.sh && python3 "$HOME/my b.py" /c"# }],
        });
        let expected = [
            ("/home/a.sh", true),
            ("/home/my b.py", false),
            ("/c", false),
        ];
        assert_eq!(
            programs(&hooks, false, Path::new("/home")),
            expected.map(|(path, is_program)| CommandPath {
                path: path.into(),
                is_program
            })
        );
    }
}
