//! Asks the person about a host that is not on the list.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::SetOnce;

use super::own_question::{OwnQuestion, words};
use super::voice::{HostAnswer, Told, Voice};
use crate::base::allow_entry::Ecosystem;
use crate::base::task::lock;
use crate::base::text::quoted;
use crate::sandbox::bridges::egress::{Call, Grant, HostApproval};
use crate::sandbox::machine::Groups;

/// One machine may cause this many questions in a period. Further hosts are refused unasked.
const MAX_QUESTIONS: usize = 5;
const PERIOD: Duration = Duration::from_mins(1);

/// Each way to say yes: its option's id, and its words.
const GRANTS: [(&str, &str, Grant); 3] = [
    (
        "packages",
        "Downloads from every package registry",
        Grant::Packages,
    ),
    ("yes", "Allow for this session", Grant::Any),
    ("downloads", "Downloads only", Grant::Downloads),
];

struct Asker {
    voice: Arc<Voice>,
    groups: Arc<Groups>,
    recent: Mutex<VecDeque<Instant>>,
}

pub fn through(voice: Arc<Voice>, groups: Arc<Groups>) -> HostApproval {
    let asker = Arc::new(Asker {
        voice,
        groups,
        recent: Mutex::default(),
    });
    Box::new(move |call| {
        let asker = asker.clone();
        async move {
            let offer = asker.in_any_session(|told| told.packages.clone());
            if offer.is_some_and(|offer| offer.get() == Some(&Some(Grant::Packages)))
                && asker.groups.hold(&call, &Ecosystem::ALL).await
            {
                return Some(Grant::Packages);
            }
            *asker.answer_about(call)?.wait().await
        }
        .boxed()
    })
}

impl Asker {
    /// A machine cannot tell which of its sessions is calling, so an answer in any of them holds.
    fn in_any_session(&self, find: impl Fn(&mut Told) -> Option<HostAnswer>) -> Option<HostAnswer> {
        self.voice
            .channel
            .open_sessions()
            .iter()
            .find_map(|it| self.voice.with_told(it, &find))
    }

    fn answer_about(self: &Arc<Self>, call: Call) -> Option<HostAnswer> {
        let destination = call.destination.clone();
        let mut recent = lock(&self.recent);
        if let Some(known) = self.in_any_session(|told| told.hosts.get(&destination).cloned()) {
            return Some(known);
        }
        let session = self.voice.channel.prompted_session()?;
        recent.retain(|asked| asked.elapsed() < PERIOD);
        if recent.len() >= MAX_QUESTIONS {
            return None;
        }
        recent.push_back(Instant::now());
        let answer = Arc::new(SetOnce::new());
        self.voice.with_told(&session, |told| {
            told.hosts.insert(destination.clone(), answer.clone())
        });
        let (asker, awaited) = (self.clone(), answer.clone());
        self.voice.channel.spawn(async move {
            let given = asker.ask(&session, &call, &awaited).await;
            if given.is_err() {
                asker.voice.with_told(&session, |told| {
                    told.hosts.remove(&destination);
                    told.packages.take_if(|offer| Arc::ptr_eq(offer, &awaited));
                });
            }
            if call.download.is_some() && matches!(given, Ok(Some(Grant::Packages))) {
                // The group answers for this address from now on, and may not hold the whole host.
                asker
                    .voice
                    .with_told(&session, |told| told.hosts.remove(&destination));
            }
            let _ = awaited.set(given.ok().flatten());
        });
        Some(answer)
    }

    async fn ask(
        &self,
        session: &str,
        call: &Call,
        answer: &HostAnswer,
    ) -> Result<Option<Grant>, Withdrawn> {
        let destination = &call.destination;
        // The group is offered once. Other package hosts wait for that answer.
        let mut offers_group = false;
        if self.groups.may_offer(call).await {
            let offer = self.voice.with_told(session, |told| {
                told.packages.get_or_insert(answer.clone()).clone()
            });
            offers_group = Arc::ptr_eq(&offer, answer);
            if !offers_group && *offer.wait().await == Some(Grant::Packages) {
                return Ok(Some(Grant::Packages));
            }
        }
        let agent = &self.voice.channel.launcher().agent.id;
        let entry = if offers_group {
            "@packages".into()
        } else {
            format!("read:{destination}")
        };
        let detail = format!(
            "Something in {agent}'s machine is calling {}, \
             which could be told anything that the machine can read. With downloads only, \
             nothing can be published there. `acp-runner allow {entry}` permits that for good.",
            quoted(destination)
        );
        let grants = &GRANTS[usize::from(!offers_group)..];
        let question = OwnQuestion {
            about: "host",
            title: format!("acp-runner: let {agent} reach {destination}?"),
            kind: "fetch",
            content: vec![words(&detail)],
            yes: grants.iter().map(|(id, words, _)| (*id, *words)).collect(),
            no: "No",
        };
        let chosen = question
            .ask(&self.voice.channel, session)
            .await
            .ok_or(Withdrawn)?;
        Ok(grants
            .iter()
            .find(|(id, ..)| *id == chosen)
            .map(|(.., grant)| *grant))
    }
}

struct Withdrawn;
