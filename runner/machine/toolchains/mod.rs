//! The tools of one machine. Each command is a shim, whose first call asks here for its set.

mod for_agent;
mod home;
mod install;
mod shims;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use install::Install;
use shims::Shims;
pub use shims::ToolEnvironment;

use super::Launcher;
use super::person::PersonChannel;
use crate::base::failure::{Context, Result};
use crate::base::machine_paths::{HOME, TOOLS_BASH_ENV};
use crate::base::task::{self, Task, lock};

use crate::config::answers::Permit;
use crate::config::toolchain::{Tools, Wanted};
use crate::engine::archive::READABLE;
use crate::folders::Folders;
use crate::link::menu::{MENU, READY};
use crate::link::{self, Files, GUEST, Link, Spawn};
use crate::part::{Built, Store};
use crate::toolchain::{Choice, Chosen, Installed, Origin, key};

/// The tools of one machine.
pub struct Toolchains {
    launcher: Arc<Launcher>,
    folders: Folders,
    link: Link,
    /// The port in the machine at which shims ask for their sets.
    port: u16,
    /// The names of the machine's parts.
    parts: Vec<String>,
    state: Mutex<ToolState>,
    /// The paths of the shims that exist. It is held while the menu is written, so that an older
    /// one never replaces a newer.
    writing: tokio::sync::Mutex<BTreeSet<String>>,
    person: Arc<PersonChannel>,
}

/// Which tools a machine is offered, and how far each is from being ready.
#[derive(Default)]
struct ToolState {
    choice: Choice,
    /// The sets that can be used, by their keys.
    ready: BTreeMap<String, Installed>,
    /// The last install of each set, by its key.
    installs: HashMap<String, Install>,
    /// The tools whose `prepare` has run.
    prepared: BTreeSet<String>,
    /// The locks that keep `prune` from the sets.
    locks: Vec<File>,
}

/// The tools of a machine, which are served until this is dropped.
pub struct ToolServer {
    pub tools: Arc<Toolchains>,
    _shims: Task,
}

impl Drop for ToolServer {
    fn drop(&mut self) {
        // An install ends when it is dropped, and its builder then removes what it has half made.
        let installs = std::mem::take(&mut lock(&self.tools.state).installs);
        drop(installs);
    }
}

impl Launcher {
    /// Reads the folders, and returns the tools that they get, unless tools are turned off.
    pub(super) fn choose_tools(&self, folders: &Folders) -> Option<Choice> {
        let own = Some(self.agent.machine.tools.clone());
        let Some(Tools::On(mut named)) = Tools::over(self.options.tools.clone(), own) else {
            return None;
        };
        // Where two name one tool, the first wins. A file that cannot be read has failed the start.
        for permit in self.remembered(folders).unwrap_or_default() {
            if let Permit::Tool(wanted) = permit {
                named.push(wanted);
            }
        }
        if self.has_docker() {
            named.push(Wanted::usual("docker"));
        }
        if folders.list.is_empty() {
            return None;
        }
        let paths = folders.outermost().into_iter().map(Path::new);
        Some(Choice::make(&named, paths, &self.home().user))
    }
}

impl Toolchains {
    /// Writes the shims and their menu into the machine, and starts to serve them.
    pub async fn open(
        launcher: &Arc<Launcher>,
        folders: &Folders,
        link: &Link,
        choice: Choice,
        parts: &[Built],
        person: &Arc<PersonChannel>,
    ) -> Result<ToolServer> {
        let parts_named = launcher.parts()?;
        let open = async {
            let (listener, mut files) = tokio::try_join!(link.listen(0), link.files())?;
            let tools = Arc::new(Self {
                launcher: launcher.clone(),
                folders: folders.clone(),
                link: link.clone(),
                port: listener.port,
                parts: parts_named
                    .iter()
                    .map(|part| part.name.to_string())
                    .collect(),
                state: ToolState {
                    choice,
                    ..ToolState::default()
                }
                .into(),
                writing: tokio::sync::Mutex::default(),
                person: person.clone(),
            });
            // A spare's earlier runner may have left some, of which this one knows nothing.
            files.remove(Path::new(READY)).await?;
            // `sh` drops an exported function, so a bash that it starts reads it from this file.
            let handler = format!("command_not_found_handle{}\n", shims::on_missing());
            files
                .write(Path::new(TOOLS_BASH_ENV), READABLE, handler.as_bytes())
                .await?;
            home::write_for_parts(&mut files, parts).await?;
            home::write_missing_settings(&mut files).await?;
            tools.write_menu(&mut files).await?;
            let served = tools.clone();
            io::Result::Ok(ToolServer {
                tools,
                _shims: listener.serve(move |shim| served.clone().answer(shim)),
            })
        };
        open.await.context(|| "cannot set up the machine's tools")
    }

    fn with_shims<T>(&self, work: impl FnOnce(Shims) -> T) -> T {
        let state = lock(&self.state);
        let agent = &self.launcher.agent;
        // On Kubernetes every image is named, and `image` has made it of ours.
        let has_own_image = agent.machine.image.is_some() && self.store().is_some();
        work(Shims {
            choice: &state.choice,
            ready: &state.ready,
            agent,
            has_own_image,
            parts: &self.parts,
        })
    }

    /// Returns the store that installs sets, if the engine is one that builds.
    fn store(&self) -> Option<Store> {
        Store::of(self.launcher.connected()?, self.launcher.home())
    }

    /// Gives a command the shims and the variables of the tools.
    pub fn equip(&self, command: &mut Spawn) {
        self.with_shims(|shims| shims.equip(command));
    }

