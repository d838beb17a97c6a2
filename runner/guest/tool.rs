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
use crate::relay::relay;
use crate::{environment, sys, wire};

const STORE: &str = "/opt/acp-runner/tools/";

/// Becomes the command `name`: that of the set which serves here, or else the machine's own.
pub fn run(name: &str, args: &[OsString]) -> io::Result<Infallible> {
    let menu = Menu::decode(&fs::read(MENU)?)?;
    let path = env::var("PATH").unwrap_or_default();
    if is_for_agent(&menu, args)
        && let Some(own) = machines_own(name, &path)
    {
        return Err(exec(Command::new(own).args(args)));
    }

    let Some(offer) = choose(&menu, name, &path) else {
        return Err(io::Error::other(format!("{name}: command not found")));
    };
    let mut command = match wait_for_set(&menu, &offer.key)? {
        Some(variables) => command_of_set(&menu, offer, &variables, name, &path)?,
        None => fallback(name, &path)?,
    };
    Err(exec(command.args(args)))
}

/// Finds the program `name` on `path`, outside the shims and the store.
fn machines_own(name: &str, path: &str) -> Option<PathBuf> {
    // A virtual environment's Python may be a link to a shim.
    let is_guest = |program: &Path| program.canonicalize().ok() == env::current_exe().ok();
    path.split(':')
        .filter(|folder| !SHIMS.contains(folder) && !folder.starts_with(STORE))
        .map(|folder| Path::new(folder).join(name))
        .find(|program| program.is_file() && !is_guest(program))
}

/// Returns the machine's own command in place of that of a set which cannot be had, and says so.
fn fallback(name: &str, path: &str) -> io::Result<Command> {
    let Some(own) = machines_own(name, path) else {
        return Err(io::Error::other(format!(
            "acp-runner: {name} is not available"
        )));
    };
    writeln!(
        io::stderr(),
        "acp-runner: running {} instead",
        own.display()
    )?;
    Ok(Command::new(own))
}

/// Returns the command `name` of an installed set, with the set's variables and the offer's.
fn command_of_set(
    menu: &Menu,
    offer: &Offer,
    set_variables: &[String],
    name: &str,
    path: &str,
) -> io::Result<Command> {
    let mut folders = "";
    let mut variables = Vec::new();
    for entry in set_variables.iter().chain(&offer.env) {
        match entry.split_once('=') {
            Some(("PATH", value)) => folders = value,
            Some((variable, value)) if may_replace(variable) => variables.push((variable, value)),
            _ => {}
        }
    }

    let mut programs = folders
        .split(':')
        .map(|folder| Path::new(folder).join(name));
    let Some(program) = programs.find(|program| program.is_file()) else {
        let key = &offer.key;
        return Err(io::Error::other(format!(
            "acp-runner: {key} has no command {name}"
        )));
    };
    let mut command = Command::new(program);
    // The set's helpers come last, so that its libraries' programs hide none of the machine's.
    if !path.contains(folders) {
        command.env("PATH", format!("{path}:{folders}"));
    }
    for variable in of_other_versions(menu, offer, name) {
        command.env_remove(variable);
    }
    command.envs(variables);
    Ok(command)
}

/// Returns whether a set may give the variable a value. What the caller has set stays, unless
/// another set's shim has set it.
fn may_replace(variable: &str) -> bool {
    match env::var(variable) {
        Ok(value) => value.contains(STORE),
        Err(_) => true,
    }
}

/// Reads the menu. A machine that has none is offered nothing.
fn menu_or_empty() -> Menu {
    let bytes = fs::read(MENU).unwrap_or_default();
    Menu::decode(&bytes).unwrap_or_default()
}

/// Lists the offers that have the command.
fn offers_of<'a>(menu: &'a Menu, command: &str) -> Vec<&'a Offer> {
    let has_command = |offer: &&Offer| offer.commands.iter().any(|own| own == command);
    menu.offers.iter().filter(has_command).collect()
}

/// Returns whether one of the machine's sets has the command.
pub fn is_offered(name: &str) -> bool {
    !offers_of(&menu_or_empty(), name).is_empty()
}

/// Becomes the command, with the variables that the agent has dropped.
fn exec(command: &mut Command) -> io::Error {
    command.envs(environment::dropped()).exec()
}

/// Lists the variables that another version of the command has set, and this one may refuse.
fn of_other_versions<'a>(menu: &'a Menu, chosen: &Offer, command: &str) -> Vec<&'a str> {
    offers_of(menu, command)
        .into_iter()
        .flat_map(|offer| &offer.env)
        .filter(|entry| !chosen.env.contains(entry))
        .filter_map(|entry| entry.split_once('='))
        .filter(|(name, value)| env::var(name).is_ok_and(|set| set == *value))
        .map(|(name, _)| name)
        .collect()
}

/// Returns whether this is the agent's own process, or is to run one of the agent's scripts.
fn is_for_agent(menu: &Menu, args: &[OsString]) -> bool {
    let first_operand = args
        .iter()
        .find(|arg| !arg.as_encoded_bytes().starts_with(b"-"));
    if let Some(script) = first_operand.map(Path::new)
        && menu.agents_own.iter().any(|own| script.starts_with(own))
    {
        return true;
    }
    env::var_os(AGENT_VARIABLE).is_some() && parent_id() == 1 && sys::leads_session()
}

/// Returns the offer that serves the command here, which is that of the nearest folder.
///
/// Outside them all, as in a package cache, a build keeps the set that started it.
fn choose<'a>(menu: &'a Menu, name: &str, path: &str) -> Option<&'a Offer> {
    let here = env::current_dir().unwrap_or_default();
    let offers = offers_of(menu, name);
    // `max_by_key` takes the last of equals, and the first is to win.
    let nearest = offers
        .iter()
        .rev()
        .filter(|offer| !offer.folder.is_empty() && here.starts_with(&offer.folder))
        .max_by_key(|offer| offer.folder.len());
    let on_path = offers.iter().find(|offer| path.contains(&offer.key));
    nearest.or(on_path).or(offers.first()).copied()
}

/// Waits until the set is installed, and returns its variables. Returns `None` if it cannot be had,
/// and the host has then said why.
fn wait_for_set(menu: &Menu, key: &str) -> io::Result<Option<Vec<String>>> {
    let file = Path::new(READY).join(key);
    if !file.exists() {
        let port = menu.port.try_into().map_err(io::Error::other)?;
        let mut host = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        writeln!(host, "{key}")?;
        relay(host, io::stderr())?;
    }
    let Ok(bytes) = fs::read(file) else {
        return Ok(None);
    };
    Ok(Some(wire::texts(&bytes)?))
}

/// Returns what `caller`, such as bash, says of a command that it cannot find.
pub fn missing(caller: &str, name: &str) -> io::Error {
    let menu = menu_or_empty();
    let hint_for = |command: &str| {
        let mut hints = menu.hints.iter();
        hints.find_map(|hint| hint.strip_prefix(command)?.strip_prefix('='))
    };
    let mut message = format!("{caller}: {name}: command not found");
    if let Some(hint) = hint_for(name).or_else(|| hint_for(ANY_COMMAND)) {
        message.push_str("\nacp-runner: ");
        message.push_str(&hint.replace("{command}", name));
    }
    io::Error::new(io::ErrorKind::NotFound, message)
}
