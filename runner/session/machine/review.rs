//! Offers the person a copy's changes when a turn ends, and applies them.

use std::collections::BTreeMap;
use std::fmt::Display;

use tokio_util::sync::CancellationToken;

use super::diffs::{MAX_FILES, content_of};
use super::notifier::Notifier;
use super::questions::{ABOUT_APPLY, OwnQuestion, YES};
use super::snapshots::EndedTurn;
use crate::base::failure::{Failure, Result};
use crate::base::home::resolve_existing;
use crate::base::text::{counted, quoted, shell_word, some_of};
use crate::machine::Machine;
use crate::session::offer::{self, Offer};
use crate::volumes::{Handle, TurnLock};
use crate::workspace::fs::RelPath;
use crate::workspace::ops::{Left, Unapplied};
use crate::workspace::review::{Change, Changes};
use crate::workspace::worktree::Unread;

/// The runner's dealings with the person in one session, about its machine's folders.
pub struct Review<'a> {
    pub notifier: &'a Notifier,
    pub machine: &'a Machine,
    pub session: &'a str,
    /// Whether a turn's changes are put to the person as a question.
    pub asks: bool,
}

/// The turn at whose end the person is asked about its changes.
#[derive(Clone, Copy)]
pub struct AtTurnEnd<'a> {
    number: u64,
    stop: &'a CancellationToken,
}

