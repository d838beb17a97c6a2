//! `run --detach`: starts the same command again, away from the terminal.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use super::output;
use crate::base::disk;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::folders::Task;
use crate::fronts::terminal::Events;
use crate::session::detached::{Detached, Order};

pub fn start(
    home: &Home,
    run: &Detached,
    order: &Order,
    prompt: &str,
    as_json: bool,
) -> Result<()> {
    let name = order.task.as_deref().unwrap_or(Task::DEFAULT);
    let flag = if order.options.task.is_some() {
        format!("--detached={name}")
    } else {
        "--detached".into()
    };
    let mut words: Vec<OsString> = std::env::args_os().skip(1).collect();
    words
        .iter_mut()
        .find(|word| *word == "--detach")
        .into_iter()
        .for_each(|word| *word = flag.clone().into());

    let [stdout, stderr] = run.claim(order)?;
    let spawn = || {
        let mut stdin = disk::scratch_file(&home.cache)?;
        stdin
            .write_all(prompt.as_bytes())
            .and_then(|()| stdin.rewind())?;
        in_own_session(&mut Command::new(std::env::current_exe()?))
            .args(words)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
    };
    spawn().context(|| "cannot start the run")?;

    if as_json {
        Events::print(
            "detached",
            &json!({ "agent": order.agent, "task": name, "folder": order.folder }),
        );
    } else {
        output::print(name);
    }
    output::note(&format!(
        "`acp-runner attach {}` follows it, and `acp-runner tasks` lists it",
        order.arguments()
    ));
    Ok(())
}

/// Gives the process a Unix session of its own before `spawn` returns, so it outlives the terminal.
#[expect(
    unsafe_code,
    reason = "stable Rust has no other way to start a process in a new session"
)]
fn in_own_session(command: &mut Command) -> &mut Command {
    // SAFETY: `setsid` is one system call, which neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) }
}
