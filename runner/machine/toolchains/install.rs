//! Makes a set ready for a machine, and answers the shims that wait for one.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;

use super::{Toolchains, home};
use crate::base::failure::{Context, Failure, Result};
use crate::base::task::{self, lock};
use crate::base::text;
use crate::config::toolchain::Wanted;
use crate::engine::archive::READABLE;
use crate::engine::plan::User;
use crate::link::menu::{self, READY};
use crate::link::{self, Stream};
use crate::toolchain::{Installed, Installer, Uses, key, prefix};

/// A build calls its compiler hundreds of times, and each must not start the install again.
const RETRY_AFTER: Duration = Duration::from_secs(20);
const MAX_KEY_BYTES: u64 = 256;

/// One attempt to make a set ready, for which any number of callers can wait.
#[derive(Clone)]
pub(super) struct Install {
    is_installing: watch::Receiver<bool>,
    pub outcome: Shared<BoxFuture<'static, Result<(), FailedInstall>>>,
}

/// Why an install failed, and when.
#[derive(Clone)]
pub(super) struct FailedInstall {
    pub failure: Failure,
    time: Instant,
}

impl FailedInstall {
    fn now(failure: Failure) -> Self {
        Self {
            failure,
            time: Instant::now(),
        }
    }
}

impl Install {
    /// Waits until it is known whether the set has to be installed first, and returns that.
    pub async fn takes_long(&self) -> bool {
        let mut is_installing = self.is_installing.clone();
        let has_begun = is_installing.wait_for(|has_begun| *has_begun).await.is_ok();
        // The channel closes when the install ends.
        has_begun && is_installing.has_changed().is_ok()
    }

    fn is_due_for_retry(&self) -> bool {
        match self.outcome.clone().now_or_never() {
            Some(Err(failed)) => failed.time.elapsed() > RETRY_AFTER,
            _ => false,
        }
    }
}

impl Toolchains {
    /// Starts to make the set ready, unless that is under way or done.
    ///
    /// With `retries`, an install that failed a while ago is started again.
    pub(super) fn start_install(self: &Arc<Self>, wanted: &Wanted, retries: bool) -> Install {
        let installs = &mut lock(&self.state).installs;
        if let Some(install) = installs.get(&key(wanted))
            && !(retries && install.is_due_for_retry())
        {
            return install.clone();
        }
        let install = self.clone().spawn_install(wanted.clone());
        installs.insert(key(wanted), install.clone());
        install
    }

    fn spawn_install(self: Arc<Self>, wanted: Wanted) -> Install {
        let (installing, is_installing) = watch::channel(false);
        let work = task::spawn(Box::pin(async move {
            let made = self.make_ready(&wanted, &installing).await;
            // With no session to tell, whoever calls the tool is told.
            if let Err(failure) = &made {
                self.person.tell_failure(failure);
            }
            made.map_err(FailedInstall::now)
        }));
        let stopped = |_| Err(FailedInstall::now(Failure::new("the install was stopped")));
        let outcome = work.map(move |joined| joined.unwrap_or_else(stopped));
        Install {
            is_installing,
            outcome: outcome.boxed().shared(),
        }
    }

    /// Installs the set if it must, and lets the shims use it.
    async fn make_ready(&self, wanted: &Wanted, installing: &watch::Sender<bool>) -> Result<()> {
        let installed = self.require_set(wanted, installing).await?;
        let mut env: Vec<_> = installed
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let is_root = self.launcher.engine().await?.user() == User::ROOT;
        if is_root
            && let Some(tool) = wanted.tool()
            && let Some(helper) = &tool.for_root
        {
            let helper = Wanted::usual(helper);
            self.require_set(&helper, installing).await?;
            env.extend(self.with_shims(|shims| shims.env(&helper, None)));
        }
        if let Some(differences) = installed.differences() {
            self.person.tell(&differences);
        }

        let release = installed.release.clone();
        lock(&self.state).ready.insert(key(wanted), installed);
        let announced = self.announce(wanted, &release, &env).await;
        announced.context(|| format!("cannot give the machine {}", wanted.title()))
    }

    /// Writes the files by which the machine uses a set that is ready, and then the menu.
    async fn announce(&self, wanted: &Wanted, release: &str, env: &[String]) -> io::Result<()> {
        let key = key(wanted);
        let mut files = self.link.files().await?;
        if let Some(tool) = wanted.tool() {
            home::write_for_tool(&mut files, tool, &prefix(&key), release).await?;
        } else {
            self.offer_libraries(&key).await;
        }

        // The file is written under one passing name, so only one may be written at a time.
        let writing = self.writing.lock().await;
        let path = Path::new(READY).join(&key);
        files
            .write(&path, READABLE, &menu::encode_ready(env))
            .await?;
        files.flush().await?;
        drop(writing);
        self.write_menu(&mut files).await
    }

