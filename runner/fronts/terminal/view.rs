//! Shows a session to a person. All of the agent's text goes through `text::` on its way.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use console::{Style, Term};
use tokio::sync::SetOnce;

use super::follower::TurnObserver;
use super::markdown::Markdown;
use crate::base::progress::Progress;
use crate::base::{digest, text};
use crate::session::acp::{
    AvailableCommand, ContentBlock, PermissionOptionKind as Kind, PlanEntry, PlanEntryStatus,
    ToolCallStatus,
};
use crate::session::{Event, Permission, SessionEvent, ToolCall, ToolContent};

/// How much of a tool's output is shown. A question shows all.
const OUTPUT_LINES: usize = 8;
/// How much of a diff is shown. A question shows all.
const DIFF_LINES: usize = 80;
/// Past this many calls in a turn, something may be shown twice.
const MAX_REMEMBERED: usize = 4096;

/// Whose text is being printed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Speaker {
    Agent,
    Thought,
    Person,
    /// Whole lines of ours.
    Runner,
}

/// The audience that prints a session for a person to read.
pub struct View {
    /// Whether the person's own messages are shown, as they are in a session's history.
    pub is_replaying: bool,
    is_chat: bool,
    /// Where all but the agent's answer goes.
    side_output: Term,
    folder: PathBuf,
    /// Whose text was printed last.
    speaker: Speaker,
    is_mid_line: bool,
    is_asking: bool,
    /// What has been printed of each call, by the digest of its id.
    calls: HashMap<String, PrintedCall>,
    /// The call whose title is the last that was printed.
    last_call: Option<String>,
    commands: Vec<AvailableCommand>,
    spinner: Option<Progress>,
    markdown: Markdown,
    /// The line of the agent's that is on the screen as it came, and is drawn once it is whole.
    raw_line: String,
    /// What the person has said with a no in this turn of a chat.
    pub reason: Arc<SetOnce<String>>,
}

/// What has been printed of a tool call, as digests.
#[derive(Default)]
struct PrintedCall {
    title: String,
    content: Vec<String>,
    has_failed: bool,
}

impl PrintedCall {
    /// Returns the content of a call that is to be printed now, each item with its digest.
    fn new_content<'a>(
        &self,
        call: &'a ToolCall,
        is_question: bool,
    ) -> Vec<(String, &'a ToolContent)> {
        // Output grows with every update, so it waits for the end.
        if !is_question && !call.is_over() {
            return Vec::new();
        }
        let with_digest = |item| (digest_of(item), item);
        let mut items: Vec<_> = call.content.iter().map(with_digest).collect();
        if !is_question {
            items.retain(|(digest, _)| !self.content.contains(digest));
        }
        items
    }
}

impl View {
    /// Returns a view that prints everything on stdout.
    pub fn for_chat(folder: &str) -> Self {
        Self {
            is_chat: true,
            side_output: Term::stdout(),
            ..Self::for_run(folder)
        }
    }

    /// Returns a view that keeps stdout for the agent's answer.
    pub fn for_run(folder: &str) -> Self {
        Self {
            is_replaying: false,
            is_chat: false,
            side_output: Term::stderr(),
            folder: folder.into(),
            speaker: Speaker::Runner,
            is_mid_line: false,
            is_asking: false,
            calls: HashMap::new(),
            last_call: None,
            commands: Vec::new(),
            spinner: None,
            markdown: Markdown::default(),
            raw_line: String::new(),
            reason: Arc::default(),
        }
    }

    pub fn heading(&mut self, title: &str, subtitle: &str) {
        self.line(&Style::new().bold(), title);
        self.remark(subtitle);
    }

    /// Prints a dim line of the runner's own.
    pub fn remark(&mut self, message: &str) {
        self.line(&Style::new().dim(), message);
    }

    /// Prints the text about the keys, and then the session's commands.
    pub fn help(&mut self, keys: &str) {
        for line in keys.lines() {
            self.remark(line);
        }
        for command in self.commands.clone() {
            self.line(
                &Style::new(),
                &format!("/{:<16} {}", command.name, command.description),
            );
        }
    }

