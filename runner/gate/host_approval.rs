//! Asks the person about a host that is not on the list.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::SetOnce;

use super::Gate;
use super::peer::Peer;
use super::question::{Asking, words};
use crate::base::host::Destination;
use crate::base::task::lock;
use crate::base::text::quoted;
use crate::sandbox::bridges::egress::HostApproval;

/// For each machine. Past it, hosts are refused unasked.
const MAX_QUESTIONS: usize = 5;
const PERIOD: Duration = Duration::from_mins(1);

pub fn host_approval(gate: &Arc<Gate>, peer: &Arc<Peer>) -> HostApproval {
    let (gate, peer, recent) = (gate.clone(), peer.clone(), Mutex::default());
    Box::new(move |destination| {
        let answer = answer_about(&gate, &peer, destination, &mut lock(&recent));
        async move { if let Some(answer) = answer { *answer.wait().await } else { false } }.boxed()
    })
}

/// A machine cannot tell which of its sessions is calling, so an answer in any of them holds.
fn answer_about(
    gate: &Arc<Gate>,
    peer: &Arc<Peer>,
    destination: Destination,
    recent: &mut VecDeque<Instant>,
) -> Option<Arc<SetOnce<bool>>> {
    let mut table = gate.table();
    if let Some(known) = table.open_sessions(peer).find_map(|it| it.told.hosts.get(&destination)) {
        return Some(known.clone());
    }
    let turns = table.pending_on(peer).filter(|(_, pending)| pending.method == "session/prompt");
    let session = turns.max_by_key(|(id, _)| **id)?.1.session.clone()?;
    recent.retain(|asked| asked.elapsed() < PERIOD);
    if recent.len() >= MAX_QUESTIONS {
        return None;
    }
    recent.push_back(Instant::now());
    let answer = Arc::new(SetOnce::new());
    table.sessions.get_mut(&session)?.told.hosts.insert(destination.clone(), answer.clone());
    let (asker, peer, awaited) = (gate.clone(), peer.clone(), answer.clone());
    gate.tasks.spawn(async move {
        let agent = &asker.launcher.agent.id;
        let detail = format!(
            "Something in {agent}'s machine is calling {}, which could be told anything that the machine can read. `acp-runner allow` permits a host for good.",
            quoted(&destination)
        );
        let asking = Asking {
            about: "host",
            title: format!("acp-runner: let {agent} reach {destination}?"),
            kind: "fetch",
            content: vec![words(&detail)],
            yes: "Allow for this session",
            no: "No",
            session: &session,
        };
        let given = asker.ask(&peer, asking).await;
        if given.is_none() && let Some(session) = asker.table().sessions.get_mut(&session) {
            session.told.hosts.remove(&destination);
        }
        let _ = awaited.set(given == Some(true));
    });
    Some(answer)
}
