//! Measures volumes with `du` in a machine. The engine's own count walks every volume that it has,
//! other programs' too.

use std::collections::HashMap;

use super::Item;
use crate::base::failure::{Context, Result};
use crate::engine::plan::{Mount, Plan, Role, User};
use crate::link::Spawn;
use crate::part::{Store, base};

pub const VOLUMES_PER_MACHINE: usize = 100;
const KIB: u64 = 1024;

/// Fills in the items' sizes. They are a courtesy, so a failure only leaves them unknown.
pub async fn measure(store: &Store, items: &mut [Item]) {
    for batch in items.chunks_mut(VOLUMES_PER_MACHINE) {
        let volumes: Vec<_> = batch.iter().flat_map(Item::volumes).cloned().collect();
        let sizes = match sizes(store, &volumes).await {
            Ok(sizes) => sizes,
            Err(failure) => return tracing::debug!("{failure}"),
        };
        for item in batch.iter_mut().filter(|item| item.bytes.is_none()) {
            item.bytes = item
                .volumes()
                .iter()
                .map(|volume| sizes.get(volume).copied())
                .sum();
        }
    }
}

/// Returns the bytes in each volume, by its name. Without the base image it measures none.
pub async fn sizes(store: &Store, volumes: &[String]) -> Result<HashMap<String, u64>> {
    let engine = &store.engine;
    if volumes.is_empty() || engine.image_id(&base::tag()).await?.is_none() {
        return Ok(HashMap::new());
    }
    let mount = |name: &String| Mount::Volume {
        name: name.clone(),
        target: format!("/mnt/{name}"),
        read_only: true,
        labels: HashMap::new(),
    };
    let image = engine.prepare(&base::tag(), User::ROOT, &[]).await?;
    let mounts = volumes.iter().map(mount).collect();
    // It runs as the files' owner, since root has no capabilities here.
    let plan = Plan {
        mounts,
        ..Plan::new(Role::Builder, image, engine.user)
    };
    let running = engine.start(&plan).await?;

    let mut argv = vec!["du".to_owned(), "-sk".to_owned()];
    argv.extend_from_slice(volumes);
    let du = Spawn {
        argv,
        cwd: "/mnt".into(),
        ..Spawn::default()
    };
    let output = async { running.link.spawn(&du).await?.output().await }.await;
    running.stop().await;
    let output = output.context(|| "cannot measure the volumes")?;
    Ok(output.stdout.lines().filter_map(parse_size).collect())
}

/// Reads one line of `du -sk` as a name and its bytes.
fn parse_size(line: &str) -> Option<(String, u64)> {
    let (kibibytes, name) = line.split_once('\t')?;
    let bytes = kibibytes.parse::<u64>().ok()?.checked_mul(KIB)?;
    Some((name.to_owned(), bytes))
}
