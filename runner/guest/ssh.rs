//! `guest ssh`: stands in for `ssh` under git, since a machine has neither SSH nor a key.
//!
//! The host fetches the folder's own remotes with the person's SSH. Any other repository is fetched
//! by HTTPS: version 2 of git's protocol is the same over both, so git's own helper can carry it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::process::{Command, Stdio};
use std::{env, thread};

use crate::services::{DECLINED, FOR_FETCH, FOR_FETCH_BY_QUESTION};
use crate::{forge, request};

/// A packet begins with its whole length, in this many hexadecimal digits.
const LENGTH_DIGITS: usize = 4;
const FLUSH: &[u8] = b"0000";
/// Only HTTPS has this packet, which ends a response.
const RESPONSE_END: &[u8] = b"0002";

/// What git asks of `ssh`.
#[derive(Debug, PartialEq, Eq)]
struct Call<'a> {
    program: &'a str,
    /// The repository's address by HTTPS.
    address: String,
}

/// Does what git has asked of `ssh`, if that is a fetch.
pub fn run(args: &[&str]) -> io::Result<()> {
    // Git asks in this way whether the program takes OpenSSH's options.
    if args.contains(&"-G") {
        return Ok(());
    }
    let Call { program, address } =
        Call::parse(args).ok_or_else(|| refusal("this is not a git fetch"))?;
    match program {
        "git-upload-pack" => fetch(&address),
        "git-lfs-authenticate" => {
            let repository = address.strip_suffix(".git").unwrap_or(&address);
            writeln!(io::stdout(), r#"{{"href":"{repository}.git/info/lfs"}}"#)
        }
        "git-receive-pack" => Err(refusal(
            "a push is refused; `git push` reaches only the folder's own remotes, by their names",
        )),
        _ => Err(refusal(&format!("`{program}` is not a git fetch"))),
    }
}

fn refusal(reason: &str) -> io::Error {
    io::Error::other(format!("acp-runner: a machine has no SSH, and {reason}"))
}

impl<'a> Call<'a> {
    /// Reads `[OPTION…] [USER@]HOST "PROGRAM PATH [OPERATION]"`. The port is SSH's, and is dropped.
    fn parse(args: &[&'a str]) -> Option<Self> {
        let [.., destination, command] = args else {
            return None;
        };
        let host = destination.rsplit('@').next()?;
        let mut words = command.split(' ');
        let program = words.next()?;
        let path = words.next()?.trim_matches('\'').trim_matches('/');
        let address = format!("https://{host}/{path}");
        let is_plain = |letter: char| letter.is_alphanumeric() || "/:.-_~+%@".contains(letter);
        if !address.chars().all(is_plain) {
            return None;
        }
        Some(Self { program, address })
    }
}

/// Serves a fetch on stdio: through the host if it agrees, or else by HTTPS.
fn fetch(address: &str) -> io::Result<()> {
    if !env::var("GIT_PROTOCOL").is_ok_and(|protocol| protocol.contains("version=2")) {
        return Err(refusal(&format!(
            "this git is set to an old protocol; fetch {address}"
        )));
    }
    if fetch_through_host(FOR_FETCH, address)? {
        return Ok(());
    }

    let mut helper = Command::new("git")
        .args(["remote-https", address, address])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut requests = helper.stdin.take().ok_or(ErrorKind::BrokenPipe)?;
    let mut responses = BufReader::new(helper.stdout.take().ok_or(ErrorKind::BrokenPipe)?);
    requests.write_all(b"stateless-connect git-upload-pack\n")?;
    let mut answer = String::new();
    responses.read_line(&mut answer)?;
    if answer != "\n" && fetch_through_host(FOR_FETCH_BY_QUESTION, address)? {
        return Ok(());
    }
    if answer == "fallback\n" {
        return Err(refusal(&format!(
            "the server has only an old protocol; fetch {address}"
        )));
    }

    thread::spawn(move || relay_requests(io::stdin().lock(), requests));
    relay_responses(responses, crate::stdout()?)?;
    if helper.wait()?.success() {
        Ok(())
    } else {
        Err(refusal(&format!(
            "fetching {address} in its place has failed"
        )))
    }
}

/// Asks the host to serve the fetch, and returns whether it has. If it declines, nothing of git's
/// has been read.
fn fetch_through_host(request: &str, address: &str) -> io::Result<bool> {
    // A machine that only installs tools takes no requests.
    let code = request::call(&[request, &forge::working_directory(), address]);
    match code.unwrap_or(DECLINED) {
        0 => Ok(true),
        DECLINED => Ok(false),
        _ => Err(request::silent_error()),
    }
}

/// Copies requests up to the empty one, with which git says goodbye over SSH.
fn relay_requests(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut is_between_requests = true;
    while let Some(packet) = read_packet(&mut from)? {
        if packet == FLUSH && is_between_requests {
            break;
        }
        is_between_requests = packet == FLUSH;
        to.write_all(&packet)?;
    }
    Ok(())
}

/// Copies responses, without the packets that git does not expect over SSH.
fn relay_responses(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    while let Some(packet) = read_packet(&mut from)? {
        if packet != RESPONSE_END {
            to.write_all(&packet)?;
        }
    }
    Ok(())
}

/// Reads one packet, with its length. There is none at the end of the input.
fn read_packet(from: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut packet = vec![0; LENGTH_DIGITS];
    match from.read_exact(&mut packet) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
        read => read?,
    }
    let digits = String::from_utf8_lossy(&packet);
    let length = usize::from_str_radix(&digits, 16).map_err(io::Error::other)?;
    packet.resize(length.max(LENGTH_DIGITS), 0);
    from.read_exact(&mut packet[LENGTH_DIGITS..])?;
    Ok(Some(packet))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_calling_ssh_names_the_same_repository() {
        let address = "https://forge.test/team/app.git";
        for args in [
            &[
                "-o",
                "SendEnv=GIT_PROTOCOL",
                "git@forge.test",
                "git-upload-pack 'team/app.git'",
            ][..],
            &[
                "-p",
                "2222",
                "me@forge.test",
                "git-upload-pack '/team/app.git'",
            ],
            &[
                "--",
                "forge.test",
                "git-lfs-authenticate team/app.git download",
            ],
        ] {
            assert_eq!(
                Call::parse(args).map(|call| call.address).as_deref(),
                Some(address)
            );
        }
        assert_eq!(Call::parse(&["forge.test", "git-upload-pack 'a\"b'"]), None);
        assert_eq!(Call::parse(&["forge.test"]), None);
    }
}
