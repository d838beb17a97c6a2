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
use crate::fronts::terminal::JsonPrinter;
use crate::session::detached::{Detached, RunInfo};

/// Starts the run in the background with `prompt` as its input, and says how to follow it.
pub fn start(
    home: &Home,
    run: &Detached,
    info: &RunInfo,
    prompt: &str,
    as_json: bool,
) -> Result<()> {
    let name = info.task.as_deref().unwrap_or(Task::DEFAULT);
    let flag = if info.launch.options.task.is_some() {
        format!("--detached={name}")
    } else {
        "--detached".into()
    };
    let mut words: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let Some(word) = words.iter_mut().find(|word| *word == "--detach") {
        *word = flag.into();
    }

    let (stdout, stderr) = run.claim(info)?;
    let spawn = || {
        let mut stdin = disk::scratch_file(&home.cache)?;
        stdin.write_all(prompt.as_bytes())?;
        stdin.rewind()?;
        in_own_session(&mut Command::new(std::env::current_exe()?))
            .args(words)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
    };
    spawn().context(|| "cannot start the run")?;

    if as_json {
        JsonPrinter::print(
            "detached",
            &json!({ "agent": info.launch.agent, "task": name, "folder": info.folder }),
        );
    } else {
        output::print(name);
    }
    output::note(&format!(
        "`acp-runner attach {}` follows it, and `acp-runner tasks` lists it",
        info.arguments()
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
