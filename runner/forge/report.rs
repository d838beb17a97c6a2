//! A task's prompts and answers, as the text of a commit, a pull request or a CI job's summary.
//!
//! All that a stranger or an agent wrote is in a code block. There it mentions nobody, closes no
//! issue and loads no picture.

use crate::base::text::{self, fenced};
use crate::workspace::history::Operation;

/// Git's convention for a subject, which forges follow for a title.
const MAX_SUBJECT: usize = 72;
/// GitHub takes 65,536 characters for a body.
const MAX_BODY: usize = 60_000;
const MAX_FILES: usize = 200;

/// Returns the prompt's first line, as a subject.
pub fn subject(prompt: &str) -> Option<String> {
    let line = prompt
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty())?;
    let line = line.trim_start_matches(['#', ' ']).trim_end_matches('.');
    let subject = text::shortened(&text::one_line(line), MAX_SUBJECT);
    (!subject.is_empty()).then_some(subject)
}

/// Returns the body of a pull request for these turns. If not all fit, the latest do.
pub fn pull_request(turns: &[Operation]) -> String {
    let mut sections = Vec::new();
    let mut size = 0;
    for section in turns.iter().rev().map(turn) {
        size += section.chars().count();
        if size > MAX_BODY {
            sections.push("Earlier turns are left out.".to_owned());
            break;
        }
        sections.push(section);
    }
    sections.reverse();
    sections.join("\n\n")
}

/// Returns the summary of a run, which had a turn unless it failed before one.
pub fn job(turn: Option<&Operation>, files: &[(String, &str)], failure: Option<&str>) -> String {
    let mut sections = Vec::new();
    sections.extend(failure.map(|cause| section("The run failed", cause)));
    sections.extend(turn.map(self::turn));
    let lines = files.iter().take(MAX_FILES);
    let mut lines: Vec<_> = lines
        .map(|(path, status)| format!("{status} {}", text::one_line(path)))
        .collect();
    let more = files.len().saturating_sub(MAX_FILES);
    lines.extend((more > 0).then(|| format!("and {more} more")));
    if turn.is_some() {
        let heading = format!("{} changed", text::counted(files.len(), "file"));
        sections.push(section(&heading, &lines.join("\n")));
    }
    sections.join("\n\n") + "\n"
}

fn turn(turn: &Operation) -> String {
    let prompt = section("Prompt", &turn.prompt);
    match turn.activity.answer.trim() {
        "" => prompt,
        answer => {
            let answer = section(&format!("Answer of {}", turn.agent), answer);
            format!("{prompt}\n\n{answer}")
        }
    }
}

fn section(heading: &str, content: &str) -> String {
    match content {
        "" => format!("### {heading}"),
        _ => format!("### {heading}\n\n{}", fenced(content)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_the_first_line_cut_at_a_word() {
        assert_eq!(
            subject("\n# Fix the login.\n\nIt fails").unwrap(),
            "Fix the login"
        );
        let long = subject(&"word ".repeat(30)).unwrap();
        assert!(long.ends_with("word…") && long.chars().count() <= MAX_SUBJECT);
        assert_eq!(subject(" \n"), None);
    }

    #[test]
    fn no_answer_gets_out_of_its_block_and_a_long_task_fits_a_forge() {
        let mut turn = Operation {
            agent: "gemini".into(),
            prompt: "Go".into(),
            ..Operation::default()
        };
        turn.activity.answer = "```\n@everyone ![](https://a.test/x)\n````".into();
        assert_eq!(
            pull_request(&[turn.clone()]),
            "### Prompt\n\n```text\nGo\n```\n\n### Answer of gemini\n\n\
             `````text\n```\n@everyone ![](https://a.test/x)\n````\n`````"
        );
        let body = pull_request(&vec![turn; 2000]);
        assert!(body.starts_with("Earlier turns") && body.len() < 65_536);
    }
}
