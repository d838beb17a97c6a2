//! Real machines for the gate, and all that happens around a turn in one.
//!
//! `sandbox` has the steps of a turn. `notifier` tells the person things, and `questions` asks
//! them: a new question starts there.

mod commands;
mod diffs;
mod held;
mod introduction;
mod model;
mod notifier;
mod past;
mod questions;
mod review;
mod sandbox;
mod snapshots;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
pub use held::describe_held;
use notifier::Notifier;
pub use past::folders_of_session;
pub use questions::{NO, OwnQuestion, Respondent, connect_respondent};
use sandbox::Sandbox;
pub use snapshots::{Notices, Snapshots, Summary};

use crate::base::failure::{Failure, Result};
use crate::base::task;
use crate::folders::Folders;
use crate::gate::{self, Channel};
use crate::machine::{Launcher, Purpose};
use crate::session::store::{Front, Record, Store};
use crate::volumes::TurnLock;

/// Starts machines on the engine.
#[derive(Default)]
pub struct EngineMachines {
    /// The turns in copies that are kept until this is dropped, for a front that applies a finished
    /// turn's work itself. It is `None` for other fronts.
    kept_turns: Option<Mutex<Vec<TurnLock>>>,
    /// Whether a turn's changes are only named, since nobody is waiting to be asked about them.
    is_unattended: bool,
    /// Whether each machine ends with its first turn.
    is_for_one_turn: bool,
    has_tried: AtomicBool,
    last_turn: Mutex<Option<Summary>>,
    model_failure: Mutex<Option<Failure>>,
}

impl EngineMachines {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Returns the machines of `run`, each of which has one turn. With `will_apply`, a turn that
    /// finishes in a copy is not followed by a review.
    pub fn for_run(will_apply: bool, is_unattended: bool) -> Arc<Self> {
        let kept_turns = if will_apply {
            Some(Mutex::default())
        } else {
            None
        };
        Arc::new(Self {
            kept_turns,
            is_unattended,
            is_for_one_turn: true,
            ..Self::default()
        })
    }

    /// Returns whether a machine has been asked for.
    pub fn has_tried(&self) -> bool {
        self.has_tried.load(Ordering::Relaxed)
    }

    /// Returns the summary of the latest turn to end in any of the machines.
    pub fn last_turn(&self) -> Option<Summary> {
        task::lock(&self.last_turn).clone()
    }

    /// Returns a failure if the agent was left without its model, however it ended its last turn.
    pub fn model_failure(&self) -> Option<Failure> {
        task::lock(&self.model_failure).clone()
    }
}

impl gate::Machines for EngineMachines {
    fn start(
        self: Arc<Self>,
        channel: Channel,
    ) -> BoxFuture<'static, Result<Arc<dyn gate::Machine>>> {
        self.has_tried.store(true, Ordering::Relaxed);
        Box::pin(async move {
            let launcher = channel.launcher().clone();
            let folders = channel.folders().clone();
            let machine = launcher
                .start_or_claim(folders, Purpose::Agent, Some(channel.init_request()))
                .await?;
            let notifier = Arc::new(Notifier::new(channel, !self.is_unattended));

            let warner = notifier.clone();
            let warn = move |words: &str| {
                if let Some(session) = warner.channel.prompted_session() {
                    warner.notify(&session, words);
                } else {
                    tracing::warn!("{words}");
                }
            };
            machine.link().on_memory_kill(warn.clone());
            machine.tell_of_refusals(warn);
            connect_respondent(&machine, &launcher, notifier.clone());
            Ok(Arc::new(Sandbox::new(self, machine.into(), notifier)) as _)
        })
    }

    fn folders_of_session(&self, launcher: &Launcher, folders: Folders, session: &str) -> Folders {
        folders_of_session(launcher, folders, Some(session))
    }

    fn has_history(&self, launcher: &Launcher, folders: &Folders) -> bool {
        past::last_turn(launcher, folders, None).is_some()
    }

    fn task_of(&self, launcher: &Launcher, folder: &str, session: &str) -> Option<String> {
        let stored = Store::open(launcher.home(), Front::Terminal).list(&launcher.agent.id);
        let is_meant = |record: &Record| {
            record.agent_session.as_deref() == Some(session)
                && record.id == Record::latest_in(folder, record.task.as_deref())
        };
        let records = stored.map(|transcript| transcript.record).filter(is_meant);
        let newest = records.max_by(|one, other| one.created_at.cmp(&other.created_at))?;
        newest.task
    }
}
