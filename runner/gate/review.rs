//! Tells the person that a folder is a copy, and offers them its changes when a turn ends.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Gate;
use super::peer::Peer;
use super::question::{Asking, words};
use crate::base::failure::Result;
use crate::base::text::{quoted, shell_word, some_of};
use crate::sandbox::machine::Machine;
use crate::sandbox::workspace::copy::{
    Applying, Change, Changes, CheckedPath, LeftOut, PrivateCopy, Turn,
};

/// More than this is left to the command line: nobody reads it in a dialog.
const MAX_FILES: usize = 200;
const MAX_TEXT: usize = 4 << 20;

impl Gate {
    /// Once in each session.
    pub(super) fn tell_of_copies(&self, machine: &Machine, session: &str) {
        let was_told = self
            .table()
            .sessions
            .get_mut(session)
            .map(|it| std::mem::replace(&mut it.told.of_copy, true));
        for (copy, left_out) in machine.copies().iter().filter(|_| was_told == Some(false)) {
            let (agent, top) = (&self.launcher.agent.id, copy.top().to_string_lossy());
            let mut said =
                vec![format!("acp-runner: {agent} has a private copy of {}.", quoted(&top))];
            said.push(
                if machine.folders.is_read_only {
                    "It is read-only."
                } else {
                    "Your folder changes only when you apply its work."
                }
                .into(),
            );
            said.extend(describe(left_out));
            if self.launcher.scope.is_remote {
                said.push(
                    "The engine is on another computer, so it cannot mount the folder.".into(),
                );
            }
            if !machine.folders.trusted {
                let command = quoted(format!("acp-runner trust {}", shell_word(&top)));
                said.push(format!("If you trust what is in the folder, run {command}."));
            }
            self.notice(session, &said.join(" "));
        }
    }

    /// Gives up the turns once it has their changes, so that an open question holds up nobody.
    pub(super) async fn review(
        &self,
        peer: &Arc<Peer>,
        machine: &Machine,
        session: &str,
        turns: Vec<Turn>,
        stop: &CancellationToken,
    ) {
        let mut found = Vec::new();
        for (copy, _) in machine.copies() {
            let changes = stop.run_until_cancelled(self.news_of(copy, machine, session)).await;
            found.extend(changes.and_then(Result::transpose).map(|changes| (copy, changes)));
        }
        drop(turns);
        for (copy, changes) in found {
            let offered = async { self.offer(peer, machine, copy, changes?, session, stop).await };
            if let Err(failure) = offered.await {
                self.notice(session, &format!("acp-runner: {}", quoted(failure)));
            }
        }
    }

    /// What was kept for later is not offered again until there is more.
    async fn news_of(
        &self,
        copy: &PrivateCopy,
        machine: &Machine,
        session: &str,
    ) -> Result<Option<Changes>> {
        let known =
            self.table().sessions.get(session).map(|it| it.told.changes.get(copy.top()).cloned());
        let Some(known) = known else { return Ok(None) };
        let changes = Box::pin(copy.changes_since(machine.link(), known.as_deref())).await?;
        if let (Some(changes), Some(session)) = (&changes, self.table().sessions.get_mut(session)) {
            session.told.changes.insert(copy.top().to_owned(), changes.digest());
        }
        Ok(changes.filter(|changes| !changes.is_empty()))
    }

    async fn offer(
        &self,
        peer: &Arc<Peer>,
        machine: &Machine,
        copy: &PrivateCopy,
        mut changes: Changes,
        session: &str,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut kept = changes.count();
        let held = changes.shown().filter_map(|it| Some((it, it.conflict.or(it.flag)?)));
        let mut held: Vec<_> =
            held.map(|(it, why)| format!("{} ({why})", quoted(it.title()))).collect();
        let unread = std::mem::take(&mut changes.unread);
        changes.list.retain(|change| change.conflict.or(change.flag).is_none());
        let count = changes.count();
        let asks = count > 0 && !self.launcher.options.no_ask && !stop.is_cancelled();
        if let Some(content) = asks.then(|| content_of(&changes)).flatten() {
            let of_all =
                if count < kept { format!("{count} of {}", files(kept)) } else { files(kept) };
            let asking = Asking {
                about: "apply",
                title: format!("acp-runner: apply {of_all} to your folder?"),
                kind: "edit",
                content,
                yes: "Apply",
                no: "Keep for later",
                session,
            };
            match self.ask(peer, asking).await {
                Some(true) => {
                    let ready = stop
                        .run_until_cancelled(Box::pin(copy.lock_for(&mut changes, machine.link())));
                    if let Some(locked) = ready.await {
                        let left = locked?.apply(changes, Applying::WhatFits).await?.left;
                        kept = kept - count + left.len();
                        held.extend(
                            left.iter()
                                .map(|(path, why)| format!("{} ({})", quoted(path), quoted(why))),
                        );
                    }
                }
                Some(false) => {
                    stop.run_until_cancelled(copy.note_declined(&changes)).await.transpose()?;
                }
                None => {}
            }
        }
        if kept > 0 {
            let unread = unread.iter().map(|(path, why)| format!("{} ({why})", quoted(path)));
            self.tell_what_is_kept(copy, session, kept, held, unread.collect());
        }
        Ok(())
    }

    fn tell_what_is_kept(
        &self,
        copy: &PrivateCopy,
        session: &str,
        count: usize,
        held: Vec<String>,
        unread: Vec<String>,
    ) {
        let mut said = vec![format!("acp-runner: The copy keeps {}.", files(count))];
        for (start, names) in
            [("Only the command line applies", held), ("Nothing can apply", unread)]
        {
            said.extend((!names.is_empty()).then(|| format!("{start} {}.", some_of(names))));
        }
        let (agent, folder) = (&self.launcher.agent.id, shell_word(&copy.top().to_string_lossy()));
        let [diff, apply] = ["diff", "apply"]
            .map(|verb| quoted(format!("acp-runner {verb} {agent} --folder {folder}")));
        said.push(format!("Review with {diff}, then {apply}."));
        self.notice(session, &said.join(" "));
    }
}

fn files(count: usize) -> String {
    format!("{count} changed file{}", if count == 1 { "" } else { "s" })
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
    let history = left_out.history.map(|why| format!("Git has no history there: {why}."));
    [format!("Left out: git's hooks and credentials{lists}.")].into_iter().chain(history).collect()
}

/// A summary and the diffs. `None` if they are too many to show.
fn content_of(changes: &Changes) -> Option<Vec<Value>> {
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
    Some([words(&summary.join("\n"))].into_iter().chain(diffs).collect())
}

fn line_for(change: &Change, is_binary: bool) -> String {
    let size = change.new.filter(|_| is_binary).map(|new| format!("binary, {} bytes", new.size));
    let remarks = change.remark().map(str::to_owned).into_iter().chain(size);
    let remarks: Vec<_> = remarks.map(|remark| format!(" ({remark})")).collect();
    format!("- {} {}{}", change.status(), quoted(change.title()), remarks.concat())
}
