//! Who answers a machine's questions, and what they have answered so far.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::sync::SetOnce;

use super::own_question::OwnQuestion;
use crate::base::home::Home;
use crate::base::host::Destination;
use crate::base::task::{self, lock};
use crate::config::answers::{Answers, Permit};
use crate::network::egress::Grant;

/// The answer about a host, which is set once it is known. It is `None` for a refusal.
pub type HostAnswer = Arc<SetOnce<Option<Grant>>>;

/// The answer about a permit, which is set once it is known. It is `None` if none was given.
pub type PermitAnswer = Arc<SetOnce<Option<bool>>>;

/// The way to the person: an editor, or a terminal.
pub trait Respondent: Send + Sync {
    /// Lists the sessions whose answers hold.
    fn sessions(&self) -> Vec<String>;
    /// Returns the session in which a question can be put now.
    fn attentive_session(&self) -> Option<String>;
    /// Asks a question. Returns the id of the option that was chosen, or none if the question was
    /// withdrawn.
    fn ask<'a>(&'a self, session: &'a str, question: OwnQuestion) -> BoxFuture<'a, Option<String>>;
    /// Tells the person something, given as Markdown.
    fn tell(&self, markdown: &str);
    /// Runs a question, which outlives the call that caused it.
    fn spawn(&self, work: BoxFuture<'static, ()>);
    /// Returns whether someone is there to use a port that is offered.
    fn is_attended(&self) -> bool;
}

/// The respondent of one machine, and the answers that each of its sessions has given.
pub struct Consent {
    pub respondent: Arc<dyn Respondent>,
    pub agent: String,
    home: Home,
    folder: PathBuf,
    given: Mutex<HashMap<String, SessionAnswers>>,
}

/// The answers of one session, and those that are awaited.
#[derive(Default)]
pub struct SessionAnswers {
    pub hosts: HashMap<Destination, HostAnswer>,
    /// The answer to the one question that offered every package registry.
    pub packages: Option<HostAnswer>,
    pub permits: Vec<(Permit, PermitAnswer)>,
}

impl Consent {
    pub fn new(respondent: Arc<dyn Respondent>, agent: &str, home: &Home, folder: &str) -> Self {
        Self {
            respondent,
            agent: agent.into(),
            home: home.clone(),
            folder: folder.into(),
            given: Mutex::default(),
        }
    }

    /// Runs `work` on one session's answers. A new session's first call drops those of closed ones.
    pub fn in_session<T>(&self, session: &str, work: impl FnOnce(&mut SessionAnswers) -> T) -> T {
        let mut given = lock(&self.given);
        if !given.contains_key(session) {
            let open = self.respondent.sessions();
            given.retain(|name, _| open.contains(name));
        }
        work(given.entry(session.to_owned()).or_default())
    }

    /// Returns the first answer that `find` finds in an open session. A machine cannot tell which
    /// of its sessions is calling, so an answer in any of them holds.
    pub fn in_any_session<T>(&self, find: impl Fn(&mut SessionAnswers) -> Option<T>) -> Option<T> {
        let sessions = self.respondent.sessions();
        sessions
            .iter()
            .find_map(|session| self.in_session(session, &find))
    }

    /// Returns whether there is a folder for which an answer could be remembered.
    pub fn has_folder(&self) -> bool {
        self.folder.is_absolute()
    }

    /// Stores a permit for the folder, and tells the person if that fails.
    pub async fn remember(&self, permit: Permit) {
        let home = self.home.clone();
        let folder = self.folder.clone();
        if let Err(failure) =
            task::blocking(move || Answers::remember(&home, &folder, permit)).await
        {
            self.respondent.tell(&format!(
                "Your answer holds only for now: {}.",
                failure.to_markdown()
            ));
        }
    }
}
