//! Where the person is in a review, and what each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::rows::{Row, RowKind};
use super::work::{Comment, TaskReview};
use crate::workspace::fs::RelPath;

/// What the caller is to do with the current task.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Apply,
    Branch(String),
    PullRequest,
    SendComments,
    /// Look for news of all tasks.
    Refresh,
    Quit,
}

/// The pane in which the arrows move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Focus {
    Files,
    Diff,
}

/// What the foot of the screen waits for.
pub(super) enum Question {
    Comment(String),
    BranchName(String),
    /// A yes, to this question.
    Confirmation(String, Action),
}

/// The tasks under review, and where the person is among them.
pub struct Review {
    pub works: Vec<TaskReview>,
    /// The position of the task that is shown.
    pub current: usize,
    /// A line for the foot of the screen, until the next key.
    pub message: Option<String>,
    pub(super) focus: Focus,
    /// The position in the list of files, whose first entry is the answer.
    pub(super) entry: usize,
    pub(super) rows: Vec<Row>,
    pub(super) cursor: usize,
    /// The task that is shown beside the current one, with its rows for the same file.
    pub(super) compared: Option<(usize, Vec<Row>)>,
    pub(super) question: Option<Question>,
    /// The first entry on the screen.
    pub(super) first_entry: usize,
    /// The first row on the screen.
    pub(super) first_row: usize,
    /// How many lines a pane has.
    pub(super) page: usize,
}

impl Review {
    /// Starts a review at the task `current`. There must be some work.
    pub fn new(works: Vec<TaskReview>, current: usize) -> Self {
        let mut review = Self {
            works,
            current,
            message: None,
            focus: Focus::Files,
            entry: 0,
            rows: Vec::new(),
            cursor: 0,
            compared: None,
            question: None,
            first_entry: 0,
            first_row: 0,
            page: 1,
        };
        review.load_rows();
        review
    }

    /// Returns the task that is shown.
    pub fn work(&self) -> &TaskReview {
        &self.works[self.current]
    }

    /// Returns whether the person is typing or being asked, so that nothing may change under them.
    pub fn is_asking(&self) -> bool {
        self.question.is_some()
    }

    /// Returns the path of the current entry, unless that is the answer.
    pub(super) fn path(&self) -> Option<RelPath> {
        let change = self.work().file_at_entry(self.entry)?;
        Some(change.path.clone())
    }

    /// Reads the rows again, as is needed after a work has been updated.
    pub fn load_rows(&mut self) {
        self.entry = self.entry.min(self.work().file_count());
        let path = self.path();
        self.rows = self.work().rows(path.as_ref());
        self.cursor = self.cursor.min(self.rows.len() - 1);
        if let Some((other, _)) = self.compared.take()
            && other != self.current
        {
            self.compared = Some((other, self.works[other].rows(path.as_ref())));
        }
    }

