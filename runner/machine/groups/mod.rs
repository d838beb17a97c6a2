//! The hosts of `@npm` and the other groups.
//!
//! No registry's address is written here: the clients know theirs, and companies replace them. So
//! each client that the machine has fetches one small package, in a second machine that has the
//! same programs and settings but no folder and no state, and the hosts that it calls are kept.

pub mod downloads;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, watch};

use super::toolchains::Kit;
use super::{Launcher, Toolchains, network, overlay};
use crate::base::allow_entry::{AllowEntry, Ecosystem};
use crate::base::document::{self, Format, Version1};
use crate::base::failure::{Context, Result};
use crate::base::host::{Destination, HostPattern};
use crate::base::machine_paths::HOME;
use crate::base::net::Dialer;
use crate::base::task::{self, Task, lock};
use crate::base::{digest, disk};
use crate::config::part::Part;
use crate::config::record::Source;
use crate::config::registries::{Registries, Settings};
use crate::engine::plan::{Plan, Role};
use crate::folders::Folders;
use crate::link::{Link, Spawn};
use crate::network::egress::{Authority, Call, Egress, Grant};
use crate::network::{Network, may_ask};
use crate::part::{Built, Store};
use crate::toolchain;
use crate::volumes::layout::Layout;

/// Gradle, the slowest, takes half a minute on a busy computer.
const CLIENT_TIMEOUT: Duration = Duration::from_mins(2);
/// How long a question waits to learn whether it can offer the group.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(10);
/// An index and a file host for each registry are all that a client needs.
const MAX_HOSTS: usize = 32;
/// Changes with what counts as a client's host. A host that is only redirected to does not, since
/// it may be a storage service that anyone can rent.
const REVISION: &str = "2";

static CLIENTS: LazyLock<BTreeMap<String, Client>> = LazyLock::new(|| {
    document::parse(Format::Toml, include_str!("clients.toml")).expect("clients.toml is valid")
});

#[derive(Deserialize)]
struct Client {
    group: AllowEntry,
    tool: String,
    script: String,
    /// Whether the script prints the client's addresses, one to a line, and so need not call them.
    #[serde(default)]
    prints: bool,
}

/// What one client has called.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Answer {
    version: Version1,
    hosts: Vec<HostPattern>,
    /// Unset until the client has run. One that failed may have stopped short of some host.
    has_succeeded: Option<bool>,
    /// The sets that the client had, and the file that keeps its answer for those.
    #[serde(skip)]
    kit: Kit,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    was_started: bool,
    #[serde(skip)]
    is_running: bool,
}

type Answers = BTreeMap<&'static str, Answer>;

pub struct Groups {
    lesson: Arc<Lesson>,
    running: Mutex<Vec<Task>>,
}

struct Lesson {
    launcher: Arc<Launcher>,
    registries: Arc<Registries>,
    programs: OnceCell<(String, Vec<Built>)>,
    toolchains: OnceLock<Weak<Toolchains>>,
    answers: watch::Sender<Answers>,
}

impl Client {
    fn is_of(&self, ecosystems: &[Ecosystem]) -> bool {
        ecosystems
            .iter()
            .any(|ecosystem| self.group == AllowEntry::Group(Some(*ecosystem)))
    }
}

impl Answer {
    fn add(&mut self, host: Destination) {
        if self.hosts.len() < MAX_HOSTS && !self.hosts.iter().any(|known| known.names(&host)) {
            self.hosts.push(host.into());
        }
    }
}

impl Groups {
    pub fn new(launcher: Arc<Launcher>, registries: Arc<Registries>) -> Self {
        let (programs, toolchains, answers) = Default::default();
        Self {
            lesson: Arc::new(Lesson {
                launcher,
                registries,
                programs,
                toolchains,
                answers,
            }),
            running: Mutex::default(),
        }
    }

