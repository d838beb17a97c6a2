//! A chat: the person's messages, turn after turn.

use std::sync::{Arc, Mutex, MutexGuard};

use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config};
use serde_json::json;

use super::completion::Completion;
use super::conversation::{Conversation, Resume};
use super::follower::TurnObserver;
use super::prompt::Prompt;
use super::turn::{CancelReason, Ending, Person};
use super::view::View;
use crate::base::failure::{Context, Failure, Kind, Result};
use crate::base::{task, text};
use crate::folders::{Folders, Task};
use crate::session::acp::StopReason;
use crate::session::{Client, EngineMachines};

const HELP: &str = "\
Enter sends, and a \\ at the end of a line goes on to the next.
@PATH attaches a file, and Tab completes paths and commands.
At a question, `n` and a reason stops the agent and tells it why.
Ctrl-C cancels a turn. Ctrl-D or /exit leaves.
These commands, and any other, go on to the session.";

type Editor = rustyline::Editor<Completion, DefaultHistory>;

struct Chat<'a> {
    client: &'a Arc<Client>,
    machines: &'a EngineMachines,
    folders: &'a Folders,
    view: Arc<Mutex<View>>,
    /// What was typed during the last turn, which the next prompt starts with.
    draft: String,
    /// Whether the agent has taken a turn, and so has a session worth resuming.
    has_begun: bool,
}

/// Talks until the person leaves, and closes the client. An error means that the chat cannot go on.
pub async fn run_chat(
    client: &Arc<Client>,
    machines: &EngineMachines,
    folders: &Folders,
    resume: Option<&Resume>,
) -> Result<()> {
    let view = Arc::new(Mutex::new(View::for_chat(folders.cwd())));
    let mut chat = Chat {
        client,
        machines,
        folders,
        view,
        draft: String::new(),
        has_begun: false,
    };
    let talked = chat.run(resume).await;
    client.close().await;
    if chat.has_begun {
        let id = Task::arguments(&client.launcher.agent.id, folders.task.as_deref());
        chat.view()
            .remark(&format!("`acp-runner up {id} --resume` goes on from here"));
    }
    talked
}

