//! Finishes in a live folder what a killed runner could not: editors stop agents with SIGKILL.

use std::io::{PipeWriter, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::OnceLock;

use super::git_dir::GitDir;
use super::host_git;
use super::mount_point;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::sandbox::engine::Engine;

/// A shell waits in place of a second runner, which would take far more memory.
const WAIT: &str =
    r#"read -r machine; read -r dismissed || exec "$0" --engine docker tidy $machine"#;

/// The `acp-runner` command. A program that embeds the library has none.
pub static COMMAND: OnceLock<PathBuf> = OnceLock::new();

/// A process that runs `acp-runner tidy` when this is dropped, or this process dies.
pub struct Janitor(PipeWriter);

impl Janitor {
    pub fn hire(home: &Home) -> Option<Self> {
        let (input, orders) = std::io::pipe().ok()?;
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell.args(["-c", WAIT]).arg(COMMAND.get()?);
        shell.envs(home.is_custom.then_some(("ACP_RUNNER_HOME", &home.data)));
        // It has a group of its own, since editors kill ours.
        shell
            .current_dir("/")
            .process_group(0)
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        shell
            .spawn()
            .inspect_err(|error| tracing::debug!("there is no janitor: {error}"))
            .ok()?;
        Some(Self(orders))
    }

    /// Names the machine that must be gone before it begins.
    pub fn wait_for(&mut self, machine: &str) {
        let _ = writeln!(self.0, "{machine}");
    }

    pub fn dismiss(mut self) {
        let _ = self.0.write_all(b"\n\n");
    }
}

/// Removes idle mount points, and brings back the work of git directories that no machine has.
///
/// Returns sentences for the person.
pub async fn tidy(engine: &Engine, home: &Home) -> Vec<String> {
    mount_point::sweep(home);
    let mut notices = Vec::new();
    for git_dir in GitDir::all(home) {
        notices.extend(tidy_up_after(engine, &git_dir).await);
    }
    notices
}

/// Does nothing while a machine has the directory, since the last to leave does it.
pub async fn tidy_up_after(engine: &Engine, git_dir: &GitDir) -> Vec<String> {
    let Some(_lock) = git_dir.lock_if_idle() else {
        return Vec::new();
    };
    if git_dir.about.is_read_only {
        let _ = git_dir.remove();
    } else if !git_dir.is_orphan() && !matches!(git_dir.work(), Ok(None)) {
        return Box::pin(recover(engine, git_dir))
            .await
            .unwrap_or_else(|failure| vec![failure.to_string()]);
    }
    Vec::new()
}

async fn recover(engine: &Engine, git_dir: &GitDir) -> Result<Vec<String>> {
    let helper = host_git::start_helper(
        engine,
        &git_dir.home,
        git_dir.about.image.clone(),
        git_dir.mounts(),
    )
    .await?;
    let said = git_dir.exchange(engine, &helper.link, false).await;
    helper.stop().await;
    let top = git_dir.about.repository.top.display();
    said.context(|| {
        format!(
            "cannot bring {}'s commits back to {top}",
            git_dir.about.agent
        )
    })
}
