//! Runs a program of the host's that stands in for an unreachable download.

use std::io::{self, ErrorKind};
use std::process::{Output, Stdio};

use tokio::process::Command;

const LINES_SHOWN: usize = 6;

/// Runs the command to its end. The error is a sentence that names the program.
pub async fn run(command: &mut Command) -> Result<(), String> {
    let name = command.as_std().get_program().display().to_string();
    match wait_for(command).await {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let stderr = String::from_utf8_lossy(&output.stderr);
            Err(format!("{name} failed: {}", last_lines(&stderr)))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(format!("{name}, which could stand in, is not installed"))
        }
        Err(error) => Err(format!("{name} could not be run: {error}")),
    }
}

/// Runs the command and collects its stderr. `Command::output` would take over its stdout too.
async fn wait_for(command: &mut Command) -> io::Result<Output> {
    command
        .stdin(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command.spawn()?.wait_with_output().await
}

/// Joins the last few lines of a program's output into one, for a message.
pub fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    lines[lines.len().saturating_sub(LINES_SHOWN)..].join(" / ")
}
