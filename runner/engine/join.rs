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
use super::{Container, Engine, file_age};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::task;
use crate::base::{digest, disk};
use crate::folders::Task;
use crate::link::{GUEST, Link, Spawn, Transport};
use crate::network::ports::splice;

/// The byte that tells a caller from a runner that only looks for dead sockets.
const KNOCK: u8 = 1;
/// A runner that is suspended accepts connections, and never answers.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// A socket that has only just been made may not be listening yet.
const MIN_DEAD_SOCKET_AGE: Duration = Duration::from_secs(10);

/// The path of a socket, which is removed when this is dropped.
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
            callers.spawn(serve_caller(caller, link.clone(), guest.clone()));
        }
    })
}

/// Starts a guest for one caller, and relays the bytes between the two.
async fn serve_caller(mut caller: UnixStream, link: Link, guest: Spawn) -> io::Result<()> {
    caller.read_u8().await?;
    let guest = link.spawn(&guest).await?;
    caller.write_u8(KNOCK).await?;
    splice(caller, guest.stdio.clone()).await;
    Ok(())
}

/// Removes the sockets of runners that were killed.
fn sweep(folder: &Path) {
    let Ok(entries) = std::fs::read_dir(folder) else {
        return;
    };
    for entry in entries.flatten() {
        if is_dead(&entry.path()) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

fn is_dead(socket: &Path) -> bool {
    if file_age(socket).is_none_or(|age| age <= MIN_DEAD_SOCKET_AGE) {
        return false;
    }
    let connected = std::os::unix::net::UnixStream::connect(socket);
    connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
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
        let its_folder = machine.label(label::FOLDER);
        !its_folder.is_empty()
            && folder.starts_with(its_folder)
            && socket(home, &machine.id).exists()
            && task.is_none_or(|task| task.name() == machine.task())
    });
    let count = machines.len();
    let nearest_and_newest = machines.into_iter().min_by_key(|machine| {
        let depth = machine.label(label::FOLDER).len();
        (std::cmp::Reverse(depth), machine.age)
    });
    let Some(machine) = nearest_and_newest else {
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
        socket.read_u8().await?;
        io::Result::Ok(socket)
    };
    let (reader, writer) = tokio::time::timeout(ANSWER_TIMEOUT, knock)
        .await??
        .into_split();
    Ok(Link::new(Transport::new(reader, writer), false))
}
