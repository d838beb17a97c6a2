//! Runs a program of the host's that stands in for an unreachable download.

use std::io::ErrorKind;
use std::process::Stdio;

use tokio::process::Command;

const LINES_SHOWN: usize = 6;

/// The error is a sentence that names the program.
pub async fn run(command: &mut Command) -> Result<(), String> {
    let name = command
        .as_std()
        .get_program()
        .to_string_lossy()
        .into_owned();
    // `output` would take over the stdout that the caller chose.
    let child = command
        .stdin(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    match async { child?.wait_with_output().await }.await {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!(
            "{name} failed: {}",
            last_lines(&String::from_utf8_lossy(&output.stderr))
        )),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(format!("{name}, which could stand in, is not installed"))
        }
        Err(error) => Err(format!("{name} could not be run: {error}")),
    }
}

pub fn last_lines(said: &str) -> String {
    let lines: Vec<_> = said
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    lines[lines.len().saturating_sub(LINES_SHOWN)..].join(" / ")
}
