//! The runner's own words in a machine's sessions, and what each has been told so far.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use futures_util::future::BoxFuture;
use serde_json::json;

use super::consent::Respondent;
use super::own_question::OwnQuestion;
use crate::base::task::lock;
use crate::gate::{Channel, OWN_META};

pub struct Voice {
    pub channel: Channel,
    told: Mutex<HashMap<String, Told>>,
    is_attended: bool,
    /// The sessions whose agent has answered, and whose turn the runner has not ended yet.
    closing: Mutex<Vec<Weak<str>>>,
}

/// What has passed between the runner and the person in one session.
#[derive(Default)]
pub struct Told {
    notices: HashSet<String>,
    /// The digest of each copy's changes, as they last heard of them.
    pub changes: HashMap<PathBuf, String>,
}

impl Voice {
    pub fn new(channel: Channel, is_attended: bool) -> Self {
        Self {
            channel,
            told: Mutex::default(),
            is_attended,
            closing: Mutex::default(),
        }
    }

    pub fn with_told<T>(&self, session: &str, work: impl FnOnce(&mut Told) -> T) -> T {
        let mut told = lock(&self.told);
        if !told.contains_key(session) {
            let open: HashSet<_> = self.channel.open_sessions().into_iter().collect();
            told.retain(|name, _| open.contains(name));
        }
        work(told.entry(session.to_owned()).or_default())
    }

    /// It is an ordinary chunk of the agent's message, so that every editor shows it.
    pub fn tell(&self, session: &str, markdown: &str) {
        let update = json!({
            "sessionUpdate": "agent_message_chunk",
            "content": { "type": "text", "text": format!("\n\nacp-runner: {markdown}\n\n") },
            "_meta": { OWN_META: { "notice": true } },
        });
        self.channel.update(session, &update);
    }

    /// Leaves out those that the session has had.
    pub fn tell_once(&self, session: &str, notices: impl IntoIterator<Item = String>) {
        for notice in notices {
            if self.with_told(session, |told| told.notices.insert(notice.clone())) {
                self.tell(session, &notice);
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

    pub fn listener(self: &Arc<Self>, session: &str) -> impl Fn(&str) + Send + Sync + use<> {
        let voice = self.clone();
        let session = session.to_owned();
        move |notice| voice.tell_once(&session, [notice.to_owned()])
    }
}

impl Respondent for Voice {
    fn sessions(&self) -> Vec<String> {
        self.channel.open_sessions()
    }

    /// Editors show a question only during a turn.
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
        let sessions = self
            .attentive_session()
            .map_or_else(|| self.sessions(), |session| vec![session]);
        if sessions.is_empty() {
            tracing::info!("{markdown}");
        }
        for session in sessions {
            self.tell_once(&session, [markdown.to_owned()]);
        }
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) {
        self.channel.spawn(work);
    }

    fn is_attended(&self) -> bool {
        self.is_attended
    }
}
