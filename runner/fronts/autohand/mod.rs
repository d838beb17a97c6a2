//! The line protocol that Autohand's "ACP Mode" page documents, in front of any agent.

mod context;
mod error;
mod events;
mod methods;
mod session;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use error::WireError;
use session::WireSession;

use crate::base::failure::Result;
use crate::base::secret::Secret;
use crate::base::task;
use crate::gate::jsonrpc::{Line, Lines};
use crate::gate::{self, Machines};
use crate::machine::{Launcher, Mode};
use crate::session::Pool;
use crate::session::store::{Front, Store};

/// The secret that `authenticate` is checked against, if the vault has it.
const TOKEN: &str = "host:autohand-wire";
/// A client that reads nothing holds the agent up once this many lines wait.
const MAX_UNREAD: usize = 64;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What makes a launcher for a mode, and for a model to start the agent with.
type Launchers = Box<dyn Fn(Mode, Option<&str>) -> Result<Arc<Launcher>> + Send + Sync>;

/// What the wire is given at its start.
pub struct Settings {
    /// The launcher with the mode and model that the command line asks for.
    pub usual: Arc<Launcher>,
    pub launchers: Launchers,
    pub machines: Arc<dyn Machines>,
    pub gate: gate::Options,
}

/// What every session needs.
struct Services {
    settings: Settings,
    pool: Pool,
    store: Store,
    out: mpsc::Sender<Value>,
}

/// The connection to the client, with the sessions that it has opened.
struct Wire {
    services: Services,
    is_initialized: bool,
    token: Option<Secret>,
    is_authenticated: bool,
    sessions: HashMap<String, WireSession>,
    /// The session that a request means if it names none.
    latest: Option<String>,
}

/// Serves until `input` ends and the turns that it began are over.
pub async fn serve(
    settings: Settings,
    input: impl AsyncRead + Send + 'static,
    mut output: impl AsyncWrite + Unpin + Send + 'static,
) -> Result<()> {
    let vault = &settings.usual.vault;
    let name = TOKEN.parse().expect("the name is valid");
    let has_token = vault.names()?.contains_key(&name);
    let token = if has_token {
        Some(vault.get(&name)?)
    } else {
        None
    };
    let (out, mut lines) = mpsc::channel::<Value>(MAX_UNREAD);
    let writer = task::spawn(async move {
        while let Some(line) = lines.recv().await {
            output.write_all(format!("{line}\n").as_bytes()).await?;
            output.flush().await?;
        }
        std::io::Result::Ok(())
    });

    let mut wire = Wire {
        services: Services {
            pool: Pool::new(settings.machines.clone()),
            store: Store::open(settings.usual.home(), Front::Autohand),
            settings,
            out: out.clone(),
        },
        is_initialized: false,
        is_authenticated: token.is_none(),
        token,
        sessions: HashMap::new(),
        latest: None,
    };
    tokio::select! {
        () = wire.listen(Lines::new(Box::pin(input))) => {}
        () = out.closed() => {}
    }
    wire.services.pool.stop().await;
    drop((wire, out));
    let _ = writer.await;
    Ok(())
}

impl Wire {
    /// Answers requests one by one until the input ends, and then lets the running turns end.
    async fn listen(&mut self, mut lines: Lines) {
        while let Ok(Some(line)) = lines.next().await {
            let request = match line {
                Line::Whole(bytes) if bytes.trim_ascii().is_empty() => continue,
                Line::Whole(bytes) => parse(&bytes),
                Line::TooLarge(_) => Err(WireError::invalid("the line is larger than 64 MiB")),
            };
            let mut reply = json!({ "method": null });
            let answer = match request {
                Ok(request) => {
                    for name in ["method", "id"] {
                        if !request[name].is_null() {
                            reply[name] = request[name].clone();
                        }
                    }
                    let method = request["method"].as_str().unwrap_or_default();
                    Box::pin(self.answer(method, &request["params"])).await
                }
                Err(error) => Err(error),
            };
            match answer {
                // A prompt's answer is its events.
                Ok(Value::Null) => continue,
                Ok(result) => reply["result"] = result,
                Err(error) => reply["error"] = json!(error),
            }
            let _ = self.services.out.send(reply).await;
        }
        futures_util::future::join_all(self.sessions.values_mut().map(WireSession::finish)).await;
    }
}

/// Parses a request, which may begin with a byte order mark.
fn parse(line: &[u8]) -> Result<Value, WireError> {
    let json = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    serde_json::from_slice(json)
        .map_err(|error| WireError::invalid(format!("the line is not JSON: {error}")))
}
