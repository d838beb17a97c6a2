//! Tells the person that a folder is a copy, and offers them its changes when a turn ends.

use std::collections::BTreeMap;

use tokio_util::sync::CancellationToken;

use super::diffs::{MAX_FILES, content_of};
use super::own_question::{OwnQuestion, words};
use super::snapshots::EndedTurn;
use super::voice::Voice;
use crate::base::data_file::DataFile;
use crate::base::failure::{Failure, Result};
use crate::base::home::resolve_existing;
use crate::base::text::{counted, quoted, shell_word, some_of};
use crate::config::trust::Trust;
use crate::machine::Machine;
use crate::volumes::{Handle, TurnLock};
use crate::workspace::fs::RelPath;
use crate::workspace::ops::{Applied, Applying, Unapplied};
use crate::workspace::review::{Change, Changes};
use crate::workspace::worktree::{LeftOut, Unread};

pub struct Review<'a> {
    pub voice: &'a Voice,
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
    pub fn tell(&self, markdown: &str) {
        self.voice.tell(self.session, markdown);
    }

    pub fn tell_failure(&self, failure: &Failure) {
        let hint = failure
            .hint()
            .map(|hint| format!(" ({})", quoted(hint.replace('`', "'"))));
        self.tell(&format!("{}{}", quoted(failure), hint.unwrap_or_default()));
    }

    /// Asks, once for a folder, whether its tasks get the `.env` files that git ignores.
    pub async fn ask_about_env(&self) -> Result<()> {
        for (copy, left_out) in self.machine.copies() {
            let lacking = copy.env_to_ask_about(left_out);
            if lacking.is_empty() {
                continue;
            }
            let names = some_of(lacking.iter().map(quoted).collect());
            let advice = "A `.worktreeinclude` can name the ignored files that tasks get.";
            if !self.asks {
                self.voice
                    .tell_once(self.session, [format!("This task lacks {names}. {advice}")]);
                continue;
            }
            let question = OwnQuestion {
                about: "include",
                title: format!("acp-runner: give this folder's tasks {names}?"),
                kind: "read",
                content: vec![words(&format!(
                    "Git ignores that, so tasks lack it. {advice}"
                ))],
                yes: vec![("yes", "Yes, always in this folder")],
                no: "No, never",
            };
            if let Some(answer) = question.ask(&self.voice.channel, self.session).await {
                copy.answer_about_env(answer == "yes")?;
            }
        }
        Ok(())
    }

    /// Does so once in each session.
    pub fn introduce_copies(&self) {
        let machine = self.machine;
        let launcher = self.voice.channel.launcher();
        for (copy, left_out) in machine.copies() {
            let agent = &launcher.agent.id;
            let top = copy.top().to_string_lossy();
            let task = machine
                .folders
                .task
                .iter()
                .map(|task| format!(", as task {}", quoted(task)));
            let task: String = task.collect();
            let mut said = vec![format!(
                "{agent} has a private copy of {}{task}.",
                quoted(&top)
            )];
            said.push(
                if machine.folders.is_read_only {
                    "It is read-only."
                } else {
                    "Your folder changes only when you apply its work."
                }
                .into(),
            );
            said.extend(describe(left_out));
            said.extend((!machine.folders.trusted).then(|| self.advice_on_trust(copy)));
            self.voice.tell_once(self.session, [said.join(" ")]);
        }
    }

    fn advice_on_trust(&self, copy: &Handle) -> String {
        if Trust::read(copy.home()).is_ok_and(|trust| trust.covers(copy.top())) {
            return "This conversation began before you trusted the folder, and a new one works in \
                the folder itself."
                .into();
        }
        let command = if self.has_command("trust") {
            "/trust".to_owned()
        } else {
            format!(
                "acp-runner trust {}",
                shell_word(&copy.top().to_string_lossy())
            )
        };
        format!(
            "If you trust what is in the folder, run {}.",
            quoted(command)
        )
    }

    pub fn has_command(&self, name: &str) -> bool {
        self.voice.channel.has_command(self.session, name)
    }

    /// Gives up the turns once it has their changes, so that an open question holds up nobody.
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
            let changes = stop
                .run_until_cancelled(changes)
                .await
                .and_then(Result::transpose);
            found.extend(changes.map(|changes| (copy, changes, AtTurnEnd { number, stop })));
        }
        drop(locks);
        for (copy, changes, turn) in found {
            let offered = async { self.offer(copy, changes?, Some(turn)).await };
            if let Err(failure) = offered.await {
                self.tell_failure(&failure);
            }
        }
    }

    /// What was kept for later is not offered again until there is more.
    async fn new_changes(
        &self,
        copy: &Handle,
        unapplied: Unapplied,
        has_news: bool,
    ) -> Result<Option<Changes>> {
        let top = copy.top().to_owned();
        let known = self
            .voice
            .with_told(self.session, |told| told.changes.get(&top).cloned());
        let is_new = unapplied.count > 0 && known.as_ref() != Some(&unapplied.digest);
        let mut changes = None;
        if is_new && (has_news || self.asks) {
            changes = Some(copy.changes_as_seen().await?);
        } else if is_new {
            self.tell_what_is_kept(copy, unapplied.count, Vec::new(), &unapplied.unread);
        }
        self.voice.with_told(self.session, |told| {
            told.changes.insert(top, unapplied.digest)
        });
        Ok(changes.filter(|changes| !changes.is_empty()))
    }

    /// Applies what needs no command line. With no `turn` the person has asked for that, and so is
    /// not asked.
    pub async fn offer(
        &self,
        copy: &Handle,
        mut changes: Changes,
        turn: Option<AtTurnEnd<'_>>,
    ) -> Result<()> {
        if let Some(other) = changes
            .other_branch
            .as_ref()
            .filter(|_| !changes.list.is_empty())
        {
            return Err(copy.refuse_on(other));
        }
        let mut kept = changes.count();
        let describe = |change: &Change| {
            Some(format!(
                "{} ({})",
                quoted(change.title()),
                change.obstacle()?
            ))
        };
        let mut held: Vec<_> = changes.shown().filter_map(describe).collect();
        let unread = std::mem::take(&mut changes.unread);
        changes.list.retain(|change| change.obstacle().is_none());
        let count = changes.count();
        let is_wanted = match turn {
            _ if count == 0 => false,
            Some(turn) => self.ask(copy, &changes, kept, turn.stop).await?,
            None => true,
        };
        if is_wanted {
            let number = turn.map(|turn| turn.number);
            let applying = copy.apply(&changes, Applying::WhatFits, number, Some(self.session));
            let never = CancellationToken::new();
            let stop = turn.map_or(&never, |turn| turn.stop);
            let Some(applied) = stop.run_until_cancelled(applying).await.transpose()? else {
                return Ok(());
            };
            self.voice.tell_once(self.session, applied.warning());
            let Applied { done, left, .. } = applied;
            kept = kept - count + left.len();
            held.extend(
                left.iter()
                    .map(|(path, why)| format!("{} ({})", quoted(path), quoted(why))),
            );
            if turn.is_none() && !done.is_empty() {
                let shown = done.iter().filter(|change| !change.is_old_name());
                let names = shown.map(|change| quoted(change.title())).collect();
                self.tell(&format!("Applied {}.", some_of(names)));
            }
        }
        if kept > 0 {
            self.tell_what_is_kept(copy, kept, held, &unread);
        }
        Ok(())
    }

    /// Says whether the person wants these of `all` the copy's changes.
    async fn ask(
        &self,
        copy: &Handle,
        changes: &Changes,
        all: usize,
        stop: &CancellationToken,
    ) -> Result<bool> {
        let asks = self.asks && !stop.is_cancelled();
        let Some(content) = asks
            .then(|| content_of(changes, &self.voice.channel))
            .flatten()
        else {
            return Ok(false);
        };
        let count = changes.count();
        let of_all = if count < all {
            format!("{count} of {}", files(all))
        } else {
            files(all)
        };
        // Some editors draw only the title and the first block, and that only if it is a diff.
        let names = some_of(
            changes
                .shown()
                .map(|change| quoted(change.title()))
                .collect(),
        );
        let question = OwnQuestion {
            about: "apply",
            title: format!("acp-runner: apply {of_all} to your folder? {names}"),
            kind: "edit",
            content,
            yes: vec![("yes", "Apply")],
            no: "Keep for later",
        };
        match question
            .ask(&self.voice.channel, self.session)
            .await
            .as_deref()
        {
            Some("yes") => Ok(true),
            Some(_) => {
                stop.run_until_cancelled(copy.note_declined(changes))
                    .await
                    .transpose()?;
                Ok(false)
            }
            None => Ok(false),
        }
    }

    fn tell_what_is_kept(
        &self,
        copy: &Handle,
        count: usize,
        held: Vec<String>,
        unread: &BTreeMap<RelPath, Unread>,
    ) {
        let unread = unread
            .iter()
            .map(|(path, why)| format!("{} ({})", quoted(path), why.reason()))
            .collect();
        let is_all_plain = held.is_empty();
        let mut said = vec![format!("The copy keeps {}.", files(count))];
        for (start, names) in [
            ("Only the command line applies", held),
            ("Nothing can apply", unread),
        ] {
            said.extend((!names.is_empty()).then(|| format!("{start} {}.", some_of(names))));
        }
        let is_for_session = is_all_plain && count <= MAX_FILES;
        let [diff, apply] = ["diff", "apply"].map(|verb| {
            if is_for_session && self.has_command("diff") && self.has_command("apply") {
                quoted(format!("/{verb}"))
            } else {
                quoted(command_for(verb, copy, self.voice.channel.is_own_front()))
            }
        });
        said.push(format!("Review with {diff}, then {apply}."));
        self.voice.tell(self.session, &said.join(" "));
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

pub fn files(count: usize) -> String {
    counted(count, "changed file")
}

fn describe(left_out: &LeftOut) -> Vec<String> {
    let list = |what: &str, paths: &[RelPath]| {
        (!paths.is_empty())
            .then(|| format!("; {what} ({})", some_of(paths.iter().map(quoted).collect())))
    };
    let lists = [
        list("ignored files", &left_out.ignored),
        list("hidden and private paths", &left_out.hidden),
        list("what cannot be read", &left_out.special),
    ];
    let lists: String = lists.into_iter().flatten().collect();
    let history = left_out
        .no_history
        .map(|why| format!("Git has no history there: {why}."));
    [format!("Left out: git's hooks and credentials{lists}.")]
        .into_iter()
        .chain(history)
        .collect()
}
