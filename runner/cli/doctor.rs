//! `doctor`

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use super::{output, overview};
use crate::base::data_file::DataFile;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::progress::size;
use crate::base::{disk, text};
use crate::config::allow::AllowedHosts;
use crate::config::part::Part;
use crate::config::record::{Catalog, Settings, State};
use crate::config::trust::Trust;
use crate::config::vault::Vault;
use crate::engine::plan::{Mount, Plan, Role, label};
use crate::engine::{Cluster, Engine, POD_USER, Running};
use crate::machine;
use crate::part::{Store, base};
use crate::upkeep::prune::Usage;

/// The free bytes below which a disk counts as too full. About what the state of the largest copy
/// takes while it is being replaced.
const LOW_SPACE: u64 = 128 << 20;
const DISK_PROBE_BYTES: usize = 64 << 10;
const PROBE_MODE: u32 = 0o644;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// On Kubernetes, an image that `image` made [default: the one in config.json]
    #[arg(long)]
    image: Option<String>,
}

/// The outcome of one check.
#[derive(Serialize)]
struct Finding {
    check: &'static str,
    ok: bool,
    detail: String,
    hint: Option<String>,
}

fn finding(check: &'static str, outcome: Result<String>) -> Finding {
    match outcome {
        Ok(detail) => Finding {
            check,
            ok: true,
            detail,
            hint: None,
        },
        Err(failure) => Finding {
            check,
            ok: false,
            detail: failure.to_string(),
            hint: failure.hint().map(str::to_owned),
        },
    }
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<ExitCode> {
        let mut findings = match Engine::connect(home).await {
            Err(failure) => vec![finding("engine", Err(failure))],
            Ok(Engine::Docker(engine)) => {
                Box::pin(examine_docker(Store {
                    engine,
                    home: home.clone(),
                }))
                .await
            }
            Ok(Engine::Kubernetes(cluster)) => {
                Box::pin(examine_cluster(&cluster, home, self.image)).await
            }
        };
        findings.extend([
            finding("files", files(home)),
            finding("vault", vault(home)),
            finding("grants", grants(home)),
        ]);
        findings.extend(
            agents(home)
                .into_iter()
                .map(|outcome| finding("agents", outcome)),
        );

        if self.json {
            output::print_json(&findings);
        } else {
            findings.iter().for_each(print_finding);
        }
        Ok(if findings.iter().all(|finding| finding.ok) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

fn print_finding(finding: &Finding) {
    let mark = if finding.ok {
        console::style("ok  ").green()
    } else {
        console::style("FAIL").red()
    };
    let check = finding.check;
    let detail = text::one_line(&finding.detail);
    output::print(format_args!("{mark}  {check:10}  {detail}"));
    if let Some(hint) = &finding.hint {
        output::print(format_args!("{:18}hint: {}", "", text::one_line(hint)));
    }
}

async fn examine_docker(store: Store) -> Vec<Finding> {
    let engine = &store.engine;
    let about = format!(
        "version {} on {} at {}",
        engine.version,
        engine.arch.name(),
        engine.address
    );
    let sudo = Box::pin(machine::try_sudo(engine));
    let docker = Box::pin(machine::try_sidecar(engine));
    vec![
        finding("engine", Ok(about)),
        finding(
            "machines",
            async { try_machine(engine.start_bare().await?).await }.await,
        ),
        finding("folders", try_folder(&store).await),
        finding("base image", base_image(&store).await),
        finding("downloads", downloaded(&store).await),
        finding("sudo", try_feature(&store, sudo).await),
        finding("docker", try_feature(&store, docker).await),
        finding("disk", disk_usage(&store).await),
    ]
}

async fn examine_cluster(cluster: &Cluster, home: &Home, image: Option<String>) -> Vec<Finding> {
    let reached = cluster
        .containers(label::ROLE)
        .await
        .map(|_| cluster.address.clone());
    let mut findings = vec![finding("cluster", reached.map_err(Into::into))];
    let image = match probe_image(home, image) {
        Ok(image) if findings[0].ok => image,
        Ok(_) => return findings,
        Err(failure) => {
            findings.push(finding("machines", Err(failure)));
            return findings;
        }
    };

    let plan = Plan::new(Role::Builder, image.clone(), POD_USER);
    findings.push(finding(
        "machines",
        async { try_machine(cluster.start(&plan).await?).await }.await,
    ));

    let isolated = cluster.gap(&image).await.and_then(|gap| match gap {
        None => Ok(
            "the policy is enforced: a machine cannot reach a listener that another pod can".into(),
        ),
        Some(gap) if cluster.accepts_open_network() => {
            Ok(format!("{gap}, which config.json accepts"))
        }
        Some(gap) => {
            Err(Failure::new(format!("{gap}, so no machine will start"))
                .with_hint(Cluster::GAP_HINT))
        }
    });
    findings.push(finding("network", isolated));
    for feature in ["sudo", "docker"] {
        let lack = "machines on Kubernetes lack it; put what they need into their image";
        findings.push(finding(feature, Ok(lack.into())));
    }
    findings
}

/// Returns the image to try on a cluster. One whose name depends on the agent will not do.
fn probe_image(home: &Home, named: Option<String>) -> Result<String> {
    let image = named
        .or(Settings::read(home)?.kubernetes.image)
        .filter(|image| !image.contains("{agent}"));
    image.ok_or_else(|| {
        Failure::new("there is no one image to try").with_hint("name one with --image")
    })
}

/// Checks that a machine's guest answers, and removes the machine.
async fn try_machine(running: Running) -> Result<String> {
    let answered = async { running.link.files().await?.flush().await }.await;
    running.stop().await;
    answered.context(|| "a machine started, and its guest did not answer")?;
    Ok("one started, answered over its link and was removed".into())
}

/// Says what takes the disk, by kind and for the folders that have the most.
async fn disk_usage(store: &Store) -> Result<String> {
    const FOLDERS_NAMED: usize = 3;
    let Usage { kinds, folders } = Usage::measure(store).await?;
    if kinds.is_empty() {
        return Ok("no session has stored anything yet".into());
    }
    let describe = |(name, bytes): (&str, u64)| format!("{name} {}", size(bytes));
    let kinds: Vec<_> = kinds.into_iter().map(describe).collect();
    let mut largest: Vec<_> = folders
        .iter()
        .map(|(name, bytes)| (name.as_str(), *bytes))
        .collect();
    largest.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    let largest: Vec<_> = largest
        .into_iter()
        .take(FOLDERS_NAMED)
        .map(describe)
        .collect();
    let most = if largest.is_empty() {
        String::new()
    } else {
        format!("; most for {}", largest.join(", "))
    };
    let kinds = kinds.join(", ");
    Ok(format!(
        "{kinds}{most}; `acp-runner prune` frees what is spare"
    ))
}

/// Says in a phrase whether a path of the person's can be mounted. Folders are mirrored or copied
/// without that.
async fn try_folder(Store { engine, home }: &Store) -> Result<String> {
    if engine.is_remote() {
        return Ok("the engine is on another computer, so no large data can be mounted".into());
    }
    let folder = disk::make_folder(&home.cache).and_then(|()| tempfile::tempdir_in(&home.cache));
    let folder = folder.context(|| format!("cannot write in {}", home.cache.display()))?;
    let mut plan = Plan::new(Role::Builder, engine.guest_image().await?, engine.user);
    plan.mounts.push(Mount::Bind {
        source: folder.path().to_string_lossy().into(),
        target: "/folder".into(),
        read_only: false,
    });

    let written = async {
        let running = engine.start(&plan).await?;
        let written = async {
            let mut files = running.link.files().await?;
            files
                .write(Path::new("/folder/probe"), PROBE_MODE, b"")
                .await?;
            files.flush().await?;
            folder.path().join("probe").metadata()
        };
        let written = written.await;
        running.stop().await;
        written.context(|| "cannot write there")
    };

    if written.await.is_ok() {
        return Ok("large data and `machine.mount` can be mounted".into());
    }
    let remedy = if engine.has_option("selinux").await? {
        "run `chcon -Rt container_file_t` on such a path, as the engine enforces SELinux"
    } else {
        "let the engine share your home folder and keep its user ids"
    };
    Ok(format!(
        "live folders work, but for large data and `machine.mount` {remedy}"
    ))
}

/// Says in a phrase whether machines can have a feature. They are of use without it, so its lack is
/// no failure.
async fn try_feature(store: &Store, trial: impl Future<Output = Result<()>>) -> Result<String> {
    if store.engine.image_id(&base::tag()).await?.is_none() {
        return Ok("not tried, since that needs the base image".into());
    }
    Ok(match Box::pin(trial).await {
        Ok(()) => "machines can have it".into(),
        Err(failure) => format!(
            "machines lack it: {failure}; {}",
            failure.hint().unwrap_or("`-v` says more")
        ),
    })
}

async fn base_image(store: &Store) -> Result<String> {
    let is_built = store.engine.image_id(&base::tag()).await?.is_some();
    Ok(if is_built {
        base::tag()
    } else {
        "not built yet; the first start builds it".into()
    })
}

/// Checks that each of the runner's folders can be written.
fn files(home: &Home) -> Result<String> {
    home.folders().try_for_each(|folder| try_disk(&folder))?;
    Ok(format!(
        "records in {}, data in {}",
        home.config.display(),
        home.data.display()
    ))
}

/// Fails if `folder` cannot be written, or if its disk is nearly full.
fn try_disk(folder: &Path) -> Result<()> {
    let written = write_probe(folder);
    let existing = folder.ancestors().find(|step| step.exists());
    let existing = existing.unwrap_or(folder);
    let free = free_space(existing);
    let mount = mount_point(existing).display();
    let disk = match free {
        Some(free) => format!("the disk at {mount}, which has {} free", size(free)),
        None => format!("the disk at {mount}"),
    };
    let written = written.context(|| format!("cannot write in {} on {disk}", folder.display()));
    if free.is_none_or(|free| free >= LOW_SPACE) {
        return written;
    }

    let failure = match written {
        Ok(()) => Failure::new(format!("{} is on {disk}", folder.display())),
        Err(failure) => failure,
    };
    let wanted = size(LOW_SPACE);
    Err(failure.with_hint(format!(
        "free some space on {mount}; the runner wants at least {wanted}"
    )))
}

/// Writes and flushes a scratch file, since a full disk still lets an empty one be made.
fn write_probe(folder: &Path) -> std::io::Result<()> {
    let mut file = disk::scratch_file(folder)?;
    file.write_all(&vec![1; DISK_PROBE_BYTES])?;
    file.sync_all()
}

/// Returns the free bytes on the disk of `path`, if that disk reports a size.
fn free_space(path: &Path) -> Option<u64> {
    let space = rustix::fs::statvfs(path).ok()?;
    if space.f_blocks == 0 {
        return None;
    }
    Some(space.f_bavail.saturating_mul(space.f_frsize))
}

/// Returns the highest folder above `path` that is still on its device.
fn mount_point(path: &Path) -> &Path {
    let device = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
    let on_device = path
        .ancestors()
        .take_while(|step| device(step) == device(path));
    on_device.last().unwrap_or(path)
}

/// Checks that every secret can be read.
fn vault(home: &Home) -> Result<String> {
    let vault = Vault::open(home)?;
    let names = vault.names()?;
    names
        .keys()
        .try_for_each(|name| vault.get(name).map(drop))?;
    Ok(format!(
        "{} readable; new secrets go to the {}",
        names.len(),
        vault.store().name()
    ))
}

/// Names the agents that can start with no download.
async fn downloaded(store: &Store) -> Result<String> {
    let catalog = Catalog::open(&store.home)?;
    let mut ready = Vec::new();
    for id in catalog.ids()? {
        let name = catalog
            .describe(&id)
            .ok()
            .and_then(|agent| agent.machine.part);
        let parts = name.and_then(|name| Part::with_needs(&store.home, &name).ok());
        if let Some(part) = parts.iter().flatten().next()
            && store.find(part).await?.is_some()
        {
            ready.push(id);
        }
    }
    Ok(if ready.is_empty() {
        "no agent is downloaded yet".into()
    } else {
        text::some_of(ready)
    })
}

fn grants(home: &Home) -> Result<String> {
    Ok(format!(
        "trusted folders: {}; allowed hosts: {}",
        Trust::read(home)?.folders.len(),
        AllowedHosts::read(home)?.hosts.len()
    ))
}

/// Returns a line on the agents that are known, and a failure for each invalid one.
fn agents(home: &Home) -> Vec<Result<String>> {
    let checked = Catalog::open(home).and_then(|catalog| {
        Ok(catalog
            .ids()?
            .iter()
            .map(|id| catalog.agent(id))
            .collect::<Vec<_>>())
    });
    let checked = match checked {
        Ok(checked) => checked,
        Err(failure) => return vec![Err(failure)],
    };

    let with_key = checked
        .iter()
        .flatten()
        .filter(|agent| overview::has_key(agent));
    let with_key: Vec<_> = with_key.map(|agent| agent.id.to_string()).collect();
    let known = checked.iter().flatten().count();
    let ready = if with_key.is_empty() {
        format!("{known} known, none with a key; `acp-runner AGENT` asks for one, and downloads it")
    } else {
        format!("{known} known; with a key: {}", text::some_of(with_key))
    };

    let invalid = checked
        .into_iter()
        .filter(|agent| State::of(agent) == State::Invalid)
        .filter_map(Result::err);
    std::iter::once(Ok(ready))
        .chain(invalid.map(|problem| Err(Failure::from(problem))))
        .collect()
}