    /// Lets programs load a named package's libraries. The system's own come first.
    async fn offer_libraries(&self, key: &str) {
        let script = r#"ls "$1"/lib/*.so* >/dev/null || exit 0
            echo "$1/lib" >"/etc/ld.so.conf.d/zz-$0.conf" && /sbin/ldconfig -X"#;
        let command = link::command(["sh", "-c", script, key, &prefix(key)]);
        let _writing = self.writing.lock().await;
        if let Err(error) = self.link.run(&command).await {
            tracing::debug!("the libraries of {key} load only by their paths: {error}");
        }
    }

    /// Returns a set's description, after installing the set if the store lacks it.
    async fn require_set(
        &self,
        wanted: &Wanted,
        installing: &watch::Sender<bool>,
    ) -> Result<Installed> {
        self.note_use(wanted).await;
        if let Some(installed) = self.read_set(wanted).await? {
            return Ok(installed);
        }
        let Some(store) = self.store() else {
            let id = &self.launcher.agent.id;
            let folder = text::shell_word(self.folders.main());
            let hint =
                format!("make it with `acp-runner image {id} --folder {folder} --tool {wanted}`");
            let message = format!("the image has no {}", wanted.title());
            return Err(Failure::new(message).with_hint(hint));
        };

        installing.send_replace(true);
        Box::pin(Installer::install(&store, wanted)).await?;
        let installed = self.read_set(wanted).await?;
        installed.ok_or_else(|| Failure::new(format!("{} was removed meanwhile", wanted.title())))
    }

    /// Records that the folder uses a set, and keeps `prune` from it while the machine runs.
    async fn note_use(&self, wanted: &Wanted) {
        let home = self.launcher.home().clone();
        let folder = PathBuf::from(self.folders.main());
        let key = key(wanted);
        let is_found = lock(&self.state).choice.is_found(wanted);
        match task::blocking(move || Uses::note(&home, &key, &folder, is_found)).await {
            Ok(in_use) => lock(&self.state).locks.push(in_use),
            // A full disk here is no reason to do without a tool that is installed.
            Err(failure) => tracing::debug!("{failure}"),
        }
    }

    async fn read_set(&self, wanted: &Wanted) -> Result<Option<Installed>> {
        let cannot = || format!("cannot look for {}", wanted.title());
        let mut files = self.link.files().await.context(cannot)?;
        Installed::read(&mut files, &key(wanted))
            .await
            .context(cannot)
    }

    /// Serves one shim, which names its set and prints what it is sent until that is ready.
    pub(super) async fn answer(self: Arc<Self>, mut shim: Stream) {
        let mut asked = String::new();
        let _ = BufReader::new((&mut shim).take(MAX_KEY_BYTES))
            .read_line(&mut asked)
            .await;
        let Some(wanted) = self.offered_as(asked.trim()) else {
            return;
        };

        let install = self.start_install(&wanted, true);
        let waits = install.takes_long().await;
        if waits {
            let waiting = format!(
                "Installing {}; its first call waits for that.",
                wanted.title()
            );
            self.person.tell(&waiting);
            if !self.person.reads_output {
                remark(&mut shim, &waiting).await;
            }
        }

        if let Err(failed) = install.outcome.await {
            remark(&mut shim, &failed.failure.report()).await;
        } else if let Some(differences) = self.compromise_of(&wanted)
            && !self.person.reads_output
            && (waits || self.person.listener.get().is_none())
        {
            remark(&mut shim, &differences).await;
        }
        let _ = shim.shutdown().await;
    }

    /// Returns the tool on offer whose set has this key.
    fn offered_as(&self, asked: &str) -> Option<Wanted> {
        let state = lock(&self.state);
        let mut offered = state.choice.sets.iter().map(|chosen| &chosen.wanted);
        offered.find(|wanted| key(wanted) == asked).cloned()
    }

    fn compromise_of(&self, wanted: &Wanted) -> Option<String> {
        lock(&self.state).ready.get(&key(wanted))?.differences()
    }
}

/// Has a shim print a sentence of the runner's.
async fn remark(shim: &mut Stream, sentence: &str) {
    let line = format!("acp-runner: {sentence}\n");
    let _ = shim.write_all(line.as_bytes()).await;
}
