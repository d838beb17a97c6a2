//! `shell --join`: another runner's way into a machine that this one has started.
//!
//! The machine's runner listens on an owner-only socket. For each caller it starts a guest that
//! serves a second link, and carries that link's bytes in one stream of its own.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::plan::label;
use super::{Container, Engine};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::task;
use crate::base::{digest, disk};
use crate::folders::Task;
use crate::link::{GUEST, Link, Spawn, Transport};
use crate::network::ports::splice;

/// Tells a caller from a runner that only looks for dead sockets.
const KNOCK: u8 = 1;
/// A runner that is suspended accepts connections, and never answers.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// A socket that has only just been made may not be listening yet.
const SETTLED: Duration = Duration::from_secs(10);

struct Socket(PathBuf);

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

fn folder(home: &Home) -> PathBuf {
    home.cache.join("join")
}

fn socket(home: &Home, machine: &str) -> PathBuf {
    folder(home).join(digest::short([machine]))
}

/// Lets callers in until the task is dropped. `template` is what their commands start with.
pub fn admit(home: &Home, machine: &str, link: Link, template: Spawn) -> task::Task {
    let folder = folder(home);
    let path = socket(home, machine);
    let guest = Spawn {
        argv: vec![GUEST.into(), "serve".into()],
        ..template
    };
    let listener = disk::make_folder(&folder).and_then(|()| UnixListener::bind(&path));
    let socket = Socket(path);
    task::spawn(async move {
        let _socket = socket;
        let listener = match listener {
            Ok(listener) => listener,
            Err(error) => return tracing::debug!("the machine cannot be joined: {error}"),
        };
        task::blocking(move || sweep(&folder)).await;
        let mut callers = JoinSet::new();
        while let Ok((caller, _)) = listener.accept().await {
            while callers.try_join_next().is_some() {}
            callers.spawn(carry(caller, link.clone(), guest.clone()));
        }
    })
}

async fn carry(mut caller: UnixStream, link: Link, guest: Spawn) -> io::Result<()> {
    caller.read_u8().await?;
    let guest = link.spawn(&guest).await?;
    caller.write_u8(KNOCK).await?;
    splice(caller, guest.stdio.clone()).await;
    Ok(())
}

/// Removes the sockets of runners that were killed.
fn sweep(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|it| it.modified())
            .ok()
            .and_then(|it| it.elapsed().ok());
        if age.is_some_and(|age| age > SETTLED)
            && std::os::unix::net::UnixStream::connect(entry.path())
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

/// Finds the agent's newest machine for `folder`, or else for the nearest folder above it.
pub async fn find(
    engine: &Engine,
    home: &Home,
    agent: &str,
    folder: &Path,
    task: Option<&Task>,
) -> Result<Container> {
    let mut machines = engine
        .containers(&format!("{}={agent}", label::RECORD))
        .await?;
    machines.retain(|machine| {
        let its = machine.label(label::FOLDER);
        !its.is_empty()
            && folder.starts_with(its)
            && socket(home, &machine.id).exists()
            && task.is_none_or(|task| task.name() == machine.task())
    });
    let depth = |folder: &str| std::cmp::Reverse(folder.len());
    let count = machines.len();
    let Some(machine) = machines
        .into_iter()
        .min_by_key(|machine| (depth(machine.label(label::FOLDER)), machine.age))
    else {
        return Err(
            Failure::new(format!("{agent} has no session in {}", folder.display()))
                .with_hint("`acp-runner ps` lists the machines; without --join, a new one starts"),
        );
    };
    if count > 1 {
        tracing::info!("joining {}, the newest of {count} machines", machine.name);
    }
    Ok(machine)
}

/// Returns a link into the running machine that has this id.
pub async fn connect(home: &Home, machine: &str) -> io::Result<Link> {
    let knock = async {
        let mut socket = UnixStream::connect(socket(home, machine)).await?;
        socket.write_u8(KNOCK).await?;
        socket.read_u8().await.map(|_| socket)
    };
    let (reader, writer) = tokio::time::timeout(ANSWER_TIMEOUT, knock)
        .await??
        .into_split();
    Ok(Link::new(Transport::new(reader, writer), false))
}
