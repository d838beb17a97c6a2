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
use crate::link::{Output, Status};
use crate::part::{Builder, Store};

/// It takes the lock of `install.sh`. The description goes first, so that no half of a set counts.
const REMOVE: &str =
    r#"exec 9>>".$0.lock" && flock -n 9 || exit 75; rm -f "$0/$1" && rm -rf "$0" "$0.work""#;
const MOVE_IN: &str = concat!(
    r#"exec 9>>".$0.lock" && flock 9 && "#,
    r#"{ test -e "$0/$1" || { rm -rf "$0" && sync -f . && mv "$2" "$0"; }; }"#,
);
const BUSY: Status = Status::Code(75);

/// By their keys. A set has no description while it is being installed, or if its builder was lost.
pub async fn list(store: &Store) -> Result<BTreeMap<String, Option<Installed>>> {
    let engine = &store.engine;
    let mut sets = BTreeMap::new();
    let stores = engine
        .volumes(&format!("{}={}", label::ROLE, Role::Tools.name()))
        .await?;
    if stores.iter().all(|it| it.name != volume(&engine.owner)) {
        return Ok(sets);
    }
    let bare = Plan::new(Role::Builder, engine.guest_image().await?, User::ROOT);
    let machine = engine
        .start(&Plan {
            mounts: vec![mount(&engine.owner, true)],
            ..bare
        })
        .await?;
    let read = async {
        let mut files = machine.link.files().await?;
        for entry in files
            .list(&[PathBuf::from(TOOLS)])
            .await?
            .into_iter()
            .flatten()
            .flatten()
        {
            let name = String::from_utf8_lossy(&entry.name);
            let key = name.trim_end_matches(".work");
            if !key.starts_with('.') {
                sets.insert(key.to_owned(), Installed::read(&mut files, key).await?);
            }
        }
        io::Result::Ok(())
    };
    let read = read.await;
    machine.stop().await;
    read.map(|()| sets)
        .context(|| "cannot read the store of tools")
}

/// False if it is being installed, and stays.
pub async fn remove(store: &Store, key: &str) -> Result<bool> {
    let builder = Builder::start(store, Some(mount(&store.engine.owner, false)), &[]).await?;
    let argv = ["sh", "-c", REMOVE, key, DESCRIPTION];
    let output = async { builder.spawn(&argv, &[]).await?.output().await }.await;
    builder.stop().await;
    if output.as_ref().is_ok_and(|it| it.status == BUSY) {
        return Ok(false);
    }
    output
        .and_then(Output::checked)
        .map(|_| true)
        .context(|| format!("cannot remove {key}"))
}

/// `archive` holds the set's folder. A set that is there already stays as it is.
pub async fn import(store: &Store, key: &str, archive: File, progress: &Progress) -> Result<()> {
    let builder = Builder::start(store, Some(mount(&store.engine.owner, false)), &[]).await?;
    // If this runner is killed, `prune` finds a set with no description.
    let passing = prefix(&format!("import-{}.work", secret::random_hex::<4>()));
    let import = async {
        builder.unpack_tree(&passing, archive, progress).await?;
        builder
            .run(&["sh", "-c", MOVE_IN, key, DESCRIPTION, &passing], &[])
            .await
    };
    let imported = import.await;
    let tidied = builder.run(&["rm", "-rf", &passing], &[]).await;
    builder.stop().await;
    imported.and(tidied).map(drop)
}
