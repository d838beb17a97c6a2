//! The tools of one machine. Each command is a shim, whose first call asks here for its set.

mod for_agent;
mod home;
mod shims;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
pub use shims::Kit;
use shims::Shims;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;

use super::Launcher;
use super::person::{Person, as_markdown};
use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::{HOME, TOOLS_BASH_ENV};
use crate::base::task::{self, Task, lock};
use crate::base::text;
use crate::config::answers::Permit;
use crate::config::toolchain::{Tools, Wanted};
use crate::engine::plan::User;
use crate::folders::Folders;
use crate::link::menu::{self, MENU, READY};
use crate::link::{self, Files, GUEST, Link, Spawn, Stream};
use crate::part::{Built, Store};
use crate::toolchain::{Choice, Chosen, Installed, Installer, Origin, Uses, key, prefix};

/// A build calls its compiler hundreds of times, and each must not start the install again.
const RETRY_AFTER: Duration = Duration::from_secs(20);
const MAX_KEY: u64 = 256;

pub struct Toolchains {
    launcher: Arc<Launcher>,
    folders: Folders,
    link: Link,
    port: u16,
    /// The names of the machine's parts.
    parts: Vec<String>,
    state: Mutex<State>,
    /// Held while the menu is written, so that an older one never replaces a newer.
    writing: tokio::sync::Mutex<BTreeSet<String>>,
    person: Arc<Person>,
}

#[derive(Default)]
struct State {
    choice: Choice,
    /// By their keys, as are the attempts.
    ready: BTreeMap<String, Installed>,
    attempts: HashMap<String, Attempt>,
    /// The tools whose `prepare` has run.
    prepared: BTreeSet<String>,
    /// They keep `prune` from the sets.
    locks: Vec<File>,
}

#[derive(Clone)]
struct Attempt {
    is_installing: watch::Receiver<bool>,
    outcome: Shared<BoxFuture<'static, Result<(), (Failure, Instant)>>>,
}

/// The tools of a machine, which are served until this is dropped.
pub struct Served {
    pub tools: Arc<Toolchains>,
    _shims: Task,
}

impl Drop for Served {
    fn drop(&mut self) {
        // An install ends with its attempt, and its builder then removes what it has half made.
        let attempts = std::mem::take(&mut lock(&self.tools.state).attempts);
        drop(attempts);
    }
}

impl Launcher {
    /// `None` if tools are turned off. It reads the folders.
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
        named.extend(self.has_docker().then(|| Wanted::usual("docker")));
        let paths = folders.outermost().into_iter().map(Path::new);
        (!folders.list.is_empty()).then(|| Choice::make(&named, paths, &self.home().user))
    }
}

