//! Draws a review. Only what is on the screen is looked at, and all of it is made printable.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph};

use super::rows::{Row, RowKind};
use super::state::{Focus, Question, Review};
use super::work::{Taken, TaskReview};
use crate::base::text;
use crate::workspace::fs::RelPath;
use crate::workspace::review::Change;

/// The two lines of the footer while it has nothing else to say.
const KEYS: [&str; 2] = [
    "↑↓ move  ←→ files/diff  n next hunk  space take/drop  tab next task  v compare",
    "c comment  s send comments  a apply  b branch  p pull request  q quit",
];
/// The width of a line's number, with the space after it.
const GUTTER: usize = 6;
/// The name of the list's first entry, which is no file.
const ANSWER_TITLE: &str = "Prompt and answer";
const TAB: &str = "    ";
/// The rows or columns that a pane's two borders take.
const BORDERS: u16 = 2;
const FOOTER_HEIGHT: u16 = 2;
/// The share of the screen's width that the list of files has.
const LIST_PERCENT: u16 = 30;
const LIST_PERCENT_WHILE_COMPARING: u16 = 20;
/// The width of the widest character, to which a row is wrapped however narrow its pane is.
const MIN_WRAP_WIDTH: usize = 2;

/// Draws the tabs, the list of files, the diff and the footer.
pub fn draw(frame: &mut Frame, review: &mut Review) {
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(FOOTER_HEIGHT),
    ];
    let [head, body, foot] = Layout::vertical(heights).areas(frame.area());
    let list_share = if review.compared.is_some() {
        LIST_PERCENT_WHILE_COMPARING
    } else {
        LIST_PERCENT
    };
    let widths = [Constraint::Percentage(list_share), Constraint::Fill(1)];
    let [list, diffs] = Layout::horizontal(widths).areas(body);
    review.page = usize::from(body.height.saturating_sub(BORDERS)).max(1);

    frame.render_widget(tabs(review, head.width.into()), head);
    draw_files(frame, review, list);
    draw_diffs(frame, review, diffs);
    frame.render_widget(Paragraph::new(footer(review, foot.width.into())), foot);
}

/// Returns the line of tasks, which begins as early as leaves the current one on the screen.
fn tabs(review: &Review, width: usize) -> Line<'static> {
    let tab = |(position, work): (usize, &TaskReview)| {
        let span = Span::from(text::one_line(&format!(" {}: {} ", work.title, work.state)));
        if position == review.current {
            span.reversed()
        } else {
            span
        }
    };
    let mut all: Vec<_> = review.works.iter().enumerate().map(tab).collect();
    let width_of = |tabs: &[Span]| tabs.iter().map(Span::width).sum::<usize>();
    let mut first = 0;
    while first < review.current && width_of(&all[first..=review.current]) > width {
        first += 1;
    }
    Line::from(all.split_off(first))
}

/// Returns a pane's border and title.
fn pane(title: &str, has_focus: bool) -> Block<'static> {
    let border = if has_focus {
        Style::new().cyan()
    } else {
        Style::new().dim()
    };
    Block::bordered()
        .border_style(border)
        .title(text::one_line(&format!(" {title} ")))
}

/// Draws the list of files, scrolled so that the current entry shows.
fn draw_files(frame: &mut Frame, review: &mut Review, area: Rect) {
    let lowest_first = (review.entry + 1).saturating_sub(review.page);
    review.first_entry = review.first_entry.clamp(lowest_first, review.entry);
    let work = review.work();
    let room = usize::from(area.width).saturating_sub("│[x] M │".chars().count());
    let line = |entry: usize| {
        let line = match work.file_at_entry(entry) {
            Some(change) => file_line(work, change, room),
            None => Line::from(ANSWER_TITLE),
        };
        if entry == review.entry {
            line.reversed()
        } else {
            line
        }
    };
    let entries = (review.first_entry..=work.file_count()).take(review.page);
    let title = text::counted(work.file_count(), "file");
    let list = Paragraph::new(entries.map(line).collect::<Vec<_>>());
    frame.render_widget(list.block(pane(&title, review.focus == Focus::Files)), area);
}

/// Returns a file's line in the list, with a name of at most `room` characters.
fn file_line(work: &TaskReview, change: &Change, room: usize) -> Line<'static> {
    let mark = match work.taken(&change.path) {
        Taken::All => 'x',
        Taken::Some => '~',
        Taken::None => ' ',
    };
    let status = change.status()[..1].to_uppercase();
    let name = end_of(&text::one_line(&change.path.to_string()), room);
    let line = Line::from(format!("[{mark}] {status} {name}"));
    if change.obstacle().is_some() {
        line.yellow()
    } else {
        line
    }
}

/// Keeps the last `room` characters, since a path's end tells most.
fn end_of(text: &str, room: usize) -> String {
    let excess = text.chars().count().saturating_sub(room);
    if excess == 0 {
        return text.to_owned();
    }
    let end: String = text.chars().skip(excess + 1).collect();
    format!("…{end}")
}

/// One task's rows for a file, in a pane.
struct DiffPane<'a> {
    work: &'a TaskReview,
    path: Option<&'a RelPath>,
    rows: &'a [Row],
    cursor: Option<usize>,
    width: usize,
    height: usize,
}

