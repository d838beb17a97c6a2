//! `--keep`: a machine whose agent has started, waiting for the next launch.
//!
//! A process of its own holds it. The launch that claims it takes the link over, through that
//! process's socket, and from then on serves every bridge itself.

mod holder;

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

pub use holder::hold;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{Launcher, Options};
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::{digest, task};
use crate::config::record::EngineKind;
use crate::engine::Running;
use crate::folders::Folders;
use crate::link::{Link, Process, Transport};

/// A spare that is still starting is nearer to ready than a new machine, but not if it is stuck.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(30);

/// What a launch tells the holder that it starts.
#[derive(Serialize, Deserialize)]
struct Order {
    agent: String,
    model: Option<String>,
    image: Option<String>,
    engine: Option<EngineKind>,
    options: Options,
    folders: Folders,
    init_request: Value,
}

/// What the holder tells the launch that claims its machine.
#[derive(Serialize, Deserialize)]
struct Handover {
    id: String,
    stream: u32,
    init_response: Value,
    endpoints: Endpoints,
}

/// What the agent has been told of its keys and its CA.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Endpoints {
    pub stand_ins: Vec<String>,
    pub is_signed_in: bool,
    /// The key of its CA.
    pub authority: Option<Vec<u8>>,
}

pub struct Warm {
    pub process: Process,
    pub init_response: Value,
    pub endpoints: Endpoints,
}

fn folder(home: &Home) -> PathBuf {
    home.cache.join("spares")
}

/// The socket of the one spare for this record and folder.
fn slot(home: &Home, agent: &str, folders: &Folders) -> PathBuf {
    folder(home).join(digest::short([agent, folders.main()]))
}

/// The ids of the machines that are spare now.
pub fn spares(home: &Home) -> Vec<String> {
    let files = std::fs::read_dir(folder(home))
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path());
    let notes = files.filter(|path| path.extension().is_some_and(|extension| extension == "id"));
    notes
        .filter_map(|path| std::fs::read_to_string(path).ok())
        .collect()
}

/// Equal only if a spare is what a new machine would be. `provisions` is their digest.
async fn key(launcher: &Launcher, provisions: &str, init_request: &Value) -> Result<String> {
    let engine = launcher.engine().await?;
    let image = match engine.builder().zip(launcher.agent.machine.image.as_ref()) {
        Some((docker, image)) => docker.image_id(image).await?,
        None => None,
    };
    Ok(digest::short([
        provisions,
        engine.address(),
        &image.unwrap_or_default(),
        &init_request.to_string(),
        crate::link::PROTOCOL,
    ]) + "\n")
}

/// `None` if there is no spare, or it is out of date, in which case it ends.
pub async fn claim(
    launcher: &Launcher,
    folders: &Folders,
    provisions: &str,
    init_request: &Value,
) -> Result<Option<(Running, Warm)>> {
    let Ok(socket) = UnixStream::connect(slot(launcher.home(), &launcher.agent.id, folders)).await
    else {
        return Ok(None);
    };
    let engine = launcher.engine().await?.clone();
    let key = key(launcher, provisions, init_request).await?;
    let (reader, mut writer) = socket.into_split();
    let mut reader = BufReader::new(reader);
    let mut line = String::new();
    let ask = async {
        writer
            .write_all(key.as_bytes())
            .await
            .and(reader.read_line(&mut line).await)
    };
    let _ = tokio::time::timeout(CLAIM_TIMEOUT, ask).await;
    let Ok(Handover {
        id,
        stream,
        init_response,
        endpoints,
    }) = serde_json::from_str(&line)
    else {
        tracing::debug!("the spare machine is out of date");
        return Ok(None);
    };
    let (link, process) = Link::adopt(Transport::new(reader, writer), stream, engine.is_remote());
    let running = Running {
        link,
        id,
        engine,
        grace: launcher.agent.kill_grace_ms.duration(),
    };
    Ok(Some((
        running,
        Warm {
            process,
            init_response,
            endpoints,
        },
    )))
}

impl Launcher {
    /// Starts a spare for the next launch like this one, if `--keep` asks for it and there is none.
    pub async fn keep_spare(&self, folders: &Folders, init_request: &Value) {
        if self.keeps(folders)
            && let Err(error) = self.start_holder(folders, init_request).await
        {
            tracing::warn!("cannot keep a spare machine: {error}");
        }
    }

    async fn start_holder(&self, folders: &Folders, init_request: &Value) -> std::io::Result<()> {
        let agent = &self.agent;
        let home = self.home();
        // The holder has nobody to tell if the path is too long for a socket.
        std::os::unix::net::SocketAddr::from_pathname(slot(home, &agent.id, folders))?;
        let order = Order {
            agent: agent.id.to_string(),
            model: agent.model.clone(),
            image: agent.machine.image.clone(),
            engine: EngineKind::chosen(),
            options: self.options.clone(),
            folders: folders.clone(),
            init_request: init_request.clone(),
        };
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.envs(home.is_custom.then_some(("ACP_RUNNER_HOME", &home.data)));
        // The holder gets a process group of its own, since editors kill ours.
        command.arg("spare").current_dir("/").process_group(0);
        let mut holder = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        if let Some(input) = &mut holder.stdin {
            input
                .write_all(format!("{}\n", serde_json::to_string(&order)?).as_bytes())
                .await?;
        }
        let mut holders = task::lock(&self.holders);
        holders.retain_mut(|earlier| matches!(earlier.try_wait(), Ok(None)));
        holders.push(holder);
        Ok(())
    }
}
