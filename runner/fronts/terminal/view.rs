//! Shows a session to a person. All of the agent's text goes through `text::` on its way.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

use console::{Style, Term};

use super::{Audience, diff};
use crate::base::progress::Progress;
use crate::base::text;
use crate::session::schema::{
    AvailableCommand, ContentBlock, PermissionOption, PermissionOptionKind as Kind, Plan,
    PlanEntryStatus, RequestPermissionRequest, SessionUpdate, ToolCall, ToolCallContent,
    ToolCallId, ToolCallStatus, ToolCallUpdate,
};

/// How much of a tool's output, and of a diff, is shown. A question shows all.
const OUTPUT_LINES: usize = 8;
const DIFF_LINES: usize = 80;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Voice {
    Agent,
    Thought,
    Person,
    /// Whole lines of ours.
    Runner,
}

pub struct View {
    /// Whether the person's own messages are shown, as they are in a session's history.
    pub is_replaying: bool,
    is_chat: bool,
    /// Where all but the agent's answer goes.
    aside: Term,
    folder: PathBuf,
    voice: Voice,
    is_mid_line: bool,
    is_asking: bool,
    calls: HashMap<ToolCallId, Call>,
    /// The call whose title is the last that was printed.
    last_call: Option<ToolCallId>,
    commands: Vec<AvailableCommand>,
    spinner: Option<Progress>,
}

struct Call {
    state: ToolCall,
    shown_title: String,
    shown: Vec<ToolCallContent>,
}

impl View {
    pub fn for_chat(folder: &str) -> Self {
        Self { is_chat: true, aside: Term::stdout(), ..Self::for_run(folder) }
    }

    /// Keeps stdout for the agent's answer.
    pub fn for_run(folder: &str) -> Self {
        Self {
            is_replaying: false,
            is_chat: false,
            aside: Term::stderr(),
            folder: folder.into(),
            voice: Voice::Runner,
            is_mid_line: false,
            is_asking: false,
            calls: HashMap::new(),
            last_call: None,
            commands: Vec::new(),
            spinner: None,
        }
    }

    pub fn heading(&mut self, title: &str, subtitle: &str) {
        self.line(&Style::new().bold(), title);
        self.remark(subtitle);
    }

    pub fn remark(&mut self, words: &str) {
        self.line(&Style::new().dim(), words);
    }

