//! `prune`

use serde_json::json;

use super::output;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::progress::size;
use crate::engine::Engine;
use crate::session::detached::Detached;
use crate::upkeep::prune::{self, Item, Scope};
use crate::workspace::history::{History, Status, StoredWorkspace};

#[derive(clap::Args)]
pub struct Args {
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Also what is still of use and can be made again: parts, tools, images, and home and private
    /// volumes
    #[arg(long)]
    all: bool,
    /// Also the agents' state, with their sign-ins and sessions
    #[arg(long)]
    state: bool,
    /// Also every copy and task, whatever it holds, and all that `undo` could bring back
    #[arg(long)]
    work: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let engine = Engine::connect(home).await?;
        if !self.dry_run {
            engine.sweep().await?;
            super::tidy::catch_up(&engine, home).await;
        }

        let reach = Scope {
            all: self.all,
            state: self.state,
            work: self.work,
        };
        let mut scan = Box::pin(prune::scan(&engine, home, reach)).await?;
        let mut freed = Vec::new();
        for item in &scan.items {
            let is_gone = self.dry_run || item.remove(&engine, home).await?;
            if item.frees_space() && is_gone {
                freed.push(item);
            } else if item.frees_space() {
                scan.kept
                    .push(format!("{} {}: it has come into use", item.kind, item.name));
            }
        }
        if !self.dry_run {
            forget_old(home).context(|| "cannot trim the histories")?;
        }
        report(&freed, &scan.kept, self.json, self.dry_run);
        Ok(())
    }
}

/// Prints what was freed, or in a dry run would be, and what was kept.
fn report(freed: &[&Item], kept: &[String], as_json: bool, is_dry_run: bool) {
    let total: u64 = freed.iter().filter_map(|item| item.bytes).sum();
    if as_json {
        let entry =
            |item: &&Item| json!({ "kind": item.kind, "name": item.name, "bytes": item.bytes });
        let removed: Vec<_> = freed.iter().map(entry).collect();
        output::print_json(&json!({ "removed": removed, "kept": kept, "bytes": total }));
        return;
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
        let verb = if is_dry_run { "would free" } else { "freed" };
        output::print(format_args!("{verb} {}", size(total)));
    }
    for item in kept {
        output::note(&format!("kept {item}"));
    }
}

/// Trims each history. The output of a detached run goes once its workspace has.
fn forget_old(home: &Home) -> std::io::Result<()> {
    let mut workspaces = Vec::new();
    for history in History::all(home, None)? {
        if let Err(error) = history.trim() {
            output::note(&format!(
                "kept the whole history of {}: {error}",
                history.top().display()
            ));
        }
        workspaces.extend(history.workspaces()?);
    }

    for (run, info) in Detached::all(home) {
        let is_own = |stored: &StoredWorkspace| {
            let about = &stored.about;
            about.agent == info.launch.agent
                && about.task == info.task
                && about.status == Status::Active
                && *stored.history.top() == *info.folder
        };
        if !workspaces.iter().any(is_own) {
            run.remove();
        }
    }
    Ok(())
}
