//! Tells the person that a folder is a copy, and offers them its changes when a turn ends.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::own_question::{OwnQuestion, words};
use super::voice::Voice;
use crate::base::failure::Result;
use crate::base::text::{counted, quoted, shell_word, some_of};
use crate::sandbox::machine::Machine;
use crate::sandbox::workspace::copy::{
    Applied, Applying, Change, Changes, CheckedPath, LeftOut, Locked, PrivateCopy, Sight, Turn,
};

/// More than this is left to the command line: nobody reads it in a dialog.
const MAX_FILES: usize = 200;
const MAX_TEXT: usize = 4 << 20;

pub struct Review<'a> {
    pub voice: &'a Voice,
    pub machine: &'a Machine,
    pub session: &'a str,
    /// Whether a turn's changes are put to the person as a question.
    pub asks: bool,
}

impl Review<'_> {
    /// Does so once in each session.
    pub fn introduce_copies(&self) {
        let (machine, launcher) = (self.machine, self.voice.channel.launcher());
        for (copy, left_out) in machine.copies() {
            let (agent, top) = (&launcher.agent.id, copy.top().to_string_lossy());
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
            if launcher.scope.is_remote {
                said.push(
                    "The engine is on another computer, so it cannot mount the folder.".into(),
                );
            }
            if !machine.folders.trusted {
                let command = quoted(format!("acp-runner trust {}", shell_word(&top)));
                said.push(format!(
                    "If you trust what is in the folder, run {command}."
                ));
            }
            self.voice.tell_once(self.session, [said.join(" ")]);
        }
    }

    /// Gives up the turns once it has their changes, so that an open question holds up nobody.
    pub async fn offer_changes(
        &self,
        turns: Vec<Turn>,
        sights: Vec<Option<Sight>>,
        has_news: bool,
        stop: &CancellationToken,
    ) {
        let mut found = Vec::new();
        for ((copy, _), sight) in self.machine.copies().iter().zip(sights) {
            let Some(sight) = sight else { continue };
            let changes = stop
                .run_until_cancelled(Box::pin(self.new_changes(copy, sight, has_news)))
                .await;
            found.extend(
                changes
                    .and_then(Result::transpose)
                    .map(|changes| (copy, changes)),
            );
        }
        drop(turns);
        for (copy, changes) in found {
            let offered = async { self.offer(copy, changes?, Some(stop)).await };
            if let Err(failure) = offered.await {
                self.voice.tell(self.session, &quoted(failure));
            }
        }
    }

    /// What was kept for later is not offered again until there is more.
    async fn new_changes(
        &self,
        copy: &PrivateCopy,
        sight: Sight,
        has_news: bool,
    ) -> Result<Option<Changes>> {
        let top = copy.top().to_owned();
        let known = self
            .voice
            .with_told(self.session, |told| told.changes.get(&top).cloned());
        let mut changes = None;
        if sight.count == 0 || known.as_ref() == Some(&sight.digest) {
        } else if has_news || self.asks {
            changes = Some(copy.changes_in(&sight, self.machine.link()).await?);
        } else {
            self.tell_what_is_kept(copy, sight.count, Vec::new(), &sight.unread);
        }
        self.voice
            .with_told(self.session, |told| told.changes.insert(top, sight.digest));
        Ok(changes.filter(|changes| !changes.is_empty()))
    }

    /// With no `stop` the person has asked for them, and so is not asked.
    pub async fn offer(
        &self,
        copy: &PrivateCopy,
        mut changes: Changes,
        stop: Option<&CancellationToken>,
    ) -> Result<()> {
        let mut kept = changes.count();
        let held = changes
            .shown()
            .filter_map(|it| Some((it, it.conflict.or(it.flag)?)));
        let mut held: Vec<_> = held
            .map(|(it, why)| format!("{} ({why})", quoted(it.title())))
            .collect();
        let unread = std::mem::take(&mut changes.unread);
        changes
            .list
            .retain(|change| change.conflict.or(change.flag).is_none());
        let count = changes.count();
        let locked = match stop {
            _ if count == 0 => None,
            Some(stop) => self.ask(copy, &mut changes, kept, stop).await?,
            None => Some(copy.lock().await?),
        };
        if let Some(locked) = locked {
            let applied = locked.apply(changes, Applying::WhatFits).await?;
            self.voice.tell_once(self.session, applied.warning());
            let Applied { done, left, .. } = applied;
            kept = kept - count + left.len();
            held.extend(
                left.iter()
                    .map(|(path, why)| format!("{} ({})", quoted(path), quoted(why))),
            );
            if stop.is_none() && !done.is_empty() {
                let names = done
                    .iter()
                    .filter(|it| !it.is_old_name())
                    .map(|it| quoted(it.title()));
                self.voice.tell(
                    self.session,
                    &format!("Applied {}.", some_of(names.collect())),
                );
            }
        }
        if kept > 0 {
            self.tell_what_is_kept(copy, kept, held, &unread);
        }
        Ok(())
    }

    /// Returns the copy, locked, if the person wants these of `all` its changes.
    async fn ask(
        &self,
        copy: &PrivateCopy,
        changes: &mut Changes,
        all: usize,
        stop: &CancellationToken,
    ) -> Result<Option<Locked>> {
        let asks = self.asks && !stop.is_cancelled();
        let Some(content) = asks.then(|| content_of(changes)).flatten() else {
            return Ok(None);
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
            Some("yes") => {
                let ready = Box::pin(copy.lock_for(changes, self.machine.link()));
                stop.run_until_cancelled(ready).await.transpose()
            }
            Some(_) => stop
                .run_until_cancelled(copy.note_declined(changes))
                .await
                .transpose()
                .map(|_| None),
            None => Ok(None),
        }
    }

    fn tell_what_is_kept(
        &self,
        copy: &PrivateCopy,
        count: usize,
        held: Vec<String>,
        unread: &BTreeMap<CheckedPath, &str>,
    ) {
        let unread = unread
            .iter()
            .map(|(path, why)| format!("{} ({why})", quoted(path)))
            .collect();
        let mut said = vec![format!("The copy keeps {}.", files(count))];
        for (start, names) in [
            ("Only the command line applies", held),
            ("Nothing can apply", unread),
        ] {
            said.extend((!names.is_empty()).then(|| format!("{start} {}.", some_of(names))));
        }
        let (agent, folder) = (
            copy.store().arguments(),
            shell_word(&copy.top().to_string_lossy()),
        );
        let [diff, apply] = ["diff", "apply"]
            .map(|verb| quoted(format!("acp-runner {verb} {agent} --folder {folder}")));
        said.push(format!("Review with {diff}, then {apply}."));
        self.voice.tell(self.session, &said.join(" "));
    }
}

