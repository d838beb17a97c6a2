//! Makes a branch of a copy's work, for `apply --branch` and `pr`, and says what it holds.

use super::{diff, output};
use crate::base::failure::{Failure, Result};
use crate::base::text;
use crate::volumes::{Branched, Handle};
use crate::workspace::review::{Change, Changes, Conflict};

/// See [`Handle::branch`] for `last`.
pub async fn make(
    copy: &Handle,
    name: &str,
    last: Option<String>,
    changes: &Changes,
) -> Result<Branched> {
    let named = copy.arguments();
    if !changes.unread.is_empty() {
        let unread = changes
            .unread
            .iter()
            .map(|(path, why)| text::one_line(&format!("  {path}: {}", why.reason())));
        let unread = unread.collect::<Vec<_>>().join("\n");
        return Err(
            Failure::new(format!("no branch was made, as it would lack:\n{unread}"))
                .with_hint(format!("`acp-runner discard {named} PATH` gives one up")),
        );
    }
    let is_unresolved = |change: &&Change| change.conflict == Some(Conflict::Unresolved);
    if let Some(change) = changes.list.iter().find(is_unresolved) {
        let path = text::one_line(&change.path.to_string());
        let message = format!("no branch was made, as {path} still has conflict markers");
        return Err(Failure::new(message).with_hint(format!(
            "have the agent resolve them, or take the update back with `acp-runner undo {named}`"
        )));
    }
    let made = copy.branch(name, last).await?;

    let mut notes = Vec::new();
    let flagged = |change: &Change| {
        Some(format!(
            "it has {} (flagged: {})",
            change.title(),
            change.flag?
        ))
    };
    notes.extend(changes.shown().filter_map(flagged));
    notes.extend(
        made.older_base
            .as_ref()
            .map(|base| format!("it starts from commit {base:.8}, on which the work was done")),
    );
    if made.is_rewritten {
        notes
            .push("the agent's commits were made again, to hold just what `diff` shows".to_owned());
    }
    if !made.lacks.is_empty() {
        let paths = text::some_of(made.lacks.iter().map(ToString::to_string).collect());
        notes.push(format!(
            "it lacks what was applied to {paths}, which you have edited and not committed"
        ));
    }
    if !changes.other_work.is_empty() {
        notes.push(format!(
            "the copy holds {}; a branch takes only what is checked out there, and `acp-runner \
             diff {named} --bundle FILE` exports all commits",
            text::some_of(changes.other_work.clone())
        ));
    }
    for note in notes {
        output::note(&text::one_line(&note));
    }
    diff::note_ignored(copy, changes);
    Ok(made)
}
