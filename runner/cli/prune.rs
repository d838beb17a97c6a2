//! `prune`

use serde_json::json;

use super::output;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::progress::size;
use crate::sandbox::engine::Engine;
use crate::sandbox::prune::{self, Item, Reach};
use crate::sandbox::workspace::copy::CopyStore;
use crate::sandbox::workspace::snapshots::LiveFolder;
use crate::session::detached::{Detached, Order};

#[derive(clap::Args)]
pub struct Args {
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Also what is still of use and can be made again: parts, tools, images, home and private volumes; and the snapshots of live folders
    #[arg(long)]
    all: bool,
    /// Also the agents' state, with their sign-ins and sessions
    #[arg(long)]
    state: bool,
    /// Also the copies that hold unapplied work
    #[arg(long)]
    work: bool,
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let engine = Engine::connect(home).await?;
        if !self.dry_run {
            engine.sweep().await?;
            super::tidy::report(&engine, home).await;
        }
        let reach = Reach {
            all: self.all,
            state: self.state,
            work: self.work,
        };
        let mut survey = Box::pin(prune::survey(&engine, home, reach)).await?;
        let mut freed = Vec::new();
        for item in &survey.items {
            let is_gone = self.dry_run || item.remove(&engine, home).await?;
            if item.frees_space() && is_gone {
                freed.push(item);
            } else if item.frees_space() {
                survey
                    .kept
                    .push(format!("{} {}: it has come into use", item.kind, item.name));
            }
        }
        if !self.dry_run {
            forget_runs(&engine, home).await?;
        }
        let total: u64 = freed.iter().filter_map(|item| item.bytes).sum();
        if self.json {
            let entry =
                |item: &&Item| json!({ "kind": item.kind, "name": item.name, "bytes": item.bytes });
            let removed: Vec<_> = freed.iter().map(entry).collect();
            output::print_json(&json!({ "removed": removed, "kept": survey.kept, "bytes": total }));
            return Ok(());
        }
        if freed.is_empty() {
            output::print("nothing to free");
        } else {
            let row = |item: &&Item| {
                [
                    item.kind.clone(),
                    item.name.clone(),
                    item.bytes.map_or("-".into(), size),
                ]
            };
            output::print_table(["KIND", "WHAT", "SIZE"], freed.iter().map(row));
            let verb = if self.dry_run { "would free" } else { "freed" };
            output::print(format_args!("{verb} {}", size(total)));
        }
        for kept in &survey.kept {
            output::note(&format!("kept {kept}"));
        }
        Ok(())
    }
}

/// The output of a detached run goes once its copy or its snapshots have.
async fn forget_runs(engine: &Engine, home: &Home) -> Result<()> {
    let (copies, live) = (CopyStore::all(engine, home).await?, LiveFolder::all(home));
    for (
        run,
        Order {
            agent,
            folder,
            task,
            ..
        },
    ) in Detached::all(home)
    {
        let has_copy = copies.iter().any(|it| {
            it.record() == agent && it.folder() == &folder && it.task() == task.as_deref()
        });
        let is_live = task.is_none()
            && live
                .iter()
                .any(|it| it.agent == agent && it.folder == folder);
        if !has_copy && !is_live {
            run.remove();
        }
    }
    Ok(())
}
