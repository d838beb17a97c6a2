//! Draws a review. Only what is on the screen is looked at, and all of it is made printable.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph};
use unicode_width::UnicodeWidthChar;

use super::rows::{Kind, Row};
use super::state::{Asked, Focus, Review};
use super::work::{Taken, Work};
use crate::base::text;
use crate::workspace::fs::RelPath;

const KEYS: [&str; 2] = [
    "↑↓ move  ←→ files/diff  n next hunk  space take/drop  tab next task  v compare",
    "c comment  s send comments  a apply  b branch  p pull request  q quit",
];
/// The width of a line's number, with the space after it.
const GUTTER: usize = 6;
const TAB: &str = "    ";

pub fn draw(frame: &mut Frame, review: &mut Review) {
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(2),
    ];
    let [head, body, foot] = Layout::vertical(heights).areas(frame.area());
    let list_share = if review.beside.is_some() { 20 } else { 30 };
    let widths = [Constraint::Percentage(list_share), Constraint::Fill(1)];
    let [list, diffs] = Layout::horizontal(widths).areas(body);
    review.page = usize::from(body.height.saturating_sub(2)).max(1);

    frame.render_widget(tabs(review, head.width.into()), head);
    draw_files(frame, review, list);
    draw_diffs(frame, review, diffs);
    frame.render_widget(Paragraph::new(footer(review, foot.width.into())), foot);
}

/// Begins with an earlier task for as long as the current one still fits.
fn tabs(review: &Review, width: usize) -> Line<'static> {
    let tab = |(position, work): (usize, &Work)| {
        let span = Span::from(text::one_line(&format!(" {}: {} ", work.title, work.state)));
        if position == review.current {
            span.reversed()
        } else {
            span
        }
    };
    let mut all: Vec<_> = review.works.iter().enumerate().map(tab).collect();
    let mut first = 0;
    while first < review.current
        && all[first..=review.current]
            .iter()
            .map(Span::width)
            .sum::<usize>()
            > width
    {
        first += 1;
    }
    Line::from(all.split_off(first))
}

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

fn draw_files(frame: &mut Frame, review: &mut Review, area: Rect) {
    let lowest_first = (review.entry + 1).saturating_sub(review.page);
    review.first_entry = review.first_entry.clamp(lowest_first, review.entry);
    let work = review.work();
    let room = usize::from(area.width).saturating_sub("│[x] M │".chars().count());
    let line = |entry: usize| {
        let line = match entry
            .checked_sub(1)
            .and_then(|position| work.file(position))
        {
            None => Line::from("Prompt and answer"),
            Some(change) => {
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

/// Keeps the last `room` characters, since a path's end tells most.
fn end_of(text: &str, room: usize) -> String {
    match text.chars().count().checked_sub(room) {
        Some(excess @ 1..) => ['…']
            .into_iter()
            .chain(text.chars().skip(excess + 1))
            .collect(),
        _ => text.to_owned(),
    }
}

/// One task's rows for a file, in a pane.
struct Sheet<'a> {
    work: &'a Work,
    path: Option<&'a RelPath>,
    rows: &'a [Row],
    cursor: Option<usize>,
    width: usize,
    height: usize,
}

fn draw_diffs(frame: &mut Frame, review: &mut Review, area: Rect) {
    let shares = [
        Constraint::Fill(1),
        Constraint::Fill(review.beside.is_some().into()),
    ];
    let [left, right] = Layout::horizontal(shares).areas(area);
    let path = review.path();
    let name = path
        .as_ref()
        .map_or("Prompt and answer".into(), ToString::to_string);
    let has_focus = review.focus == Focus::Diff;
    let own = Sheet {
        work: review.work(),
        path: path.as_ref(),
        rows: &review.rows,
        cursor: has_focus.then_some(review.cursor),
        width: usize::from(left.width.saturating_sub(2)),
        height: review.page,
    };
    let first = own.first_row(review.first_row, review.cursor);
    let title = |work: &Work| format!("{}: {name}", work.title);
    let block = pane(&title(own.work), has_focus);
    frame.render_widget(Paragraph::new(own.lines_from(first)).block(block), left);
    if let Some((other, rows)) = &review.beside {
        let theirs = Sheet {
            work: &review.works[*other],
            rows,
            cursor: None,
            width: usize::from(right.width.saturating_sub(2)),
            ..own
        };
        let lines = theirs.lines_from(first.min(rows.len() - 1));
        frame.render_widget(
            Paragraph::new(lines).block(pane(&title(theirs.work), false)),
            right,
        );
    }
    review.first_row = first;
}

impl Sheet<'_> {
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
            Kind::Note => Style::new().yellow(),
            Kind::HunkHeader => Style::new().cyan(),
            Kind::Added => Style::new().green(),
            Kind::Removed => Style::new().red(),
            Kind::Plain => Style::new(),
        };
        if self.cursor == Some(position) {
            style = style.reversed();
        }
        let gutter = match (row.kind, row.line) {
            (Kind::HunkHeader, _) => if is_dropped { "  [ ]" } else { "  [x]" }.to_owned(),
            (Kind::Added | Kind::Plain, Some(line)) => format!("{line:5}"),
            _ => String::new(),
        };
        let mut lines = self.wrap(&gutter, &row.text, style);
        if let Some(comment) = self.work.comments.get(&(self.path.cloned(), position)) {
            lines.extend(self.wrap("    »", &comment.text, Style::new().magenta().bold()));
        }
        lines
    }

    /// No more is wrapped than the pane can show, however long the line is.
    fn wrap(&self, gutter: &str, words: &str, style: Style) -> Vec<Line<'static>> {
        let gutter_width = if self.path.is_some() || !gutter.is_empty() {
            GUTTER
        } else {
            0
        };
        let width = self.width.saturating_sub(gutter_width).max(2);
        let visible = &words[..words.floor_char_boundary(width * self.height)];
        let cut = if visible.len() < words.len() {
            "…"
        } else {
            ""
        };
        let printable = text::for_display(visible).replace('\t', TAB) + cut;
        let mut pieces = vec![String::new()];
        let mut used = 0;
        for letter in printable.chars() {
            used += letter.width().unwrap_or(0);
            if used > width {
                used = letter.width().unwrap_or(0);
                pieces.push(String::new());
            }
            pieces
                .last_mut()
                .into_iter()
                .for_each(|piece| piece.push(letter));
        }
        let gutters = [gutter].into_iter().chain(std::iter::repeat(""));
        let line = |(gutter, piece): (&str, String)| {
            let gutter = Span::from(format!("{gutter:gutter_width$}")).dim();
            Line::from(vec![gutter, Span::styled(format!("{piece:1}"), style)])
        };
        gutters.zip(pieces).map(line).collect()
    }
}

fn footer(review: &Review, width: usize) -> Vec<Line<'static>> {
    let typed =
        |label: &str, text: &str| end_of(&text::one_line(&format!("{label}: {text}█")), width);
    let [first, second] = match (&review.asked, &review.message) {
        (Some(Asked::Comment(text)), _) => [
            typed("Comment", text),
            "Enter keeps it, and Esc gives up".into(),
        ],
        (Some(Asked::BranchName(name)), _) => [
            typed("Name of the branch", name),
            "Enter makes it, and Esc gives up".into(),
        ],
        (Some(Asked::Consent(question, _)), _) => [format!("{question} [y/N]"), String::new()],
        (None, Some(message)) => [text::one_line(message), KEYS[1].into()],
        (None, None) => return KEYS.map(|keys| Line::from(keys).dim()).into(),
    };
    vec![Line::from(first).bold(), Line::from(second).dim()]
}
