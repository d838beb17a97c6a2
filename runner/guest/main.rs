//! The guest: pid 1 of a machine, and the helpers that the host runs there.
//!
//! It uses the standard library alone, so that one `rustc` call builds it anywhere.

#![cfg(target_os = "linux")]

mod accounts;
mod copy;
mod disk;
mod dns;
mod environment;
#[allow(dead_code, reason = "shared with the host, which uses the other half")]
mod file_op;
mod files;
mod filter;
mod forge;
mod forward;
mod init;
mod listeners;
mod mcp;
mod memory;
#[allow(dead_code, reason = "shared with the host, which uses the other half")]
mod menu;
mod namespace;
mod pace;
mod paths;
mod pod;
mod process;
mod publish;
mod relay;
mod request;
#[allow(dead_code, reason = "shared with the host, which uses the other half")]
mod services;
mod sidecar;
mod socket;
mod ssh;
mod stream;
mod sudo;
#[allow(unsafe_code, reason = "the standard library lacks these system calls")]
mod sys;
mod tool;
mod watch;
#[allow(dead_code, reason = "shared with the host, which uses the other half")]
mod watches;
#[allow(dead_code, reason = "shared with the host, which uses the other half")]
mod wire;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// A shell's code for a command that it cannot find.
const NOT_FOUND: u8 = 127;
/// The exit code of any other failure.
const FAILED: u8 = 1;

/// An error, and the code with which it ends the process.
struct Fatal {
    error: io::Error,
    code: u8,
}

impl Fatal {
    fn not_found(error: io::Error) -> Self {
        Self {
            error,
            code: NOT_FOUND,
        }
    }
}

impl From<io::Error> for Fatal {
    fn from(error: io::Error) -> Self {
        Self {
            error,
            code: FAILED,
        }
    }
}

fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let program = PathBuf::from(args.next().unwrap_or_default());
    let name = program.file_name().and_then(OsStr::to_str);
    let args: Vec<_> = args.collect();
    match run_as(name.unwrap_or("guest"), &args) {
        Ok(code) => code.into(),
        Err(Fatal { error, code }) => {
            // The host has given its own reason for a request that it refused.
            if !error.to_string().is_empty() {
                let _ = writeln!(io::stderr(), "{error}");
            }
            code.into()
        }
    }
}

/// Acts as the program by whose `name` the guest was called, and returns the exit code.
fn run_as(name: &str, args: &[OsString]) -> Result<u8, Fatal> {
    let words: Vec<_> = args
        .iter()
        .map(|arg| arg.to_str().unwrap_or_default())
        .collect();
    match (name, &words[..]) {
        ("guest", ["missing", command]) => Err(Fatal::not_found(tool::missing("bash", command))),
        ("guest", ["request", request @ ..]) if !request.is_empty() => Ok(request::call(request)?),
        ("guest", _) => {
            run(&words)?;
            Ok(0)
        }
        ("git-remote-acp-runner", _) => Ok(forge::push(&words)?),
        ("gh", _) if !tool::is_offered("gh") => Ok(forge::gh(args)?),
        ("sudo", _) => {
            let Err(error) = sudo::run(args);
            if error.kind() == io::ErrorKind::NotFound {
                return Err(Fatal::not_found(error));
            }
            Err(error.into())
        }
        _ => {
            let Err(error) = tool::run(name, args);
            Err(Fatal::not_found(error))
        }
    }
}

/// Runs one of the guest's own subcommands.
fn run(args: &[&str]) -> io::Result<()> {
    match *args {
        ["init", grace, silence] => run_init(stdin()?, stdout()?, grace, silence),
        ["hold", grace, silence] => {
            let link = pod::await_link()?;
            run_init(link.try_clone()?, link, grace, silence)
        }
        // A second link, inside a stream of the first. It is not pid 1, so it ends no machine.
        ["serve"] => init::run(stdin()?, stdout()?, Duration::ZERO, None),
        ["files"] => files::serve(),
        ["watch"] => watch::serve(),
        ["save-environment"] => environment::save(),
        ["exports"] => environment::print_exports(),
        ["ssh", ref args @ ..] => ssh::run(args),
        ["listeners", millis, ref agents_own @ ..] => {
            listeners::report(parse_millis(millis)?, agents_own)
        }
        ["hold-namespace"] => namespace::hold(),
        ["hold-namespace", pid] => namespace::take_over(parse(pid)?),
        ["make-namespace", profile] => namespace::make_for(profile),
        ["own-ids"] => namespace::print_own_ids(),
        ["map-ids", pid, uid, gid, first, ref lent @ ..] => {
            namespace::map_ids(parse(pid)?, parse(uid)?, parse(gid)?, parse(first)?)?;
            namespace::lend_mounts(parse(pid)?, lent)
        }
        ["docker-socket"] => socket::serve(),
        ["sidecar"] => sidecar::run(),
        ["publish", ref args @ ..] => publish::request(args),
        ["mcp", port] => mcp::run(parse(port)?),
        ["join", protocol] => pod::join(protocol),
        ["listen", port] => pod::listen(parse(port)?),
        ["dial", address, port] => pod::dial(parse(address)?, parse(port)?),
        _ => Err(io::Error::other("only acp-runner runs this")),
    }
}

/// Serves the link as pid 1. The last two arguments are milliseconds, and a `silence` of zero is no
/// limit.
fn run_init(input: File, output: File, grace: &str, silence: &str) -> io::Result<()> {
    let silence = parse_millis(silence)?;
    let silence = if silence.is_zero() {
        None
    } else {
        Some(silence)
    };
    init::run(input, output, parse_millis(grace)?, silence)
}

fn parse_millis(word: &str) -> io::Result<Duration> {
    parse(word).map(Duration::from_millis)
}

fn parse<T: std::str::FromStr>(word: &str) -> io::Result<T> {
    word.parse()
        .map_err(|_| io::Error::other(format!("bad argument {word}")))
}

/// Returns the standard input as a file, which bypasses the standard library's buffer.
fn stdin() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// Returns the standard output as a file, which bypasses the standard library's buffer.
fn stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

impl From<wire::Malformed> for io::Error {
    fn from(_: wire::Malformed) -> Self {
        Self::other("the host sent a malformed message")
    }
}
