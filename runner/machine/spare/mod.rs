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

use super::{LaunchSpec, Launcher};
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::{digest, task};
use crate::config::record::EngineKind;
use crate::engine::Running;
use crate::folders::Folders;
use crate::link::{Link, Process, Transport};

/// The extension of the file, beside a spare's socket, that holds its machine's id.
const ID_EXTENSION: &str = "id";

/// How long a launch waits for a spare. A spare that is still starting is nearer to ready than a
/// new machine, but not if it is stuck.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(30);

/// What a launch tells the holder that it starts.
#[derive(Serialize, Deserialize)]
struct SpareSpec {
    launch: LaunchSpec,
    engine: Option<EngineKind>,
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

/// The agent of a claimed spare, which has answered `initialize` already.
pub struct StartedAgent {
    pub process: Process,
    pub init_response: Value,
    pub endpoints: Endpoints,
}

fn folder(home: &Home) -> PathBuf {
    home.cache.join("spares")
}

/// Returns the path of the socket of the one spare for this agent and folder.
fn socket_path(home: &Home, agent: &str, folders: &Folders) -> PathBuf {
    folder(home).join(digest::short([agent, folders.main()]))
}

/// Returns the ids of the machines that are spare now.
pub fn spares(home: &Home) -> Vec<String> {
    let Ok(entries) = std::fs::read_dir(folder(home)) else {
        return Vec::new();
    };
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension() == Some(ID_EXTENSION.as_ref()))
        .filter_map(|path| std::fs::read_to_string(path).ok())
        .collect()
}

/// Returns the line with which a launch claims a spare. Two keys are equal only if the spare is
/// what a new machine would be. `provisions` is the digest of what the machine is given.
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

/// Takes over the spare for these folders. Returns `None` if there is none, or if it is out of
/// date, in which case it ends.
pub async fn claim(
    launcher: &Launcher,
    folders: &Folders,
    provisions: &str,
    init_request: &Value,
) -> Result<Option<(Running, StartedAgent)>> {
    let path = socket_path(launcher.home(), &launcher.agent.id, folders);
    let Ok(socket) = UnixStream::connect(path).await else {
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
    let Ok(handover) = serde_json::from_str::<Handover>(&line) else {
        tracing::debug!("the spare machine is out of date");
        return Ok(None);
    };

    let transport = Transport::new(reader, writer);
    let (link, process) = Link::adopt(transport, handover.stream, engine.is_remote());
    let running = Running {
        link,
        id: handover.id,
        engine,
        grace: launcher.agent.kill_grace_ms.duration(),
    };
    let warm = StartedAgent {
        process,
        init_response: handover.init_response,
        endpoints: handover.endpoints,
    };
    Ok(Some((running, warm)))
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
        std::os::unix::net::SocketAddr::from_pathname(socket_path(home, &agent.id, folders))?;
        let launch = LaunchSpec {
            agent: agent.id.to_string(),
            model: agent.model.clone(),
            image: agent.machine.image.clone(),
            options: self.options.clone(),
        };
        let spec = SpareSpec {
            launch,
            engine: EngineKind::chosen(),
            folders: folders.clone(),
            init_request: init_request.clone(),
        };

        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        if home.is_custom {
            command.env("ACP_RUNNER_HOME", &home.data);
        }
        // The holder gets a process group of its own, since editors kill ours.
        command.arg("spare").current_dir("/").process_group(0);
        let mut holder = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        if let Some(input) = &mut holder.stdin {
            let line = serde_json::to_string(&spec)? + "\n";
            input.write_all(line.as_bytes()).await?;
        }

        let mut holders = task::lock(&self.holders);
        holders.retain_mut(|earlier| matches!(earlier.try_wait(), Ok(None)));
        holders.push(holder);
        Ok(())
    }
}