    /// Shows that the agent is at work, until the next thing is printed.
    pub fn wait(&mut self) {
        if self.spinner.is_none() && !self.is_replaying && Term::stderr().is_term() {
            self.spinner = Some(Progress::start("working"));
        }
    }

    /// Leaves an empty line before a prompt.
    pub fn pause(&mut self) {
        self.line(&Style::new(), "");
        self.calls.clear();
        self.markdown = Markdown::default();
    }

    /// Stops the spinner, and ends the line if one has been begun.
    fn end_line(&mut self) {
        self.spinner = None;
        if !self.raw_line.is_empty() {
            self.finish_raw_line("");
        } else if self.is_mid_line {
            self.write(self.speaker, "\n");
        }
    }

    /// Prints the agent's message at once, and draws each line again as Markdown when it ends.
    fn stream_markdown(&mut self, safe: &str) {
        for piece in safe.split_inclusive('\n') {
            if let Some(end) = piece.strip_suffix('\n') {
                self.finish_raw_line(end);
            } else {
                self.raw_line.push_str(piece);
                self.write(Speaker::Agent, piece);
            }
        }
    }

    /// Ends the agent's line with `end`, and draws it again as Markdown if it can be erased.
    fn finish_raw_line(&mut self, end: &str) {
        let shown = std::mem::take(&mut self.raw_line);
        let whole = format!("{shown}{end}");
        let drawn = self.markdown.draw(&whole);
        let terminal = Term::stdout();
        let (height, width) = terminal.size();
        let rows = console::measure_text_width(&shown).div_ceil(usize::from(width).max(1));
        // What has left the screen cannot be erased, and a tab's width is not known.
        if drawn == whole || rows >= usize::from(height) || shown.contains('\t') {
            return self.write(Speaker::Agent, &format!("{end}\n"));
        }
        if rows > 0 {
            let _ = terminal
                .clear_line()
                .and_then(|()| terminal.clear_last_lines(rows - 1));
        }
        self.write(Speaker::Agent, &format!("{drawn}\n"));
    }

    pub fn command_names(&self) -> impl Iterator<Item = String> {
        self.commands.iter().map(|command| command.name.clone())
    }

    /// Writes text that is already safe and styled to its speaker's output.
    fn write(&mut self, speaker: Speaker, painted: &str) {
        self.spinner = None;
        self.is_mid_line = !painted.ends_with('\n');
        self.speaker = speaker;
        let mut out = if speaker == Speaker::Agent {
            Term::stdout()
        } else {
            self.side_output.clone()
        };
        drop(out.write_all(painted.as_bytes()));
    }

    /// Styles text that is already safe, if the side output takes colours.
    fn paint(&self, style: &Style, safe: &str) -> String {
        let style = if self.is_chat {
            style.clone()
        } else {
            style.clone().for_stderr()
        };
        style.apply_to(safe).to_string()
    }

    /// Prints a text as one whole line of the runner's.
    fn line(&mut self, style: &Style, message: &str) {
        self.end_line();
        self.last_call = None;
        let safe = text::for_display(message).replace('\n', "\\n");
        self.write(Speaker::Runner, &format!("{}\n", self.paint(style, &safe)));
    }

    /// Prints a chunk of a message, on a new line if the speaker has changed.
    fn stream(&mut self, speaker: Speaker, block: &ContentBlock) {
        let safe = text::for_display(&display_text(block));
        if safe.is_empty() {
            return;
        }
        if speaker != self.speaker {
            self.end_line();
            if speaker == Speaker::Person {
                self.write(speaker, "\n> ");
            }
        }
        let style = if speaker == Speaker::Thought {
            Style::new().dim().italic()
        } else {
            Style::new()
        };
        if speaker == Speaker::Agent && self.is_chat {
            self.stream_markdown(&safe);
        } else {
            self.write(speaker, &self.paint(&style, &safe));
        }
        self.is_mid_line = !safe.ends_with('\n');
        self.last_call = None;
    }

