//! Draws an agent's Markdown for a terminal, a line at a time, since it comes as a stream.

use std::fmt::Write;

use console::Style;
use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use crate::base::text;

const MIN_FENCE_MARKS: usize = 3;

/// What has to be remembered from one line to the next.
#[derive(Default)]
pub struct Markdown {
    /// The fence of the code block that is open.
    fence: Option<String>,
}

impl Markdown {
    /// Returns a printable line with its styles.
    pub fn draw(&mut self, line: &str) -> String {
        let content = line.trim_start();
        let indent = &line[..line.len() - content.len()];
        let marks: String = content
            .chars()
            .take_while(|mark| "`~".contains(*mark))
            .collect();
        match &self.fence {
            Some(fence) if content.trim_end() == marks && marks.starts_with(fence) => {
                self.fence = None
            }
            Some(_) => return Style::new().cyan().apply_to(line).to_string(),
            None if marks.len() >= MIN_FENCE_MARKS && !content[marks.len()..].contains('`') => {
                self.fence = Some(marks)
            }
            None => return format!("{indent}{}", draw_prose(content)),
        }
        Style::new().dim().apply_to(line).to_string()
    }
}

/// Returns a line from outside a code block, with styles in place of its marks.
fn draw_prose(line: &str) -> String {
    let mut drawn = String::new();
    let mut styles = Vec::<Style>::new();
    let mut links = Vec::new();
    let mut number = None;
    for event in Parser::new(line) {
        let style = styles.last().cloned().unwrap_or_default();
        // An entity can spell a control character.
        let paint =
            |style: Style, content: &str| style.apply_to(text::printable(content)).to_string();
        match event {
            Event::Start(tag) => styles.push(match tag {
                Tag::Heading { .. } => style.bold().underlined(),
                Tag::Strong => style.bold(),
                Tag::Emphasis => style.italic(),
                Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                    links.push(dest_url);
                    style.underlined()
                }
                Tag::List(first) => {
                    number = first;
                    style
                }
                Tag::Item => {
                    match number {
                        Some(number) => {
                            let _ = write!(drawn, "{number}. ");
                        }
                        None => drawn += "• ",
                    }
                    style
                }
                Tag::BlockQuote(_) => {
                    drawn += "│ ";
                    style
                }
                _ => style,
            }),
            Event::End(tag) => {
                styles.pop();
                if matches!(tag, TagEnd::Link | TagEnd::Image)
                    && let Some(address) = links.pop()
                {
                    drawn += &paint(Style::new().dim(), &format!(" ({address})"));
                }
            }
            Event::Code(code) => drawn += &paint(style.cyan(), &code),
            Event::Text(content) | Event::Html(content) | Event::InlineHtml(content) => {
                drawn += &paint(style, &content);
            }
            _ => drawn += &paint(style.dim(), line),
        }
    }
    // A link's definition, for one, has no events.
    if drawn.is_empty() {
        line.to_owned()
    } else {
        drawn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_go_and_code_and_addresses_stay() {
        let mut markdown = Markdown::default();
        for (line, drawn) in [
            ("## A **big** `step`", "A big step"),
            (
                "  - see [this](https://a.test)",
                "  • see this (https://a.test)",
            ),
            (
                "3. Vec<u8> and snake_case_name",
                "3. Vec<u8> and snake_case_name",
            ),
            ("&#27;[2J", "\\x1b[2J"),
            ("````md", "````md"),
            ("```", "```"),
            ("# **kept**", "# **kept**"),
            ("````", "````"),
            ("*out*", "out"),
        ] {
            assert_eq!(console::strip_ansi_codes(&markdown.draw(line)), drawn);
        }
    }
}
