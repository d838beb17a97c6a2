//! Asks the person about a tool, a port or Docker.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::SetOnce;

use super::consent::Consent;
use super::own_question::{ALWAYS, OwnQuestion, words};
use crate::config::answers::Permit;
use crate::machine::Approval;

/// One session may cause this many questions of each kind. Further ones are refused unasked.
const MAX_QUESTIONS: usize = 16;

type Answer = Arc<SetOnce<Option<bool>>>;

pub fn through(consent: Arc<Consent>) -> Approval {
    Box::new(move |permit| {
        let answer = answer_about(&consent, permit);
        async move { *answer?.wait().await }.boxed()
    })
}

/// The question outlives the machine's call, which may time out and be made again.
fn answer_about(consent: &Arc<Consent>, permit: Permit) -> Option<Answer> {
    let find = |permits: &[(Permit, Answer)]| {
        let (_, answer) = permits.iter().find(|(asked, _)| *asked == permit)?;
        Some(answer.clone())
    };
    if let Some(known) = consent.in_any_session(|given| find(&given.permits)) {
        return Some(known);
    }
    let respondent = &consent.respondent;
    if matches!(permit, Permit::Publish(_)) && !respondent.is_attended() {
        return None;
    }
    let session = respondent.attentive_session()?;
    let fresh = Answer::default();
    let answer = consent.in_session(&session, |given| {
        let kind = std::mem::discriminant(&permit);
        let asked = given
            .permits
            .iter()
            .filter(|(other, _)| std::mem::discriminant(other) == kind);
        if find(&given.permits).is_none() && asked.count() < MAX_QUESTIONS {
            given.permits.push((permit.clone(), fresh.clone()));
        }
        find(&given.permits)
    })?;
    if Arc::ptr_eq(&answer, &fresh) {
        respondent.spawn(ask(consent.clone(), session, permit, fresh).boxed());
    }
    Some(answer)
}

async fn ask(consent: Arc<Consent>, session: String, permit: Permit, answer: Answer) {
    let chosen = consent
        .respondent
        .ask(&session, question(&consent, &permit))
        .await;
    match chosen.as_deref() {
        None => consent.in_session(&session, |given| {
            given.permits.retain(|(asked, _)| *asked != permit)
        }),
        Some(ALWAYS) => consent.remember(permit).await,
        Some(_) => {}
    }
    let _ = answer.set(chosen.map(|chosen| chosen == "yes" || chosen == ALWAYS));
}

fn question(consent: &Consent, permit: &Permit) -> OwnQuestion {
    let agent = &consent.agent;
    let (about, title, detail, yes) = match permit {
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
    let always = consent
        .has_folder()
        .then_some((ALWAYS, "Always in this folder"));
    OwnQuestion {
        about,
        title: format!("acp-runner: {title}"),
        kind: "fetch",
        content: vec![words(&format!(
            "{detail} `{}` does the same.",
            permit.flag()
        ))],
        yes: [("yes", yes)].into_iter().chain(always).collect(),
        no: "No",
    }
}
