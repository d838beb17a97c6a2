//! `sudo` in one machine, and the keeping of what it installs.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Mutex;

use super::context::MachineContext;
use super::namespace::Namespace;
use crate::base::failure::{Context, Result};
use crate::base::task;
use crate::base::text::{quoted, some_of};
use crate::engine::plan::{IdMap, User};
use crate::machine::system_record::{SystemRecord, ask_for_hand_over};

/// The most packages that are remembered. A system has a few hundred that were asked for by name.
const MAX_PACKAGES: usize = 2000;
/// Notes the time from which changes count, and lists the packages that apt was asked for.
const LIST_REQUESTED: &str = "touch /run/acp-runner/kept; apt-mark showmanual 2>/dev/null || true";
/// Prints a path if a program or a setting has changed since then, unless dpkg is half done.
const FIND_CHANGE: &str = r#"[ -z "$(ls /var/lib/dpkg/updates 2>/dev/null)" ] || exit 0
    find /usr /etc /opt /srv -xdev -cnewer /run/acp-runner/kept -print -quit 2>/dev/null || true"#;
const LIST_INSTALLED: &str = r"dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' |
    sed -n 's/^installed //p'";
/// Installs packages. One from a source that this system lacks is passed over.
const INSTALL_AGAIN: &str = r#"apt-get update -qq --error-on=any || exit
    set -- $(for name; do apt-cache show "$name" >/dev/null 2>&1 && echo "$name"; done)
    apt-get install --yes --no-install-recommends "$@" >/dev/null"#;

/// `sudo` in one machine, and the keeping of what it installs.
pub struct System {
    machine: Arc<MachineContext>,
    /// What `sudo` has made, which is nothing until its first use.
    state: Mutex<Option<SudoState>>,
    is_restored: AtomicBool,
}

/// What a machine has once `sudo` has been used in it.
struct SudoState {
    namespace: Namespace,
    /// The packages that apt had been asked for when the system was last kept.
    packages: BTreeSet<String>,
    /// The image that this machine has made last.
    own_image: Option<String>,
}

impl System {
    pub(super) fn new(machine: Arc<MachineContext>) -> Self {
        Self {
            machine,
            state: Mutex::default(),
            is_restored: false.into(),
        }
    }

    /// Makes the namespace that `sudo` enters. Returns a remark for its caller, if there is one.
    pub(super) async fn open_namespace(&self) -> Result<Option<String>> {
        let machine = &self.machine;
        let engine = machine.engine_for("sudo")?;
        let mut state = self.state.lock().await;
        if state
            .as_ref()
            .is_some_and(|state| !state.namespace.has_ended())
        {
            return Ok(None);
        }
        let ids = IdMap::with_root(engine.user);
        let opened = Namespace::open(engine, &machine.container, &machine.link, ids, &[]);
        if let Some(state) = &mut *state {
            state.namespace = opened.await?;
            return Ok(None);
        }
        let (namespace, packages) = tokio::join!(opened, self.list_requested());
        *state = Some(SudoState {
            namespace: namespace?,
            packages: packages.unwrap_or_default(),
            own_image: None,
        });
        self.check_hand_over(engine.user).await
    }

    /// Has the person's own image handed over at the next start, if `sudo` cannot change its files.
    ///
    /// Returns the remark that says so.
    async fn check_hand_over(&self, user: User) -> Result<Option<String>> {
        let machine = &self.machine;
        let Some(image) = &machine.launcher.agent.machine.image else {
            return Ok(None);
        };
        if user == User::ROOT || machine.run("test -O /etc", &[]).await.is_ok() {
            return Ok(None);
        }
        ask_for_hand_over(machine.launcher.home(), image)?;
        let remark = "This machine has started from an image of your own, whose files sudo cannot \
                      change. From its next start on, it can.";
        machine.person.tell(remark);
        Ok(Some(remark.into()))
    }

    /// Lists the packages that apt was asked for, and notes the time from which changes count.
    async fn list_requested(&self) -> io::Result<BTreeSet<String>> {
        self.machine
            .run(LIST_REQUESTED, &[])
            .await
            .map(|listed| package_names(&listed))
    }

    /// Keeps the system if `sudo` has been used, and a program or a setting has changed.
    pub async fn keep_if_changed(&self) {
        if self.state.lock().await.is_none() {
            return;
        }
        let change = self.machine.run(FIND_CHANGE, &[]).await;
        if change.is_ok_and(|path| !path.is_empty()) {
            self.keep().await;
        }
    }

