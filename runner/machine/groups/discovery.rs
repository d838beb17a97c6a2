//! Host discovery: runs package clients in a machine of their own, and keeps the hosts they call.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, watch};

use super::clients::CLIENTS;
use crate::base::allow_entry::{AllowEntry, Ecosystem};
use crate::base::document::{self, Version1};
use crate::base::failure::{Context, Failure, Result};
use crate::base::host::{Destination, HostPattern};
use crate::base::machine_paths::HOME;
use crate::base::net::Dialer;
use crate::base::{digest, disk, task};
use crate::config::part::Part;
use crate::config::record::Source;
use crate::config::registries::Registries;
use crate::engine::plan::{Plan, Role};
use crate::folders::Folders;
use crate::link::{Link, Spawn};
use crate::machine::toolchains::ToolEnvironment;
use crate::machine::{Launcher, Toolchains, network, overlay};
use crate::network::egress::{Authority, Egress, Grant};
use crate::network::{Network, may_ask};
use crate::part::{Built, Proxy, Store};
use crate::toolchain;
use crate::volumes::layout::Layout;

/// How long a client may run. Gradle, the slowest, takes half a minute on a busy computer.
pub const CLIENT_TIMEOUT: Duration = Duration::from_mins(2);
/// The most hosts that are kept for a client. It needs an index and a file host for each registry.
const MAX_HOSTS: usize = 32;
/// Changes with what counts as a client's host. A host that is only redirected to does not, since
/// it may be a storage service that anyone can rent.
const REVISION: &str = "2";
/// The variables that say where a machine's programs are, or where they get packages.
const CLIENT_VARIABLES: [&str; 3] = ["GOPROXY", "GOSUMDB", "GOROOT"];
/// The beginnings of more such names, which match in either case.
const CLIENT_VARIABLE_PREFIXES: [&str; 9] = [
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

/// Finds out which hosts the package clients of one machine call.
pub struct HostDiscovery {
    launcher: Arc<Launcher>,
    registries: Arc<Registries>,
    programs: OnceCell<Programs>,
    toolchains: OnceLock<Weak<Toolchains>>,
    answers: watch::Sender<Answers>,
}

/// Whether a client whose kept answer is of a failed run is run again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    Never,
    IfFailed,
}

/// The image and the parts in which the clients run.
struct Programs {
    image: String,
    parts: Vec<Built>,
}

/// The hosts that one client has called.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Answer {
    version: Version1,
    hosts: Vec<HostPattern>,
    /// Whether the client succeeded, once it has run. One that failed may have missed some host.
    has_succeeded: Option<bool>,
    /// The sets that the client had.
    #[serde(skip)]
    kit: ToolEnvironment,
    /// The file that keeps the answer for those sets.
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    was_started: bool,
    #[serde(skip)]
    is_running: bool,
}

/// Each client's answer, by the client's name.
type Answers = BTreeMap<&'static str, Answer>;

impl Answer {
    fn has(&self, host: &Destination) -> bool {
        self.hosts.iter().any(|known| known.names(host))
    }

    fn add(&mut self, host: Destination) {
        if self.hosts.len() < MAX_HOSTS && !self.has(&host) {
            self.hosts.push(host.into());
        }
    }

    /// Returns whether the client has yet to be run.
    fn is_due(&self, retry: Retry) -> bool {
        if self.was_started {
            return false;
        }
        match self.has_succeeded {
            None => true,
            Some(true) => false,
            Some(false) => retry == Retry::IfFailed,
        }
    }
}

/// Returns whether `test` holds for the answer of any client of these groups.
fn any_answer(answers: &Answers, ecosystems: &[Ecosystem], test: impl Fn(&Answer) -> bool) -> bool {
    answers
        .iter()
        .any(|(name, answer)| CLIENTS[*name].is_of(ecosystems) && test(answer))
}

/// Warns the person that discovery has failed.
pub fn warn_of(failure: &Failure) {
    tracing::warn!("cannot learn the hosts of the package registries: {failure}");
}

impl HostDiscovery {
    pub fn new(launcher: Arc<Launcher>, registries: Arc<Registries>) -> Self {
        Self {
            launcher,
            registries,
            programs: OnceCell::new(),
            toolchains: OnceLock::new(),
            answers: watch::Sender::default(),
        }
    }

    pub fn set_toolchains(&self, toolchains: &Arc<Toolchains>) {
        let _ = self.toolchains.set(Arc::downgrade(toolchains));
    }

    pub fn toolchains(&self) -> Option<Arc<Toolchains>> {
        self.toolchains.get()?.upgrade()
    }

