//! Asks the person about one act in their name, such as a push, a pull request or a comment.
//!
//! The caller brings the words, so a new question of this kind needs no change here.

use std::sync::Arc;

use futures_util::FutureExt;

use super::consent::Consent;
use super::own_question::{ALWAYS, OwnQuestion, YES, text_block};
use crate::machine::{Confirmation, Confirmer};

/// Returns the function through which a machine asks for a confirmation.
pub fn handler(consent: Arc<Consent>) -> Confirmer {
    Box::new(move |confirmation| ask(consent.clone(), confirmation).boxed())
}

async fn ask(consent: Arc<Consent>, confirmation: Confirmation) -> Option<bool> {
    let session = consent.respondent.attentive_session()?;
    let mut yes = vec![(YES, confirmation.yes)];
    if let Some((_, words)) = &confirmation.for_good {
        yes.push((ALWAYS, *words));
    }
    let question = OwnQuestion {
        about: confirmation.about,
        title: format!("acp-runner: {}", confirmation.title),
        kind: "other",
        content: vec![text_block(&confirmation.text)],
        yes,
        no: "No",
    };

    let chosen = consent.respondent.ask(&session, question).await?;
    match confirmation.for_good {
        Some((permit, _)) if chosen == ALWAYS => {
            consent.remember(permit).await;
            Some(true)
        }
        _ => Some(chosen == YES),
    }
}
