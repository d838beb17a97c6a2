//! The runner's questions and notices, drawn over a screen that a machine's program has.

use std::fmt::Write as _;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::keys::Keys;
use crate::base::{progress, text};
use crate::session::{OwnQuestion, Respondent};

/// A whole sitting is one session.
const SESSION: &str = "terminal";
/// The person may be typing to the agent as a question appears. Keys count only after such a pause.
const QUIET: Duration = Duration::from_millis(500);

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const INVERSE: &str = "\x1b[0;7m";
const ERASE_BELOW: &str = "\x1b[m\x1b[J";

/// The person at a terminal, as a machine reaches them.
pub struct Terminal(mpsc::UnboundedSender<Interjection>);

/// What waits to be shown.
pub struct Interjections(mpsc::UnboundedReceiver<Interjection>);

pub enum Interjection {
    Notice(String),
    Question(OwnQuestion, oneshot::Sender<String>),
}

impl Terminal {
    pub fn new() -> (Arc<Self>, Interjections) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Arc::new(Self(sender)), Interjections(receiver))
    }
}

impl Respondent for Terminal {
    fn sessions(&self) -> Vec<String> {
        vec![SESSION.into()]
    }

    fn attentive_session(&self) -> Option<String> {
        (!self.0.is_closed()).then(|| SESSION.into())
    }

    fn ask<'a>(&'a self, _: &'a str, question: OwnQuestion) -> BoxFuture<'a, Option<String>> {
        let (sender, answer) = oneshot::channel();
        let _ = self.0.send(Interjection::Question(question, sender));
        Box::pin(async { answer.await.ok() })
    }

    fn tell(&self, markdown: &str) {
        // The program may draw over the notice, so it is printed again once that has ended.
        progress::print_above(&format!("acp-runner: {}", text::one_line(markdown)));
        let _ = self.0.send(Interjection::Notice(markdown.into()));
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) {
        tokio::spawn(work);
    }

    fn is_attended(&self) -> bool {
        true
    }
}

impl Interjections {
    pub fn none() -> Self {
        Terminal::new().1
    }

    /// Waits for ever once there can be no more. Safe to cancel.
    pub(super) async fn next(&mut self) -> Interjection {
        match self.0.recv().await {
            Some(interjection) => interjection,
            None => std::future::pending().await,
        }
    }
}

impl Interjection {
    /// Shows it, and waits for a question's answer. Says whether the screen has to be drawn again.
    pub(super) async fn show(self, keys: &mut Keys) -> bool {
        let (question, answer) = match self {
            Self::Question(question, answer) => (question, answer),
            Self::Notice(notice) => {
                draw(&[format!("acp-runner: {notice}")], Edge::Top);
                return false;
            }
        };
        let options: Vec<_> = question
            .yes
            .iter()
            .copied()
            .chain([("no", question.no)])
            .collect();
        let mut lines = vec![question.title.clone()];
        let room = usize::from(console::Term::stdout().size().0).saturating_sub(options.len() + 4);
        lines.extend(fitted(question.details().flat_map(str::lines), room));
        lines.extend(
            (1..)
                .zip(&options)
                .map(|(number, (_, words))| format!("  {number}. {words}")),
        );
        let prompt = |chosen: Option<usize>| {
            let typed = chosen
                .map(|index| (index + 1).to_string())
                .unwrap_or_default();
            [
                &lines[..],
                &[format!("Type a number and Enter, or Esc for no: {typed}")],
            ]
            .concat()
        };
        let top = draw(&prompt(None), Edge::Foot);
        while let Ok(Some(_)) = tokio::time::timeout(QUIET, keys.next()).await {}

        let mut chosen = None;
        'typing: while let Some(typed) = keys.next().await {
            for key in keys_in(&typed) {
                match key {
                    '\r' if chosen.is_some() => break 'typing,
                    '\x1b' | '\x03' => {
                        chosen = None;
                        break 'typing;
                    }
                    _ => chosen = option_index(key).filter(|index| *index < options.len()),
                }
            }
            draw(&prompt(chosen), Edge::Foot);
        }
        write(&format!(
            "{SAVE_CURSOR}\x1b[{top};1H{ERASE_BELOW}{RESTORE_CURSOR}"
        ));
        let _ = answer.send(chosen.map_or("no", |index| options[index].0).into());
        true
    }
}

/// Wraps lines into at most `room` rows, of which the last then says how many are left out.
fn fitted<'a>(lines: impl Iterator<Item = &'a str>, room: usize) -> Vec<String> {
    let mut rows: Vec<_> = lines.flat_map(wrap).collect();
    if rows.len() > room {
        let left_out = rows.split_off(room.saturating_sub(1)).len();
        rows.push(format!(
            "… and {left_out} more lines, for which this screen has no room"
        ));
    }
    rows
}

/// Cuts a line into rows of the screen's width.
fn wrap(line: &str) -> Vec<String> {
    let width = usize::from(console::Term::stdout().size().1).max(1);
    let letters: Vec<_> = text::one_line(line).chars().collect();
    letters.chunks(width).map(String::from_iter).collect()
}

fn option_index(key: char) -> Option<usize> {
    usize::try_from(key.to_digit(10)?.checked_sub(1)?).ok()
}

/// Returns the keys that the person has pressed. A program can make a terminal send other
/// sequences, such as the cursor's position, and those are none.
fn keys_in(typed: &[u8]) -> Vec<char> {
    let typed = String::from_utf8_lossy(typed);
    if typed == "\x1b" || !typed.contains('\x1b') {
        return typed.chars().collect();
    }
    // This is one key, as kitty's keyboard protocol spells it.
    let code = typed
        .strip_prefix("\x1b[")
        .and_then(|rest| rest.strip_suffix('u'));
    Vec::from_iter(code.and_then(|code| char::from_u32(code.parse().ok()?)))
}

/// A notice goes at the top, where it does not hide what the person is typing.
#[derive(Clone, Copy)]
enum Edge {
    Top,
    Foot,
}

/// Draws lines at an edge of the screen. Returns their first row.
fn draw(lines: &[String], edge: Edge) -> usize {
    let (height, width) = console::Term::stdout().size();
    let width = usize::from(width).max(1);
    let rows: Vec<_> = lines.iter().flat_map(|line| wrap(line)).collect();
    let top = match edge {
        Edge::Top => 1,
        Edge::Foot => usize::from(height).saturating_sub(rows.len()) + 1,
    };
    let mut drawn = SAVE_CURSOR.to_owned();
    for (number, row) in (top..).zip(rows) {
        let _ = write!(drawn, "\x1b[{number};1H{INVERSE}{row:width$}");
    }
    write(&(drawn + RESTORE_CURSOR));
    top
}

fn write(sequences: &str) {
    let mut screen = std::io::stdout().lock();
    let _ = screen
        .write_all(sequences.as_bytes())
        .and_then(|()| screen.flush());
}

#[cfg(test)]
mod tests {
    use super::keys_in;

    #[test]
    fn a_terminals_own_replies_answer_no_question() {
        assert_eq!(keys_in(b"1\r"), ['1', '\r']);
        assert_eq!(keys_in(b"\x1b[13u"), ['\r']);
        assert_eq!(keys_in(b"\x1b"), ['\x1b']);
        for reply in [&b"\x1b[1;1R"[..], b"\x1b[?1u", b"\x1b[200~1\r\x1b[201~"] {
            assert!(keys_in(reply).is_empty());
        }
    }
}
