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

/// The id of the terminal's only session.
const SESSION: &str = "terminal";
/// The pause after which keys count as an answer. The person may be typing to the agent as a
/// question appears.
const QUIET_PERIOD: Duration = Duration::from_millis(500);

/// The id of the option that refuses.
const NO: &str = "no";
/// The rows that neither a question's details nor its options may take.
const RESERVED_ROWS: usize = 4;

const ESCAPE: char = '\x1b';
const CTRL_C: char = '\x03';
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const INVERSE: &str = "\x1b[0;7m";
const ERASE_BELOW: &str = "\x1b[m\x1b[J";

/// The person at a terminal, as a machine reaches them.
pub struct Terminal(mpsc::UnboundedSender<Interjection>);

/// What waits to be shown.
pub struct Overlays(mpsc::UnboundedReceiver<Interjection>);

/// Something that the runner draws over the program's screen.
pub enum Interjection {
    Notice(String),
    Question(OwnQuestion, oneshot::Sender<String>),
}

impl Terminal {
    /// Returns the end that a machine asks through, and the end that [`super::attach_with`] shows.
    pub fn new() -> (Arc<Self>, Overlays) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Arc::new(Self(sender)), Overlays(receiver))
    }
}

impl Respondent for Terminal {
    fn sessions(&self) -> Vec<String> {
        vec![SESSION.into()]
    }

    fn attentive_session(&self) -> Option<String> {
        if self.0.is_closed() {
            return None;
        }
        Some(SESSION.into())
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

impl Overlays {
    /// Returns a queue that stays empty.
    pub fn none() -> Self {
        Terminal::new().1
    }

    /// Returns the next one, and waits for ever once there can be no more. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Interjection {
        match self.0.recv().await {
            Some(interjection) => interjection,
            None => std::future::pending().await,
        }
    }
}

impl Interjection {
    /// Shows it, and waits for a question's answer. Returns whether the screen must be drawn again.
    pub(super) async fn show(self, keys: &mut Keys) -> bool {
        match self {
            Self::Notice(notice) => {
                draw(&[format!("acp-runner: {notice}")], Edge::Top);
                false
            }
            Self::Question(question, answer) => {
                let _ = answer.send(ask(&question, keys).await);
                true
            }
        }
    }
}

/// Asks a question at the foot of the screen, erases it, and returns the chosen option's id.
async fn ask(question: &OwnQuestion, keys: &mut Keys) -> String {
    let mut options = question.yes.clone();
    options.push((NO, question.no));

    let (height, _) = screen_size();
    let room = height.saturating_sub(options.len() + RESERVED_ROWS);
    let mut lines = vec![question.title.clone()];
    lines.extend(fitted(question.details().flat_map(str::lines), room));
    for (number, (_, label)) in (1..).zip(&options) {
        lines.push(format!("  {number}. {label}"));
    }

    let top = draw_question(&lines, None);
    while let Ok(Some(_)) = tokio::time::timeout(QUIET_PERIOD, keys.next()).await {}
    let chosen = read_choice(keys, &lines, options.len()).await;
    let erase = format!("{SAVE_CURSOR}\x1b[{top};1H{ERASE_BELOW}{RESTORE_CURSOR}");
    write_now(erase.as_bytes());

    let Some(index) = chosen else {
        return NO.to_owned();
    };
    let (id, _) = options[index];
    id.to_owned()
}

/// Reads keys until one of `count` options is entered, and returns its index. Esc and Ctrl-C
/// choose none.
async fn read_choice(keys: &mut Keys, lines: &[String], count: usize) -> Option<usize> {
    let mut chosen = None;
    while let Some(typed) = keys.next().await {
        for key in keys_in(&typed) {
            match key {
                '\r' if chosen.is_some() => return chosen,
                ESCAPE | CTRL_C => return None,
                _ => chosen = option_index(key).filter(|index| *index < count),
            }
        }
        draw_question(lines, chosen);
    }
    chosen
}

/// Draws a question's lines, and under them the number typed so far. Returns their first row.
fn draw_question(lines: &[String], chosen: Option<usize>) -> usize {
    let typed = match chosen {
        Some(index) => (index + 1).to_string(),
        None => String::new(),
    };
    let mut lines = lines.to_vec();
    lines.push(format!("Type a number and Enter, or Esc for no: {typed}"));
    draw(&lines, Edge::Foot)
}

/// Returns the screen's height, and its width, which is at least 1.
fn screen_size() -> (usize, usize) {
    let (height, width) = console::Term::stdout().size();
    (usize::from(height), usize::from(width).max(1))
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
    let (_, width) = screen_size();
    let letters: Vec<_> = text::one_line(line).chars().collect();
    letters.chunks(width).map(String::from_iter).collect()
}

/// Returns the index of the option that a digit stands for.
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
    match code.and_then(|code| char::from_u32(code.parse().ok()?)) {
        Some(key) => vec![key],
        None => Vec::new(),
    }
}

/// Where lines are drawn. A notice goes at the top, where it does not hide what the person is
/// typing.
#[derive(Clone, Copy)]
enum Edge {
    Top,
    Foot,
}

/// Draws lines at an edge of the screen. Returns their first row.
fn draw(lines: &[String], edge: Edge) -> usize {
    let (height, width) = screen_size();
    let rows: Vec<_> = lines.iter().flat_map(|line| wrap(line)).collect();
    let top = match edge {
        Edge::Top => 1,
        Edge::Foot => height.saturating_sub(rows.len()) + 1,
    };
    let mut drawn = SAVE_CURSOR.to_owned();
    for (number, row) in (top..).zip(rows) {
        let _ = write!(drawn, "\x1b[{number};1H{INVERSE}{row:width$}");
    }
    drawn.push_str(RESTORE_CURSOR);
    write_now(drawn.as_bytes());
    top
}

/// Writes to the screen with no buffering. An error is ignored.
pub(super) fn write_now(bytes: &[u8]) {
    let mut screen = std::io::stdout().lock();
    let _ = screen.write_all(bytes).and_then(|()| screen.flush());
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
