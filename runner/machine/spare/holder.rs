//! The process that holds a spare machine.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::{Handover, Order, key, slot};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::{disk, lock};
use crate::config::record::{Catalog, EngineKind};
use crate::link::Process;
use crate::machine::{Launcher, Machine, Purpose};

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
        for path in [&self.path, &self.path.with_extension("id")] {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Reads its order from stdin. Its time runs from when the launch closes that.
pub async fn hold(home: &Home) -> Result<()> {
    let mut input = BufReader::new(tokio::io::stdin());
    let mut line = String::new();
    input
        .read_line(&mut line)
        .await
        .context(|| "cannot read the order")?;
    let order: Order = serde_json::from_str(&line).context(|| "cannot read the order")?;
    order.engine.into_iter().for_each(EngineKind::choose);
    let path = slot(home, &order.agent, &order.folders);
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
        tokio::time::sleep(order.options.keep.unwrap_or_default()).await;
    };
    // If any of these ends first, the link closes with this process, and the machine ends.
    let (machine, process, init_response, mut socket) = tokio::select! {
        () = expired => return Ok(()),
        () = changed(home, &order.agent) => return Ok(()),
        claimed = Box::pin(await_claim(home, &order, &slot)) => claimed?,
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
            pass(reader, &mut transport.to_guest),
            pass(&mut transport.from_guest, writer)
        )
    };
    relay
        .await
        .map(drop)
        .context(|| "cannot hand the machine over")
}

async fn pass(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> std::io::Result<()> {
    tokio::io::copy_buf(&mut BufReader::with_capacity(64 << 10, from), &mut to).await?;
    to.shutdown().await
}

/// Returns when the record, the vault or the trust has changed. A claim checks the rest.
async fn changed(home: &Home, agent: &str) {
    let files = [
        home.config.join(format!("agents/{agent}.json")),
        home.config.join("config.json"),
        home.data.join("vault.json"),
        home.data.join("trust.json"),
    ];
    let times = || {
        files
            .each_ref()
            .map(|file| file.metadata().and_then(|it| it.modified()).ok())
    };
    let first = times();
    while times() == first {
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

async fn await_claim(
    home: &Home,
    order: &Order,
    slot: &Slot,
) -> Result<(Machine, Process, Value, UnixStream)> {
    let launcher = launcher_for(home, order)?.in_folders(&order.folders);
    // The launch judged the trust a while ago.
    if launcher.scope.first_untrusted(&order.folders)?.is_none() != order.folders.trusted {
        return Err(Failure::new("the trust has changed"));
    }
    let machine = launcher
        .start(order.folders.clone(), Purpose::Spare)
        .await?;
    let (process, _) = machine.spawn_agent().await?;
    let init_response = greet(&process, &order.init_request)
        .await
        .context(|| "the agent did not start")?;
    let key = key(&launcher, &machine.digest, &order.init_request).await?;
    disk::write(
        &slot.path.with_extension("id"),
        machine.running.id.as_bytes(),
    )?;
    let (mut socket, _) = tokio::select! {
        accepted = slot.listener.accept() => accepted.context(|| "cannot accept")?,
        _ = process.exit.wait() => return Err(Failure::new("the agent has ended")),
    };
    let mut asked = vec![0; key.len()];
    if socket.read_exact(&mut asked).await.is_err() || asked != key.as_bytes() {
        return Err(Failure::new("the spare is out of date"));
    }
    Ok((machine, process, init_response, socket))
}

fn launcher_for(home: &Home, order: &Order) -> Result<Arc<Launcher>> {
    let mut catalog = Catalog::open(home)?;
    catalog.image.clone_from(&order.image);
    let mut agent = catalog.agent(&order.agent)?;
    order
        .model
        .iter()
        .for_each(|model| agent.choose_model(model.clone()));
    Ok(Launcher::new(
        catalog.home,
        catalog.vault,
        agent,
        order.options.clone(),
    ))
}

/// The agent's answer to `initialize`. A gate's own ids start at 1.
async fn greet(process: &Process, init_request: &Value) -> std::io::Result<Value> {
    let mut stdio = process.stdio.clone();
    let request =
        json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": init_request });
    stdio.write_all(format!("{request}\n").as_bytes()).await?;
    let mut lines = BufReader::new(stdio.take(MAX_INIT_RESPONSE)).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        let mut message: Value = serde_json::from_slice(&line).unwrap_or_default();
        if message["id"] == 0 && message["method"].is_null() {
            return Some(message["result"].take())
                .filter(Value::is_object)
                .ok_or_else(|| std::io::Error::other("it refused"));
        }
    }
    Err(std::io::ErrorKind::UnexpectedEof.into())
}
