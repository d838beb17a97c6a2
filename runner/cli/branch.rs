//! Makes a branch of a copy's work, for `apply --branch` and `pr`, and says what it holds.

use super::{diff, output};
use crate::base::failure::{Failure, Result};
use crate::base::text;
use crate::volumes::{Branched, Handle};
use crate::workspace::review::{Change, Changes, Conflict};

/// Makes or moves the branch `name`, and notes what it holds and lacks. See [`Handle::branch`] for
/// `last`.
pub async fn make(
    copy: &Handle,
    name: &str,
    last: Option<String>,
    changes: &Changes,
) -> Result<Branched> {
    require_complete(copy, changes)?;
    let made = copy.branch(name, last).await?;
    for note in notes_on(copy, changes, &made) {
        output::note(&text::one_line(&note));
    }
    diff::note_ignored(copy, changes);
    Ok(made)
}

/// Returns a line that says how many commits the branch `name` got.
pub fn describe(name: &str, made: &Branched) -> String {
    let commits = text::counted(made.commits, "new commit");
    text::one_line(&format!("branch {name} has {commits}"))
}

/// Fails if a file cannot be read, or still has conflict markers.
fn require_complete(copy: &Handle, changes: &Changes) -> Result<()> {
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
    Ok(())
}

/// Lists what the person may not expect of the branch.
fn notes_on(copy: &Handle, changes: &Changes, made: &Branched) -> Vec<String> {
    let named = copy.arguments();
    let mut notes = Vec::new();
    for change in changes.shown() {
        if let Some(flag) = change.flag {
            notes.push(format!("it has {} (flagged: {flag})", change.title()));
        }
    }
    if let Some(base) = &made.older_base {
        notes.push(format!(
            "it starts from commit {base:.8}, on which the work was done"
        ));
    }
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
    notes
}
