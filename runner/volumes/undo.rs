//! Finds what an undo is about, and carries it out in that workspace.

use super::Handle;
use super::connection::Reach;
use crate::base::failure::{Context, Failure, Result};
use crate::base::text;
use crate::link::Link;
use crate::workspace::history::{Operation, OperationKind, Status, upgrade};
use crate::workspace::ops::{self, Selection, Undone};

/// Takes back the latest operation of these `workspaces`, which are of one folder, or operation
/// `to` and all since. `None` if there is no such operation.
///
/// With a `session`, only that session's operations count. `link` can write the workspaces.
pub async fn undo<'a>(
    workspaces: &'a [Handle],
    to: Option<u64>,
    session: Option<&str>,
    link: Option<&Link>,
) -> Result<Option<(&'a Handle, Undone)>> {
    for workspace in workspaces {
        upgrade::finish(&workspace.stored)
            .context(|| format!("cannot open {}", workspace.title()))?;
        workspace.refuse_in_live_turn()?;
        let unfinished = workspace.unfinished_undo().filter(|_| to.is_none());
        workspace.catch_up().await?;
        // Whoever asks again after a Ctrl-C wants that undo finished, and not taken back.
        if let Some(undo) = unfinished {
            let undone = Undone::as_logged(&undo, &workspace.log());
            let undone = undone.context(|| format!("cannot undo in {}", workspace.title()))?;
            return Ok(Some((workspace, undone)));
        }
    }
    let mut turn = None;
    // The turn that is waited for is the latest operation once it has ended.
    loop {
        let operations = select(workspaces, to, session)?;
        let is_meant = |handle: &&Handle| {
            operations
                .first()
                .is_some_and(|first| first.workspace == handle.stored.name)
        };
        let Some(workspace) = workspaces.iter().find(is_meant) else {
            return Ok(None);
        };
        if turn
            .as_ref()
            .is_some_and(|(name, _)| *name == &workspace.stored.name)
        {
            let undone = workspace
                .undo(operations, to.is_some(), workspaces, session, link)
                .await?;
            return Ok(Some((workspace, undone)));
        }
        drop(turn);
        turn = Some((&workspace.stored.name, workspace.take_turn().await?));
    }
}

fn select(workspaces: &[Handle], to: Option<u64>, session: Option<&str>) -> Result<Vec<Operation>> {
    let Some(any) = workspaces.first() else {
        return Ok(Vec::new());
    };
    let is_meant = |operation: &Operation| {
        workspaces
            .iter()
            .any(|handle| handle.stored.name == operation.workspace)
            && session.is_none_or(|session| operation.session.as_deref() == Some(session))
    };
    let found = Selection {
        is_meant: &is_meant,
        to,
    }
    .find(&any.stored.history);
    found.context(|| format!("cannot read the history of {}", any.top().display()))
}

impl Handle {
    fn unfinished_undo(&self) -> Option<Operation> {
        let number = self.stored.read_state().ok()?.pending?.operation?;
        let operation = self.log().operation(number).ok()??;
        (operation.kind == OperationKind::Undo).then_some(operation)
    }

    /// Fails while the agent has a turn running in a live folder. A live folder has no lock for a
    /// turn, since the person writes there at any time.
    fn refuse_in_live_turn(&self) -> Result<()> {
        let running = self
            .log()
            .running(&self.stored.name)
            .filter(|_| self.is_live());
        let Some(turn) = running else { return Ok(()) };
        let message = format!(
            "{} is in the middle of turn {turn} in {}",
            self.record(),
            self.top().display()
        );
        Err(Failure::new(message).with_hint("wait for its end, or cancel it"))
    }

    async fn undo(
        &self,
        operations: Vec<Operation>,
        is_named: bool,
        all: &[Self],
        session: Option<&str>,
        link: Option<&Link>,
    ) -> Result<Undone> {
        let cannot = || format!("cannot undo in {}", self.title());
        let first = &operations[0];
        let effects = self.log().effects(first.number).context(cannot)?;
        let is_cut_short = first.kind == OperationKind::Turn && first.ended_at.is_none();
        // An earlier release could not tell whose an edit in a live folder was.
        if self.is_live() && !self.stored.has_volume() && is_cut_short && !is_named {
            let paths = text::some_of(
                effects
                    .folder
                    .files
                    .keys()
                    .map(ToString::to_string)
                    .collect(),
            );
            let turn = first.number;
            return Err(Failure::new(format!(
                "turn {turn} was cut short, so your own later edits may count as its changes: \
                 {paths}"
            ))
            .with_hint(format!(
                "if those are all to go back, name the turn, as in `--to {turn}`"
            )));
        }

        let held = self.hold().await?;
        match self.stored.about.status {
            Status::Removed if effects.status.is_some() => {
                let message = format!("{} has been removed for good", self.title());
                let hint = format!(
                    "`acp-runner log {}` lists what `--to` can take back",
                    self.record()
                );
                return Err(Failure::new(message).with_hint(hint));
            }
            Status::Discarded => {
                let successors = all
                    .iter()
                    .filter(|other| other.is_active() && other.volume.is_some());
                for successor in successors.filter(|other| other.is_namesake_of(self)) {
                    Self {
                        held: held.held.clone(),
                        ..successor.clone()
                    }
                    .make_way()
                    .await?;
                }
            }
            Status::Active if effects.status.is_some() => held.require_idle().await?,
            _ => {}
        }
        let session = session.map(str::to_owned);
        let reach = link.cloned().map_or(Reach::WritingWithGit, Reach::Through);
        let has_volume = self.volume.is_some();
        let undone = held.run("undo in", reach, move |workspace, sides| {
            if has_volume {
                ops::refresh_if_stale(workspace, sides)?;
            }
            ops::undo(workspace, sides, &operations, session.as_deref())
        });
        undone.await
    }
}
