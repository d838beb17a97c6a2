//! Asks the person about a permit: a tool, a port or Docker.
//!
//! A new kind of [`Permit`] gets its words in [`question`].

use std::sync::Arc;

use futures_util::FutureExt;

use super::consent::{Consent, PermitAnswer};
use super::own_question::{ALWAYS, OwnQuestion, YES, text_block};
use crate::config::answers::Permit;
use crate::machine::Approval;

/// One session may cause this many questions of each kind. Further ones are refused unasked.
const MAX_QUESTIONS: usize = 16;

/// Returns the function through which a machine asks for a permit.
pub fn handler(consent: Arc<Consent>) -> Approval {
    Box::new(move |permit| {
        let answer = answer_about(&consent, permit);
        async move { *answer?.wait().await }.boxed()
    })
}

/// Returns the answer that is known or awaited, or else starts a question. Returns `None` if none
/// can be asked. The question outlives the machine's call, which may time out and be made again.
fn answer_about(consent: &Arc<Consent>, permit: Permit) -> Option<PermitAnswer> {
    let find = |permits: &[(Permit, PermitAnswer)]| {
        let (_, answer) = permits.iter().find(|(asked, _)| *asked == permit)?;
        Some(answer.clone())
    };
    if let Some(known) = consent.in_any_session(|answers| find(&answers.permits)) {
        return Some(known);
    }

    let respondent = &consent.respondent;
    if matches!(permit, Permit::Publish(_)) && !respondent.is_attended() {
        return None;
    }
    let session = respondent.attentive_session()?;

    let mut is_new = false;
    let answer = consent.in_session(&session, |answers| {
        let kind = std::mem::discriminant(&permit);
        let asked = answers
            .permits
            .iter()
            .filter(|(other, _)| std::mem::discriminant(other) == kind);
        is_new = find(&answers.permits).is_none() && asked.count() < MAX_QUESTIONS;
        if is_new {
            answers
                .permits
                .push((permit.clone(), PermitAnswer::default()));
        }
        find(&answers.permits)
    })?;
    if is_new {
        respondent.spawn(ask(consent.clone(), session, permit, answer.clone()).boxed());
    }
    Some(answer)
}

/// Asks the question, and sets `answer`. A withdrawn question is forgotten, so it can come again.
async fn ask(consent: Arc<Consent>, session: String, permit: Permit, answer: PermitAnswer) {
    let chosen = consent
        .respondent
        .ask(&session, question(&consent, &permit))
        .await;
    match chosen.as_deref() {
        None => consent.in_session(&session, |answers| {
            answers.permits.retain(|(asked, _)| *asked != permit)
        }),
        Some(ALWAYS) => consent.remember(permit).await,
        Some(_) => {}
    }
    let _ = answer.set(chosen.map(|chosen| chosen == YES || chosen == ALWAYS));
}

/// Returns the words in which a permit is asked for.
fn question(consent: &Consent, permit: &Permit) -> OwnQuestion {
    let agent = &consent.agent;
    let (about, title, detail, yes_words) = match permit {
        Permit::Tool(wanted) => (
            "toolchain",
            format!("install {} for {agent}?", wanted.title()),
            format!(
                "{agent} asks for `{}` from conda-forge. It is installed apart from your folder, \
                 and its commands can then run in this machine.",
                wanted.title()
            ),
            "Install",
        ),
        Permit::Port(port) => (
            "port",
            format!("let {agent} reach port {port} of your computer?"),
            "Anything in its machine could then use that service as you can.".into(),
            "Allow",
        ),
        Permit::Publish(port) => (
            "publish",
            format!("open port {port} of {agent}'s machine on your computer?"),
            "Something there is listening. It would be at 127.0.0.1, where your browser runs its \
             pages as it does your own."
                .into(),
            "Open",
        ),
        Permit::Docker => (
            "docker",
            format!("give {agent}'s machine Docker?"),
            "It gets a daemon of its own, which sees this folder and nothing else of your \
             computer. That opens more of the kernel to the machine."
                .into(),
            "Start Docker",
        ),
        Permit::Host(_) | Permit::Push { .. } => unreachable!("these have their own questions"),
    };

    let mut yes = vec![(YES, yes_words)];
    if consent.has_folder() {
        yes.push((ALWAYS, "Always in this folder"));
    }
    OwnQuestion {
        about,
        title: format!("acp-runner: {title}"),
        kind: "fetch",
        content: vec![text_block(&format!(
            "{detail} `{}` does the same.",
            permit.flag()
        ))],
        yes,
        no: "No",
    }
}