impl Review<'_> {
    pub fn notify(&self, markdown: &str) {
        self.notifier.notify(self.session, markdown);
    }

    pub fn notify_failure(&self, failure: &Failure) {
        self.notify(&failure.to_markdown());
    }

    /// Asks a question whose one way to agree is [`YES`]. Returns whether the person agreed, or
    /// `None` if the question was withdrawn.
    pub async fn confirm(&self, question: OwnQuestion) -> Option<bool> {
        let chosen = question.ask(&self.notifier.channel, self.session).await?;
        Some(chosen == YES)
    }

    /// Returns whether the session has the runner's slash command of this name.
    pub fn has_command(&self, name: &str) -> bool {
        self.notifier.channel.has_command(self.session, name)
    }

    /// Offers each copy's changes at the end of a turn. It gives up the `locks` once it has the
    /// changes, so that an open question holds up nobody.
    pub async fn offer_changes(
        &self,
        locks: Vec<TurnLock>,
        turns: Vec<Option<EndedTurn>>,
        has_news: bool,
        stop: &CancellationToken,
    ) {
        let mut found = Vec::new();
        for ((copy, _), turn) in self.machine.copies().iter().zip(turns) {
            let Some(EndedTurn { number, unapplied }) = turn else {
                continue;
            };
            let changes = Box::pin(self.new_changes(copy, unapplied, has_news));
            let outcome = stop.run_until_cancelled(changes).await;
            if let Some(changes) = outcome.and_then(Result::transpose) {
                found.push((copy, changes, AtTurnEnd { number, stop }));
            }
        }
        drop(locks);

        for (copy, changes, turn) in found {
            let offered = async { self.offer(copy, changes?, Some(turn)).await };
            if let Err(failure) = offered.await {
                self.notify_failure(&failure);
            }
        }
    }

    /// Returns the copy's changes if they are to be offered. What was kept for later is not offered
    /// again until there is more.
    async fn new_changes(
        &self,
        copy: &Handle,
        unapplied: Unapplied,
        has_news: bool,
    ) -> Result<Option<Changes>> {
        let top = copy.top().to_owned();
        let known = self
            .notifier
            .with_notified(self.session, |notified| notified.changes.get(&top).cloned());
        let is_new = unapplied.count > 0 && known.as_ref() != Some(&unapplied.digest);
        let mut changes = None;
        if is_new && (has_news || self.asks) {
            changes = Some(copy.changes_as_seen().await?);
        } else if is_new {
            self.notify_kept(copy, unapplied.count, Vec::new(), &unapplied.unread);
        }
        self.notifier.with_notified(self.session, |notified| {
            notified.changes.insert(top, unapplied.digest)
        });
        Ok(changes.filter(|changes| !changes.is_empty()))
    }

    /// Applies what needs no command line. With no `turn` the person has asked for that, and so is
    /// not asked.
    pub async fn offer(
        &self,
        copy: &Handle,
        changes: Changes,
        turn: Option<AtTurnEnd<'_>>,
    ) -> Result<()> {
        offer::require_same_branch(copy, &changes)?;
        let offer = Offer::new(changes);
        let offered = offer.changes.count();
        let is_wanted = match turn {
            _ if offered == 0 => false,
            Some(turn) => self.ask_to_apply(copy, &offer, turn.stop).await?,
            None => true,
        };

        let mut kept = offer.total;
        let mut blocked: Vec<_> = offer
            .blocked
            .iter()
            .map(|(title, reason)| with_reason(title, reason))
            .collect();
        if is_wanted {
            let number = turn.map(|turn| turn.number);
            let applying = offer.apply(copy, number, Some(self.session));
            let outcome = match turn {
                Some(turn) => turn.stop.run_until_cancelled(applying).await,
                None => Some(applying.await),
            };
            let Some(applied) = outcome.transpose()? else {
                return Ok(());
            };

            self.notifier.notify_once(self.session, applied.warning());
            kept = kept - offered + applied.left.len();
            blocked.extend(list_left(&applied.left));
            if turn.is_none() && !applied.done.is_empty() {
                let names = titles(offer::applied_changes(&applied));
                self.notify(&format!("Applied {names}."));
            }
        }
        if kept > 0 {
            self.notify_kept(copy, kept, blocked, &offer.unread);
        }
        Ok(())
    }

    /// Asks whether to apply the offered changes, if they can be shown. A no is recorded.
    async fn ask_to_apply(
        &self,
        copy: &Handle,
        offer: &Offer,
        stop: &CancellationToken,
    ) -> Result<bool> {
        if !self.asks || stop.is_cancelled() {
            return Ok(false);
        }
        let changes = &offer.changes;
        let Some(content) = content_of(changes, &self.notifier.channel) else {
            return Ok(false);
        };

        let count = changes.count();
        let of_all = if count < offer.total {
            format!("{count} of {}", files(offer.total))
        } else {
            files(offer.total)
        };
        // Some editors draw only the title and the first block, and that only if it is a diff.
        let names = titles(changes.shown());
        let question = OwnQuestion {
            about: ABOUT_APPLY,
            title: format!("acp-runner: apply {of_all} to your folder? {names}"),
            kind: "edit",
            content,
            yes: vec![(YES, "Apply")],
            no: "Keep for later",
        };

        let answer = self.confirm(question).await;
        if answer == Some(false) {
            let noted = stop.run_until_cancelled(copy.note_declined(changes)).await;
            noted.transpose()?;
        }
        Ok(answer == Some(true))
    }

    /// Says how many changes stay in the copy, which of them cannot be applied here, and what next.
    fn notify_kept(
        &self,
        copy: &Handle,
        count: usize,
        blocked: Vec<String>,
        unread: &BTreeMap<RelPath, Unread>,
    ) {
        let fits_session = blocked.is_empty() && count <= MAX_FILES;
        let mut sentences = vec![format!("The copy keeps {}.", files(count))];
        if !blocked.is_empty() {
            sentences.push(format!(
                "Only the command line applies {}.",
                some_of(blocked)
            ));
        }
        if !unread.is_empty() {
            let names = unread
                .iter()
                .map(|(path, why)| with_reason(path, why.reason()));
            sentences.push(format!("Nothing can apply {}.", some_of(names.collect())));
        }

        let command = |verb: &str| {
            if fits_session && self.has_command("diff") && self.has_command("apply") {
                quoted(format!("/{verb}"))
            } else {
                quoted(command_for(
                    verb,
                    copy,
                    self.notifier.channel.is_own_front(),
                ))
            }
        };
        let diff = command("diff");
        let apply = command("apply");
        sentences.push(format!("Review with {diff}, then {apply}."));
        self.notify(&sentences.join(" "));
    }
}

/// Returns a command about a copy. It names the folder unless the person's terminal is there.
fn command_for(verb: &str, copy: &Handle, is_at_terminal: bool) -> String {
    let command = format!("acp-runner {verb} {}", copy.arguments());
    let here = std::env::current_dir().unwrap_or_default();
    if is_at_terminal && resolve_existing(&here) == copy.top() {
        return command;
    }
    format!(
        "{command} --folder {}",
        shell_word(&copy.top().to_string_lossy())
    )
}

/// Returns a phrase such as "2 changed files".
pub fn files(count: usize) -> String {
    counted(count, "changed file")
}

/// Names the first few changes, as Markdown.
pub fn titles<'a>(changes: impl Iterator<Item = &'a Change>) -> String {
    some_of(changes.map(|change| quoted(change.title())).collect())
}

/// Names each path that was left as it is, with the reason, as Markdown.
pub fn list_left(left: &[(RelPath, Left)]) -> Vec<String> {
    left.iter()
        .map(|(path, why)| with_reason(path, &quoted(why)))
        .collect()
}

fn with_reason(name: impl Display, reason: &str) -> String {
    format!("{} ({reason})", quoted(name))
}
