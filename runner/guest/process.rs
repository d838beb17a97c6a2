//! Starts the processes that the host asks for.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::wire::{NO_SUCH_COMMAND, Namespaces, Spawn};
use crate::{filter, sys};

/// The `PATH` for an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A process that has started, with the guest's ends of its streams.
pub struct Process {
    pub pid: u32,
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
}

/// Starts a process in a session of its own, with pipes or a terminal.
pub fn start(spawn: &Spawn) -> io::Result<Process> {
    let mut command = command_for(spawn)?;
    let terminal = if spawn.terminal == 0 {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        None
    } else {
        Some(attach_terminal(&mut command, spawn.terminal)?)
    };

    let child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::other(NO_SUCH_COMMAND),
        _ => error,
    })?;
    let pid = child.id();
    Ok(match terminal {
        Some(near) => Process {
            pid,
            stdin: Some(near.try_clone()?),
            stdout: Some(near),
            stderr: None,
        },
        None => Process {
            pid,
            stdin: child.stdin.map(OwnedFd::from),
            stdout: child.stdout.map(OwnedFd::from),
            stderr: child.stderr.map(OwnedFd::from),
        },
    })
}

/// Returns the command with all that `spawn` says but its streams.
fn command_for(spawn: &Spawn) -> io::Result<Command> {
    let (program, args) = spawn.argv.split_first().ok_or(ErrorKind::InvalidInput)?;
    // This is checked first, since exec reports a missing folder and a missing program alike.
    if !Path::new(&spawn.cwd).is_dir() {
        return Err(io::Error::other(format!(
            "its working directory {} does not exist",
            spawn.cwd
        )));
    }

    let path = search_path(spawn);
    let mut command = Command::new(program);
    command
        .args(args)
        .current_dir(&spawn.cwd)
        .envs(spawn.env.iter().filter_map(|entry| entry.split_once('=')))
        .env("PWD", &spawn.cwd)
        .env("PATH", &path)
        .env("ACP_RUNNER_PATH", &path);
    sys::in_new_session(&mut command, spawn.terminal != 0);
    if spawn.namespaces != Namespaces::Allowed {
        let new_user = spawn.namespaces == Namespaces::NewUser;
        sys::confine(&mut command, new_user, filter::no_new_namespaces());
    }
    Ok(command)
}

/// Returns the process's `PATH`: the one that it is given, or the image's, between the folders that
/// `spawn` adds.
fn search_path(spawn: &Spawn) -> String {
    let given = spawn
        .env
        .iter()
        .rev()
        .find_map(|entry| entry.strip_prefix("PATH="));
    let middle = match given {
        Some(given) => given.to_owned(),
        None => std::env::var("PATH").unwrap_or_else(|_| DEFAULT_PATH.to_owned()),
    };
    let mut folders = spawn.path.clone();
    folders.push(middle);
    folders.extend_from_slice(&spawn.fallback_path);
    folders.join(":")
}

/// Gives the command a new terminal as its three streams, and returns the guest's side of that.
fn attach_terminal(command: &mut Command, size: u32) -> io::Result<OwnedFd> {
    let (near, far) = sys::open_terminal()?;
    sys::resize(&near, size);
    command
        .stdin(far.try_clone()?)
        .stdout(far.try_clone()?)
        .stderr(far);
    Ok(near.into())
}
