//! The container in which a machine's Docker daemon runs.
//!
//! It shares the machine's loopback, its workspaces and its `/tmp`, and has nothing else of it.

use std::io;
use std::path::Path;
use std::time::Duration;

use include_dir::{Dir, include_dir};

use super::context::MachineContext;
use super::namespace::Namespace;
use crate::base::digest;
use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::{CA_BUNDLE, DOCKER_SET, RUN, TMP, TOOLS};
use crate::engine::archive::{Archive, EXECUTABLE, READABLE};
use crate::engine::plan::{Confinement, IdMap, Limits, Mount, Plan, Role, User, label};
use crate::engine::{DockerEngine, Running};
use crate::folders::Folders;
use crate::link::services::SIDECAR;
use crate::link::{self, GUEST, Link, Namespaces, Process, Spawn};
use crate::machine::planner::ENGINES_DISK;
use crate::part::base;

static SCRIPTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/images/sidecar");

/// Where the daemon keeps its images and volumes.
const STORE: &str = "/var/lib/docker";
const MAX_AUTHORITIES: u64 = 8 << 20;
/// Whether Ubuntu's kernel lets only named profiles use a namespace's capabilities.
const USERNS_RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const MAX_RESTRICTION_BYTES: u64 = 16;
/// How long to wait for a store's last sidecar to be removed, before looking again.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the daemon may take to start. Under emulation it takes a minute.
const START_TIMEOUT: Duration = Duration::from_mins(3);
/// Who the sidecar runs as if the person is root.
///
/// With no part of `/proc` covered, real root could change the kernel's settings.
const IN_PLACE_OF_ROOT: User = User {
    uid: IdMap::UNUSED - 1,
    gid: IdMap::UNUSED - 1,
};

/// A running sidecar, with its daemon.
pub struct Sidecar {
    pub running: Running,
    daemon: Process,
    _namespace: Namespace,
}

