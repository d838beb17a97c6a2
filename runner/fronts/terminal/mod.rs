//! The fronts for a terminal: a chat, and the single turn of `run`.

mod diff;
mod events;
mod session;
mod turn;
mod view;

use std::sync::Arc;

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

pub use events::Events;
pub use session::Resume;
pub use turn::{Audience, Ending, Halt, take_turn};
pub use view::View;

use crate::base::failure::{Context, Failure, Result};
use crate::base::{task, text};
use crate::gate;
use crate::sandbox::machine::Launcher;
use crate::sandbox::workspace::Folders;
use crate::session::schema::{SessionId, StopReason};
use crate::session::{Client, Event};

const HELP: &str = "\
Enter sends, and a \\ at the end of a line goes on to the next.
Ctrl-C cancels a turn. Ctrl-D or /exit leaves.
Any other /command goes to the agent.";

struct Chat {
    launcher: Arc<Launcher>,
    folders: Folders,
    view: View,
    /// What was typed during the last turn, which the next prompt starts with.
    draft: String,
    /// Whether the agent has taken a turn, and so has a session worth resuming.
    has_begun: bool,
}

/// Talks until the person leaves. An error means that the chat cannot go on.
pub async fn talk(
    launcher: Arc<Launcher>,
    options: gate::Options,
    folders: Folders,
    resume: Option<&Resume>,
) -> Result<()> {
    let view = View::for_chat(folders.cwd());
    let mut client = Client::connect(launcher.clone(), options).await?;
    let mut chat = Chat { launcher, folders, view, draft: String::new(), has_begun: false };
    let talked = chat.converse(&mut client, resume).await;
    client.close().await;
    if chat.has_begun {
        let id = &chat.launcher.agent.id;
        chat.view.remark(&format!("`acp-runner up {id} --resume` goes on from here"));
    }
    talked
}

/// Whether the agent failed for want of a key or a sign-in, as far as can be told.
pub fn needs_sign_in(launcher: &Launcher, failure: &Failure) -> bool {
    failure.hint() == Some(&launcher.agent.sign_in_hint())
}

impl Chat {
    async fn converse(&mut self, client: &mut Client, resume: Option<&Resume>) -> Result<()> {
        let session = session::open(client, &self.launcher, &self.folders, resume).await?;
        let (agent, folder) = (&self.launcher.agent, self.folders.cwd());
        self.view
            .heading(&format!("{} in {folder}", agent.name), "/help for keys, Ctrl-D to leave");
        let mut editor = DefaultEditor::new().context(|| "cannot use the terminal")?;
        loop {
            self.catch_up(client);
            let draft = std::mem::take(&mut self.draft);
            let message;
            (editor, message) = task::blocking(move || {
                let message = read_message(&mut editor, &draft);
                (editor, message)
            })
            .await;
            match message.context(|| "cannot read the terminal")?.as_deref().map(str::trim) {
                None | Some("/exit" | "/quit") => return Ok(()),
                Some("") => {}
                Some("/help") => self.view.help(HELP),
                Some(message) => self.send(client, &session, message).await?,
            }
        }
    }

    /// Shows what came between turns, such as the history of a resumed session.
    fn catch_up(&mut self, client: &mut Client) {
        self.view.is_replaying = true;
        while let Some(event) = client.waiting() {
            match event {
                Event::Update(update) => self.view.update(*update),
                Event::Permission(permission) => permission.select(None),
                Event::Ended(_) => {}
            }
        }
        self.view.is_replaying = false;
        self.view.pause();
    }

    async fn send(&mut self, client: &mut Client, id: &SessionId, message: &str) -> Result<()> {
        self.view.wait();
        let never = std::future::pending();
        let turn = take_turn(client, id, message, &mut self.view, true, never).await?;
        self.view.end_line();
        self.draft = turn.typed_ahead;
        match turn.ending {
            Ending::Stopped(StopReason::EndTurn) => {}
            Ending::Failed(failure) if self.is_fatal(&failure) => return Err(failure),
            Ending::Failed(failure) => tracing::error!("{}", failure.report()),
            Ending::Abandoned(_) => {
                let id = &self.launcher.agent.id;
                return Err(Failure::new(format!(
                    "{id} did not end its turn, so its machine was stopped"
                )));
            }
            ending => self.view.remark(ending.words()),
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            session::remember(self.launcher.home(), &self.launcher.agent.id, &self.folders, id)?;
        }
        Ok(())
    }

    /// The agent's own errors, such as a rate limit, leave the session usable. Those that the
    /// runner has a hint for do not, unless a sign-in has been seen to work.
    fn is_fatal(&self, failure: &Failure) -> bool {
        if needs_sign_in(&self.launcher, failure) {
            !self.has_begun
        } else {
            failure.hint().is_some()
        }
    }
}

/// `None` when the person leaves.
fn read_message(editor: &mut DefaultEditor, draft: &str) -> rustyline::Result<Option<String>> {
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
        message.extend([unfinished, "\n"]);
        read = editor.readline("  ");
    }
}
