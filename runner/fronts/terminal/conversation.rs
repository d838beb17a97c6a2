//! The session of a chat or of `run`. The latest for each agent, folder and task is remembered.

use std::sync::Arc;

use crate::base::failure::{Failure, Result};
use crate::folders::Folders;
use crate::session::store::{Front, Record, Store, Transcript};
use crate::session::{Client, Event, Opening, Queue, Session, SessionEvent};

pub struct Resume {
    /// With none, it is the latest.
    pub session: Option<String>,
    pub shows_history: bool,
}

pub struct Conversation {
    pub session: Session,
    pub queue: Queue,
    store: Store,
    record: Record,
    /// The folder's latest session before this one.
    earlier: Option<Transcript>,
}

impl Conversation {
    /// `replay` takes what the agent sends meanwhile, which is the history of a resumed session.
    pub async fn open(
        client: &Arc<Client>,
        folders: &Folders,
        resume: Option<&Resume>,
        mut replay: impl FnMut(SessionEvent),
    ) -> Result<Self> {
        let agent = &*client.launcher.agent.id;
        let afresh = "leave out --resume to start a new chat";
        let store = Store::open(client.launcher.home(), Front::Terminal);
        let earlier = store.read(
            agent,
            &Record::latest_in(folders.main(), folders.task.as_deref()),
        );
        let named = match resume {
            None => None,
            Some(Resume {
                session: Some(id), ..
            }) => Some(id.clone()),
            Some(_) => {
                let latest = earlier.clone()?.and_then(|it| it.record.agent_session);
                let place = folders
                    .task
                    .as_ref()
                    .map_or("this folder".into(), |it| format!("task {it}"));
                let none = || Failure::new(format!("there was no chat with {agent} in {place}"));
                Some(latest.ok_or_else(|| none().with_hint(afresh))?)
            }
        };
        client.initialize().await?;
        let shows_history = resume.is_some_and(|resume| resume.shows_history);
        let mut replay = |heard: SessionEvent| {
            if shows_history || matches!(heard.event, Event::Commands(_)) {
                replay(heard);
            }
        };
        let how = named.as_deref().map_or(Some(Opening::New), |id| {
            Opening::again(client, id, shows_history)
        });
        let cannot = || Failure::new(format!("{agent} cannot resume a session")).with_hint(afresh);

        let ((mut queue, listener), cwd) = (Queue::new(), vec![folders.cwd().to_owned()]);
        let (session, _) = {
            let mut open = Box::pin(Session::open(
                client,
                how.ok_or_else(cannot)?,
                &cwd,
                &[],
                listener,
            ));
            loop {
                tokio::select! {
                    biased;
                    opened = &mut open => break opened?,
                    heard = queue.next(), if named.is_some() => replay(heard),
                }
            }
        };
        if named.is_some() {
            queue.waiting().into_iter().for_each(replay);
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

    /// Comes before the first prompt, so that a terminal that is closed in mid-turn loses nothing.
    pub fn remember(&self) {
        self.warn_unless_stored(self.store.write(&self.record.clone().into()));
    }

    /// Takes that back, for a session in which the agent could not begin.
    pub fn forget(&self) {
        self.warn_unless_stored(match &self.earlier {
            Some(earlier) => self.store.write(earlier),
            None => self.store.remove(&self.record),
        });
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
