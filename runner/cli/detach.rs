//! `run --detach`: starts the same command again, away from the terminal.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, getsid};
use serde_json::json;

use super::output;
use crate::base::disk;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::fronts::terminal::Events;
use crate::sandbox::workspace::Task;
use crate::session::detached::{Detached, Order};

pub async fn start(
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
        stdin.write_all(prompt.as_bytes()).and_then(|()| stdin.rewind())?;
        Command::new(std::env::current_exe()?)
            .args(words)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
    };
    let mut child = spawn().context(|| "cannot start the run")?;
    // Until it has a session of its own, it would end with the terminal.
    let pid = Pid::from_child(&child);
    while getsid(Some(pid)).is_ok_and(|session| session != pid)
        && matches!(child.try_wait(), Ok(None))
    {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }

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
