//! The runner's questions and notices, drawn over a screen that a machine's program has.

use std::fmt::Write as _;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::dialog::{Dialog, wrap};
use super::keys::Keys;
use crate::base::{progress, text};
use crate::session::{NO, OwnQuestion, Respondent};

/// The id of the terminal's only session.
const SESSION: &str = "terminal";
/// The pause after which keys count as an answer. The person may be typing to the agent as a
/// question appears.
const QUIET_PERIOD: Duration = Duration::from_millis(500);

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
                // At the top, it does not hide what the person is typing.
                let (_, width) = screen_size();
                draw(&wrap(&format!("acp-runner: {notice}"), width), 1);
                false
            }
            Self::Question(question, answer) => {
                let _ = answer.send(ask(&question, keys).await.to_owned());
                true
            }
        }
    }
}

/// Asks a question at the foot of the screen, erases it, and returns the chosen option's id.
async fn ask(question: &OwnQuestion, keys: &mut Keys) -> &'static str {
    let (height, width) = screen_size();
    let mut dialog = Dialog::new(question, height, width);
    let mut foot = Foot::default();
    foot.show(&dialog.rows());
    while let Ok(Some(_)) = tokio::time::timeout(QUIET_PERIOD, keys.next()).await {}

    while let Some(typed) = keys.next().await {
        for key in keys_in(&typed) {
            if let Some(id) = dialog.press(key) {
                return id;
            }
            foot.show(&dialog.rows());
        }
    }
    NO
}

/// The rows at the foot of the screen that a question has. They are erased when this is dropped.
#[derive(Default)]
struct Foot {
    first_row: Option<usize>,
}

impl Foot {
    /// Draws these rows in place of the last ones.
    fn show(&mut self, rows: &[String]) {
        self.erase();
        let (height, _) = screen_size();
        let first_row = height.saturating_sub(rows.len()) + 1;
        draw(rows, first_row);
        self.first_row = Some(first_row);
    }

    fn erase(&mut self) {
        if let Some(row) = self.first_row.take() {
            let erase = format!("{SAVE_CURSOR}\x1b[{row};1H{ERASE_BELOW}{RESTORE_CURSOR}");
            write_now(erase.as_bytes());
        }
    }
}

impl Drop for Foot {
    fn drop(&mut self) {
        self.erase();
    }
}

/// Returns the screen's height, and its width, which is at least 1.
fn screen_size() -> (usize, usize) {
    let (height, width) = console::Term::stdout().size();
    (usize::from(height), usize::from(width).max(1))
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

/// Draws rows over the screen, from the row with this number on.
fn draw(rows: &[String], first_row: usize) {
    let (_, width) = screen_size();
    let mut drawn = SAVE_CURSOR.to_owned();
    for (number, row) in (first_row..).zip(rows) {
        let padded = console::pad_str(row, width, console::Alignment::Left, None);
        let _ = write!(drawn, "\x1b[{number};1H{INVERSE}{padded}");
    }
    drawn.push_str(RESTORE_CURSOR);
    write_now(drawn.as_bytes());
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
