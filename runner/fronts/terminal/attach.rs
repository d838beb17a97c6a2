//! Shows a detached run from its start, and takes the person's answers to its questions.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::sync::mpsc;

use super::follower::{self, Input};
use super::turn::CTRL_C;
use super::view::View;
use crate::base::failure::{Context, Result};
use crate::fronts::tty::Keys;
use crate::session::detached::{Detached, Note, POLL};
use crate::session::{Event, Listener, Queue, Replay, SessionEvent};

/// The whole lines of a file that is still being written.
struct Tail {
    file: BufReader<File>,
    line: Vec<u8>,
}

/// Shows a run until it ends or the person leaves it. Returns whether it has ended.
pub async fn attach(run: &Detached, folder: &str, has_person: bool) -> Result<bool> {
    let mut keys = None;
    if has_person {
        keys = Some(Keys::quiet().context(|| "cannot use the terminal")?);
    }
    let view = if has_person {
        View::for_chat(folder)
    } else {
        View::for_run(folder)
    };
    let (mut queue, listener) = Queue::new();
    let (inputs, receiver) = mpsc::unbounded_channel();
    let shown = follower::follow(Arc::new(Mutex::new(view)), &mut queue, receiver);
    let followed = async move {
        let typed = async {
            let Some(keys) = &mut keys else {
                return std::future::pending().await;
            };
            while let Some(typed) = keys.next().await
                && !typed.contains(&CTRL_C)
            {
                drop(inputs.send(Input::Keys(typed)));
            }
        };
        tokio::select! {
            read = Box::pin(replay_files(run, listener, has_person)) => read.map(|()| true),
            () = typed => Ok(false),
        }
    };
    let (has_ended, _typed_ahead) = tokio::join!(followed, shown);
    has_ended
}

/// Passes a run's events, log and questions to `listener`, and answers back, until the run ends.
async fn replay_files(run: &Detached, listener: Listener, has_person: bool) -> Result<()> {
    let mut events = Tail::of(&run.events())?;
    let mut log = Tail::of(&run.log())?;
    let mut replay = Replay::new(listener.clone());
    let mut asked = None::<Note>;
    let remark = |notice: String| {
        listener(SessionEvent {
            size: notice.len(),
            event: Event::Notice(notice),
            update: None,
        })
    };
    loop {
        // These come first, so that all that led up to them is read below.
        let is_running = run.is_running();
        let question = if is_running { run.question() } else { None };
        if let Some(answer) = replay.answer() {
            run.answer(&answer)?;
        }
        if let Some(over) = asked.take_if(|asked| Some(&*asked) != question.as_ref()) {
            replay.withdraw(over.id).await;
        }

        while let Some(line) = events.next() {
            let mut event: Value = serde_json::from_str(&line).unwrap_or_default();
            let is_allowed = event["chosen"]["kind"]
                .as_str()
                .is_some_and(|kind| kind.starts_with("allow"));
            if event["type"] == "update" {
                replay.update(event["update"].take(), line.len()).await;
            } else if event["type"] == "permission" && !is_allowed {
                remark(format!("not allowed: {}", title(&event["request"]))).await;
            }
        }
        while let Some(line) = log.next() {
            remark(line).await;
        }
        if !is_running {
            return Ok(());
        }

        if asked.is_none()
            && let Some(question) = question
        {
            asked = Some(question.clone());
            if has_person {
                replay.ask(question).await;
            } else {
                let title = title(&question.body);
                remark(format!(
                    "waiting for an answer, which `attach` takes on a terminal: {title}"
                ))
                .await;
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Returns the title of the call that a permission request is about.
fn title(request: &Value) -> &str {
    request["toolCall"]["title"].as_str().unwrap_or("a tool")
}

impl Tail {
    fn of(path: &Path) -> Result<Self> {
        let file = File::open(path).context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            file: BufReader::new(file),
            line: Vec::new(),
        })
    }

    /// Returns the next line, if the whole of it has been written.
    fn next(&mut self) -> Option<String> {
        self.file.read_until(b'\n', &mut self.line).ok()?;
        self.line.pop_if(|last| *last == b'\n')?;
        Some(String::from_utf8_lossy(&std::mem::take(&mut self.line)).into_owned())
    }
}
