//! Tells the person that a folder is a copy, and offers them its changes when a turn ends.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Gate;
use super::peer::Peer;
use super::question::{Asking, words};
use crate::failure::Result;
use crate::machine::Machine;
use crate::text::{quoted, shell_word, some_of};
use crate::workspace::copy::{Change, Changes, CheckedPath, LeftOut, PrivateCopy};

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
                if machine.place.is_read_only {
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
            if !machine.place.vouched {
                let command = quoted(format!("acp-runner trust {}", shell_word(&top)));
                said.push(format!("If you trust what is in the folder, run {command}."));
            }
            self.notice(session, &said.join(" "));
        }
    }

    pub(super) async fn review(
        &self,
        peer: &Arc<Peer>,
        machine: &Machine,
        session: &str,
        stop: &CancellationToken,
    ) {
        for (copy, _) in machine.copies() {
            if let Err(failure) = self.review_copy(peer, machine, copy, session, stop).await {
                self.notice(session, &format!("acp-runner: {}", quoted(failure)));
            }
        }
    }

    async fn review_copy(
        &self,
        peer: &Arc<Peer>,
        machine: &Machine,
        copy: &PrivateCopy,
        session: &str,
        stop: &CancellationToken,
    ) -> Result<()> {
        let changes = stop.run_until_cancelled(copy.changes(Some(machine.link()))).await;
        let Some(mut changes) = changes.transpose()? else { return Ok(()) };
        let (digest, top) = (changes.digest(), copy.top());
        let before = self
            .table()
            .sessions
            .get_mut(session)
            .map(|it| it.told.changes.insert(top.to_owned(), digest.clone()));
        // What was kept for later is not offered again until there is more.
        if changes.list.is_empty() || before.is_none_or(|before| before == Some(digest)) {
            return Ok(());
        }
        let held = changes.shown().filter_map(|it| Some((it, it.conflict.or(it.flag)?)));
        let mut held: Vec<_> =
            held.map(|(it, why)| format!("{} ({why})", quoted(it.title()))).collect();
        changes.list.retain(|change| change.conflict.or(change.flag).is_none());
        let (agent, count) = (&self.launcher.agent.id, changes.shown().count());
        let mut kept = count;
        if let Some(content) =
            content_of(&changes).filter(|_| count > 0 && !self.launcher.options.no_ask)
        {
            let title = format!("acp-runner: apply {} to your folder?", files(count));
            let asking = Asking {
                about: "apply",
                title,
                kind: "edit",
                content,
                yes: "Apply",
                no: "Keep for later",
                session,
            };
            if self.ask(peer, asking).await == Some(true) {
                let left = copy.apply(changes, false).await?.left;
                held.extend(
                    left.iter()
                        .map(|(it, why)| format!("{} ({})", quoted(it.title()), quoted(why))),
                );
                kept = 0;
            }
        }
        let mut said = Vec::new();
        said.extend((kept > 0).then(|| format!("The copy keeps {}.", files(kept))));
        said.extend(
            (!held.is_empty()).then(|| format!("Only the command line applies {}.", some_of(held))),
        );
        if !said.is_empty() {
            let folder = shell_word(&top.to_string_lossy());
            let [diff, apply] = ["diff", "apply"]
                .map(|verb| quoted(format!("acp-runner {verb} {agent} --folder {folder}")));
            self.notice(
                session,
                &format!("acp-runner: {} Review with {diff}, then {apply}.", said.join(" ")),
            );
        }
        Ok(())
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
    [format!("Left out: git's hooks and settings{lists}.")].into_iter().chain(history).collect()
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