    /// Reads the answer that is kept for each client, again if the machine has gained its set.
    pub async fn load_answers(&self) -> Result<()> {
        let find_programs = || Box::pin(self.find_programs());
        let programs = self.programs.get_or_try_init(find_programs).await?;
        let toolchains = self.toolchains();
        self.answers.send_modify(|answers| {
            for (name, client) in &*CLIENTS {
                let kit = match &toolchains {
                    Some(toolchains) => toolchains.kit(&client.tool),
                    None => ToolEnvironment::default(),
                };
                let loaded = answers.get(name.as_str());
                if loaded.is_some_and(|answer| answer.kit == kit || answer.is_running) {
                    continue;
                }
                let path = self.answer_path(programs, name, &kit);
                let kept: Answer = document::read_or_default(&path).unwrap_or_default();
                answers.insert(name, Answer { kit, path, ..kept });
            }
        });
        Ok(())
    }

    /// Returns the clients that have to run to decide on `host`, and marks them as running.
    pub fn claim_due_clients(
        &self,
        host: &Destination,
        ecosystems: &[Ecosystem],
        retry: Retry,
    ) -> Vec<&'static str> {
        let mut due = Vec::new();
        self.answers.send_modify(|answers| {
            if any_answer(answers, ecosystems, |answer| answer.has(host)) {
                return;
            }
            for (name, answer) in answers {
                if CLIENTS[*name].is_of(ecosystems) && answer.is_due(retry) {
                    answer.was_started = true;
                    answer.is_running = true;
                    due.push(*name);
                }
            }
        });
        due
    }

    /// Waits until a client of these groups has called `host`, or none of them runs. Returns
    /// whether one has called it.
    pub async fn wait_for(&self, host: &Destination, ecosystems: &[Ecosystem]) -> bool {
        let is_found =
            |answers: &Answers| any_answer(answers, ecosystems, |answer| answer.has(host));
        let is_running =
            |answers: &Answers| any_answer(answers, ecosystems, |answer| answer.is_running);
        let mut changes = self.answers.subscribe();
        let decided = changes
            .wait_for(|answers| is_found(answers) || !is_running(answers))
            .await;
        decided.is_ok_and(|answers| is_found(&answers))
    }

    /// Runs these clients, all in one new machine.
    pub async fn run(self: Arc<Self>, clients: Vec<&'static str>) {
        if let Err(failure) = self.run_in_machine(&clients).await {
            warn_of(&failure);
        }
        for name in clients {
            self.update(name, |answer| answer.is_running = false);
        }
    }

    async fn find_programs(&self) -> Result<Programs> {
        let (image, mut parts) = self.launcher.build().await?;
        let home = self.launcher.home();
        // Some agents have an npm client built in, and no Node.
        if let Some(store) = Store::of(self.launcher.engine().await?, home)
            && let Some(node) = store.find(&Part::named(home, "node")?).await?
            && parts.iter().all(|part| part.root != node.root)
        {
            parts.push(node);
        }
        Ok(Programs { image, parts })
    }

    /// Returns the file for a client's answer. Its name changes with all that could change that.
    fn answer_path(&self, programs: &Programs, name: &str, kit: &ToolEnvironment) -> PathBuf {
        let client = &CLIENTS[name];
        let copies = &self.launcher.agent.machine.copy;
        let from_record = format!("{REVISION}{copies:?}{:?}", self.record_variables());

        let mut pieces = vec![&programs.image, &client.script, &from_record];
        pieces.extend(programs.parts.iter().map(|part| &part.volume));
        pieces.extend(&kit.path);
        for (ecosystem, settings) in &self.registries.0 {
            if client.is_of(&[*ecosystem]) {
                pieces.extend(settings.files.values());
                pieces.extend(settings.variables.values());
            }
        }
        let file = format!("registries/{name}-{}.json", digest::short(pieces));
        self.launcher.home().cache.join(file)
    }

    /// Returns the record's variables that the clients get: those for clients that are no secrets.
    fn record_variables(&self) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for (name, source) in &self.launcher.agent.env {
            if is_for_clients(&name.0)
                && !source.is_secret(&name.0, &[])
                && let Source::Literal(value) = source
            {
                variables.insert(name.0.clone(), value.clone());
            }
        }
        variables
    }

    fn update(&self, name: &'static str, change: impl FnOnce(&mut Answer)) {
        self.answers
            .send_modify(|answers| change(answers.entry(name).or_default()));
    }

    async fn run_in_machine(self: &Arc<Self>, clients: &[&'static str]) -> Result<()> {
        let engine = self.launcher.engine().await?;
        let programs = self.programs.get().expect("the answers were loaded");
        let plan = self.plan(programs).await?;
        let authority = Proxy::new_authority()?;
        let machine = engine.start(&plan).await?;

        let link = &machine.link;
        let shared = Arc::new(self.egress(&authority));
        let prepared = write_network_files(&shared, link).await;
        let _ports = network::serve_loopback(&shared, link).await;
        if prepared.is_ok() {
            let runs = clients
                .iter()
                .map(|name| self.ask(name, link, &authority, programs));
            join_all(runs).await;
        }
        machine.stop().await;
        prepared.context(|| "cannot write the machine's own files")
    }

    /// Returns the plan of a machine that has the agent's programs, and no folder and no state.
    async fn plan(&self, programs: &Programs) -> Result<Plan> {
        let engine = self.launcher.engine().await?;
        let user = engine.user();
        let mut mounts: Vec<_> = programs.parts.iter().map(Built::mount).collect();
        if self.toolchains.get().is_some() && engine.builder().is_some() {
            mounts.push(toolchain::mount(engine.owner(), true));
        }

        let launcher = self.launcher.clone();
        let overlay = task::blocking(move || {
            let layout = Layout::default();
            overlay::pack(
                &launcher.agent,
                &Folders::NONE,
                &layout,
                launcher.home(),
                user,
            )
        });
        Ok(Plan {
            mounts,
            overlay: overlay.await?,
            runtime: self.launcher.agent.machine.runtime.clone(),
            ..Plan::new(Role::Builder, programs.image.clone(), user)
        })
    }

    /// Returns the rules of a proxy that lets a client download from the person's registries.
    fn egress(&self, authority: &Arc<Authority>) -> Egress {
        let allowed = self
            .registries
            .hosts()
            .filter(|host| may_ask(host))
            .map(|host| AllowEntry::Downloads(host.clone().into()))
            .collect();
        let dialer = Dialer::from_environment().trusting(self.registries.authorities());
        let egress = Egress::new(Network::Listed, allowed, dialer, None);
        Proxy::inspecting(egress, authority.clone(), self.registries.clone())
    }

    /// Runs one client, and keeps its answer.
    async fn ask(
        self: &Arc<Self>,
        name: &'static str,
        link: &Link,
        authority: &Arc<Authority>,
        programs: &Programs,
    ) {
        // Each client has a proxy of its own, which tells whose a host is.
        let egress = self.egress(authority);
        let discovery = self.clone();
        let _ = egress.host_approval.set(Box::new(move |call| {
            discovery.update(name, |answer| answer.add(call.destination));
            async { Some(Grant::Packages) }.boxed()
        }));
        let run = async {
            let proxy = Proxy::start(link, egress).await?;
            let command = self.command(name, &proxy, programs);
            link.spawn(&command).await?.output().await?.checked()
        };
        let outcome = match tokio::time::timeout(CLIENT_TIMEOUT, run).await {
            Ok(outcome) => outcome,
            Err(elapsed) => Err(elapsed.into()),
        };
        if let Err(error) = &outcome {
            tracing::debug!("{name} may have more hosts than it could show: {error}");
        }

        self.update(name, |answer| {
            if CLIENTS[name].prints
                && let Ok(printed) = &outcome
            {
                for host in hosts_in(printed) {
                    answer.add(host);
                }
            }
            answer.has_succeeded = Some(outcome.is_ok());
            answer.is_running = false;
            if let Err(failure) = disk::write_json(&answer.path, answer) {
                tracing::debug!("{failure}");
            }
        });
    }

    /// Returns the command that runs a client's script in an empty folder.
    fn command(&self, name: &str, proxy: &Proxy, programs: &Programs) -> Spawn {
        let ToolEnvironment { path, mut env } = self.answers.borrow()[name].kit.clone();
        env.extend(network::variables(&proxy.egress, proxy.port));
        env.insert("HOME".into(), HOME.into());
        env.extend(self.record_variables());
        let script = format!(
            "has() {{ command -v \"$1\"; }}; cd \"$(mktemp -d)\"\n{}",
            CLIENTS[name].script
        );
        Spawn {
            argv: vec!["sh".into(), "-ec".into(), script],
            env: env
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect(),
            path: programs.parts.iter().map(Built::bin_folder).collect(),
            fallback_path: path,
            cwd: "/".into(),
            ..Spawn::default()
        }
    }
}

fn is_for_clients(variable: &str) -> bool {
    let upper_case = variable.to_uppercase();
    let mut prefixes = CLIENT_VARIABLE_PREFIXES.iter();
    CLIENT_VARIABLES.contains(&variable) || prefixes.any(|prefix| upper_case.starts_with(prefix))
}

/// Writes the CA roots and the person's registry settings in the machine.
async fn write_network_files(egress: &Egress, link: &Link) -> io::Result<()> {
    let mut files = link.files().await?;
    network::write_files(egress, &[], &mut files).await?;
    files.flush().await
}

/// Returns the host of each line that is an address.
fn hosts_in(printed: &str) -> impl Iterator<Item = Destination> {
    let urls = printed.lines().filter_map(|line| line.parse().ok());
    urls.filter_map(|url| Destination::of_url(&url))
}
