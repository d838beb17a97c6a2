//! The other files that a set-up names: what instructions import, and what hooks run.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// The settings whose words may be paths of programs.
const COMMANDS: [&str; 5] = ["command", "args", "bash", "notify", "recipe_path"];

/// Where each `@path` is, without the `@`. One in a block of code is none.
pub fn imports(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut start = 0;
    let mut is_code = false;
    for line in text.split_inclusive('\n') {
        is_code ^= line.trim_start().starts_with("```");
        let bytes = line.as_bytes();
        let is_gap =
            |at: usize| bytes[at].is_ascii_whitespace() && (at == 0 || bytes[at - 1] != b'\\');
        for (at, _) in line
            .match_indices('@')
            .filter(|(at, _)| !is_code && (*at == 0 || is_gap(at - 1)))
        {
            let end = (at..bytes.len())
                .find(|it| is_gap(*it) || bytes[*it] == b'#')
                .unwrap_or(bytes.len());
            found.push(start + at + 1..start + end);
        }
        start += line.len();
    }
    found
}

/// The absolute paths in the commands of some settings, each with whether it is the program.
pub fn programs(settings: &Value, is_command: bool, user: &Path) -> Vec<(PathBuf, bool)> {
    match settings {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, it)| programs(it, COMMANDS.contains(&&**name), user))
            .collect(),
        Value::Array(items) => items
            .iter()
            .flat_map(|it| programs(it, is_command, user))
            .collect(),
        Value::String(line) if is_command => {
            let path = |(at, word): (usize, String)| {
                let below = ["~/", "$HOME/", "${HOME}/"]
                    .iter()
                    .find_map(|home| word.strip_prefix(home));
                let path = below.map_or_else(|| PathBuf::from(&word), |below| user.join(below));
                path.is_absolute().then_some((path, at == 0))
            };
            words(line)
                .into_iter()
                .enumerate()
                .filter_map(path)
                .collect()
        }
        _ => Vec::new(),
    }
}

/// Splits a command as a shell would, closely enough to find paths in it.
fn words(line: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut quote = None;
    let mut letters = line.chars();
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            ('"' | '\'', None) => quote = Some(letter),
            (_, Some(open)) if letter == open => quote = None,
            (' ' | '\t' | '\n' | ';' | '|' | '&' | '(' | ')', None) => words.push(String::new()),
            ('\\', None) => words
                .last_mut()
                .into_iter()
                .for_each(|word| word.extend(letters.next())),
            _ => words
                .last_mut()
                .into_iter()
                .for_each(|word| word.push(letter)),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
            expected.map(|(path, it)| (path.into(), it))
        );
    }
}