/// Draws the current file's rows, and beside them those of the task that it is compared with.
fn draw_diffs(frame: &mut Frame, review: &mut Review, area: Rect) {
    let shares = [
        Constraint::Fill(1),
        Constraint::Fill(review.compared.is_some().into()),
    ];
    let [left, right] = Layout::horizontal(shares).areas(area);
    let path = review.path();
    let name = match &path {
        Some(path) => path.to_string(),
        None => ANSWER_TITLE.to_owned(),
    };
    let has_focus = review.focus == Focus::Diff;
    let own = DiffPane {
        work: review.work(),
        path: path.as_ref(),
        rows: &review.rows,
        cursor: has_focus.then_some(review.cursor),
        width: usize::from(left.width.saturating_sub(BORDERS)),
        height: review.page,
    };
    let first = own.first_row(review.first_row, review.cursor);
    let title = |work: &TaskReview| format!("{}: {name}", work.title);
    let block = pane(&title(own.work), has_focus);
    frame.render_widget(Paragraph::new(own.lines_from(first)).block(block), left);

    if let Some((other, rows)) = &review.compared {
        let theirs = DiffPane {
            work: &review.works[*other],
            rows,
            cursor: None,
            width: usize::from(right.width.saturating_sub(BORDERS)),
            ..own
        };
        let lines = theirs.lines_from(first.min(rows.len() - 1));
        let block = pane(&title(theirs.work), false);
        frame.render_widget(Paragraph::new(lines).block(block), right);
    }
    review.first_row = first;
}

impl DiffPane<'_> {
    /// Returns the row to begin with, as near to `before` as leaves `cursor` on the screen.
    fn first_row(&self, before: usize, cursor: usize) -> usize {
        let mut first = cursor;
        let mut used = self.lines_of(cursor).len();
        while first > before {
            used += self.lines_of(first - 1).len();
            if used > self.height {
                break;
            }
            first -= 1;
        }
        first
    }

    /// Returns the lines that fill the pane from the row `first` on.
    fn lines_from(&self, first: usize) -> Vec<Line<'static>> {
        let all = (first..self.rows.len()).flat_map(|position| self.lines_of(position));
        all.take(self.height).collect()
    }

    /// Returns a row, wrapped, and any comment on it.
    fn lines_of(&self, position: usize) -> Vec<Line<'static>> {
        let row = &self.rows[position];
        let is_dropped = self
            .path
            .is_some_and(|path| self.work.is_dropped(path, row.hunk));
        let mut style = match row.kind {
            _ if is_dropped => Style::new().dim(),
            RowKind::Note => Style::new().yellow(),
            RowKind::HunkHeader => Style::new().cyan(),
            RowKind::Added => Style::new().green(),
            RowKind::Removed => Style::new().red(),
            RowKind::Plain => Style::new(),
        };
        if self.cursor == Some(position) {
            style = style.reversed();
        }
        let gutter = match (row.kind, row.line) {
            (RowKind::HunkHeader, _) if is_dropped => "  [ ]".to_owned(),
            (RowKind::HunkHeader, _) => "  [x]".to_owned(),
            (RowKind::Added | RowKind::Plain, Some(line)) => format!("{line:5}"),
            _ => String::new(),
        };
        let mut lines = self.wrap(&gutter, &row.text, style);
        if let Some(comment) = self.work.comments.get(&(self.path.cloned(), position)) {
            lines.extend(self.wrap("    »", &comment.text, Style::new().magenta().bold()));
        }
        lines
    }

    /// Wraps a text, with `gutter` before its first line. No more is wrapped than the pane can
    /// show, however long the line is.
    fn wrap(&self, gutter: &str, content: &str, style: Style) -> Vec<Line<'static>> {
        let gutter_width = if self.path.is_some() || !gutter.is_empty() {
            GUTTER
        } else {
            0
        };
        let width = self.width.saturating_sub(gutter_width).max(MIN_WRAP_WIDTH);
        let visible = &content[..content.floor_char_boundary(width * self.height)];
        let cut = if visible.len() < content.len() {
            "…"
        } else {
            ""
        };
        let printable = text::for_display(visible).replace('\t', TAB) + cut;

        let mut lines = Vec::new();
        for piece in text::split_at_width(&printable, width) {
            let label = if lines.is_empty() { gutter } else { "" };
            let label = Span::from(format!("{label:gutter_width$}")).dim();
            let content = Span::styled(format!("{piece:1}"), style);
            lines.push(Line::from(vec![label, content]));
        }
        lines
    }
}

/// Returns the footer's two lines: a question, a message or the keys.
fn footer(review: &Review, width: usize) -> Vec<Line<'static>> {
    let typed =
        |label: &str, text: &str| end_of(&text::one_line(&format!("{label}: {text}█")), width);
    let [first, second] = match (&review.question, &review.message) {
        (Some(Question::Comment(text)), _) => [
            typed("Comment", text),
            "Enter keeps it, and Esc gives up".into(),
        ],
        (Some(Question::BranchName(name)), _) => [
            typed("Name of the branch", name),
            "Enter makes it, and Esc gives up".into(),
        ],
        (Some(Question::Confirmation(question, _)), _) => {
            [format!("{question} [y/N]"), String::new()]
        }
        (None, Some(message)) => [text::one_line(message), KEYS[1].into()],
        (None, None) => return KEYS.map(|keys| Line::from(keys).dim()).into(),
    };
    vec![Line::from(first).bold(), Line::from(second).dim()]
}