    /// From now on, the clients of the sets that the machine has used are asked too.
    pub fn learn_with(&self, toolchains: &Arc<Toolchains>) {
        let _ = self.lesson.toolchains.set(Arc::downgrade(toolchains));
    }

    /// Whether a question about the call can offer `@packages`.
    pub async fn may_offer(&self, call: &Call) -> bool {
        if downloads::hold(call, &Ecosystem::ALL) {
            return true;
        }
        let host = &call.destination;
        // No client's default is an address or on loopback.
        let is_own = self.lesson.registries.hosts().any(|own| own == host);
        let may_be_default =
            matches!(&host.host, crate::base::host::Host::Name(name) if name.contains('.'));
        let found = tokio::time::timeout(QUESTION_TIMEOUT, self.find(host, &Ecosystem::ALL, false));
        is_own || (may_be_default && found.await.unwrap_or(false))
    }

    /// Whether the call is to a host or an address of one of these groups.
    pub async fn hold(&self, call: &Call, ecosystems: &[Ecosystem]) -> bool {
        let host = &call.destination;
        let own = ecosystems
            .iter()
            .filter_map(|ecosystem| self.lesson.registries.0.get(ecosystem));
        let is_own = own.flat_map(Settings::hosts).any(|own| own == host);
        if is_own || downloads::hold(call, ecosystems) || self.find(host, ecosystems, true).await {
            return true;
        }
        // A project's wrapper, such as `gradlew`, can be quicker than the install of the client
        // that teaches its hosts.
        let Some(toolchains) = self.lesson.toolchains.get().and_then(Weak::upgrade) else {
            return false;
        };
        let clients = CLIENTS.values().filter(|client| client.is_of(ecosystems));
        let tools: Vec<_> = clients.map(|client| &*client.tool).collect();
        let settled = tokio::time::timeout(CLIENT_TIMEOUT, toolchains.settle(&tools)).await;
        settled.is_ok() && self.find(host, ecosystems, true).await
    }

    async fn find(&self, host: &Destination, ecosystems: &[Ecosystem], retries: bool) -> bool {
        let lesson = &self.lesson;
        match lesson
            .programs
            .get_or_try_init(|| Box::pin(lesson.find_programs()))
            .await
        {
            Ok(programs) => lesson.recall(programs),
            Err(failure) => {
                tracing::warn!("cannot learn the hosts of the package registries: {failure}");
                return false;
            }
        }
        let is_wanted = |name: &str| CLIENTS[name].is_of(ecosystems);
        let has_it = |answers: &Answers| {
            let wanted = answers.iter().filter(|(name, _)| is_wanted(name));
            wanted
                .flat_map(|(_, answer)| &answer.hosts)
                .any(|known| known.names(host))
        };
        let mut due = Vec::new();
        lesson.answers.send_modify(|answers| {
            let is_known = has_it(answers);
            for (name, answer) in answers
                .iter_mut()
                .filter(|(name, _)| is_wanted(name) && !is_known)
            {
                if !answer.was_started && answer.has_succeeded.is_none_or(|it| !it && retries) {
                    (answer.was_started, answer.is_running) = (true, true);
                    due.push(*name);
                }
            }
        });
        if !due.is_empty() {
            lock(&self.running).push(task::spawn(Box::pin(lesson.clone().run(due))));
        }
        let is_settled = |answers: &Answers| {
            has_it(answers)
                || !answers
                    .iter()
                    .any(|(name, it)| is_wanted(name) && it.is_running)
        };
        lesson
            .answers
            .subscribe()
            .wait_for(is_settled)
            .await
            .is_ok_and(|answers| has_it(&answers))
    }
}

impl Lesson {
    /// The image and the parts.
    async fn find_programs(&self) -> Result<(String, Vec<Built>)> {
        let (image, mut parts) = self.launcher.build().await?;
        // Some agents have an npm client built in, and no Node.
        if let Some(store) = Store::of(self.launcher.engine().await?, self.launcher.home()) {
            let node = store
                .find(&Part::named(self.launcher.home(), "node")?)
                .await?;
            parts.extend(node.filter(|node| parts.iter().all(|part| part.root != node.root)));
        }
        Ok((image, parts))
    }

