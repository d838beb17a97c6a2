//! Asks the person about a push, a pull request or a comment.

use std::sync::Arc;

use futures_util::FutureExt;

use super::consent::Consent;
use super::own_question::{ALWAYS, OwnQuestion, words};
use crate::machine::{Confirmation, Confirmer};

pub fn through(consent: Arc<Consent>) -> Confirmer {
    Box::new(move |confirmation| ask(consent.clone(), confirmation).boxed())
}

async fn ask(consent: Arc<Consent>, confirmation: Confirmation) -> Option<bool> {
    let session = consent.respondent.attentive_session()?;
    let always = confirmation
        .for_good
        .as_ref()
        .map(|(_, words)| (ALWAYS, *words));
    let question = OwnQuestion {
        about: confirmation.about,
        title: format!("acp-runner: {}", confirmation.title),
        kind: "other",
        content: vec![words(&confirmation.text)],
        yes: [("yes", confirmation.yes)]
            .into_iter()
            .chain(always)
            .collect(),
        no: "No",
    };
    let chosen = consent.respondent.ask(&session, question).await?;
    match confirmation.for_good {
        Some((permit, _)) if chosen == ALWAYS => {
            consent.remember(permit).await;
            Some(true)
        }
        _ => Some(chosen == "yes"),
    }
}
