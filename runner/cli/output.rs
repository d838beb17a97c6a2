//! Results go to stdout, and all else to stderr.

use std::io::{BufRead, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use console::style;

use crate::base::failure::{Failure, Result};
use crate::base::{progress, text};

static HAS_READER: AtomicBool = AtomicBool::new(true);

/// Prints a line on stdout. A reader that has gone, such as `head`, is no error.
pub fn print(line: impl std::fmt::Display) {
    if has_reader() && writeln!(std::io::stdout(), "{line}").is_err() {
        HAS_READER.store(false, Ordering::Relaxed);
    }
}

/// Returns whether stdout is still being read.
pub fn has_reader() -> bool {
    HAS_READER.load(Ordering::Relaxed)
}

pub fn print_json(value: &impl serde::Serialize) {
    print(format_args!("{:#}", serde_json::json!(value)));
}

/// Prints a line for each item, or with `as_json` one JSON array of them all.
pub fn print_list<T>(
    items: &[T],
    as_json: bool,
    to_json: impl Fn(&T) -> serde_json::Value,
    to_line: impl Fn(&T) -> String,
) {
    if as_json {
        print_json(&items.iter().map(to_json).collect::<Vec<_>>());
    } else {
        items.iter().map(to_line).for_each(print);
    }
}

/// Prints a message on stderr, above any progress bars.
pub fn note(message: &str) {
    progress::print_above(&text::for_display(message));
}

pub fn notes<'a>(messages: impl IntoIterator<Item = &'a String>) {
    for message in messages {
        note(message);
    }
}

pub fn print_failure(failure: &Failure) {
    tracing::error!("{}", failure.report());
}

/// Fails with the last of `failures`, if there are any, and prints the others.
pub fn fail_on_any(mut failures: Vec<Failure>) -> Result<()> {
    let last = failures.pop();
    failures.iter().for_each(print_failure);
    match last {
        Some(failure) => Err(failure),
        None => Ok(()),
    }
}

pub fn print_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    table(header, rows).iter().for_each(print);
}

/// Returns a line for the header, and one for each row.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = rows
        .into_iter()
        .map(|row| row.map(|cell| text::one_line(&cell)))
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| console::measure_text_width(&row[column]))
            .fold(header[column].len(), usize::max)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |cells: [&str; N]| {
        let padded = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| console::pad_str(cell, width, console::Alignment::Left, None));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };

    let mut lines = vec![style(line(header)).bold().to_string()];
    for row in &rows {
        lines.push(line(row.each_ref().map(String::as_str)));
    }
    lines
}

/// Returns whether there is a person to ask.
pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Asks on the terminal, and returns the answer in lower case. There is none at the input's end.
pub fn ask(question: &str) -> Option<String> {
    let question = text::for_display(question);
    drop(write!(std::io::stderr(), "{question} "));
    let answer = std::io::stdin().lock().lines().next()?.ok()?;
    Some(answer.trim().to_lowercase())
}

/// Asks for a yes or a no, and returns nothing for any other answer.
pub fn yes_or_no(question: &str) -> Option<bool> {
    match ask(&format!("{question} [y/N]"))?.as_str() {
        "y" | "yes" => Some(true),
        "n" | "no" => Some(false),
        _ => None,
    }
}

/// Lists numbered options, and returns the position of the one that is chosen.
pub fn choose(question: &str, options: &[String]) -> Option<usize> {
    for (number, option) in (1..).zip(options) {
        note(&format!("  {number}. {}", text::one_line(option)));
    }
    let answer = ask(&format!("{question} [1-{}]", options.len()))?;
    let number: usize = answer.parse().ok()?;
    number
        .checked_sub(1)
        .filter(|position| *position < options.len())
}

/// Asks for a yes or a no. Anything but a yes is a no.
pub fn confirm(question: &str) -> bool {
    yes_or_no(question) == Some(true)
}