    /// Reads the answer that is kept for each client, again if the machine has gained its set.
    fn recall(&self, programs: &(String, Vec<Built>)) {
        let toolchains = self.toolchains.get().and_then(Weak::upgrade);
        self.answers.send_modify(|answers| {
            for (name, client) in &*CLIENTS {
                let kit = toolchains
                    .as_ref()
                    .map(|it| it.kit(&client.tool))
                    .unwrap_or_default();
                if answers
                    .get(&**name)
                    .is_none_or(|it| it.kit != kit && !it.is_running)
                {
                    let path = self.path(programs, name, &kit);
                    let kept: Answer = document::read_or_default(&path).unwrap_or_default();
                    answers.insert(name, Answer { kit, path, ..kept });
                }
            }
        });
    }

    /// It changes with anything that could change the client's answer.
    fn path(&self, (image, parts): &(String, Vec<Built>), name: &str, kit: &Kit) -> PathBuf {
        let client = &CLIENTS[name];
        let own = self
            .registries
            .0
            .iter()
            .filter(|(ecosystem, _)| client.is_of(&[**ecosystem]));
        let settings = own.flat_map(|(_, it)| it.files.values().chain(it.variables.values()));
        let copies = &self.launcher.agent.machine.copy;
        let given = format!("{REVISION}{copies:?}{:?}", self.record_variables());
        let volumes = parts.iter().map(|part| &part.volume);
        let key = digest::short(
            [image, &client.script, &given]
                .into_iter()
                .chain(volumes)
                .chain(&kit.path)
                .chain(settings),
        );
        self.launcher
            .home()
            .cache
            .join(format!("registries/{name}-{key}.json"))
    }

    /// Those that say where the machine's programs are, or where they get packages.
    fn record_variables(&self) -> BTreeMap<String, String> {
        let is_for_clients = |name: &str| {
            let starts = [
                "PATH",
                "JAVA_HOME",
                "NPM_",
                "YARN_",
                "PIP_",
                "UV_",
                "CARGO_",
                "RUSTUP_",
                "CONDA_",
            ];
            starts
                .iter()
                .any(|start| name.to_uppercase().starts_with(start))
                || ["GOPROXY", "GOSUMDB", "GOROOT"].contains(&name)
        };
        let variables = self
            .launcher
            .agent
            .env
            .iter()
            .filter(|(name, _)| is_for_clients(&name.0));
        let plain = variables.filter(|(name, source)| !source.is_secret(&name.0, &[]));
        let literal = |source: &Source| match source {
            Source::Literal(value) => Some(value.clone()),
            _ => None,
        };
        plain
            .filter_map(|(name, source)| Some((name.0.clone(), literal(source)?)))
            .collect()
    }

    async fn run(self: Arc<Self>, clients: Vec<&'static str>) {
        if let Err(failure) = self.run_in_machine(&clients).await {
            tracing::warn!("cannot learn the hosts of the package registries: {failure}");
        }
        for name in clients {
            self.change(name, |answer| answer.is_running = false);
        }
    }

    fn change(&self, name: &'static str, change: impl FnOnce(&mut Answer)) {
        self.answers
            .send_modify(|answers| change(answers.entry(name).or_default()));
    }

