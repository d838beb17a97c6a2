//! The live folders that one machine has.

use std::path::{Path, PathBuf};

use futures_util::future::join_all;

use super::Machine;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::text::{quoted, some_of};
use crate::config::record::Agent;
use crate::engine::{Engine, Running};
use crate::folders::Folders;
use crate::volumes::layout::Layout;
use crate::volumes::{Barrier, LiveFolder};

/// Prints those of its arguments that name no program.
const FIND_MISSING: &str = r#"for name; do command -v -- "$name" >/dev/null || echo "$name"; done"#;

/// The live folders that one machine has.
#[derive(Default)]
pub struct LiveFolders(pub Vec<LiveFolder>);

/// Waits until all that is pending in a machine's live folders has crossed.
#[derive(Clone, Default)]
pub struct Barriers(Vec<Barrier>);

impl Barriers {
    pub async fn wait(&self) {
        join_all(self.0.iter().map(Barrier::wait)).await;
    }
}

impl LiveFolders {
    /// Opens the live folders, and adds their mounts to `layout`.
    ///
    /// `foreign` are the dependency folders that no machine gets.
    pub async fn open(
        engine: &Engine,
        home: &Home,
        agent: &Agent,
        folders: &Folders,
        foreign: &[PathBuf],
        layout: &mut Layout,
    ) -> Result<Self> {
        if folders.is_copy {
            return Ok(Self::default());
        }
        let mut all = Vec::new();
        for folder in folders.outermost() {
            let opened = LiveFolder::open(engine, home, agent, folder, folders, foreign);
            let mut live = Box::pin(opened).await?;
            live.lay_out(layout, folders.is_read_only);
            if folders.is_read_only {
                Box::pin(live.refresh()).await?;
                if !layout.private.is_empty() && Path::new(folders.main()).starts_with(folder) {
                    live.handle.make_folders(layout.private.clone()).await?;
                }
            }
            all.push(live);
        }
        Ok(Self(all))
    }

    /// Makes each ready for the agent's start. If the machine `stays` ours, they are mirrored.
    pub async fn start(&mut self, machine: &Running, stays: bool) -> Result<()> {
        for live in &mut self.0 {
            Box::pin(live.start(&machine.link, &machine.id, stays)).await?;
        }
        Ok(())
    }
}

impl Machine {
    pub fn live_folders(&self) -> &[LiveFolder] {
        &self.live.0
    }

    /// Returns the barriers of the folders that are being mirrored.
    pub fn barriers(&self) -> Barriers {
        let all = self.live_folders().iter();
        Barriers(all.filter_map(LiveFolder::barrier).collect())
    }

    /// Returns what the mirrors have had to say since the last call, as Markdown.
    pub fn take_live_notices(&self) -> Vec<String> {
        let all = self.live_folders().iter();
        all.flat_map(LiveFolder::take_notices).collect()
    }

    /// Lets all that is pending cross, where a turn begins or ends. `turns` has that turn's number
    /// in each folder, once it has begun. Returns notices for the person, as Markdown.
    pub async fn pass_boundary(&self, turns: &[Option<u64>]) -> Result<Vec<String>> {
        let all = self.live_folders().iter().enumerate();
        let passes = all.map(|(position, live)| {
            let own_turn = turns.get(position).copied().flatten();
            live.pass_boundary(own_turn, self.link())
        });
        join_all(passes).await.into_iter().collect::<Result<()>>()?;
        let mut notices = self.take_live_notices();
        for live in self.live_folders() {
            notices.extend(live.limits().0);
            notices.extend(live.describe_waiting());
        }
        Ok(notices)
    }

    /// Returns what the agent has to know of its live folders.
    pub async fn live_news(&self) -> Vec<String> {
        let all = self.live_folders().iter();
        let mut news: Vec<_> = all.filter_map(LiveFolder::news_for_agent).collect();
        if let Some(hooks) = self.broken_hooks().await {
            news.push(format!(
                "[acp-runner: These git hooks of the person's cannot start here: {hooks}. Tell \
                 them if you commit without those checks.]"
            ));
        }
        news
    }

    /// Names the person's hooks that cannot start here, each with the program that it lacks.
    pub(super) async fn broken_hooks(&self) -> Option<&str> {
        let found = self.broken_hooks.get_or_init(|| self.find_broken_hooks());
        found.await.as_deref()
    }

    async fn find_broken_hooks(&self) -> Option<String> {
        let all = self.live_folders().iter();
        let mut needs: Vec<_> = all.flat_map(LiveFolder::hook_needs).collect();
        if needs.is_empty() {
            return None;
        }
        let mut argv = vec!["sh", "-c", FIND_MISSING, "sh"];
        argv.extend(needs.iter().map(|need| need.program.as_str()));
        let missing = self.run(&argv).await.ok()?;

        needs.retain(|need| missing.lines().any(|line| line == need.program));
        if needs.is_empty() {
            return None;
        }
        let names = needs
            .iter()
            .map(|need| format!("{} (needs {})", quoted(&need.hook), quoted(&need.program)));
        Some(some_of(names.collect()))
    }

    /// Delivers what is left in each live folder, while the machine still runs.
    pub(super) async fn leave_live_folders(&self) {
        for live in self.live_folders() {
            Box::pin(live.leave(self.link())).await;
        }
    }

    /// Delivers what could not cross while the machine ran, such as a database that was open.
    pub(super) async fn finish_live_folders(&self) {
        let mirrored = self.live_folders().iter();
        for live in mirrored.filter(|live| live.barrier().is_some()) {
            if let Err(failure) = Box::pin(live.handle.catch_up()).await {
                tracing::warn!("{}", failure.report());
            }
        }
    }
}
