//! Asks the person about a host that is not on the list.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::SetOnce;

use super::own_question::{OwnQuestion, words};
use super::voice::Voice;
use crate::base::host::Destination;
use crate::base::task::lock;
use crate::base::text::quoted;
use crate::sandbox::bridges::egress::HostApproval;

/// One machine may cause this many questions in a period. Further hosts are refused unasked.
const MAX_QUESTIONS: usize = 5;
const PERIOD: Duration = Duration::from_mins(1);

pub fn through(voice: Arc<Voice>) -> HostApproval {
    let recent = Mutex::default();
    Box::new(move |destination| {
        let answer = answer_about(&voice, destination, &mut lock(&recent));
        async move { if let Some(answer) = answer { *answer.wait().await } else { false } }.boxed()
    })
}

/// A machine cannot tell which of its sessions is calling, so an answer in any of them holds.
fn answer_about(
    voice: &Arc<Voice>,
    destination: Destination,
    recent: &mut VecDeque<Instant>,
) -> Option<Arc<SetOnce<bool>>> {
    let known =
        |session: &String| voice.with_told(session, |told| told.hosts.get(&destination).cloned());
    if let Some(known) = voice.channel.open_sessions().iter().find_map(known) {
        return Some(known);
    }
    let session = voice.channel.prompted_session()?;
    recent.retain(|asked| asked.elapsed() < PERIOD);
    if recent.len() >= MAX_QUESTIONS {
        return None;
    }
    recent.push_back(Instant::now());
    let answer = Arc::new(SetOnce::new());
    voice.with_told(&session, |told| told.hosts.insert(destination.clone(), answer.clone()));
    let (asker, awaited) = (voice.clone(), answer.clone());
    voice.channel.spawn(async move {
        let agent = &asker.channel.launcher().agent.id;
        let detail = format!(
            "Something in {agent}'s machine is calling {}, which could be told anything that the machine can read. `acp-runner allow` permits a host for good.",
            quoted(&destination)
        );
        let question = OwnQuestion {
            about: "host",
            title: format!("acp-runner: let {agent} reach {destination}?"),
            kind: "fetch",
            content: vec![words(&detail)],
            yes: "Allow for this session",
            no: "No",
        };
        let given = question.ask(&asker.channel, &session).await;
        if given.is_none() {
            asker.with_told(&session, |told| told.hosts.remove(&destination));
        }
        let _ = awaited.set(given == Some(true));
    });
    Some(answer)
}
