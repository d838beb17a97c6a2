//! Runs the person's own `git`, `ssh` or `gh`, with their environment.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::base::failure::{Context, Failure, Result};
use crate::base::progress;

/// A large first push takes minutes, and so does waiting for a pull request's checks.
const TIMEOUT: Duration = Duration::from_mins(30);
/// The log of a long CI run is a few megabytes.
const MAX_OUTPUT: u64 = 256 << 20;
/// The runner may itself have been started by git, with its repository in these.
const OF_A_REPOSITORY: [&str; 9] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
    "GIT_QUARANTINE_PATH",
];

/// What a program printed, and how it ended.
#[derive(Debug, Clone, Default)]
pub struct Printed {
    pub code: u8,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Printed {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim_end().to_owned()
    }

    /// Turns any exit code but 0 into a failure: `outcome`, and the program's own words.
    pub fn checked(self, outcome: &str) -> Result<Self> {
        match self.code {
            0 => Ok(self),
            _ => Err(Failure::new(format!("{outcome}: {}", self.stderr.trim()))),
        }
    }
}

/// Returns a command that runs in `folder`. Unless it `may_prompt`, it leaves the terminal alone.
pub fn command(name: &str, folder: &Path, may_prompt: bool) -> Command {
    let mut command = Command::new(name);
    command.current_dir(folder).kill_on_drop(true);
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    for variable in OF_A_REPOSITORY {
        command.env_remove(variable);
    }
    if !may_prompt {
        command.env("GIT_TERMINAL_PROMPT", "0");
        command.env("SSH_ASKPASS_REQUIRE", "force");
    }
    command
}

pub async fn run(mut command: Command, input: &[u8]) -> Result<Printed> {
    let name = command.as_std().get_program().display().to_string();
    let mut child = match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(Failure::new(format!("this computer has no `{name}`")));
        }
        spawned => spawned.context(|| format!("cannot start `{name}`"))?,
    };
    let stdin = child.stdin.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            // If the program has gone already, its own words say why.
            let _ = stdin.write_all(input).await;
        }
        Ok(())
    };
    let stdout = read_all(child.stdout.take());
    let stderr = read_all(child.stderr.take());
    let ended = async { tokio::try_join!(feed, stdout, stderr, child.wait()) };
    let Ok(ended) = tokio::time::timeout(TIMEOUT, Box::pin(ended)).await else {
        let limit = humantime::format_duration(TIMEOUT);
        return Err(Failure::new(format!("`{name}` did not finish in {limit}")));
    };
    let ((), stdout, stderr, status) = ended.context(|| format!("`{name}` failed"))?;
    let code = status.code().and_then(|code| code.try_into().ok());
    Ok(Printed {
        code: code.unwrap_or(1),
        stdout,
        stderr: String::from_utf8_lossy(&stderr).into_owned(),
    })
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let pipe = pipe.ok_or(ErrorKind::BrokenPipe)?;
    if pipe.take(MAX_OUTPUT).read_to_end(&mut bytes).await? as u64 == MAX_OUTPUT {
        let limit = progress::size(MAX_OUTPUT);
        return Err(io::Error::other(format!("it printed more than {limit}")));
    }
    Ok(bytes)
}
