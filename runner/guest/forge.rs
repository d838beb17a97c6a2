//! The guest as git's remote helper and as `gh`. The host does the work of both.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use crate::request;
use crate::services::{DECLINED, FOR_GH, FOR_PUSH};

/// The variables that give `gh` a token. A machine that has one of them is meant to use it.
const TOKENS: [&str; 4] = [
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
];

pub fn working_directory() -> String {
    env::current_dir()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Acts as `git-remote-acp-runner REMOTE ADDRESS`.
pub fn push(args: &[&str]) -> io::Result<u8> {
    let [remote, address] = *args else {
        return Err(io::Error::other("only git runs this"));
    };
    let directory = std::path::absolute(env::var_os("GIT_DIR").unwrap_or(".git".into()))?;
    let directory = directory.to_string_lossy();
    match request::call(&[FOR_PUSH, &working_directory(), &directory, remote, address])? {
        DECLINED => Err(Command::new("git")
            .args(["remote-https", remote, address])
            .exec()),
        code => Ok(code),
    }
}

/// Acts as `gh`. A machine that has a token and the real `gh` runs that instead.
pub fn gh(args: &[OsString]) -> io::Result<u8> {
    let has_token = TOKENS.iter().any(|name| env::var_os(name).is_some());
    if has_token && let Some(real) = real_gh() {
        return Err(Command::new(real).args(args).exec());
    }
    let directory = working_directory();
    let args: Vec<_> = args.iter().map(|word| word.to_string_lossy()).collect();
    let mut words = vec![FOR_GH, &directory];
    words.extend(args.iter().map(|word| &**word));
    request::call(&words)
}

/// Finds a `gh` on the `PATH` that is not the guest.
fn real_gh() -> Option<PathBuf> {
    let own = env::current_exe().ok()?;
    let path = env::var_os("PATH")?;
    let mut programs = env::split_paths(&path).map(|folder| folder.join("gh"));
    programs.find(|program| program.canonicalize().is_ok_and(|real| real != own))
}
