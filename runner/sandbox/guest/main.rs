//! The guest: pid 1 of a machine, and the helpers that the host runs there.
//!
//! It uses the standard library alone, so that one `rustc` call builds it anywhere.

mod copy;
#[allow(dead_code, reason = "shared with the host, which uses the other half")]
mod file_op;
mod files;
mod init;
mod pace;
mod pod;
mod process;
mod shim;
mod stream;
#[allow(unsafe_code, reason = "the standard library lacks these system calls")]
mod sys;
#[allow(dead_code, reason = "shared with the host, which uses the other half")]
mod wire;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match run(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{error}");
            ExitCode::FAILURE
        }
    }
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
        ["serve"] => init::run(own(&io::stdin())?, own(&io::stdout())?, Duration::ZERO, None),
        ["files"] => files::serve(),
        ["mcp", port] => shim::run(parse(port)?),
        ["join", protocol] => pod::join(protocol),
        ["listen", port] => pod::listen(parse(port)?),
        ["dial", address, port] => pod::dial(parse(address)?, parse(port)?),
        _ => Err(io::Error::other("only acp-runner runs this")),
    }
}

fn parse<T: std::str::FromStr>(word: &str) -> io::Result<T> {
    word.parse().map_err(|_| io::Error::other(format!("bad argument {word}")))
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
