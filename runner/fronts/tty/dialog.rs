//! One of the runner's questions as rows on a screen, and what each key does to it.
//!
//! A question that does not fit has pages. No option can be chosen before the last has been shown.

use crate::base::text;
use crate::session::{NO, OwnQuestion};

const ESCAPE: char = '\x1b';
const CTRL_C: char = '\x03';
/// The rows that are kept for the lines under the options.
const FOOT_ROWS: usize = 3;

/// A question, and how far the person is with it.
pub struct Dialog {
    width: usize,
    title: Vec<String>,
    /// The rows of the details. There is at least one page.
    pages: Vec<Vec<String>>,
    /// The id and the words of each option.
    options: Vec<(&'static str, &'static str)>,
    page: usize,
    has_shown_all: bool,
    /// The position of the option whose number has been typed.
    typed: Option<usize>,
}

impl Dialog {
    /// Lays a question out for a screen of this size.
    pub fn new(question: &OwnQuestion, height: usize, width: usize) -> Self {
        let mut options = question.yes.clone();
        options.push((NO, question.no));
        let title = wrap(&question.title, width);
        let lines = question.details().flat_map(str::lines);
        let details: Vec<_> = lines.flat_map(|line| wrap(line, width)).collect();

        let taken = title.len() + option_rows(&options, width).len() + FOOT_ROWS;
        let room = height.saturating_sub(taken).max(1);
        let mut pages: Vec<_> = details.chunks(room).map(<[_]>::to_vec).collect();
        if pages.is_empty() {
            pages.push(Vec::new());
        }
        Self {
            width,
            title,
            has_shown_all: pages.len() == 1,
            pages,
            options,
            page: 0,
            typed: None,
        }
    }

    /// Returns the rows to draw now.
    pub fn rows(&self) -> Vec<String> {
        let mut rows = self.title.clone();
        rows.extend_from_slice(&self.pages[self.page]);
        if self.pages.len() > 1 {
            let page = self.page + 1;
            let count = self.pages.len();
            let paging = format!("Page {page} of {count}. Space turns it, and Esc says no.");
            rows.extend(wrap(&paging, self.width));
        }
        if self.has_shown_all {
            rows.extend(option_rows(&self.options, self.width));
            let typed = self.typed.map(|position| (position + 1).to_string());
            let typed = typed.unwrap_or_default();
            let prompt = format!("Type a number and Enter, or Esc for no: {typed}");
            rows.extend(wrap(&prompt, self.width));
        }
        rows
    }

    /// Takes a key, and returns the chosen option's id if that ends the question.
    pub fn press(&mut self, key: char) -> Option<&'static str> {
        match (key, self.typed.take()) {
            (ESCAPE | CTRL_C, _) => return Some(NO),
            ('\r', Some(position)) => {
                let (id, _) = self.options[position];
                return Some(id);
            }
            (' ', _) => {
                self.page = (self.page + 1) % self.pages.len();
                self.has_shown_all |= self.page + 1 == self.pages.len();
            }
            _ if self.has_shown_all => {
                self.typed = position_of(key).filter(|position| *position < self.options.len());
            }
            _ => {}
        }
        None
    }
}

/// Makes a line printable, and cuts it into rows of this width.
pub fn wrap(line: &str, width: usize) -> Vec<String> {
    text::split_at_width(&text::one_line(line), width)
}

fn option_rows(options: &[(&str, &str)], width: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for (number, (_, words)) in (1..).zip(options) {
        rows.extend(wrap(&format!("  {number}. {words}"), width));
    }
    rows
}

/// Returns the position of the option that a digit stands for.
fn position_of(key: char) -> Option<usize> {
    usize::try_from(key.to_digit(10)?.checked_sub(1)?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use unicode_width::UnicodeWidthStr;

    use super::*;

    const HEIGHT: usize = 12;
    const WIDTH: usize = 60;

    fn dialog_about(details: &str) -> Dialog {
        let question = OwnQuestion {
            about: "push",
            title: "Push?".into(),
            kind: "other",
            content: vec![json!({ "content": { "text": details } })],
            yes: vec![("yes", "Push")],
            no: "No",
        };
        Dialog::new(&question, HEIGHT, WIDTH)
    }

    fn answer(dialog: &mut Dialog, keys: &str) -> Option<&'static str> {
        keys.chars().find_map(|key| dialog.press(key))
    }

    #[test]
    fn a_short_question_takes_a_number_and_enter() {
        assert_eq!(answer(&mut dialog_about("one"), "1\r"), Some("yes"));
        assert_eq!(answer(&mut dialog_about(""), "2\r"), Some(NO));
        assert_eq!(answer(&mut dialog_about("one"), "\r3\r1x\r"), None);
    }

    #[test]
    fn a_long_question_takes_no_yes_until_all_of_it_has_been_shown() {
        let details = format!("{}\nDELETES main", "界".repeat(WIDTH * 7));
        let mut dialog = dialog_about(&details);
        let mut shown = String::new();
        loop {
            let rows = dialog.rows();
            assert!(rows.len() <= HEIGHT);
            assert!(rows.iter().all(|row| row.width() <= WIDTH));
            shown.extend(rows);
            if shown.contains("DELETES main") {
                break;
            }
            assert_eq!(answer(&mut dialog, "1\r "), None);
        }
        assert_eq!(shown.matches('界').count(), WIDTH * 7);
        assert_eq!(answer(&mut dialog, "1\r"), Some("yes"));
        assert_eq!(answer(&mut dialog_about(&details), "\x1b"), Some(NO));
    }
}