impl Sidecar {
    /// Starts one that has the programs of the set at `set`, and returns once its daemon answers.
    pub async fn start(machine: &MachineContext, set: &str, limits: Limits) -> Result<Self> {
        let engine = machine.engine_for("Docker")?;
        let mut mounts = engine.mounts_of(&machine.container).await?;
        let tools = mounts
            .extract_if(.., |mount| mount.target() == TOOLS)
            .next();
        let shared = shared_mounts(mounts, &machine.folders);
        let mut plan = Plan {
            mounts: shared.iter().cloned().chain(tools).collect(),
            overlay: pack_links(&machine.links, user_of(engine))
                .context(|| "cannot pack the folders' links")?,
            limits,
            ..bare_plan(engine, &machine.container, &machine.link).await?
        };
        plan.labels
            .insert(label::FOLDER.into(), machine.folders.main().into());
        let running = start_with_free_store(engine, machine, plan).await?;

        let lent = if user_of(engine) == engine.user {
            &[][..]
        } else {
            &shared
        };
        let started = async {
            let namespace = open_namespace(engine, &running, lent).await?;
            write_files(&running.link, &machine.link, set)
                .await
                .context(|| "cannot write Docker's files")?;
            Ok((namespace, start_daemon(&running.link, engine.user).await?))
        };
        match started.await {
            Ok((namespace, daemon)) => Ok(Self {
                running,
                daemon,
                _namespace: namespace,
            }),
            Err(failure) => {
                running.stop().await;
                Err(failure)
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        futures_util::FutureExt::now_or_never(self.daemon.exit.wait()).is_some()
    }
}

/// Checks that a sidecar on this engine can make what dockerd needs. The base image must be there.
pub async fn try_sidecar(engine: &DockerEngine) -> Result<()> {
    let plan = Plan::new(
        Role::Builder,
        engine.prepare(&base::tag(), User::ROOT, &[]).await?,
        User::ROOT,
    );
    let machine = engine.start(&plan).await?;
    let tried = async {
        let sidecar = engine
            .start(&bare_plan(engine, &machine.id, &machine.link).await?)
            .await?;
        let opened = open_namespace(engine, &sidecar, &[]).await;
        sidecar.stop().await;
        opened.map(drop)
    };
    let tried = tried.await;
    machine.stop().await;
    tried
}

/// Returns those of a machine's mounts that its sidecar gets: `/tmp`, and what is in the folders.
fn shared_mounts(mut mounts: Vec<Mount>, folders: &Folders) -> Vec<Mount> {
    let tops = folders.outermost();
    let is_in_folders = |target: &str| tops.iter().any(|top| Path::new(target).starts_with(top));
    mounts.retain(|mount| mount.target() == TMP || is_in_folders(mount.target()));
    for mount in &mut mounts {
        // A container could leave files there that the person cannot delete.
        if let Mount::Bind { read_only, .. } = mount {
            *read_only = true;
        }
    }
    mounts
}

/// Returns who a sidecar on this engine runs as.
fn user_of(engine: &DockerEngine) -> User {
    if engine.user == User::ROOT && engine.has_real_root() {
        IN_PLACE_OF_ROOT
    } else {
        engine.user
    }
}

/// Returns the plan of a sidecar for `machine`, with no mounts yet.
async fn bare_plan(engine: &DockerEngine, machine: &str, link: &Link) -> Result<Plan> {
    let user = user_of(engine);
    let image = engine
        .prepare(&base::tag(), user, &["/run", RUN, STORE])
        .await?;
    // Ubuntu has a profile for this job.
    let app_armor = if restricts_namespaces(link).await {
        "rootlesskit"
    } else {
        "unconfined"
    };
    Ok(Plan {
        confinement: Confinement::Sidecar {
            machine: machine.into(),
            app_armor,
        },
        ..Plan::new(Role::Docker, image, user)
    })
}

async fn restricts_namespaces(link: &Link) -> bool {
    let Ok(mut files) = link.files().await else {
        return false;
    };
    let path = Path::new(USERNS_RESTRICTION);
    let value = files.read_if_allowed(path, MAX_RESTRICTION_BYTES).await;
    value.is_ok_and(|value| value.starts_with(b"1"))
}

/// Packs the links by which the folders' other spellings lead to them.
fn pack_links(links: &[(String, String)], user: User) -> io::Result<Vec<u8>> {
    let mut archive = Archive::new(user);
    // The machine has made those in the folder that both have.
    for (link, target) in links
        .iter()
        .filter(|(link, _)| !Path::new(link).starts_with(TMP))
    {
        archive.symlink(link, target)?;
    }
    archive.finish()
}

/// Starts the sidecar with the first of the folder's stores that no other has. A store serves one
/// daemon at a time, and the container's name is its lock.
async fn start_with_free_store(
    engine: &DockerEngine,
    machine: &MachineContext,
    plan: Plan,
) -> Result<Running> {
    let folders = &machine.folders;
    let name_of = |number: usize| {
        let whose = [
            &*engine.owner.id,
            folders.main(),
            &folders.trusted.to_string(),
            &number.to_string(),
        ];
        format!("acp-runner-docker-{}", digest::short(whose))
    };
    loop {
        let mut others = engine.containers(&Role::Docker.filter()).await?;
        others.retain(|other| !other.has_lost_its_maker());
        let is_free = |name: &String| others.iter().all(|other| other.name != *name);
        let name = (0..=others.len())
            .map(name_of)
            .find(is_free)
            .unwrap_or_default();
        let mut plan = plan.clone();
        plan.mounts.push(Mount::Volume {
            name: name.clone(),
            target: STORE.into(),
            read_only: false,
            labels: Role::Docker.labels_for("", &engine.owner.id, folders.main()),
        });
        plan.guarded_disks = vec![[STORE.into(), ENGINES_DISK.into()]];
        plan.name = Some(name.clone());
        match engine.start(&plan).await {
            Err(error) if error.is_conflict() => {
                engine.wait_for_name(&name, REMOVAL_TIMEOUT).await?
            }
            started => return Ok(started?),
        }
    }
}

/// Opens the daemon's user namespace, and checks that mounts and networks can be made in it.
async fn open_namespace(
    engine: &DockerEngine,
    sidecar: &Running,
    lent: &[Mount],
) -> Result<Namespace> {
    let ids = IdMap::with_root(user_of(engine));
    let namespace = Namespace::open(engine, &sidecar.id, &sidecar.link, ids, lent).await?;
    let probe = format!(
        "nsenter --user --target $(cut -d' ' -f1 {}) \
         unshare --mount --net --pid --fork --mount-proc true",
        link::services::NAMESPACE
    );
    let probe = Spawn {
        namespaces: Namespaces::Allowed,
        ..link::command(["sh", "-c", &probe])
    };
    sidecar.link.run(&probe).await.map_err(|error| {
        Failure::new(format!(
            "this engine lets no container run containers of its own: {error}"
        ))
        .with_hint(
            "the engine must honour a container's seccomp, AppArmor and masked paths; on Ubuntu, \
             try `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
        )
    })?;
    Ok(namespace)
}

/// Gives the sidecar its scripts and programs, and the certificates that its machine trusts.
async fn write_files(sidecar: &Link, machine: &Link, set: &str) -> io::Result<()> {
    let authorities = machine
        .files()
        .await?
        .read(Path::new(CA_BUNDLE), MAX_AUTHORITIES)
        .await?;
    let authorities = authorities.unwrap_or_default();
    let mut files = sidecar.files().await?;
    files
        .write(Path::new(CA_BUNDLE), READABLE, &authorities)
        .await?;
    for script in SCRIPTS.files() {
        let path = Path::new(SIDECAR).join(script.path());
        files.write(&path, EXECUTABLE, script.contents()).await?;
    }
    files.symlink(Path::new(DOCKER_SET), Path::new(set)).await?;
    files.flush().await
}

async fn start_daemon(sidecar: &Link, machines_user: User) -> Result<Process> {
    let command = Spawn {
        env: vec![format!("MACHINE_USER={machines_user}")],
        namespaces: Namespaces::Allowed,
        ..link::command([GUEST, "sidecar"])
    };
    let start = async {
        let daemon = sidecar.spawn(&command).await?;
        tokio::time::timeout(START_TIMEOUT, daemon.next_line()).await??;
        io::Result::Ok(daemon)
    };
    start.await.context(|| "Docker's daemon did not start")
}
