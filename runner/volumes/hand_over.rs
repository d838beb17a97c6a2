//! Gives a copy to another folder, after a move that could not be followed.

use std::io;
use std::path::Path;

use super::Handle;
use super::listing::{copies, labels_of};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::engine::plan::{Role, label};
use crate::engine::{Engine, Volume};
use crate::workspace::history::{History, Withheld, upgrade};

/// Gives the folder `here` the agent's copy of `old`, which may also be the name of a volume.
///
/// Returns false if there is no such copy.
pub async fn hand_over(
    engine: &Engine,
    home: &Home,
    (agent, task): (&str, Option<&str>),
    old: &Path,
    here: &str,
) -> Result<bool> {
    let cannot = || format!("cannot give {here} the copy of {}", old.display());
    let named = copies_named(engine, agent, old).await?;
    let labels: Vec<_> = named.iter().map(labels_of).collect();
    upgrade::adopt(home, &labels, None).context(cannot)?;

    let mut all = copies(engine, home, Some(Path::new(here))).await?;
    all.retain(|copy| copy.is_active() && copy.record() == agent && copy.task() == task);
    let is_named = |copy: &&Handle| named.iter().any(|volume| volume.name == copy.stored.name);
    // A copy that is kept apart wins, and among equals the one that was used last.
    let of_old = all
        .iter()
        .filter(|copy| copy.top() == old)
        .rev()
        .max_by_key(|copy| copy.is_stray());
    let current = all
        .iter()
        .find(|copy| copy.top() == Path::new(here) && !copy.is_stray());
    let Some(source) = all.iter().find(is_named).or(of_old) else {
        // The same command again, or a rename that was followed unasked.
        return Ok(current.is_some());
    };
    if current.is_some_and(|current| current.stored.name == source.stored.name) {
        return Ok(true);
    }

    if current.is_some() && !source.is_stray() && !is_named(&source) {
        let message = format!("{} and this folder each have their own copy", old.display());
        return Err(Failure::new(message)
            .with_hint("leave out --from, or discard this folder's copy first"));
    }
    source.require_idle().await?;
    if let Some(current) = current {
        current.make_way().await?;
    }

    let source = source.hold().await?;
    Withheld::carry_over(home, source.top(), Path::new(here))?;
    move_history(&source, home, here).context(cannot)?;
    tracing::info!("the copy of {} is now that of {here}", old.display());
    Ok(true)
}

/// Lists the agent's copies that may be this home's, and whose volume has the last name of `path`.
async fn copies_named(engine: &Engine, agent: &str, path: &Path) -> Result<Vec<Volume>> {
    let first_release = &engine.owner().first_release;
    let of_agent = format!("{}={agent}", label::RECORD);
    let mut volumes = engine.volumes(&of_agent).await?;
    volumes.retain(|volume| {
        path.file_name().is_some_and(|name| *name == *volume.name)
            && volume.label(label::ROLE) == Role::Copy.name()
            && first_release.would_take_for_ours(volume.label(label::HOME))
    });
    Ok(volumes)
}

/// Moves what is stored of a copy into the history of `folder`, and marks it as just used.
fn move_history(copy: &Handle, home: &Home, folder: &str) -> io::Result<()> {
    upgrade::finish(&copy.stored)?;
    let history = History::of(home, folder)?;
    if history.id() == copy.stored.history.id() {
        return copy.stored.note_use();
    }
    copy.stored.move_to(&history)?.note_use()
}