impl Chat<'_> {
    fn view(&self) -> MutexGuard<'_, View> {
        task::lock(&self.view)
    }

    /// Opens the session, and then sends the person's messages until they leave.
    async fn run(&mut self, resume: Option<&Resume>) -> Result<()> {
        let mut conversation = self.open(resume).await?;
        let settings = Config::builder()
            .completion_type(CompletionType::List)
            .build();
        let mut editor = Editor::with_config(settings).context(|| "cannot use the terminal")?;
        loop {
            let reason = std::mem::take(&mut self.view().reason);
            if let Some(reason) = reason.get() {
                self.view().remark(&format!("> {reason}"));
                self.send(&mut conversation, reason).await?;
                continue;
            }

            self.catch_up(&mut conversation);
            editor.set_helper(Some(self.completion()));
            let draft = std::mem::take(&mut self.draft);
            let message;
            (editor, message) = task::blocking(move || {
                let message = read_message(&mut editor, &draft);
                (editor, message)
            })
            .await;
            let message = message.context(|| "cannot read the terminal")?;

            match message.as_deref().map(str::trim) {
                None | Some("/exit" | "/quit") => return Ok(()),
                Some("") => {}
                Some("/help") => self.view().help(HELP),
                Some(message) => self.send(&mut conversation, message).await?,
            }
        }
    }

    /// Opens the session, and prints the chat's heading ahead of any history.
    async fn open(&self, resume: Option<&Resume>) -> Result<Conversation> {
        let name = &self.client.launcher.agent.name;
        let mut title = Some(format!("{name} in {}", self.folders.cwd()));
        let mut introduce = |view: &mut View| {
            if let Some(title) = title.take() {
                view.heading(&title, "/help for keys, Ctrl-D to leave");
            }
        };
        self.view().is_replaying = true;
        let replay = |event| {
            let mut view = self.view();
            introduce(&mut view);
            view.on_event(event);
        };
        let conversation = Conversation::open(self.client, self.folders, resume, replay).await?;
        introduce(&mut self.view());
        Ok(conversation)
    }

    fn completion(&self) -> Completion {
        let mut commands: Vec<_> = self.view().command_names().collect();
        commands.push("help".to_owned());
        commands.push("exit".to_owned());
        Completion {
            folder: self.folders.cwd().into(),
            commands,
        }
    }

    /// Shows what came between turns.
    fn catch_up(&self, conversation: &mut Conversation) {
        let mut view = self.view();
        view.is_replaying = true;
        for event in conversation.queue.waiting() {
            view.on_event(event);
        }
        view.is_replaying = false;
        view.pause();
        view.remark(&self.status());
    }

    /// Returns the line above the prompt, which says what the next message goes to.
    fn status(&self) -> String {
        let launcher = &self.client.launcher;
        let folders = self.folders;
        let word = |value| serde_json::Value::as_str(&value).map(str::to_owned);
        let parts = [
            Some(launcher.agent.id.to_string()),
            launcher.agent.model.clone(),
            word(json!(folders.workspace())),
            folders.task.as_ref().map(|task| format!("task {task}")),
            word(json!(launcher.options.mode)),
            self.machines.last_turn().map(|turn| turn.line()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }

    /// Takes a turn for a message. It fails only if the chat cannot go on.
    async fn send(&mut self, conversation: &mut Conversation, message: &str) -> Result<()> {
        let user_home = &self.client.launcher.home().user;
        let prompt = match Prompt::with_mentions(message, self.folders, user_home) {
            Ok(prompt) => prompt,
            Err(failure) => {
                tracing::error!("{}", failure.report());
                message.clone_into(&mut self.draft);
                return Ok(());
            }
        };
        if !self.has_begun {
            conversation.remember();
        }

        self.view().wait();
        // ACP's no has no words, so the turn ends and the reason is the next prompt.
        let reason = self.view().reason.clone();
        let objected = async {
            reason.wait().await;
            CancelReason::Interrupted
        };
        let turn = conversation
            .take_turn(prompt, self.view.clone(), Person::AtTerminal, objected)
            .await?;
        self.draft = turn.typed_ahead;

        match turn.ending {
            Ending::Stopped(StopReason::EndTurn) => {}
            Ending::Cancelled(_) if reason.initialized() => {}
            // A sign-in that has been seen to work can be tried again in the same session.
            Ending::Failed(failure) if failure.kind() == Kind::NeedsSignIn && self.has_begun => {
                tracing::error!("{}", failure.report());
            }
            // Only the runner gives hints. The agent's own errors, such as a rate limit, have none.
            Ending::Failed(failure) if failure.hint().is_some() => {
                if failure.kind() != Kind::Other && !self.has_begun {
                    conversation.forget();
                }
                return Err(failure);
            }
            Ending::Failed(failure) => tracing::error!("{}", failure.report()),
            Ending::Abandoned(_) => {
                let id = &self.client.launcher.agent.id;
                return Err(Failure::new(format!(
                    "{id} did not end its turn, so its machine was stopped"
                )));
            }
            ending => self.view().remark(ending.words()),
        }
        self.has_begun = true;
        Ok(())
    }
}

/// Reads a message, which starts as `draft` and may span lines. There is no message when the person
/// leaves.
fn read_message(editor: &mut Editor, draft: &str) -> rustyline::Result<Option<String>> {
    let mut message = String::new();
    let mut read = editor.readline_with_initial("> ", (&text::printable(draft), ""));
    loop {
        let line = match read {
            Err(ReadlineError::Eof) => return Ok(None),
            Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
            read => read?,
        };
        let Some(unfinished) = line.strip_suffix('\\') else {
            message += &line;
            editor.add_history_entry(&message)?;
            return Ok(Some(message));
        };
        message.push_str(unfinished);
        message.push('\n');
        read = editor.readline("  ");
    }
}
