//! The process that holds a spare machine.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::{Handover, ID_EXTENSION, SpareSpec, key, socket_path};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::{disk, lock};
use crate::config::record::EngineKind;
use crate::link::Process;
use crate::machine::{Machine, Purpose};

const RELAY_BUFFER_BYTES: usize = 64 << 10;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The limit on what an agent prints up to its answer to `initialize`.
const MAX_INIT_RESPONSE: u64 = 16 << 20;

/// This holder's claim to be the one spare. Its files go before its lock does.
struct Slot {
    path: PathBuf,
    listener: UnixListener,
    _lock: File,
}

impl Drop for Slot {
    fn drop(&mut self) {
        for path in [&self.path, &self.path.with_extension(ID_EXTENSION)] {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Starts a spare machine, and holds it until it is claimed, out of date or expired.
///
/// Its [`SpareSpec`] comes on stdin, and its time runs from when the launch closes that.
pub async fn hold(home: &Home) -> Result<()> {
    let mut input = BufReader::new(tokio::io::stdin());
    let mut line = String::new();
    input
        .read_line(&mut line)
        .await
        .context(|| "cannot read the order")?;
    let spec: SpareSpec = serde_json::from_str(&line).context(|| "cannot read the order")?;
    if let Some(engine) = spec.engine {
        EngineKind::choose(engine);
    }

    let path = socket_path(home, &spec.launch.agent, &spec.folders);
    let Some(lock) = lock::try_now(&path)? else {
        return Ok(());
    };
    let _ = std::fs::remove_file(&path);
    let slot = Slot {
        listener: UnixListener::bind(&path).context(|| "cannot listen")?,
        path,
        _lock: lock,
    };

    let expired = async {
        let _ = tokio::io::copy(&mut input, &mut tokio::io::sink()).await;
        tokio::time::sleep(spec.launch.options.keep.unwrap_or_default()).await;
    };
    // If any of these ends first, the link closes with this process, and the machine ends.
    let (machine, process, init_response, mut socket) = tokio::select! {
        () = expired => return Ok(()),
        () = settings_changed(home, &spec.launch.agent) => return Ok(()),
        claimed = Box::pin(await_claim(home, &spec, &slot)) => claimed?,
    };
    drop(slot);

    let relay = async {
        let (mut transport, stream) = machine.link().park(&process).await?;
        let handover = Handover {
            id: machine.running.id.clone(),
            stream,
            init_response,
            endpoints: machine.endpoints.clone(),
        };
        drop(machine);
        socket
            .write_all(format!("{}\n", json!(handover)).as_bytes())
            .await?;
        let (reader, writer) = socket.split();
        tokio::try_join!(
            forward(reader, &mut transport.to_guest),
            forward(&mut transport.from_guest, writer)
        )
    };
    relay
        .await
        .map(drop)
        .context(|| "cannot hand the machine over")
}

/// Copies one direction of the link until it ends, and then closes it.
async fn forward(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> std::io::Result<()> {
    tokio::io::copy_buf(
        &mut BufReader::with_capacity(RELAY_BUFFER_BYTES, from),
        &mut to,
    )
    .await?;
    to.shutdown().await
}

/// Returns when the record, the vault or the trust has changed. A claim checks the rest.
async fn settings_changed(home: &Home, agent: &str) {
    let files = [
        home.config.join(format!("agents/{agent}.json")),
        home.config.join("config.json"),
        home.data.join("vault.json"),
        home.data.join("trust.json"),
    ];
    let times = || {
        files.each_ref().map(|file| {
            file.metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        })
    };
    let first = times();
    while times() == first {
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

/// Starts the machine and its agent, and waits for a launch that has the same key. Returns them
/// with the agent's answer to `initialize`, and that launch's connection.
async fn await_claim(
    home: &Home,
    spec: &SpareSpec,
    slot: &Slot,
) -> Result<(Machine, Process, Value, UnixStream)> {
    let launcher = spec.launch.launcher(home)?.in_folders(&spec.folders);
    // The launch judged the trust a while ago.
    if launcher.scope.first_untrusted(&spec.folders)?.is_none() != spec.folders.trusted {
        return Err(Failure::new("the trust has changed"));
    }

    let machine = launcher.start(spec.folders.clone(), Purpose::Spare).await?;
    let (process, _) = machine.spawn_agent().await?;
    let init_response = initialize(&process, &spec.init_request)
        .await
        .context(|| "the agent did not start")?;
    let key = key(&launcher, &machine.digest, &spec.init_request).await?;
    disk::write(
        &slot.path.with_extension(ID_EXTENSION),
        machine.running.id.as_bytes(),
    )?;

    let (mut socket, _) = tokio::select! {
        accepted = slot.listener.accept() => accepted.context(|| "cannot accept")?,
        _ = process.exit.wait() => return Err(Failure::new("the agent has ended")),
    };
    let mut claimed_key = vec![0; key.len()];
    if socket.read_exact(&mut claimed_key).await.is_err() || claimed_key != key.as_bytes() {
        return Err(Failure::new("the spare is out of date"));
    }
    Ok((machine, process, init_response, socket))
}

/// Sends `initialize` to the agent, and returns its answer. The request has the id 0, since a
/// gate's own ids start at 1.
async fn initialize(process: &Process, init_request: &Value) -> std::io::Result<Value> {
    let mut stdio = process.stdio.clone();
    let request =
        json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": init_request });
    stdio.write_all(format!("{request}\n").as_bytes()).await?;
    let mut lines = BufReader::new(stdio.take(MAX_INIT_RESPONSE)).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        let mut message: Value = serde_json::from_slice(&line).unwrap_or_default();
        if message["id"] == 0 && message["method"].is_null() {
            let result = message["result"].take();
            if !result.is_object() {
                return Err(std::io::Error::other("it refused"));
            }
            return Ok(result);
        }
    }
    Err(std::io::ErrorKind::UnexpectedEof.into())
}