    /// Makes the system as it is now the one that the folder's next machine starts from.
    pub(super) async fn keep(&self) {
        let mut state = self.state.lock().await;
        let Some(state) = &mut *state else {
            return;
        };
        if let Err(failure) = Box::pin(self.keep_in(state)).await {
            let cause = failure.to_markdown();
            self.machine.person.tell(&format!(
                "The next machine will lack what this one has installed: {cause}."
            ));
        }
    }

    /// Stores the names of the packages, and then makes an image of the machine.
    async fn keep_in(&self, state: &mut SudoState) -> Result<()> {
        let machine = &self.machine;
        let Some(lineage) = &machine.lineage else {
            return Ok(());
        };
        let engine = machine.engine_for("sudo")?;
        let now = self
            .list_requested()
            .await
            .context(|| "cannot list its packages")?;
        let before = std::mem::replace(&mut state.packages, now.clone());
        // The names come first, since they are of use even if the runner is killed during the rest.
        self.edit_record(move |record| {
            record
                .packages
                .retain(|name| now.contains(name) || !before.contains(name));
            let room = MAX_PACKAGES.saturating_sub(record.packages.len());
            record
                .packages
                .extend(now.difference(&before).take(room).cloned());
        })
        .await?;
        let image = engine
            .keep_system(&machine.container, &lineage.tag, &lineage.source)
            .await?;
        let replaced = state.own_image.replace(image.clone());
        self.edit_record(|record| record.last_image = Some(image))
            .await?;
        if let Some(replaced) = replaced {
            engine.remove_image(&replaced).await?;
        }
        Ok(())
    }

    async fn edit_record(
        &self,
        change: impl FnOnce(&mut SystemRecord) + Send + 'static,
    ) -> Result<()> {
        let machine = self.machine.clone();
        task::blocking(move || {
            SystemRecord::edit(machine.launcher.home(), machine.folders.main(), change)
        })
        .await
    }

    /// Installs, once, the folder's packages that this machine lacks. Another agent's machine may
    /// have installed them, or one that had an older base image. Returns a notice if that fails.
    pub async fn restore(&self, tell: &(dyn Fn(&str) + Sync)) -> Option<String> {
        let machine = &self.machine;
        if self.is_restored.swap(true, Ordering::Relaxed) || machine.lineage.is_none() {
            return None;
        }
        let record = SystemRecord::read(machine.launcher.home(), machine.folders.main()).ok()?;
        let lacking = self.lacking(&record.packages).await?;
        let names = some_of(lacking.iter().map(quoted).collect());
        tell(&format!(
            "Installing {names}, which an earlier machine here had."
        ));
        let arguments: Vec<_> = lacking.iter().map(String::as_str).collect();
        if let Err(error) = machine.run(INSTALL_AGAIN, &arguments).await {
            tracing::debug!("{error}");
            return Some(format!(
                "{names} could not be installed. That needs `--allow @packages`. \
                 `acp-runner tools --reset-system` forgets the list."
            ));
        }
        let unknown = self.lacking(&lacking).await?;
        let names = some_of(unknown.iter().map(quoted).collect());
        let _ = self
            .edit_record(move |record| record.packages = &record.packages - &unknown)
            .await;
        Some(format!("This machine's package sources have no {names}."))
    }

    /// Returns those of the packages that are not installed, if there are any.
    async fn lacking(&self, packages: &BTreeSet<String>) -> Option<BTreeSet<String>> {
        if packages.is_empty() {
            return None;
        }
        let installed = self.machine.run(LIST_INSTALLED, &[]).await.ok()?;
        let lacking = packages - &package_names(&installed);
        if lacking.is_empty() {
            None
        } else {
            Some(lacking)
        }
    }
}

/// Returns the lines that are names of packages. A machine wrote them, and they become arguments.
fn package_names(listed: &str) -> BTreeSet<String> {
    const LONGEST: usize = 128;
    let is_name = |line: &&str| {
        let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
        line.len() <= LONGEST
            && line.starts_with(is_plain)
            && !line.ends_with('-')
            && line
                .chars()
                .all(|letter| is_plain(letter) || "+-.".contains(letter))
    };
    listed.lines().filter(is_name).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_packages_name_is_taken_from_a_machine() {
        let names = super::package_names("g++\n--option\n./local.deb\nlibc6-\na b\n$(x)\nlibpq5\n");
        assert_eq!(Vec::from_iter(names), ["g++", "libpq5"]);
    }
}
