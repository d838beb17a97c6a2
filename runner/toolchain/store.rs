//! The store as a whole: what it holds, and how sets leave and enter it without an install.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::{DESCRIPTION, Installed, mount, prefix, volume};
use crate::base::failure::{Context, Result};
use crate::base::machine_paths::TOOLS;
use crate::base::progress::Progress;
use crate::base::secret;
use crate::engine::plan::{Plan, Role, User, label};
use crate::link::{Link, Output, Status};
use crate::part::{Builder, Store};

/// Removes a set, under the lock of `install.sh`. The description goes first, so that no half of a
/// set counts.
const REMOVE: &str =
    r#"exec 9>>".$0.lock" && flock -n 9 || exit 75; rm -f "$0/$1" && rm -rf "$0" "$0.work""#;
/// Gives an unpacked folder the set's name, under the same lock, unless the set is there.
const MOVE_IN: &str = concat!(
    r#"exec 9>>".$0.lock" && flock 9 && "#,
    r#"{ test -e "$0/$1" || { rm -rf "$0" && sync -f . && mv "$2" "$0"; }; }"#,
);
/// The status of [`REMOVE`] when an install holds the lock.
const BUSY: Status = Status::Code(75);

/// Lists the sets by their keys.
///
/// A set has no description while it is being installed, or if its builder was lost.
pub async fn list(store: &Store) -> Result<BTreeMap<String, Option<Installed>>> {
    let engine = &store.engine;
    let filter = format!("{}={}", label::ROLE, Role::Tools.name());
    let stores = engine.volumes(&filter).await?;
    let own_name = volume(&engine.owner);
    if stores.iter().all(|volume| volume.name != own_name) {
        return Ok(BTreeMap::new());
    }

    let plan = Plan {
        mounts: vec![mount(&engine.owner, true)],
        ..Plan::new(Role::Builder, engine.guest_image().await?, User::ROOT)
    };
    let machine = engine.start(&plan).await?;
    let sets = read_sets(&machine.link).await;
    machine.stop().await;
    sets.context(|| "cannot read the store of tools")
}

async fn read_sets(link: &Link) -> io::Result<BTreeMap<String, Option<Installed>>> {
    let mut files = link.files().await?;
    let mut listings = files.list(&[PathBuf::from(TOOLS)]).await?;
    let entries = listings.pop().flatten().unwrap_or_default();
    let mut sets = BTreeMap::new();
    for entry in entries {
        let name = String::from_utf8_lossy(&entry.name);
        let key = name.trim_end_matches(".work");
        let is_lock = key.starts_with('.');
        if !is_lock {
            sets.insert(key.to_owned(), Installed::read(&mut files, key).await?);
        }
    }
    Ok(sets)
}

/// Starts a builder that can write to the store.
async fn start_builder(store: &Store) -> Result<Builder> {
    let tools = mount(&store.engine.owner, false);
    Builder::start(store, Some(tools), &[]).await
}

/// Removes a set, and returns whether it did. One that is being installed stays.
pub async fn remove(store: &Store, key: &str) -> Result<bool> {
    let builder = start_builder(store).await?;
    let argv = ["sh", "-c", REMOVE, key, DESCRIPTION];
    let output = builder.output(&argv, &[]).await;
    builder.stop().await;

    if output.as_ref().is_ok_and(|output| output.status == BUSY) {
        return Ok(false);
    }
    output
        .and_then(Output::checked)
        .context(|| format!("cannot remove {key}"))?;
    Ok(true)
}

/// Adds the set whose folder `archive` holds. A set that is there already stays as it is.
pub async fn import(store: &Store, key: &str, archive: File, progress: &Progress) -> Result<()> {
    let builder = start_builder(store).await?;
    // If this runner is killed, `prune` finds a set with no description.
    let staging = prefix(&format!("import-{}.work", secret::random_hex::<4>()));
    let import = async {
        builder.unpack_tree(&staging, archive, progress).await?;
        let argv = ["sh", "-c", MOVE_IN, key, DESCRIPTION, &staging];
        builder.run(&argv, &[]).await
    };
    let imported = import.await;
    let tidied = builder.run(&["rm", "-rf", &staging], &[]).await;
    builder.stop().await;
    imported?;
    tidied?;
    Ok(())
}
