//! Sends the runner's own notices to a machine's sessions, and remembers what each has had.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use futures_util::future::BoxFuture;
use serde_json::json;

use super::questions::OwnQuestion;
use super::questions::Respondent;
use crate::base::task::lock;
use crate::gate::{Channel, OWN_META};

/// The runner's way to the person, through the sessions of one machine.
pub struct Notifier {
    pub channel: Channel,
    notified: Mutex<HashMap<String, Notified>>,
    is_attended: bool,
    /// The sessions whose agent has answered, and whose turn the runner has not ended yet.
    closing: Mutex<Vec<Weak<str>>>,
}

/// What one session has been notified of.
#[derive(Default)]
pub struct Notified {
    notices: HashSet<String>,
    /// The digest of each copy's changes when the session was last notified of them, by its folder.
    pub changes: HashMap<PathBuf, String>,
}

impl Notifier {
    pub fn new(channel: Channel, is_attended: bool) -> Self {
        Self {
            channel,
            notified: Mutex::default(),
            is_attended,
            closing: Mutex::default(),
        }
    }

    /// Runs `work` on what a session has been notified of. A new session's first call drops the
    /// records of closed ones.
    pub fn with_notified<T>(&self, session: &str, work: impl FnOnce(&mut Notified) -> T) -> T {
        let mut notified = lock(&self.notified);
        if !notified.contains_key(session) {
            let open: HashSet<_> = self.channel.open_sessions().into_iter().collect();
            notified.retain(|name, _| open.contains(name));
        }
        work(notified.entry(session.to_owned()).or_default())
    }

    /// Sends a notice. It is an ordinary chunk of the agent's message, so that every editor shows
    /// it.
    pub fn notify(&self, session: &str, markdown: &str) {
        let update = json!({
            "sessionUpdate": "agent_message_chunk",
            "content": { "type": "text", "text": format!("\n\nacp-runner: {markdown}\n\n") },
            "_meta": { OWN_META: { "notice": true } },
        });
        self.channel.update(session, &update);
    }

    /// Sends each of the notices that the session has not had yet.
    pub fn notify_once(&self, session: &str, notices: impl IntoIterator<Item = String>) {
        for notice in notices {
            if self.with_notified(session, |notified| notified.notices.insert(notice.clone())) {
                self.notify(session, &notice);
            }
        }
    }

    /// Lets questions be put in a session whose agent has answered, until the result is dropped.
    pub fn keep_attention(&self, session: &str) -> Arc<str> {
        let kept = Arc::from(session);
        let mut closing = lock(&self.closing);
        closing.retain(|other| other.strong_count() > 0);
        closing.push(Arc::downgrade(&kept));
        kept
    }

    /// Returns a function that sends each notice to `session` once.
    pub fn listener(self: &Arc<Self>, session: &str) -> impl Fn(&str) + Send + Sync + use<> {
        let notifier = self.clone();
        let session = session.to_owned();
        move |notice| notifier.notify_once(&session, [notice.to_owned()])
    }
}

impl Respondent for Notifier {
    fn sessions(&self) -> Vec<String> {
        self.channel.open_sessions()
    }

    /// Returns a session that is in a turn. Editors show a question only during a turn.
    fn attentive_session(&self) -> Option<String> {
        let closing = || {
            lock(&self.closing)
                .iter()
                .find_map(Weak::upgrade)
                .map(|session| session.to_string())
        };
        self.channel.prompted_session().or_else(closing)
    }

    fn ask<'a>(&'a self, session: &'a str, question: OwnQuestion) -> BoxFuture<'a, Option<String>> {
        Box::pin(question.ask(&self.channel, session))
    }

    /// Tells the session that is in a turn, or else each of them.
    fn tell(&self, markdown: &str) {
        let sessions = match self.attentive_session() {
            Some(session) => vec![session],
            None => self.sessions(),
        };
        if sessions.is_empty() {
            tracing::info!("{markdown}");
        }
        for session in sessions {
            self.notify_once(&session, [markdown.to_owned()]);
        }
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) {
        self.channel.spawn(work);
    }

    fn is_attended(&self) -> bool {
        self.is_attended
    }
}
