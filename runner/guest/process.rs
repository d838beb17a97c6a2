//! Starts the processes that the host asks for.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::wire::{NO_SUCH_COMMAND, Namespaces, Spawn};
use crate::{filter, sys};

/// The `PATH` for an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Process {
    pub pid: u32,
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
}

pub fn start(spawn: &Spawn) -> io::Result<Process> {
    let (program, args) = spawn.argv.split_first().ok_or(ErrorKind::InvalidInput)?;
    // Checked first: exec reports a missing folder and a missing program alike.
    if !Path::new(&spawn.cwd).is_dir() {
        return Err(io::Error::other(format!(
            "its working directory {} does not exist",
            spawn.cwd
        )));
    }

    let variables = || spawn.env.iter().filter_map(|entry| entry.split_once('='));
    let rest_of_path = variables()
        .rfind(|(name, _)| *name == "PATH")
        .map(|(_, value)| value.to_owned())
        .or_else(|| std::env::var("PATH").ok())
        .unwrap_or_else(|| DEFAULT_PATH.to_owned());

    let path = [&spawn.path[..], &[rest_of_path], &spawn.fallback_path]
        .concat()
        .join(":");

    let mut command = Command::new(program);
    command
        .args(args)
        .current_dir(&spawn.cwd)
        .envs(variables())
        .env("PWD", &spawn.cwd)
        .envs(["PATH", "ACP_RUNNER_PATH"].map(|name| (name, &path)));
    sys::in_new_session(&mut command, spawn.terminal != 0);
    if spawn.namespaces != Namespaces::Allowed {
        let new_user = spawn.namespaces == Namespaces::NewUser;
        sys::confine(&mut command, new_user, filter::no_new_namespaces());
    }

    let terminal = if spawn.terminal == 0 {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        None
    } else {
        let (near, far) = sys::open_terminal()?;
        sys::resize(&near, spawn.terminal);
        command
            .stdin(far.try_clone()?)
            .stdout(far.try_clone()?)
            .stderr(far);
        Some(OwnedFd::from(near))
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