    /// Handles a key, and returns what the caller is to do about it, if anything.
    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Action> {
        self.message = None;
        let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL;
        let code = if is_interrupt { KeyCode::Esc } else { key.code };
        if let Some(question) = self.question.take() {
            return self.answer(question, code);
        }
        let page = self.page.cast_signed();
        match code {
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1),
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1),
            KeyCode::PageDown => self.move_by(page),
            KeyCode::PageUp => self.move_by(-page),
            KeyCode::End | KeyCode::Char('G') => self.move_by(isize::MAX),
            KeyCode::Home | KeyCode::Char('g') => self.move_by(isize::MIN),
            KeyCode::Char('n') => self.go_to_next_hunk(),
            KeyCode::Enter | KeyCode::Right | KeyCode::Char('l') => self.focus = Focus::Diff,
            KeyCode::Left | KeyCode::Char('h') => self.focus = Focus::Files,
            KeyCode::Esc if self.focus == Focus::Diff && !is_interrupt => self.focus = Focus::Files,
            KeyCode::Tab => self.switch_task(1),
            KeyCode::BackTab => self.switch_task(self.works.len() - 1),
            KeyCode::Char('v') => self.compare_with_next(),
            KeyCode::Char(' ') => self.toggle(),
            KeyCode::Char('c') => {
                let earlier = self.work().comments.get(&(self.path(), self.cursor));
                let text = earlier.map(|comment| comment.text.clone());
                self.question = Some(Question::Comment(text.unwrap_or_default()));
            }
            KeyCode::Char('s') if self.work().comments.is_empty() => {
                self.message = Some("There is no comment to send; c writes one.".into());
            }
            KeyCode::Char('s') => return Some(Action::SendComments),
            KeyCode::Char('a') => self.ask("Apply what is taken to your folder?", Action::Apply),
            KeyCode::Char('b') => self.question = Some(Question::BranchName(String::new())),
            KeyCode::Char('p') => {
                self.ask("Push what is taken as a pull request?", Action::PullRequest)
            }
            KeyCode::Esc | KeyCode::Char('q') => {
                if self.works.iter().all(|work| work.comments.is_empty()) {
                    return Some(Action::Quit);
                }
                self.ask(
                    "Leave, and lose the comments that you have not sent?",
                    Action::Quit,
                );
            }
            _ => {}
        }
        None
    }

    fn ask(&mut self, question: &str, action: Action) {
        self.question = Some(Question::Confirmation(question.to_owned(), action));
    }

    /// Handles a key while the footer waits for something.
    fn answer(&mut self, mut question: Question, code: KeyCode) -> Option<Action> {
        match (code, &mut question) {
            (KeyCode::Char(letter), Question::Comment(text) | Question::BranchName(text)) => {
                text.push(letter)
            }
            (KeyCode::Backspace, Question::Comment(text) | Question::BranchName(text)) => {
                text.pop();
            }
            (KeyCode::Enter, Question::Comment(text)) => {
                self.keep_comment(text.trim());
                return None;
            }
            (KeyCode::Enter, Question::BranchName(name)) if !name.is_empty() => {
                return Some(Action::Branch(name.clone()));
            }
            (KeyCode::Char('y'), Question::Confirmation(_, action)) => {
                return Some(std::mem::replace(action, Action::Refresh));
            }
            (KeyCode::Esc, _) | (_, Question::Confirmation(..)) => return None,
            _ => {}
        }
        self.question = Some(question);
        None
    }

    /// Stores the comment on the current row. An empty one removes it.
    fn keep_comment(&mut self, text: &str) {
        let place = (self.path(), self.cursor);
        let comment = Comment {
            about: self.rows[self.cursor].clone(),
            text: text.to_owned(),
        };
        let comments = &mut self.works[self.current].comments;
        if text.is_empty() {
            comments.remove(&place);
        } else {
            comments.insert(place, comment);
        }
    }

    fn move_by(&mut self, by: isize) {
        match self.focus {
            Focus::Diff => {
                self.cursor = self
                    .cursor
                    .saturating_add_signed(by)
                    .min(self.rows.len() - 1)
            }
            Focus::Files => self.open_entry(self.entry.saturating_add_signed(by)),
        }
    }

    fn open_entry(&mut self, entry: usize) {
        self.entry = entry;
        self.cursor = 0;
        self.load_rows();
    }

    /// Moves to the next hunk. After a file's last hunk comes the next file.
    fn go_to_next_hunk(&mut self) {
        let mut later = self.cursor + 1..self.rows.len();
        match later.find(|row| self.rows[*row].kind == RowKind::HunkHeader) {
            Some(row) => self.cursor = row,
            None if self.entry < self.work().file_count() => self.open_entry(self.entry + 1),
            None => {}
        }
        self.focus = Focus::Diff;
        self.first_row = self.cursor;
    }

    /// Moves `by` tasks on. It stays at the same file, if the other task has changed that too.
    fn switch_task(&mut self, by: usize) {
        let path = self.path();
        let previous = self.current;
        self.current = (previous + by) % self.works.len();
        if let Some((other, _)) = &mut self.compared
            && *other == self.current
        {
            *other = previous;
        }
        let work = self.work();
        let is_same =
            |position: &usize| work.file(*position).map(|change| &change.path) == path.as_ref();
        let position = (0..work.file_count()).find(is_same);
        self.open_entry(position.map_or(0, |position| position + 1));
    }

    /// Shows each of the other tasks beside this one in turn, and then none.
    fn compare_with_next(&mut self) {
        if self.works.len() == 1 {
            self.message = Some("There is no other task to compare with.".into());
        }
        let last = match &self.compared {
            Some((other, _)) => *other,
            None => self.current,
        };
        self.compared = Some(((last + 1) % self.works.len(), Vec::new()));
        self.load_rows();
    }

    /// Takes or drops the hunk under the cursor, or else the whole file.
    fn toggle(&mut self) {
        let Some(path) = self.path() else {
            return;
        };
        let last_hunk = self.rows.last().and_then(|row| row.hunk);
        let count = last_hunk.map_or(0, |last| last + 1);
        let work = &mut self.works[self.current];
        match self.rows[self.cursor].hunk {
            Some(hunk) if self.focus == Focus::Diff => work.toggle_hunk(&path, hunk, count),
            _ => work.toggle_file(&path),
        }
    }
}
