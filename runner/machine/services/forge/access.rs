//! Which remotes a machine may name, and what the person has agreed to about them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::jobs::{Jobs, Retry};
use crate::base::failure::{Failure, Result};
use crate::base::home::resolve_existing;
use crate::base::task::{self, lock};
use crate::base::text::quoted;
use crate::forge::{Printed, Remote, Remotes};
use crate::machine::launcher::Mode;
use crate::machine::person::Confirmation;
use crate::machine::services::caller::Caller;
use crate::machine::services::context::MachineContext;
use crate::network::Network;

/// After this many noes in a row, a machine's requests are refused unasked.
const MAX_REFUSALS: usize = 16;

/// One machine's access to the person's remotes.
pub struct Forge {
    pub(super) machine: Arc<MachineContext>,
    pub(super) jobs: Jobs,
    /// What the person has let an untrusted folder's machine read with their credentials.
    readable: Mutex<HashSet<String>>,
    /// How many times in a row the person has said no.
    refusals: AtomicUsize,
}

impl Forge {
    pub fn new(machine: Arc<MachineContext>) -> Self {
        Self {
            machine,
            jobs: Jobs::default(),
            readable: Mutex::default(),
            refusals: AtomicUsize::new(0),
        }
    }

    pub(super) fn agent(&self) -> &str {
        &self.machine.launcher.agent.id
    }

    /// Lists the person's repositories that a command in `directory` may mean, the nearest first.
    pub(super) async fn repositories(&self, directory: &str) -> Result<Vec<Remotes>> {
        let MachineContext {
            launcher,
            folders,
            egress,
            ..
        } = &*self.machine;
        let hidden = &launcher.agent.machine.hide;
        if egress.broker.network == Network::None {
            return Err(Failure::new("this machine has no network"));
        } else if hidden
            .iter()
            .any(|path| Path::new(&path.0).ends_with(".git"))
        {
            return Err(Failure::new("the repository is hidden from this machine"));
        }

        let mut places = Vec::new();
        if Path::new(directory).is_absolute() && folders.holds(directory) {
            places.push(resolve_existing(Path::new(directory)));
        }
        places.extend(
            folders
                .list
                .iter()
                .map(|folder| PathBuf::from(&folder.path)),
        );
        let home = launcher.home().clone();
        let is_trusted = folders.trusted;
        task::blocking(move || {
            let read = |place: &PathBuf| Remotes::around(place, &home, is_trusted);
            let (found, failed): (Vec<_>, Vec<_>) =
                places.iter().map(read).partition(Result::is_ok);
            // A failure counts only if there is no repository at all.
            let results = if found.is_empty() { failed } else { found };
            results.into_iter().collect()
        })
        .await
    }

    /// Returns the first remote that `find` finds in one of those repositories.
    pub(super) async fn own_remote(
        &self,
        directory: &str,
        find: impl Fn(&Remotes) -> Option<Remote>,
    ) -> Result<(Remotes, Remote)> {
        let repositories = self.repositories(directory).await?.into_iter();
        let mut found = repositories.filter_map(|remotes| find(&remotes).map(|own| (remotes, own)));
        found
            .next()
            .ok_or_else(|| Failure::new("that is none of this folder's own remotes"))
    }

    /// Returns whether the machine may read `what` with the person's credentials, unasked.
    pub(super) fn may_read(&self, what: &str) -> bool {
        self.machine.folders.trusted || lock(&self.readable).contains(what)
    }

    pub(super) fn allow_reading(&self, what: &str) {
        lock(&self.readable).insert(what.to_owned());
    }

    /// Asks once whether the machine may read `what` with the person's `program`.
    pub(super) async fn require_reading(
        self: &Arc<Self>,
        what: &str,
        program: &str,
        caller: &Caller,
    ) -> Result<()> {
        if self.may_read(what) {
            return Ok(());
        }
        let confirmation = Confirmation {
            about: "forge-read",
            title: format!("let {} read {}?", self.agent(), quoted(what)),
            text: format!(
                "It would be read with your own `{program}`, as you. The folder is not trusted, \
                 and it chose that address."
            ),
            yes: "Allow",
            for_good: None,
        };
        let forge = self.clone();
        let key = what.to_owned();
        let ask = async move {
            forge.confirm(confirmation).await?;
            forge.allow_reading(&key);
            Ok(Printed::default())
        };
        self.jobs
            .join(format!("read {what}"), Retry::Collects, caller, ask)
            .await
            .map(drop)
    }

    /// Fails if the machine is to change nothing, whatever the person has agreed to before.
    pub(super) fn require_writing(&self) -> Result<()> {
        match self.machine.launcher.options.mode {
            Mode::DryRun => Err(Failure::new("this is a dry run")),
            _ => Ok(()),
        }
    }

    /// Fails unless the person says yes.
    pub(super) async fn confirm(&self, confirmation: Confirmation) -> Result<()> {
        if self.refusals.load(Ordering::Relaxed) >= MAX_REFUSALS {
            return Err(Failure::new(format!(
                "the user has said no {MAX_REFUSALS} times"
            )));
        }
        match self.machine.person.confirms(confirmation).await {
            Some(true) => {
                self.refusals.store(0, Ordering::Relaxed);
                Ok(())
            }
            Some(false) => {
                self.refusals.fetch_add(1, Ordering::Relaxed);
                Err(Failure::new("the user said no"))
            }
            None => Err(
                Failure::new("this needs the user's yes, and nobody has answered").with_hint(
                    "the user can publish the work later, with `acp-runner pr` for a copy",
                ),
            ),
        }
    }
}