    /// Prints what is new about a tool call. For a question, it prints all of the call.
    fn tool(&mut self, call: &ToolCall, is_question: bool) {
        if self.calls.len() >= MAX_REMEMBERED {
            self.calls.clear();
        }
        let key = digest::short([&call.id]);
        let mut printed = self.calls.remove(&key).unwrap_or_default();

        let title = call.title.as_deref().unwrap_or("a tool");
        let title_digest = digest::short([title]);
        let is_renamed = printed.title != title_digest;
        let has_just_failed = call.status == ToolCallStatus::Failed && !printed.has_failed;
        let new_content = printed.new_content(call, is_question);
        let has_more = is_question || has_just_failed || !new_content.is_empty();

        let is_under_title = self.last_call.as_ref() == Some(&key);
        if is_renamed || (has_more && !is_under_title) {
            self.tool_title(title, is_question);
        }
        for (_, item) in &new_content {
            self.content(item, is_question);
        }
        // A title may only describe the command that is to be allowed.
        if is_question
            && let Some(command) = call.input["command"].as_str()
            && !title.contains(command)
        {
            let lines = command
                .lines()
                .map(|line| (Style::new(), format!("$ {line}")));
            self.block(lines.collect(), usize::MAX);
        }
        if has_just_failed {
            self.line(&Style::new().red(), "  ✗ failed");
        }
        if is_renamed || has_more {
            self.last_call = Some(key.clone());
        }

        printed.title = title_digest;
        printed.has_failed |= has_just_failed;
        let digests = new_content.into_iter().map(|(digest, _)| digest);
        printed.content.extend(digests);
        printed.content.truncate(MAX_REMEMBERED);
        self.calls.insert(key, printed);
    }

    /// Prints a title's first line after a bullet, and the others as a block.
    fn tool_title(&mut self, title: &str, is_whole: bool) {
        let bold = Style::new().bold();
        let mut lines = title.lines();
        let first = lines.next().unwrap_or_default();
        self.line(&bold, &format!("● {first}"));
        let rest = lines.map(|line| (bold.clone(), line.to_owned())).collect();
        let limit = if is_whole { usize::MAX } else { OUTPUT_LINES };
        self.block(rest, limit);
    }

    /// Prints a tool's output or a diff, cut short unless `is_whole`.
    fn content(&mut self, item: &ToolContent, is_whole: bool) {
        let (lines, limit) = match item {
            ToolContent::Block(block) => {
                let style = if is_whole {
                    Style::new()
                } else {
                    Style::new().dim()
                };
                let message = display_text(block);
                let lines = message
                    .trim_end()
                    .lines()
                    .map(|line| (style.clone(), line.to_owned()));
                (lines.collect(), OUTPUT_LINES)
            }
            ToolContent::Edit(edit) => {
                let path = edit.path.strip_prefix(&self.folder).unwrap_or(&edit.path);
                let mut lines = vec![(Style::new().underlined(), path.display().to_string())];
                let hunks = edit
                    .diff()
                    .hunks
                    .lines()
                    .filter(|line| !line.starts_with('\\'));
                lines.extend(hunks.map(|line| (style_of(line), line.to_owned())));
                (lines, DIFF_LINES)
            }
        };
        self.block(lines, if is_whole { usize::MAX } else { limit });
    }

    /// Prints up to `limit` lines indented, and says how many more there are.
    fn block(&mut self, lines: Vec<(Style, String)>, limit: usize) {
        let hidden = lines.len().saturating_sub(limit);
        for (style, line) in lines.into_iter().take(limit) {
            self.end_line();
            self.write(Speaker::Runner, "  ");
            self.is_mid_line = false;
            self.line(&style, &line);
        }
        if hidden > 0 {
            self.remark(&format!("  … and {hidden} more"));
        }
    }

