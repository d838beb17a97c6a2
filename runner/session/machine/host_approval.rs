//! Asks the person about a host that is not on the list.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::SetOnce;

use super::consent::{Consent, HostAnswer};
use super::own_question::{ALWAYS, OwnQuestion, words};
use crate::base::allow_entry::{AllowEntry, Ecosystem};
use crate::base::task::lock;
use crate::base::text::quoted;
use crate::config::answers::Permit;
use crate::machine::Groups;
use crate::network::egress::{Call, Grant, HostApproval};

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
/// The same, for the answers that are remembered. A package registry's question has the first.
const FOR_GOOD: [(&str, &str, Grant); 3] = [
    (
        "always-packages",
        "Package registries, always in this folder",
        Grant::Packages,
    ),
    (ALWAYS, "Allow always in this folder", Grant::Any),
    (
        "always-downloads",
        "Downloads only, always in this folder",
        Grant::Downloads,
    ),
];

struct Asker {
    consent: Arc<Consent>,
    groups: Arc<Groups>,
    recent: Mutex<VecDeque<Instant>>,
}

pub fn through(consent: Arc<Consent>, groups: Arc<Groups>) -> HostApproval {
    let asker = Arc::new(Asker {
        consent,
        groups,
        recent: Mutex::default(),
    });
    Box::new(move |call| {
        let asker = asker.clone();
        async move {
            let offer = asker.consent.in_any_session(|given| given.packages.clone());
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
    fn answer_about(self: &Arc<Self>, call: Call) -> Option<HostAnswer> {
        let destination = call.destination.clone();
        let mut recent = lock(&self.recent);
        if let Some(known) = self
            .consent
            .in_any_session(|given| given.hosts.get(&destination).cloned())
        {
            return Some(known);
        }
        let session = self.consent.respondent.attentive_session()?;
        recent.retain(|asked| asked.elapsed() < PERIOD);
        if recent.len() >= MAX_QUESTIONS {
            return None;
        }
        recent.push_back(Instant::now());
        let answer = Arc::new(SetOnce::new());
        self.consent.in_session(&session, |given| {
            given.hosts.insert(destination.clone(), answer.clone())
        });
        let asker = self.clone();
        let awaited = answer.clone();
        self.consent.respondent.spawn(Box::pin(async move {
            let outcome = asker.ask(&session, &call, &awaited).await;
            if outcome.is_err() {
                asker.consent.in_session(&session, |given| {
                    given.hosts.remove(&destination);
                    given.packages.take_if(|offer| Arc::ptr_eq(offer, &awaited));
                });
            }
            if call.download.is_some() && matches!(outcome, Ok(Some(Grant::Packages))) {
                // The group answers for this address from now on, and may not hold the whole host.
                asker
                    .consent
                    .in_session(&session, |given| given.hosts.remove(&destination));
            }
            let _ = awaited.set(outcome.ok().flatten());
        }));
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
            let offer = self.consent.in_session(session, |given| {
                given.packages.get_or_insert(answer.clone()).clone()
            });
            offers_group = Arc::ptr_eq(&offer, answer);
            if !offers_group && *offer.wait().await == Some(Grant::Packages) {
                return Ok(Some(Grant::Packages));
            }
        }
        let agent = &self.consent.agent;
        let entry = if offers_group {
            "@packages".into()
        } else {
            format!("read:{destination}")
        };
        let detail = format!(
            "Something in {agent}'s machine is calling {}, \
             which could be given anything that the machine can read. With downloads only, \
             nothing can be published there. \
             `acp-runner allow {entry}` permits that in every folder.",
            quoted(destination)
        );
        let (now, for_good) = if offers_group {
            (&GRANTS[..], &FOR_GOOD[..1])
        } else {
            (&GRANTS[1..], &FOR_GOOD[1..])
        };
        let for_good = for_good.iter().filter(|_| self.consent.has_folder());
        let grants: Vec<_> = now.iter().chain(for_good).collect();
        let question = OwnQuestion {
            about: "host",
            title: format!("acp-runner: let {agent} reach {destination}?"),
            kind: "fetch",
            content: vec![words(&detail)],
            yes: grants.iter().map(|(id, words, _)| (*id, *words)).collect(),
            no: "No",
        };
        let chosen = self
            .consent
            .respondent
            .ask(session, question)
            .await
            .ok_or(Withdrawn)?;
        let grant = grants
            .iter()
            .find(|(id, ..)| *id == chosen)
            .map(|(.., grant)| *grant);
        if let Some(grant) = grant.filter(|_| chosen.starts_with(ALWAYS)) {
            let entry = match grant {
                Grant::Packages => AllowEntry::Group(None),
                Grant::Any => AllowEntry::Any(destination.clone().into()),
                Grant::Downloads => AllowEntry::Downloads(destination.clone().into()),
            };
            self.consent.remember(Permit::Host(entry)).await;
        }
        Ok(grant)
    }
}

struct Withdrawn;