    async fn run_in_machine(self: &Arc<Self>, clients: &[&'static str]) -> Result<()> {
        let launcher = self.launcher.clone();
        let engine = self.launcher.engine().await?;
        let programs = self.programs.get().expect("they were recalled");
        let user = engine.user();
        let overlay = task::blocking(move || {
            overlay::pack(
                &launcher.agent,
                &Folders::NONE,
                &Layout::default(),
                launcher.home(),
                user,
            )
        });
        let has_store = self.toolchains.get().is_some() && engine.builder().is_some();
        let store = has_store.then(|| toolchain::mount(engine.owner(), true));
        let plan = Plan {
            mounts: programs.1.iter().map(Built::mount).chain(store).collect(),
            overlay: overlay.await?,
            runtime: self.launcher.agent.machine.runtime.clone(),
            ..Plan::new(Role::Builder, programs.0.clone(), user)
        };
        let authority = Arc::new(Authority::new(None, None).context(|| "cannot make a CA")?);
        let machine = engine.start(&plan).await?;
        let shared = self.egress(&authority);
        let prepare = async {
            let mut files = machine.link.files().await?;
            network::write_files(&shared, &[], &mut files).await?;
            files.flush().await
        };
        let prepared = prepare
            .await
            .context(|| "cannot write the machine's own files");
        let _ports = network::serve_loopback(&shared, &machine.link).await;
        let clients = clients.iter().filter(|_| prepared.is_ok());
        join_all(clients.map(|name| self.ask(name, &machine.link, &authority, programs))).await;
        machine.stop().await;
        prepared
    }

    fn egress(&self, authority: &Arc<Authority>) -> Arc<Egress> {
        let own = self
            .registries
            .hosts()
            .filter(|host| may_ask(host))
            .map(|host| AllowEntry::Downloads(host.clone().into()));
        let dialer = Dialer::from_environment().trusting(self.registries.authorities());
        let mut egress = Egress::new(Network::Listed, own.collect(), dialer, None);
        (egress.authority, egress.registries) = (Some(authority.clone()), self.registries.clone());
        Arc::new(egress.without_warnings())
    }

    /// Each client has a proxy of its own, which tells whose a host is.
    async fn ask(
        self: &Arc<Self>,
        name: &'static str,
        link: &Link,
        authority: &Arc<Authority>,
        programs: &(String, Vec<Built>),
    ) {
        let egress = self.egress(authority);
        let lesson = self.clone();
        let _ = egress.host_approval.set(Box::new(move |call| {
            lesson.change(name, |answer| answer.add(call.destination));
            async { Some(Grant::Packages) }.boxed()
        }));
        let run = async {
            let listener = link.listen(0).await?;
            let Kit { path, mut env } = self.answers.borrow()[name].kit.clone();
            env.extend(network::variables(&egress, listener.port));
            env.extend(
                [("HOME".into(), HOME.into())]
                    .into_iter()
                    .chain(self.record_variables()),
            );
            let _proxy = egress.clone().serve(listener);
            let script = format!(
                "has() {{ command -v \"$1\"; }}; cd \"$(mktemp -d)\"\n{}",
                CLIENTS[name].script
            );
            let command = Spawn {
                argv: ["sh", "-ec", &script].map(str::to_owned).into(),
                env: env
                    .iter()
                    .map(|(name, value)| format!("{name}={value}"))
                    .collect(),
                path: programs
                    .1
                    .iter()
                    .map(|part| format!("{}/bin", part.root))
                    .collect(),
                fallback_path: path,
                cwd: "/".into(),
                ..Spawn::default()
            };
            link.spawn(&command).await?.output().await?.checked()
        };
        let ran = async { tokio::time::timeout(CLIENT_TIMEOUT, run).await? }.await;
        if let Err(error) = &ran {
            tracing::debug!("{name} may have more hosts than it could show: {error}");
        }
        let printed = ran
            .as_deref()
            .ok()
            .filter(|_| CLIENTS[name].prints)
            .unwrap_or_default();
        let told = printed
            .lines()
            .filter_map(|line| Destination::of_url(&line.parse().ok()?));
        self.change(name, |answer| {
            told.for_each(|host| answer.add(host));
            (answer.has_succeeded, answer.is_running) = (Some(ran.is_ok()), false);
            if let Err(failure) = disk::write_json(&answer.path, answer) {
                tracing::debug!("{failure}");
            }
        });
    }
}
