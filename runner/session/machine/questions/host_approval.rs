//! Asks the person about a host that is not on the list.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::SetOnce;

use super::consent::{Consent, HostAnswer};
use super::own_question::{ALWAYS, OwnQuestion, YES, text_block};
use crate::base::allow_entry::{AllowEntry, Ecosystem};
use crate::base::host::Destination;
use crate::base::task::lock;
use crate::base::text::quoted;
use crate::config::answers::Permit;
use crate::machine::Groups;
use crate::network::egress::{Call, Grant, HostApproval};

/// One machine may cause this many questions in a period. Further hosts are refused unasked.
const MAX_QUESTIONS: usize = 5;
const PERIOD: Duration = Duration::from_mins(1);

/// One way to say yes. It is remembered for the folder if its id begins with [`ALWAYS`].
struct GrantOption {
    id: &'static str,
    words: &'static str,
    grant: Grant,
}

const PACKAGES: GrantOption = GrantOption {
    id: "packages",
    words: "Downloads from every package registry",
    grant: Grant::Packages,
};
const ANY: GrantOption = GrantOption {
    id: YES,
    words: "Allow for this session",
    grant: Grant::Any,
};
const DOWNLOADS: GrantOption = GrantOption {
    id: "downloads",
    words: "Downloads only",
    grant: Grant::Downloads,
};
const ALWAYS_PACKAGES: GrantOption = GrantOption {
    id: "always-packages",
    words: "Package registries, always in this folder",
    grant: Grant::Packages,
};
const ALWAYS_ANY: GrantOption = GrantOption {
    id: ALWAYS,
    words: "Allow always in this folder",
    grant: Grant::Any,
};
const ALWAYS_DOWNLOADS: GrantOption = GrantOption {
    id: "always-downloads",
    words: "Downloads only, always in this folder",
    grant: Grant::Downloads,
};

/// The question was withdrawn before the person answered it.
struct Withdrawn;

/// Asks about one machine's hosts.
struct Asker {
    consent: Arc<Consent>,
    groups: Arc<Groups>,
    /// When each question of the last [`PERIOD`] was asked.
    recent: Mutex<VecDeque<Instant>>,
}

/// Returns the function through which a machine's proxy asks about a host.
pub fn handler(consent: Arc<Consent>, groups: Arc<Groups>) -> HostApproval {
    let asker = Arc::new(Asker {
        consent,
        groups,
        recent: Mutex::default(),
    });
    Box::new(move |call| {
        let asker = asker.clone();
        async move {
            let offer = asker
                .consent
                .in_any_session(|answers| answers.packages.clone());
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
    /// Returns the answer that is known or awaited, or else starts a question. Returns `None` if
    /// none can be asked.
    fn answer_about(self: &Arc<Self>, call: Call) -> Option<HostAnswer> {
        let destination = call.destination.clone();
        let mut recent = lock(&self.recent);
        if let Some(known) = self
            .consent
            .in_any_session(|answers| answers.hosts.get(&destination).cloned())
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
        self.consent.in_session(&session, |answers| {
            answers.hosts.insert(destination.clone(), answer.clone())
        });
        let asking = self.clone().ask_and_record(session, call, answer.clone());
        self.consent.respondent.spawn(Box::pin(asking));
        Some(answer)
    }

    /// Asks, and sets `answer`. A withdrawn question is forgotten, so it can come again.
    async fn ask_and_record(self: Arc<Self>, session: String, call: Call, answer: HostAnswer) {
        let destination = &call.destination;
        let outcome = self.ask(&session, &call, &answer).await;
        if outcome.is_err() {
            self.consent.in_session(&session, |answers| {
                answers.hosts.remove(destination);
                answers
                    .packages
                    .take_if(|offer| Arc::ptr_eq(offer, &answer));
            });
        }
        if call.download.is_some() && matches!(outcome, Ok(Some(Grant::Packages))) {
            // The group answers for this address from now on, and may not hold the whole host.
            self.consent
                .in_session(&session, |answers| answers.hosts.remove(destination));
        }
        let _ = answer.set(outcome.ok().flatten());
    }

    /// Returns what the person grants, and stores that if they say "always".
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
            let offer = self.consent.in_session(session, |answers| {
                answers.packages.get_or_insert(answer.clone()).clone()
            });
            offers_group = Arc::ptr_eq(&offer, answer);
            if !offers_group && *offer.wait().await == Some(Grant::Packages) {
                return Ok(Some(Grant::Packages));
            }
        }

        let options = self.options(offers_group);
        let question = self.question(destination, offers_group, &options);
        let chosen = self.consent.respondent.ask(session, question).await;
        let chosen = chosen.ok_or(Withdrawn)?;
        let Some(option) = options.iter().find(|option| option.id == chosen) else {
            return Ok(None);
        };

        if option.id.starts_with(ALWAYS) {
            let entry = match option.grant {
                Grant::Packages => AllowEntry::Group(None),
                Grant::Any => AllowEntry::Any(destination.clone().into()),
                Grant::Downloads => AllowEntry::Downloads(destination.clone().into()),
            };
            self.consent.remember(Permit::Host(entry)).await;
        }
        Ok(Some(option.grant))
    }

    /// Lists the ways to say yes. With `offers_group`, they include all package registries.
    fn options(&self, offers_group: bool) -> Vec<GrantOption> {
        match (offers_group, self.consent.has_folder()) {
            (true, true) => vec![PACKAGES, ANY, DOWNLOADS, ALWAYS_PACKAGES],
            (true, false) => vec![PACKAGES, ANY, DOWNLOADS],
            (false, true) => vec![ANY, DOWNLOADS, ALWAYS_ANY, ALWAYS_DOWNLOADS],
            (false, false) => vec![ANY, DOWNLOADS],
        }
    }

    fn question(
        &self,
        destination: &Destination,
        offers_group: bool,
        options: &[GrantOption],
    ) -> OwnQuestion {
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
        OwnQuestion {
            about: "host",
            title: format!("acp-runner: let {agent} reach {destination}?"),
            kind: "fetch",
            content: vec![text_block(&detail)],
            yes: options
                .iter()
                .map(|option| (option.id, option.words))
                .collect(),
            no: "No",
        }
    }
}
