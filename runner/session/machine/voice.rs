//! The runner's own words in a machine's sessions, and what each has been told so far.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::sync::SetOnce;

use crate::base::host::Destination;
use crate::base::task::lock;
use crate::config::toolchain::Wanted;
use crate::gate::{Channel, OWN_META};
use crate::sandbox::bridges::egress::Grant;

pub type HostAnswer = Arc<SetOnce<Option<Grant>>>;

pub struct Voice {
    pub channel: Channel,
    told: Mutex<HashMap<String, Told>>,
}

/// What has passed between the runner and the person in one session.
#[derive(Default)]
pub struct Told {
    notices: HashSet<String>,
    /// Their answer about each host, or the one that is awaited.
    pub hosts: HashMap<Destination, HostAnswer>,
    /// The answer to the one question that offered every package registry.
    pub packages: Option<HostAnswer>,
    /// Their answer about each tool that the agent has requested.
    pub tools: HashMap<Wanted, Arc<SetOnce<bool>>>,
    /// The digest of each copy's changes, as they last heard of them.
    pub changes: HashMap<PathBuf, String>,
}

impl Voice {
    pub fn new(channel: Channel) -> Self {
        Self {
            channel,
            told: Mutex::default(),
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

    /// Tells the session that is in a turn, or else the log.
    pub fn tell_prompted(&self, notice: &str) {
        if let Some(session) = self.channel.prompted_session() {
            self.tell_once(&session, [notice.to_owned()]);
        } else {
            tracing::info!("{notice}");
        }
    }

    pub fn listener(self: &Arc<Self>, session: &str) -> impl Fn(&str) + Send + Sync + use<> {
        let (voice, session) = (self.clone(), session.to_owned());
        move |notice| voice.tell_once(&session, [notice.to_owned()])
    }
}
