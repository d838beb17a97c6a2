//! Asks about the changes in a live folder that wait for a yes.

use tokio_util::sync::CancellationToken;

use super::diffs::content_of;
use super::questions::{ABOUT_APPLY, OwnQuestion, YES};
use super::review::{Review, titles};
use crate::base::failure::Result;
use crate::base::text::{quoted, shell_word, some_of};
use crate::volumes::LiveFolder;
use crate::workspace::ops::Applying;

/// Returns a sentence on the changes that wait for a yes.
pub fn describe_held(live: &LiveFolder) -> Option<String> {
    let names: Vec<_> = live.held().iter().map(quoted).collect();
    if names.is_empty() {
        return None;
    }
    let agent = live.handle.arguments();
    let folder = shell_word(&live.handle.top().to_string_lossy());
    let diff = quoted(format!("acp-runner diff {agent} --folder {folder}"));
    let apply = quoted(format!("acp-runner apply {agent} --folder {folder}"));
    Some(format!(
        "Your computer would run these unasked, so they wait in the workspace: {}. Review with \
         {diff}, then {apply}.",
        some_of(names)
    ))
}

impl Review<'_> {
    /// Asks whether the held changes may go into the folder, as a part of `turn`. With no turn the
    /// person has asked for that, and so hears again of what they have declined.
    pub async fn offer_held(&self, live: &LiveFolder, turn: Option<u64>, stop: &CancellationToken) {
        if live.held().is_empty() {
            return;
        }
        if self.asks {
            let offered = stop.run_until_cancelled(self.ask_and_apply(live, turn));
            if let Some(Err(failure)) = Box::pin(offered).await {
                self.notify_failure(&failure);
            }
        }
        self.notifier.notify_once(self.session, describe_held(live));
    }

    async fn ask_and_apply(&self, live: &LiveFolder, turn: Option<u64>) -> Result<()> {
        let handle = &live.handle;
        let mut changes = handle.changes_as_seen().await?;
        changes.select(&live.held());
        changes
            .list
            .retain(|change| change.conflict.is_none() && !(change.is_declined && turn.is_some()));
        if changes.list.is_empty() {
            return Ok(());
        }
        let Some(content) = content_of(&changes, &self.notifier.channel) else {
            return Ok(());
        };

        // Some editors draw only the title and the first diff, so the title names the files.
        let names = titles(changes.shown());
        let question = OwnQuestion {
            about: ABOUT_APPLY,
            title: format!("acp-runner: write files that your computer runs unasked? {names}"),
            kind: "edit",
            content,
            yes: vec![(YES, "Write them")],
            no: "Keep for later",
        };
        match self.confirm(question).await {
            Some(true) => {
                let session = Some(self.session);
                let applying = handle.apply(&changes, Applying::WhatFits, turn, session);
                applying.await?;
                live.pass_boundary(None, self.machine.link()).await
            }
            Some(false) => handle.note_declined(&changes).await,
            None => Ok(()),
        }
    }
}
