//! Puts the state of a live folder into words, as Markdown for the person and as text for the
//! agent.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::failure::Failure;
use crate::base::text::{quoted, some_of};
use crate::volumes::Handle;
use crate::workspace::fs::RelPath;
use crate::workspace::git::refs::Checkout;
use crate::workspace::history::Side;
use crate::workspace::ops::mirror::Wait;
use crate::workspace::review::OtherBranch;

/// Vim has such a file open beside each one that it edits, and nobody misses it.
const SWAP_FILE: &[u8] = b".swp";

fn listed<'a>(paths: impl IntoIterator<Item = &'a RelPath>) -> Option<String> {
    let names: Vec<_> = paths.into_iter().map(quoted).collect();
    (!names.is_empty()).then(|| some_of(names))
}

fn listed_if(waiting: &BTreeMap<RelPath, Wait>, is_meant: fn(&Wait) -> bool) -> Option<String> {
    let meant = waiting.iter().filter(|(_, wait)| is_meant(wait));
    let paths = meant.map(|(path, _)| path);
    listed(paths.filter(|path| !path.bytes().ends_with(SWAP_FILE)))
}

pub fn paused(OtherBranch { work, folder }: &OtherBranch) -> String {
    format!(
        "You have switched to {}, and the agent is on {}. Nothing crosses until its turn ends or \
         you switch back.",
        quoted(folder.title()),
        quoted(work.title())
    )
}

pub fn committed_on(checkout: &Checkout) -> String {
    format!(
        "The agent's work is in its commits on {}. It now follows you to your branch.",
        quoted(checkout.title())
    )
}

pub fn kept(paths: &BTreeSet<RelPath>) -> Option<String> {
    let paths = listed(paths)?;
    Some(format!(
        "The agent deleted what you had changed, so that stays: {paths}."
    ))
}

pub fn failed(failure: &Failure) -> String {
    let cause = failure.to_markdown();
    format!("Changes are not crossing: {cause}. The agent's work is kept.")
}

pub fn lacks_watches(side: Side) -> String {
    let computer = match side {
        Side::Folder => "This computer",
        Side::Volume => "The engine's computer",
    };
    format!(
        "{computer} has run out of file watches, so changes are found by slower scans. Raise \
         `fs.inotify.max_user_watches` and `fs.inotify.max_user_instances` there."
    )
}

pub fn for_agent(waiting: &BTreeMap<RelPath, Wait>) -> Option<String> {
    let conflicts = listed_if(waiting, |wait| *wait == Wait::Conflict).map(|paths| {
        format!(
            "The person has changed these files in the same places as you, so they have their \
             version and you have yours until they choose: {paths}."
        )
    });
    let held = listed_if(waiting, |wait| matches!(wait, Wait::Held(_)))
        .map(|paths| format!("Your changes to these wait for the person's yes: {paths}."));
    let said: Vec<_> = conflicts.into_iter().chain(held).collect();
    (!said.is_empty()).then(|| format!("[acp-runner: {}]", said.join(" ")))
}

impl Handle {
    pub(super) fn describe_waiting(&self, waiting: &BTreeMap<RelPath, Wait>) -> Vec<String> {
        let agent = self.arguments();
        let conflicts = listed_if(waiting, |wait| *wait == Wait::Conflict).map(|paths| {
            format!(
                "You and the agent both changed {paths}, and each keeps their own. `acp-runner \
                 diff {agent}` shows the agent's, `acp-runner apply {agent} --markers PATH` gives \
                 you both, `--force` takes the agent's, and `acp-runner discard {agent} PATH` \
                 keeps yours."
            )
        });
        let open = listed_if(waiting, |wait| *wait == Wait::Open).map(|paths| {
            format!("These cross once no program has them open for writing: {paths}.")
        });
        let describe = |(path, wait): (&RelPath, &Wait)| match wait {
            Wait::Failed(why) => Some(format!("{} ({})", quoted(path), quoted(why))),
            _ => None,
        };
        let failed: Vec<_> = waiting.iter().filter_map(describe).collect();
        let failed = (!failed.is_empty())
            .then(|| format!("These cannot cross, and are kept: {}.", some_of(failed)));
        [conflicts, open, failed].into_iter().flatten().collect()
    }

    pub(super) fn describe_bulk(&self, bulk: &BTreeSet<RelPath>) -> Vec<String> {
        let (mounted, absent): (Vec<_>, Vec<_>) = bulk
            .iter()
            .partition(|path| self.live.paths.contains(*path));
        let mounted = listed(mounted).map(|paths| {
            format!(
                "Too large to mirror, and so read-only for the agent: {paths}. `machine.mount` \
                 lets it write there, with no undo."
            )
        });
        let remedy = if self.is_on_local_engine() {
            "A new machine mounts it"
        } else {
            "`machine.include` mirrors it all the same"
        };
        let absent = listed(absent)
            .map(|paths| format!("Too large to mirror, and so left out: {paths}. {remedy}."));
        mounted.into_iter().chain(absent).collect()
    }

    pub(super) fn describe_emptied(&self) -> String {
        format!(
            "{} is empty, as if its disk were gone, so nothing crosses until it holds something \
             again. `acp-runner discard {}` starts afresh.",
            quoted(self.top().display()),
            self.arguments()
        )
    }

    /// Says that this task has the work that was left on `branch`.
    pub(super) fn describe_shelved(&self, branch: &str) -> String {
        let named = self.arguments();
        format!(
            "You left {} while the agent worked there, so what it had not committed is now a \
             task. `acp-runner diff {named}` shows that, and back on that branch `acp-runner \
             apply {named}` takes it.",
            quoted(branch)
        )
    }
}