impl Toolchains {
    pub async fn open(
        launcher: &Arc<Launcher>,
        folders: &Folders,
        link: &Link,
        choice: Choice,
        parts: &[Built],
        person: &Arc<Person>,
    ) -> Result<Served> {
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
                state: State {
                    choice,
                    ..State::default()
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
                .write(Path::new(TOOLS_BASH_ENV), 0o644, handler.as_bytes())
                .await?;
            home::furnish_for_parts(&mut files, parts).await?;
            home::write_missing_settings(&mut files).await?;
            tools.write_menu(&mut files).await?;
            let served = tools.clone();
            io::Result::Ok(Served {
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

    fn store(&self) -> Option<Store> {
        Store::of(self.launcher.connected()?, self.launcher.home())
    }

    pub fn equip(&self, command: &mut Spawn) {
        self.with_shims(|shims| shims.equip(command));
    }

    pub fn kit(&self, tool: &str) -> Kit {
        self.with_shims(|shims| shims.kit(tool))
    }

    /// Waits for the installs of these tools that are under way.
    pub async fn settle(&self, tools: &[&str]) {
        let outcomes: Vec<_> = {
            let state = lock(&self.state);
            let sets = state
                .choice
                .sets
                .iter()
                .filter(|set| tools.contains(&&*set.wanted.name));
            let attempts = sets.filter_map(|set| state.attempts.get(&key(&set.wanted)));
            attempts.map(|attempt| attempt.outcome.clone()).collect()
        };
        join_all(outcomes).await;
    }

    async fn write_menu(&self, files: &mut Files) -> io::Result<()> {
        let mut made = self.writing.lock().await;
        let (menu, paths) = self.with_shims(|shims| (shims.menu(self.port), shims.paths()));
        files.write(Path::new(MENU), 0o644, &menu.encode()).await?;
        for path in paths.difference(&made) {
            files.symlink(Path::new(path), Path::new(GUEST)).await?;
        }
        for path in made.difference(&paths) {
            files.remove(Path::new(path)).await?;
        }
        *made = paths;
        files.flush().await
    }

    /// It fails only with the link, which others report.
    async fn refresh_menu(&self) {
        if let Err(error) = async { self.write_menu(&mut self.link.files().await?).await }.await {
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
        let due = self.due().await;
        let attempts: Vec<_> = due.iter().map(|it| (it, self.attempt(it, false))).collect();
        self.prepare().await;
        let awaited = attempts
            .into_iter()
            .filter(|(wanted, _)| wanted.tool().is_none());
        let failures = join_all(awaited.map(async |(wanted, attempt)| {
            if attempt.takes_long().await {
                tell(&format!("Waiting for {} to be installed.", wanted.title()));
            }
            attempt
                .outcome
                .await
                .err()
                .map(|(failure, _)| as_markdown(&failure))
        }));
        notices.extend(failures.await.into_iter().flatten());
        notices.extend(
            lock(&self.state)
                .ready
                .values()
                .filter_map(Installed::compromise),
        );
        notices
    }

    /// Runs what the table says must be done in the machine before a project's tool is first
    /// called.
    async fn prepare(&self) {
        let mut sets = lock(&self.state).choice.sets.clone();
        sets.retain(|chosen| {
            chosen.origin != Origin::Everyday && self.launcher.agent.machine.image.is_none()
        });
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

    /// The sets to make ready ahead of their first call. A subfolder's is among them only if it is
    /// installed, since a virtual environment there calls it past the shims.
    async fn due(&self) -> Vec<Wanted> {
        let mut due = Vec::new();
        let mut others = Vec::new();
        self.with_shims(|shims| {
            for chosen @ Chosen { wanted, origin } in &shims.choice.sets {
                let is_below = chosen
                    .folder()
                    .is_some_and(|it| it != Path::new(self.folders.main()));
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
                let is_installed = matches!(
                    Installed::read(&mut files, &key(&wanted)).await,
                    Ok(Some(_))
                );
                due.extend(is_installed.then_some(wanted));
            }
        }
        due
    }

    /// Whether the machine may have the tool already, from its image or from a part of that name.
    fn is_provided(&self, shims: &Shims, name: &str) -> bool {
        !shims.overrides(name)
            && (shims.has_own_image || self.parts.iter().any(|part| part == name))
    }

    /// Takes a new choice, and keeps in it what was added by request. Says whether it differs.
    fn follow(&self, mut fresh: Choice) -> bool {
        let choice = &mut lock(&self.state).choice;
        choice
            .sets
            .iter()
            .rev()
            .filter(|it| it.origin == Origin::Named)
            .for_each(|it| fresh.name(&it.wanted));
        fresh.complete();
        std::mem::replace(choice, fresh).sets != choice.sets
    }

    /// Starts to make the set ready, unless that is under way or done.
    fn attempt(self: &Arc<Self>, wanted: &Wanted, retries: bool) -> Attempt {
        let attempts = &mut lock(&self.state).attempts;
        let is_spent = |attempt: &Attempt| match attempt.outcome.clone().now_or_never() {
            Some(Err((_, when))) => retries && when.elapsed() > RETRY_AFTER,
            _ => false,
        };
        if let Some(attempt) = attempts.get(&key(wanted)).filter(|it| !is_spent(it)) {
            return attempt.clone();
        }
        let ((installing, is_installing), owned) = (watch::channel(false), wanted.clone());
        let tools = self.clone();
        let work = task::spawn(Box::pin(async move {
            let made = tools.make_ready(&owned, &installing).await;
            // With no session to tell, whoever calls the tool is told.
            if let Err(failure) = &made {
                tools.person.tell_failure(failure);
            }
            made.map_err(|failure| (failure, Instant::now()))
        }));
        let ended = |_| Err((Failure::new("the install was stopped"), Instant::now()));
        let outcome = work
            .map(move |joined| joined.unwrap_or_else(ended))
            .boxed()
            .shared();
        attempts
            .entry(key(wanted))
            .insert_entry(Attempt {
                is_installing,
                outcome,
            })
            .get()
            .clone()
    }

    /// Installs the set if it must, and lets the shims use it.
    async fn make_ready(&self, wanted: &Wanted, installing: &watch::Sender<bool>) -> Result<()> {
        let installed = self.installed(wanted, installing).await?;
        let mut env: Vec<_> = installed
            .env
            .iter()
            .map(|(name, it)| format!("{name}={it}"))
            .collect();
        let is_root = self.launcher.engine().await?.user() == User::ROOT;
        if let Some(helper) = wanted
            .tool()
            .and_then(|it| it.for_root.as_ref())
            .filter(|_| is_root)
        {
            let helper = Wanted::usual(helper);
            self.installed(&helper, installing).await?;
            env.extend(self.with_shims(|shims| shims.env(&helper, None)));
        }
        if let Some(compromise) = installed.compromise() {
            self.person.tell(&compromise);
        }
        let release = installed.release.clone();
        lock(&self.state).ready.insert(key(wanted), installed);
        let write = async {
            let mut files = self.link.files().await?;
            if let Some(tool) = wanted.tool() {
                home::furnish(&mut files, tool, &prefix(&key(wanted)), &release).await?;
            } else {
                self.offer_libraries(&key(wanted)).await;
            }
            // The file is written under one passing name, so only one may be written at a time.
            let writing = self.writing.lock().await;
            files
                .write(
                    &Path::new(READY).join(key(wanted)),
                    0o644,
                    &menu::encode_ready(&env),
                )
                .await?;
            files.flush().await?;
            drop(writing);
            self.write_menu(&mut files).await
        };
        write
            .await
            .context(|| format!("cannot give the machine {}", wanted.title()))
    }

    /// Lets programs load a named package's libraries. The system's own come first.
    async fn offer_libraries(&self, key: &str) {
        let script = r#"ls "$1"/lib/*.so* >/dev/null || exit 0
            echo "$1/lib" >"/etc/ld.so.conf.d/zz-$0.conf" && /sbin/ldconfig -X"#;
        let _writing = self.writing.lock().await;
        if let Err(error) = self
            .link
            .run(&link::command(["sh", "-c", script, key, &prefix(key)]))
            .await
        {
            tracing::debug!("the libraries of {key} load only by their paths: {error}");
        }
    }

    async fn installed(
        &self,
        wanted: &Wanted,
        installing: &watch::Sender<bool>,
    ) -> Result<Installed> {
        let home = self.launcher.home().clone();
        let folder = PathBuf::from(self.folders.main());
        let name = key(wanted);
        let is_found = lock(&self.state).choice.is_found(wanted);
        match task::blocking(move || Uses::note(&home, &name, &folder, is_found)).await {
            Ok(in_use) => lock(&self.state).locks.push(in_use),
            // A full disk here is no reason to do without a tool that is installed.
            Err(failure) => tracing::debug!("{failure}"),
        }
        let read = async || {
            let read = async { Installed::read(&mut self.link.files().await?, &key(wanted)).await };
            read.await
                .context(|| format!("cannot look for {}", wanted.title()))
        };
        if let Some(installed) = read().await? {
            return Ok(installed);
        }
        let store = self.store().ok_or_else(|| {
            let id = &self.launcher.agent.id;
            let folder = text::shell_word(self.folders.main());
            Failure::new(format!("the image has no {}", wanted.title())).with_hint(format!(
                "make it with `acp-runner image {id} --folder {folder} --tool {wanted}`"
            ))
        })?;
        installing.send_replace(true);
        Box::pin(Installer::install(&store, wanted)).await?;
        read()
            .await?
            .ok_or_else(|| Failure::new(format!("{} was removed meanwhile", wanted.title())))
    }

    /// Serves one shim, which prints what it is sent.
    async fn answer(self: Arc<Self>, mut shim: Stream) {
        let mut asked = String::new();
        let _ = BufReader::new((&mut shim).take(MAX_KEY))
            .read_line(&mut asked)
            .await;
        let offered = |state: &State| {
            state
                .choice
                .sets
                .iter()
                .map(|it| &it.wanted)
                .find(|it| key(it) == asked.trim())
                .cloned()
        };
        let Some(wanted) = offered(&lock(&self.state)) else {
            return;
        };
        let mut say = async |line: String| {
            drop(
                shim.write_all(format!("acp-runner: {line}\n").as_bytes())
                    .await,
            )
        };
        let attempt = self.attempt(&wanted, true);
        let waits = attempt.takes_long().await;
        if waits {
            let waiting = format!(
                "Installing {}; its first call waits for that.",
                wanted.title()
            );
            self.person.tell(&waiting);
            say(waiting).await;
        }
        let outcome = attempt.outcome.await;
        let compromise = lock(&self.state)
            .ready
            .get(&key(&wanted))
            .and_then(Installed::compromise);
        match (outcome, compromise) {
            (Err((failure, _)), _) => say(failure.report()).await,
            (Ok(()), Some(compromise)) if waits || self.person.listener.get().is_none() => {
                say(compromise).await
            }
            _ => {}
        }
        let _ = shim.shutdown().await;
    }
}

impl Attempt {
    /// Waits until it is known whether the set has to be installed first.
    async fn takes_long(&self) -> bool {
        let mut is_installing = self.is_installing.clone();
        is_installing.wait_for(|it| *it).await.is_ok() && is_installing.has_changed().is_ok()
    }
}