pub fn files(count: usize) -> String {
    counted(count, "changed file")
}

fn describe(left_out: &LeftOut) -> Vec<String> {
    let list = |what: &str, paths: &[CheckedPath]| {
        (!paths.is_empty())
            .then(|| format!("; {what} ({})", some_of(paths.iter().map(quoted).collect())))
    };
    let lists = [
        list("ignored files", &left_out.ignored),
        list("hidden and private paths", &left_out.apart),
        list("what cannot be read", &left_out.unreadable),
    ];
    let lists: String = lists.into_iter().flatten().collect();
    let history = left_out
        .history
        .map(|why| format!("Git has no history there: {why}."));
    [format!("Left out: git's hooks and credentials{lists}.")]
        .into_iter()
        .chain(history)
        .collect()
}

/// The diffs and a summary, unless they are too many to show.
pub fn content_of(changes: &Changes) -> Option<Vec<Value>> {
    let (mut summary, mut diffs, mut room) = (Vec::new(), Vec::new(), MAX_TEXT);
    for change in changes.shown() {
        let texts = changes.texts(change);
        summary.push(line_for(change, texts.is_none()));
        if let Some([old, new]) = texts.filter(|_| change.twin.is_none()) {
            room = room.checked_sub(old.len() + new.len())?;
            let path = format!("{}/{}", changes.top.display(), change.path);
            diffs.push(json!({ "type": "diff", "path": path, "oldText": change.old.map(|_| old), "newText": new }));
        }
        (summary.len() <= MAX_FILES).then_some(())?;
    }
    Some(
        diffs
            .into_iter()
            .chain([words(&summary.join("\n"))])
            .collect(),
    )
}

fn line_for(change: &Change, is_binary: bool) -> String {
    let size = change
        .new
        .filter(|_| is_binary)
        .map(|new| format!("binary, {} bytes", new.size));
    let remarks = change.remark().map(str::to_owned).into_iter().chain(size);
    let remarks: Vec<_> = remarks.map(|remark| format!(" ({remark})")).collect();
    format!(
        "- {} {}{}",
        change.status(),
        quoted(change.title()),
        remarks.concat()
    )
}