    /// Returns what it takes to run a tool that this machine has used in one with no shims.
    pub fn kit(&self, tool: &str) -> ToolEnvironment {
        self.with_shims(|shims| shims.kit(tool))
    }

    /// Waits for the installs of these tools that are under way.
    pub async fn wait_for_installs(&self, tools: &[&str]) {
        let outcomes: Vec<_> = {
            let state = lock(&self.state);
            let sets = state
                .choice
                .sets
                .iter()
                .filter(|set| tools.contains(&&*set.wanted.name));
            let installs = sets.filter_map(|set| state.installs.get(&key(&set.wanted)));
            installs.map(|install| install.outcome.clone()).collect()
        };
        join_all(outcomes).await;
    }

    /// Writes the menu, and makes the shims match it.
    async fn write_menu(&self, files: &mut Files) -> io::Result<()> {
        let mut made = self.writing.lock().await;
        let (menu, paths) = self.with_shims(|shims| (shims.menu(self.port), shims.paths()));
        files
            .write(Path::new(MENU), READABLE, &menu.encode())
            .await?;
        for path in paths.difference(&made) {
            files.symlink(Path::new(path), Path::new(GUEST)).await?;
        }
        for path in made.difference(&paths) {
            files.remove(Path::new(path)).await?;
        }
        *made = paths;
        files.flush().await
    }

    /// Writes the menu again. That fails only with the link, which others report.
    async fn refresh_menu(&self) {
        let write = async { self.write_menu(&mut self.link.files().await?).await };
        if let Err(error) = write.await {
            tracing::debug!("{error}");
        }
    }

    /// Follows the folders' files, and starts on the sets that their top calls for. It waits only
    /// for a package whose commands are not known before it is installed. Returns notices.
    pub async fn before_turn(self: &Arc<Self>, tell: &(dyn Fn(&str) + Sync)) -> Vec<String> {
        let launcher = self.launcher.clone();
        let folders = self.folders.clone();
        let fresh = task::blocking(move || launcher.choose_tools(&folders))
            .await
            .unwrap_or_default();
        let mut notices = fresh.problems.clone();
        if self.follow(fresh) {
            self.refresh_menu().await;
        }

        let mut awaited = Vec::new();
        for wanted in self.due().await {
            let install = self.start_install(&wanted, false);
            if wanted.tool().is_none() {
                awaited.push((wanted, install));
            }
        }
        self.prepare().await;
        let outcomes = join_all(awaited.into_iter().map(async |(wanted, install)| {
            if install.takes_long().await {
                tell(&format!("Waiting for {} to be installed.", wanted.title()));
            }
            install.outcome.await
        }));
        for outcome in outcomes.await {
            if let Err(failed) = outcome {
                notices.push(failed.failure.to_markdown());
            }
        }

        let state = lock(&self.state);
        notices.extend(state.ready.values().filter_map(Installed::differences));
        notices
    }

    /// Runs what the table says must be done in the machine before a project's tool is first
    /// called.
    async fn prepare(&self) {
        if self.launcher.agent.machine.image.is_some() {
            return;
        }
        let mut sets = lock(&self.state).choice.sets.clone();
        sets.retain(|chosen| chosen.origin != Origin::Everyday);
        for Chosen { wanted, .. } in sets {
            let script = wanted.tool().map_or("", |tool| &tool.prepare);
            if !script.is_empty() && lock(&self.state).prepared.insert(wanted.name.clone()) {
                let command = Spawn {
                    env: vec![format!("HOME={HOME}")],
                    ..link::command(["sh", "-ec", script])
                };
                if let Err(error) = self.link.run(&command).await {
                    tracing::warn!("cannot prepare the machine for {}: {error}", wanted.title());
                }
            }
        }
    }

    /// Lists the sets to make ready ahead of their first call.
    ///
    /// A subfolder's is among them only if it is installed, since a virtual environment there calls
    /// it past the shims.
    async fn due(&self) -> Vec<Wanted> {
        let mut due = Vec::new();
        let mut others = Vec::new();
        self.with_shims(|shims| {
            for chosen @ Chosen { wanted, origin } in &shims.choice.sets {
                let is_below = chosen
                    .folder()
                    .is_some_and(|folder| folder != Path::new(self.folders.main()));
                match origin {
                    Origin::Named => due.push(wanted.clone()),
                    Origin::Everyday => {}
                    _ if shims.ready.contains_key(&key(wanted))
                        || self.is_provided(&shims, &wanted.name) => {}
                    _ if is_below || *origin == Origin::Needed => others.push(wanted.clone()),
                    _ => due.push(wanted.clone()),
                }
            }
        });
        if !others.is_empty()
            && let Ok(mut files) = self.link.files().await
        {
            for wanted in others {
                if let Ok(Some(_)) = Installed::read(&mut files, &key(&wanted)).await {
                    due.push(wanted);
                }
            }
        }
        due
    }

    /// Returns whether the machine may have the tool already, from its image or from a part.
    fn is_provided(&self, shims: &Shims, name: &str) -> bool {
        !shims.overrides(name)
            && (shims.has_own_image || self.parts.iter().any(|part| part == name))
    }

    /// Takes a new choice, and keeps in it what was added by request. Says whether it differs.
    fn follow(&self, mut fresh: Choice) -> bool {
        let choice = &mut lock(&self.state).choice;
        for chosen in choice.sets.iter().rev() {
            if chosen.origin == Origin::Named {
                fresh.name(&chosen.wanted);
            }
        }
        fresh.complete();
        let differs = fresh.sets != choice.sets;
        *choice = fresh;
        differs
    }
}