    pub fn help(&mut self, keys: &str) {
        keys.lines().for_each(|line| self.remark(line));
        for command in self.commands.clone() {
            self.line(&Style::new(), &format!("/{:<16} {}", command.name, command.description));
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
    }

    pub fn end_line(&mut self) {
        self.spinner = None;
        if self.is_mid_line {
            self.write(self.voice, "\n");
        }
    }

    fn write(&mut self, voice: Voice, painted: &str) {
        self.spinner = None;
        self.is_mid_line = !painted.ends_with('\n');
        self.voice = voice;
        let mut out = if voice == Voice::Agent { Term::stdout() } else { self.aside.clone() };
        drop(out.write_all(painted.as_bytes()));
    }

    fn paint(&self, style: &Style, safe: &str) -> String {
        let style = if self.is_chat { style.clone() } else { style.clone().for_stderr() };
        style.apply_to(safe).to_string()
    }

    fn line(&mut self, style: &Style, words: &str) {
        self.end_line();
        self.last_call = None;
        let safe = text::for_display(words).replace('\n', "\\n");
        self.write(Voice::Runner, &format!("{}\n", self.paint(style, &safe)));
    }

    fn stream(&mut self, voice: Voice, block: &ContentBlock) {
        let safe = text::for_display(&words_of(block));
        if safe.is_empty() {
            return;
        }
        if voice != self.voice {
            self.end_line();
            if voice == Voice::Person {
                self.write(voice, "\n> ");
            }
        }
        let style =
            if voice == Voice::Thought { Style::new().dim().italic() } else { Style::new() };
        self.write(voice, &self.paint(&style, &safe));
        self.is_mid_line = !safe.ends_with('\n');
        self.last_call = None;
    }

    fn tool(&mut self, update: ToolCallUpdate, is_question: bool) {
        let id = update.tool_call_id;
        let mut call = self.calls.remove(&id).unwrap_or_else(|| Call {
            state: ToolCall::new(id.clone(), "a tool"),
            shown_title: String::new(),
            shown: Vec::new(),
        });
        let before = call.state.status;
        call.state.update(update.fields);
        let ToolCall { title, status, content, .. } = &call.state;
        let has_ended = matches!(status, ToolCallStatus::Completed | ToolCallStatus::Failed);
        let has_failed = *status == ToolCallStatus::Failed && before != *status;
        // Output grows with every update, so it waits for the end.
        let news: Vec<_> = content
            .iter()
            .filter(|item| is_question || has_ended && !call.shown.contains(item))
            .cloned()
            .collect();

        let is_elsewhere = self.last_call.as_ref() != Some(&id);
        let has_more = is_question || has_failed || !news.is_empty();
        if *title != call.shown_title || has_more && is_elsewhere {
            let mut lines = title.lines();
            self.line(&Style::new().bold(), &format!("● {}", lines.next().unwrap_or_default()));
            let rest = lines.map(|line| (Style::new().bold(), line.to_owned())).collect();
            self.block(rest, if is_question { usize::MAX } else { OUTPUT_LINES });
            call.shown_title.clone_from(title);
        } else if !has_more {
            self.calls.insert(id, call);
            return;
        }
        for item in &news {
            self.content(item, is_question);
        }
        // A title may only describe the command that is to be allowed.
        let input = call.state.raw_input.as_ref().filter(|_| is_question);
        if let Some(command) = input.and_then(|input| input["command"].as_str())
            && !title.contains(command)
        {
            let lines = command.lines().map(|line| (Style::new(), format!("$ {line}")));
            self.block(lines.collect(), usize::MAX);
        }
        if has_failed {
            self.line(&Style::new().red(), "  ✗ failed");
        }
        call.shown.extend(news);
        self.last_call = Some(id.clone());
        self.calls.insert(id, call);
    }

    fn content(&mut self, item: &ToolCallContent, is_whole: bool) {
        let (lines, limit) = match item {
            ToolCallContent::Content(content) => {
                let style = if is_whole { Style::new() } else { Style::new().dim() };
                let words = words_of(&content.content);
                let lines = words.trim_end().lines().map(|line| (style.clone(), line.to_owned()));
                (lines.collect(), OUTPUT_LINES)
            }
            ToolCallContent::Diff(change) => {
                let path = change.path.strip_prefix(&self.folder).unwrap_or(&change.path);
                let mut lines = vec![(Style::new().underlined(), path.display().to_string())];
                let old = change.old_text.as_deref().unwrap_or_default();
                lines.extend(diff::lines(old, &change.new_text));
                (lines, DIFF_LINES)
            }
            _ => return,
        };
        self.block(lines, if is_whole { usize::MAX } else { limit });
    }

    fn block(&mut self, lines: Vec<(Style, String)>, limit: usize) {
        let hidden = lines.len().saturating_sub(limit);
        for (style, line) in lines.into_iter().take(limit) {
            self.end_line();
            self.write(Voice::Runner, "  ");
            self.is_mid_line = false;
            self.line(&style, &line);
        }
        if hidden > 0 {
            self.remark(&format!("  … and {hidden} more"));
        }
    }

    fn plan(&mut self, plan: &Plan) {
        for entry in &plan.entries {
            let (style, mark) = match entry.status {
                PlanEntryStatus::Completed => (Style::new().dim(), 'x'),
                PlanEntryStatus::InProgress => (Style::new().cyan(), '>'),
                _ => (Style::new(), ' '),
            };
            self.line(&style, &format!("[{mark}] {}", entry.content));
        }
    }
}

impl Audience for View {
    fn update(&mut self, update: SessionUpdate) {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) if is_ours(chunk.meta.as_ref()) => {
                self.remark(words_of(&chunk.content).trim());
            }
            SessionUpdate::AgentMessageChunk(chunk) => self.stream(Voice::Agent, &chunk.content),
            SessionUpdate::AgentThoughtChunk(chunk) if self.is_chat => {
                self.stream(Voice::Thought, &chunk.content);
            }
            SessionUpdate::UserMessageChunk(chunk) if self.is_replaying => {
                self.stream(Voice::Person, &chunk.content);
            }
            SessionUpdate::ToolCall(call) => self.tool(call.into(), false),
            SessionUpdate::ToolCallUpdate(update) => self.tool(update, false),
            SessionUpdate::Plan(plan) => self.plan(&plan),
            SessionUpdate::AvailableCommandsUpdate(update) => {
                self.commands = update.available_commands;
            }
            _ => {}
        }
        if self.voice == Voice::Runner {
            self.wait();
        }
    }

    fn ask(&mut self, request: &RequestPermissionRequest) {
        self.tool(request.tool_call.clone(), true);
        for (number, option) in (1..).zip(&request.options) {
            // The name is the agent's to choose, and the kind says what it does.
            let kind = match option.kind {
                Kind::AllowOnce => "yes",
                Kind::AllowAlways => "yes, from now on",
                Kind::RejectOnce => "no",
                _ => "no, from now on",
            };
            self.line(&Style::new().yellow(), &format!("  {number}. {} ({kind})", option.name));
        }
        self.is_asking = true;
    }

    fn echo(&mut self, options: usize, typed: &str) {
        drop(self.aside.clear_line());
        let prompt =
            self.paint(&Style::new().yellow().bold(), &format!("Allow? [1-{options}/y/n]"));
        self.write(Voice::Runner, &format!("{prompt} {}", text::one_line(typed)));
    }

    fn answered(&mut self, request: &RequestPermissionRequest, chosen: Option<&PermissionOption>) {
        if std::mem::take(&mut self.is_asking) {
            drop(self.aside.clear_line());
            self.is_mid_line = false;
            self.remark(&format!("  → {}", chosen.map_or("not answered", |option| &option.name)));
        } else {
            self.tool(request.tool_call.clone(), false);
            self.remark("  → not allowed");
        }
        self.last_call = Some(request.tool_call.tool_call_id.clone());
        self.wait();
    }

    fn cancelling(&mut self) {
        self.end_line();
        if Term::stderr().is_term() {
            self.spinner = Some(Progress::start("cancelling (Ctrl-C again stops the machine)"));
        }
    }
}

fn words_of(block: &ContentBlock) -> String {
    match block {
        ContentBlock::Text(said) => said.text.clone(),
        ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
        ContentBlock::Image(_) => "[an image]".into(),
        _ => "[an attachment]".into(),
    }
}

fn is_ours(meta: Option<&serde_json::Map<String, serde_json::Value>>) -> bool {
    meta.is_some_and(|meta| meta.contains_key(crate::gate::OWN_META))
}
