//! The guest under a tool's name: a shim that waits until the tool is installed, and becomes it.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::menu::{AGENT_VARIABLE, ANY_COMMAND, MENU, Menu, Offer, READY, SHIMS};
use crate::{environment, shim, sys, wire};

const STORE: &str = "/opt/acp-runner/tools/";

pub fn run(name: &str, args: &[OsString]) -> io::Result<Infallible> {
    let menu = Menu::decode(&fs::read(MENU)?)?;
    let path = env::var("PATH").unwrap_or_default();
    let machines_own = || {
        let folders = path
            .split(':')
            .filter(|it| !SHIMS.contains(it) && !it.starts_with(STORE));
        // A virtual environment's Python may be a link to a shim.
        let mut programs = folders.map(|folder| Path::new(folder).join(name));
        programs.find(|it| it.is_file() && it.canonicalize().ok() != env::current_exe().ok())
    };
    if is_for_agent(&menu, args)
        && let Some(own) = machines_own()
    {
        return Err(exec(Command::new(own).args(args)));
    }
    let offer = choose(&menu, name, &path)
        .ok_or_else(|| io::Error::other(format!("{name}: command not found")))?;
    let Some(variables) = ready(&menu, &offer.key)? else {
        let own = machines_own()
            .ok_or_else(|| io::Error::other(format!("acp-runner: {name} is not available")))?;
        writeln!(
            io::stderr(),
            "acp-runner: running {} instead",
            own.display()
        )?;
        return Err(exec(Command::new(own).args(args)));
    };

    let mut variables: Vec<_> = variables
        .iter()
        .chain(&offer.env)
        .filter_map(|it| it.split_once('='))
        .collect();
    let folders = variables
        .extract_if(.., |(name, _)| *name == "PATH")
        .last()
        .unwrap_or_default()
        .1;
    let mut programs = folders
        .split(':')
        .map(|folder| Path::new(folder).join(name));
    let program = programs.find(|it| it.is_file()).ok_or_else(|| {
        io::Error::other(format!("acp-runner: {} has no command {name}", offer.key))
    })?;
    // What the caller has set stays, unless another set's shim has set it.
    variables.retain(|(name, _)| env::var(name).ok().is_none_or(|it| it.contains(STORE)));
    let mut command = Command::new(program);
    // The set's helpers come last, so that its libraries' programs hide none of the machine's.
    if !path.contains(folders) {
        command.env("PATH", format!("{path}:{folders}"));
    }
    for name in of_other_versions(&menu, offer, name) {
        command.env_remove(name);
    }
    Err(exec(command.args(args).envs(variables)))
}

/// Says whether one of the machine's sets has the command.
pub fn is_offered(name: &str) -> bool {
    let menu = Menu::decode(&fs::read(MENU).unwrap_or_default()).unwrap_or_default();
    choose(&menu, name, "").is_some()
}

/// Becomes the command, with the variables that the agent has dropped.
fn exec(command: &mut Command) -> io::Error {
    command.envs(environment::dropped()).exec()
}

/// Lists the variables that another version of the command has set, and this one may refuse.
fn of_other_versions<'a>(menu: &'a Menu, chosen: &Offer, command: &str) -> Vec<&'a str> {
    let has_command = |offer: &&Offer| offer.commands.iter().any(|own| own == command);
    let entries = menu
        .offers
        .iter()
        .filter(has_command)
        .flat_map(|offer| &offer.env);
    entries
        .filter(|entry| !chosen.env.contains(entry))
        .filter_map(|entry| entry.split_once('='))
        .filter(|(name, value)| env::var(name).is_ok_and(|set| set == *value))
        .map(|(name, _)| name)
        .collect()
}

/// Whether this is the agent's own process, or is to run one of the agent's scripts.
fn is_for_agent(menu: &Menu, args: &[OsString]) -> bool {
    let script = args
        .iter()
        .find(|it| !it.as_encoded_bytes().starts_with(b"-"))
        .map(PathBuf::from);
    script.is_some_and(|script| menu.agents_own.iter().any(|own| script.starts_with(own)))
        || env::var_os(AGENT_VARIABLE).is_some() && parent_id() == 1 && sys::leads_session()
}

/// That of the nearest folder. Outside them all, as in a package cache, a build keeps the set that
/// started it.
fn choose<'a>(menu: &'a Menu, name: &str, path: &str) -> Option<&'a Offer> {
    let here = env::current_dir().unwrap_or_default();
    let offers = || {
        menu.offers
            .iter()
            .filter(|it| it.commands.iter().any(|it| it == name))
    };
    let around = offers().filter(|it| !it.folder.is_empty() && here.starts_with(&it.folder));
    let nearest = around.rev().max_by_key(|it| it.folder.len());
    nearest
        .or_else(|| offers().find(|it| path.contains(&it.key)))
        .or_else(|| offers().next())
}

/// The set's variables. `None` if it cannot be had, and the host has said why.
fn ready(menu: &Menu, key: &str) -> io::Result<Option<Vec<String>>> {
    let file = Path::new(READY).join(key);
    if !file.exists() {
        let port = menu.port.try_into().map_err(io::Error::other)?;
        let mut host = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        writeln!(host, "{key}")?;
        shim::relay(host, io::stderr())?;
    }
    Ok(fs::read(file)
        .ok()
        .map(|bytes| wire::texts(&bytes))
        .transpose()?)
}

/// Returns what `caller`, such as bash, says of a command that it cannot find.
pub fn missing(caller: &str, name: &str) -> io::Error {
    let menu = fs::read(MENU).unwrap_or_default();
    let menu = Menu::decode(&menu).unwrap_or_default();
    let hint_for = |command: &str| {
        let mut hints = menu.hints.iter();
        hints.find_map(|hint| hint.strip_prefix(command)?.strip_prefix('='))
    };
    let hint = hint_for(name).or_else(|| hint_for(ANY_COMMAND));
    let hint = hint.map(|hint| format!("\nacp-runner: {}", hint.replace("{command}", name)));
    let words = format!(
        "{caller}: {name}: command not found{}",
        hint.unwrap_or_default()
    );
    io::Error::new(io::ErrorKind::NotFound, words)
}
