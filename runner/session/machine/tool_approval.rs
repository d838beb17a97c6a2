//! Asks the person about a tool that the agent has requested.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::SetOnce;

use super::own_question::{OwnQuestion, words};
use super::voice::Voice;
use crate::config::toolchain::Wanted;
use crate::sandbox::machine::ToolApproval;

/// One session may cause this many questions. Further tools are refused unasked.
const MAX_QUESTIONS: usize = 16;

pub fn through(voice: Arc<Voice>) -> ToolApproval {
    Box::new(move |wanted| {
        let answer = answer_about(&voice, wanted);
        async move { async { Some(*answer?.wait().await) }.await.unwrap_or(false) }.boxed()
    })
}

/// The question outlives the agent's call, which may time out and be made again.
fn answer_about(voice: &Arc<Voice>, wanted: Wanted) -> Option<Arc<SetOnce<bool>>> {
    let (session, fresh) = (voice.channel.prompted_session()?, Arc::new(SetOnce::new()));
    let answer = voice.with_told(&session, |told| {
        let has_room = told.tools.len() < MAX_QUESTIONS || told.tools.contains_key(&wanted);
        has_room.then(|| {
            told.tools
                .entry(wanted.clone())
                .or_insert(fresh.clone())
                .clone()
        })
    })?;
    if Arc::ptr_eq(&answer, &fresh) {
        let asker = voice.clone();
        voice.channel.spawn(async move {
            let chosen = question(&asker, &wanted)
                .ask(&asker.channel, &session)
                .await;
            if chosen.is_none() {
                asker.with_told(&session, |told| told.tools.remove(&wanted));
            }
            let _ = fresh.set(chosen.is_some_and(|chosen| chosen == "yes"));
        });
    }
    Some(answer)
}

fn question(voice: &Voice, wanted: &Wanted) -> OwnQuestion {
    let (agent, title) = (&voice.channel.launcher().agent.id, wanted.title());
    let detail = format!(
        "{agent} asks for `{title}` from conda-forge. \
         It is installed apart from your folder, and its commands can then run in this machine. \
         `--tool {wanted}` or `machine.tools` adds it for good."
    );
    OwnQuestion {
        about: "toolchain",
        title: format!("acp-runner: install {title} for {agent}?"),
        kind: "fetch",
        content: vec![words(&detail)],
        yes: vec![("yes", "Install")],
        no: "No",
    }
}