    fn plan(&mut self, entries: &[PlanEntry]) {
        for entry in entries {
            let (style, mark) = match entry.status {
                PlanEntryStatus::Completed => (Style::new().dim(), 'x'),
                PlanEntryStatus::InProgress => (Style::new().cyan(), '>'),
                _ => (Style::new(), ' '),
            };
            self.line(&style, &format!("[{mark}] {}", entry.content));
        }
    }
}

impl TurnObserver for View {
    fn on_event(&mut self, received: SessionEvent) {
        match received.event {
            Event::Notice(message) => self.remark(&message),
            Event::Message(chunk) => self.stream(Speaker::Agent, &chunk.content),
            Event::Thought(chunk) if self.is_chat => self.stream(Speaker::Thought, &chunk.content),
            Event::UserMessage(chunk) if self.is_replaying => {
                self.stream(Speaker::Person, &chunk.content);
            }
            Event::Tool(update) => self.tool(&update.call, false),
            Event::Plan(entries) => self.plan(&entries),
            Event::Commands(commands) => self.commands = commands,
            _ => {}
        }
        if self.speaker == Speaker::Runner || (self.is_chat && !self.is_mid_line) {
            self.wait();
        }
    }

    fn ask(&mut self, permission: &Permission) {
        self.tool(&permission.call, true);
        for (number, option) in (1..).zip(&permission.options) {
            // The name is the agent's to choose, and the kind says what it does.
            let kind = match option.kind {
                Kind::AllowOnce => "yes",
                Kind::AllowAlways => "yes, from now on",
                Kind::RejectOnce => "no",
                _ => "no, from now on",
            };
            self.line(
                &Style::new().yellow(),
                &format!("  {number}. {} ({kind})", option.name),
            );
        }
        self.is_asking = true;
    }

    fn echo(&mut self, options: usize, typed: &str) {
        drop(self.side_output.clear_line());
        let prompt = self.paint(
            &Style::new().yellow().bold(),
            &format!("Allow? [1-{options}/y/n]"),
        );
        self.write(
            Speaker::Runner,
            &format!("{prompt} {}", text::one_line(typed)),
        );
    }

    fn answered(&mut self, permission: &Permission, choice: Option<usize>) {
        let chosen = choice.and_then(|index| permission.options.get(index));
        if std::mem::take(&mut self.is_asking) {
            drop(self.side_output.clear_line());
            self.is_mid_line = false;
            let answer = match chosen {
                Some(option) => option.name.as_str(),
                None => "not answered",
            };
            self.remark(&format!("  → {answer}"));
        } else {
            self.tool(&permission.call, false);
            self.remark("  → not allowed");
        }
        self.last_call = Some(digest::short([&permission.call.id]));
        self.wait();
    }

    fn takes_reasons(&self) -> bool {
        self.is_chat
    }

    fn on_reason(&mut self, reason: &str) {
        let _ = self.reason.set(reason.to_owned());
    }

    fn end_turn(&mut self) {
        self.end_line();
    }

    fn cancelling(&mut self) {
        self.end_line();
        if Term::stderr().is_term() {
            self.spinner = Some(Progress::start(
                "cancelling (Ctrl-C again stops the machine)",
            ));
        }
    }
}

fn display_text(block: &ContentBlock) -> String {
    match block {
        ContentBlock::Text(block) => block.text.clone(),
        ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
        ContentBlock::Image(_) => "[an image]".into(),
        _ => "[an attachment]".into(),
    }
}

fn digest_of(item: &ToolContent) -> String {
    match item {
        ToolContent::Block(block) => digest::short([display_text(block)]),
        ToolContent::Edit(edit) => digest::short([
            &*edit.path.to_string_lossy(),
            edit.old.as_deref().unwrap_or_default(),
            &edit.new,
        ]),
    }
}

/// Returns the colour of a line of a unified diff.
fn style_of(line: &str) -> Style {
    match line.bytes().next() {
        Some(b'@') => Style::new().cyan(),
        Some(b'-') => Style::new().red(),
        Some(b'+') => Style::new().green(),
        _ => Style::new(),
    }
}
