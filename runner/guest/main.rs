//! The guest: pid 1 of a machine, and the helpers that the host runs there.
//!
//! It uses the standard library alone, so that one `rustc` call builds it anywhere.

#![cfg(target_os = "linux")]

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
mod memory;
#[allow(dead_code, reason = "shared with the host, which uses the other half")]
mod menu;
mod namespace;
mod pace;
mod paths;
mod pod;
mod process;
mod publish;
mod request;
#[allow(dead_code, reason = "shared with the host, which uses the other half")]
mod services;
mod shim;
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

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// A shell's code for a command that it cannot find.
const NOT_FOUND: u8 = 127;

fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let called = PathBuf::from(args.next().unwrap_or_default());
    let args: Vec<_> = args.collect();
    let words: Vec<_> = args
        .iter()
        .map(|it| it.to_str().unwrap_or_default())
        .collect();
    let failed = |error| (error, 1);
    let ended = match (called.file_name().and_then(OsStr::to_str), &words[..]) {
        (Some("guest"), ["missing", name]) => Err((tool::missing("bash", name), NOT_FOUND)),
        (Some("guest"), ["request", request @ ..]) if !request.is_empty() => {
            request::call(request).map_err(failed)
        }
        (Some("guest") | None, _) => run(&words).map(|()| 0).map_err(failed),
        (Some("git-remote-acp-runner"), _) => forge::push(&words).map_err(failed),
        (Some("gh"), _) if !tool::is_offered("gh") => forge::gh(&args).map_err(failed),
        (Some("sudo"), _) => {
            let Err(error) = sudo::run(&args);
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            Err((error, if is_missing { NOT_FOUND } else { 1 }))
        }
        (Some(name), _) => {
            let Err(error) = tool::run(name, &args);
            Err((error, NOT_FOUND))
        }
    };
    let code = ended.unwrap_or_else(|(error, code)| {
        // The host has given its own reason for a request that it refused.
        if !error.to_string().is_empty() {
            let _ = writeln!(io::stderr(), "{error}");
        }
        code
    });
    code.into()
}

fn run(args: &[&str]) -> io::Result<()> {
    match *args {
        [role @ ("init" | "hold"), grace, silence] => {
            let (input, output) = if role == "hold" {
                let link = pod::await_link()?;
                (link.try_clone()?, link)
            } else {
                (own(&io::stdin())?, own(&io::stdout())?)
            };
            let silence = Some(Duration::from_millis(parse(silence)?)).filter(|it| !it.is_zero());
            init::run(input, output, Duration::from_millis(parse(grace)?), silence)
        }
        // A second link, inside a stream of the first. It is not pid 1, so it ends no machine.
        ["serve"] => init::run(
            own(&io::stdin())?,
            own(&io::stdout())?,
            Duration::ZERO,
            None,
        ),
        ["files"] => files::serve(),
        ["watch"] => watch::serve(),
        ["save-environment"] => environment::save(),
        ["exports"] => environment::print_exports(),
        ["ssh", ref args @ ..] => ssh::run(args),
        ["listeners", millis, ref agents_own @ ..] => {
            listeners::report(Duration::from_millis(parse(millis)?), agents_own)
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
        ["mcp", port] => shim::run(parse(port)?),
        ["join", protocol] => pod::join(protocol),
        ["listen", port] => pod::listen(parse(port)?),
        ["dial", address, port] => pod::dial(parse(address)?, parse(port)?),
        _ => Err(io::Error::other("only acp-runner runs this")),
    }
}

fn parse<T: std::str::FromStr>(word: &str) -> io::Result<T> {
    word.parse()
        .map_err(|_| io::Error::other(format!("bad argument {word}")))
}

/// The stream as a file, which bypasses the standard library's buffer.
fn own(stream: &impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

impl From<wire::Malformed> for io::Error {
    fn from(_: wire::Malformed) -> Self {
        Self::other("the host sent a malformed message")
    }
}
