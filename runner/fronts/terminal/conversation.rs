//! The session of a chat or of `run`. The latest for each agent, folder and task is remembered.

use std::sync::Arc;

use crate::base::failure::{Failure, Result};
use crate::folders::Folders;
use crate::session::store::{Front, Record, Store, Transcript};
use crate::session::{Client, Event, Opening, Queue, Session, SessionEvent};

const START_AFRESH: &str = "leave out --resume to start a new chat";

/// Which session to go on with.
pub struct Resume {
    /// The agent's id of the session. With none, it is the latest.
    pub session: Option<String>,
    pub shows_history: bool,
}

/// An open session, and the events of it that have yet to be shown.
pub struct Conversation {
    pub session: Session,
    pub queue: Queue,
    store: Store,
    record: Record,
    /// The folder's latest session before this one.
    earlier: Option<Transcript>,
}

impl Conversation {
    /// Opens a new session, or the one to resume. `replay` takes what the agent sends meanwhile,
    /// which is the history of a resumed session.
    pub async fn open(
        client: &Arc<Client>,
        folders: &Folders,
        resume: Option<&Resume>,
        mut replay: impl FnMut(SessionEvent),
    ) -> Result<Self> {
        let agent = &*client.launcher.agent.id;
        let store = Store::open(client.launcher.home(), Front::Terminal);
        let latest_id = Record::latest_in(folders.main(), folders.task.as_deref());
        let earlier = store.read(agent, &latest_id);
        let resumed = match resume.map(|resume| &resume.session) {
            None => None,
            Some(Some(id)) => Some(id.clone()),
            Some(None) => {
                let latest = earlier
                    .clone()?
                    .and_then(|transcript| transcript.record.agent_session);
                Some(latest.ok_or_else(|| no_earlier_chat(agent, folders))?)
            }
        };

        client.initialize().await?;
        let shows_history = resume.is_some_and(|resume| resume.shows_history);
        let how = match &resumed {
            None => Opening::New,
            Some(id) => Opening::again(client, id, shows_history).ok_or_else(|| {
                Failure::new(format!("{agent} cannot resume a session")).with_hint(START_AFRESH)
            })?,
        };

        let mut replay = |received: SessionEvent| {
            if shows_history || matches!(received.event, Event::Commands(_)) {
                replay(received);
            }
        };
        let (mut queue, listener) = Queue::new();
        let cwd = vec![folders.cwd().to_owned()];
        let (session, _) = {
            let mut open = Box::pin(Session::open(client, how, &cwd, &[], listener));
            loop {
                tokio::select! {
                    biased;
                    opened = &mut open => break opened?,
                    received = queue.next(), if resumed.is_some() => replay(received),
                }
            }
        };
        if resumed.is_some() {
            for received in queue.waiting() {
                replay(received);
            }
        }

        let record = Record::latest(agent, folders, &session.id);
        Ok(Self {
            session,
            queue,
            store,
            record,
            earlier: earlier.unwrap_or_default(),
        })
    }

    /// Stores the session as the folder's latest. Call it before the first prompt, so that a
    /// terminal that is closed in mid-turn loses nothing.
    pub fn remember(&self) {
        self.warn_unless_stored(self.store.write(&self.record.clone().into()));
    }

    /// Undoes [`Self::remember`], for a session in which the agent could not begin.
    pub fn forget(&self) {
        let stored = match &self.earlier {
            Some(earlier) => self.store.write(earlier),
            None => self.store.remove(&self.record),
        };
        self.warn_unless_stored(stored);
    }

    fn warn_unless_stored(&self, stored: Result<()>) {
        if let Err(failure) = stored {
            tracing::warn!(
                "`up {} --resume` will not find the session: {failure}",
                self.record.agent
            );
        }
    }
}

fn no_earlier_chat(agent: &str, folders: &Folders) -> Failure {
    let place = match &folders.task {
        Some(task) => format!("task {task}"),
        None => "this folder".to_owned(),
    };
    Failure::new(format!("there was no chat with {agent} in {place}")).with_hint(START_AFRESH)
}
