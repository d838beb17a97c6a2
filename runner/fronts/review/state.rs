//! Where the person is in a review, and what each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::rows::{Kind, Row};
use super::work::{Comment, Work};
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Focus {
    Files,
    Diff,
}

/// What the foot of the screen waits for.
pub(super) enum Asked {
    Comment(String),
    BranchName(String),
    /// A yes, to this question.
    Consent(String, Action),
}

pub struct Review {
    pub works: Vec<Work>,
    pub current: usize,
    /// A line for the foot of the screen, until the next key.
    pub message: Option<String>,
    pub(super) focus: Focus,
    /// The position in the list of files, whose first entry is the answer.
    pub(super) entry: usize,
    pub(super) rows: Vec<Row>,
    pub(super) cursor: usize,
    /// The task that is shown beside the current one, with its rows for the same file.
    pub(super) beside: Option<(usize, Vec<Row>)>,
    pub(super) asked: Option<Asked>,
    /// The first entry and the first row on the screen, and how many fit.
    pub(super) first_entry: usize,
    pub(super) first_row: usize,
    pub(super) page: usize,
}

impl Review {
    /// There must be some work.
    pub fn new(works: Vec<Work>, current: usize) -> Self {
        let mut review = Self {
            works,
            current,
            message: None,
            focus: Focus::Files,
            entry: 0,
            rows: Vec::new(),
            cursor: 0,
            beside: None,
            asked: None,
            first_entry: 0,
            first_row: 0,
            page: 1,
        };
        review.load_rows();
        review
    }

    pub fn work(&self) -> &Work {
        &self.works[self.current]
    }

    /// Says whether the person is typing or being asked, so that nothing may change under them.
    pub fn is_asking(&self) -> bool {
        self.asked.is_some()
    }

    pub(super) fn path(&self) -> Option<RelPath> {
        Some(self.work().file(self.entry.checked_sub(1)?)?.path.clone())
    }

    /// Reads the rows again, as is needed after a work has been updated.
    pub fn load_rows(&mut self) {
        self.entry = self.entry.min(self.work().file_count());
        let path = self.path();
        self.rows = self.work().rows(path.as_ref());
        self.cursor = self.cursor.min(self.rows.len() - 1);
        let other = self
            .beside
            .take()
            .map(|(other, _)| other)
            .filter(|other| *other != self.current);
        self.beside = other.map(|other| (other, self.works[other].rows(path.as_ref())));
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Action> {
        self.message = None;
        let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL;
        let code = if is_interrupt { KeyCode::Esc } else { key.code };
        if let Some(asked) = self.asked.take() {
            return self.answer(asked, code);
        }
        let page = self.page.cast_signed();
        match code {
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::PageDown => self.step(page),
            KeyCode::PageUp => self.step(-page),
            KeyCode::End | KeyCode::Char('G') => self.step(isize::MAX),
            KeyCode::Home | KeyCode::Char('g') => self.step(isize::MIN),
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
                self.asked = Some(Asked::Comment(text.unwrap_or_default()));
            }
            KeyCode::Char('s') if self.work().comments.is_empty() => {
                self.message = Some("There is no comment to send; c writes one.".into());
            }
            KeyCode::Char('s') => return Some(Action::SendComments),
            KeyCode::Char('a') => self.ask("Apply what is taken to your folder?", Action::Apply),
            KeyCode::Char('b') => self.asked = Some(Asked::BranchName(String::new())),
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
        self.asked = Some(Asked::Consent(question.to_owned(), action));
    }

    fn answer(&mut self, mut asked: Asked, code: KeyCode) -> Option<Action> {
        match (code, &mut asked) {
            (KeyCode::Char(letter), Asked::Comment(text) | Asked::BranchName(text)) => {
                text.push(letter)
            }
            (KeyCode::Backspace, Asked::Comment(text) | Asked::BranchName(text)) => {
                text.pop();
            }
            (KeyCode::Enter, Asked::Comment(text)) => {
                self.keep_comment(text.trim());
                return None;
            }
            (KeyCode::Enter, Asked::BranchName(name)) if !name.is_empty() => {
                return Some(Action::Branch(name.clone()));
            }
            (KeyCode::Char('y'), Asked::Consent(_, action)) => {
                return Some(std::mem::replace(action, Action::Refresh));
            }
            (KeyCode::Esc, _) | (_, Asked::Consent(..)) => return None,
            _ => {}
        }
        self.asked = Some(asked);
        None
    }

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

    fn step(&mut self, by: isize) {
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

    /// After a file's last hunk comes the next file.
    fn go_to_next_hunk(&mut self) {
        let mut later = self.cursor + 1..self.rows.len();
        match later.find(|row| self.rows[*row].kind == Kind::HunkHeader) {
            Some(row) => self.cursor = row,
            None if self.entry < self.work().file_count() => self.open_entry(self.entry + 1),
            None => {}
        }
        self.focus = Focus::Diff;
        self.first_row = self.cursor;
    }

    /// Stays at the same file, if the other task has changed that too.
    fn switch_task(&mut self, by: usize) {
        let path = self.path();
        let left = self.current;
        self.current = (left + by) % self.works.len();
        if let Some((other, _)) = self
            .beside
            .as_mut()
            .filter(|(other, _)| *other == self.current)
        {
            *other = left;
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
        let last = self
            .beside
            .as_ref()
            .map_or(self.current, |(other, _)| *other);
        self.beside = Some(((last + 1) % self.works.len(), Vec::new()));
        self.load_rows();
    }

    fn toggle(&mut self) {
        let Some(path) = self.path() else {
            return;
        };
        let count = self
            .rows
            .last()
            .and_then(|row| row.hunk)
            .map_or(0, |last| last + 1);
        let work = &mut self.works[self.current];
        match self.rows[self.cursor]
            .hunk
            .filter(|_| self.focus == Focus::Diff)
        {
            Some(hunk) => work.toggle_hunk(&path, hunk, count),
            None => work.toggle_file(&path),
        }
    }
}
