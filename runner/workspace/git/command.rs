//! Runs git for the runner's own purposes: in a machine, where what it prints is not trusted, or as
//! the person's own on a repository that no machine has written.

use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::link::{Files, Link, Process, Spawn, Status};

/// An index of two million files is listed in less.
const MAX_OUTPUT: u64 = 512 << 20;
/// The time limit of a command that only reads or moves refs and index entries.
const TIMEOUT: Duration = Duration::from_mins(1);
/// The time limit of a command that packs or unpacks objects.
const TRANSFER_TIMEOUT: Duration = Duration::from_mins(30);
/// Hooks, helpers and downloads are for the agent's own commands, and would slow or fail ours.
const VARIABLES: [&str; 10] = [
    "LC_ALL=C",
    "GIT_NO_LAZY_FETCH=1",
    "GIT_NO_REPLACE_OBJECTS=1",
    "GIT_ALLOW_PROTOCOL=",
    "GIT_OPTIONAL_LOCKS=0",
    "GIT_CONFIG_COUNT=2",
    "GIT_CONFIG_KEY_0=core.hooksPath",
    "GIT_CONFIG_VALUE_0=/dev/null",
    "GIT_CONFIG_KEY_1=core.fsmonitor",
    "GIT_CONFIG_VALUE_1=",
];

/// In a machine the agent has written the settings of its home and may have the system's.
const IN_MACHINE: [&str; 2] = ["HOME=/nonexistent", "GIT_CONFIG_NOSYSTEM=1"];

/// One repository in one place. Where there is no git, an error's kind is `NotFound`; where git
/// refuses, it is `InvalidData`.
#[derive(Clone)]
pub struct Git {
    /// With none, it is the person's own git.
    link: Option<Link>,
    pub directory: PathBuf,
    pub top: PathBuf,
    index: PathBuf,
}

/// A git that is running.
struct Running {
    stdin: Pin<Box<dyn AsyncWrite + Send>>,
    stdout: Pin<Box<dyn AsyncRead + Send>>,
    stderr: Pin<Box<dyn AsyncRead + Send>>,
    exit: BoxFuture<'static, io::Result<Status>>,
}

impl Git {
    pub fn new(link: &Link, directory: &Path, top: &Path) -> Self {
        Self {
            link: Some(link.clone()),
            ..Self::on_host(directory, top)
        }
    }

    /// Returns the person's own git, which obeys the settings of the repository.
    pub fn on_host(directory: &Path, top: &Path) -> Self {
        Self {
            link: None,
            index: directory.join("index"),
            directory: directory.to_owned(),
            top: top.to_owned(),
        }
    }

    /// Returns another repository in the same place.
    #[must_use]
    pub fn at(&self, directory: &Path, top: &Path) -> Self {
        Self {
            link: self.link.clone(),
            ..Self::on_host(directory, top)
        }
    }

    /// Returns the files of its machine.
    pub async fn files(&self) -> io::Result<Files> {
        let link = self.link.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        link.files().await
    }

    /// Returns the same repository, with another index in its git directory.
    pub fn with_index(&self, name: &str) -> Self {
        Self {
            index: self.directory.join(name),
            ..self.clone()
        }
    }

    pub async fn run(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        self.collect(&[&["git"], arguments].concat(), input).await
    }

    pub async fn text(&self, arguments: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, b"").await?)
            .trim_end()
            .to_owned())
    }

    /// Does as [`Git::text`] does, for a command whose refusal is an answer.
    pub async fn ask(&self, arguments: &[&str]) -> io::Result<Option<String>> {
        match self.text(arguments).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Runs a shell script in the work tree, with `$GIT_DIR` set.
    pub async fn script(&self, script: &str, arguments: &[&str]) -> io::Result<Vec<u8>> {
        self.collect(&[&["sh", "-c", script, "sh"], arguments].concat(), b"")
            .await
    }

    /// Runs a command that takes or makes a pack of at most `limit` bytes.
    pub async fn transfer(
        &self,
        arguments: &[&str],
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
        limit: u64,
    ) -> io::Result<()> {
        self.pipe(
            &[&["git"], arguments].concat(),
            input,
            output,
            limit,
            TRANSFER_TIMEOUT,
        )
        .await
    }

    async fn collect(&self, argv: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        Box::pin(self.pipe(argv, input, &mut output, MAX_OUTPUT, TIMEOUT))
            .await
            .map(|()| output)
    }

    async fn pipe(
        &self,
        argv: &[&str],
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
        limit: u64,
        timeout: Duration,
    ) -> io::Result<()> {
        let name = if argv[0] == "git" {
            argv[..2].join(" ")
        } else {
            "git".to_owned()
        };
        let Running {
            mut stdin,
            stdout,
            mut stderr,
            exit,
        } = self.spawn(argv).await?;
        let mut stdout = stdout.take(limit + 1);
        let mut said = Vec::new();
        let feed = async move {
            // If git has gone already, its own words say why.
            let _ = tokio::io::copy(&mut input, &mut stdin).await;
            stdin.shutdown().await
        };
        let drain = async {
            if tokio::io::copy(&mut stdout, &mut output).await? > limit {
                let limit = crate::base::progress::size(limit);
                return Err(io::Error::other(format!("`{name}` gave more than {limit}")));
            }
            output.flush().await
        };
        let listen = async {
            (&mut stderr).take(4096).read_to_end(&mut said).await?;
            tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
        };
        let all = async { tokio::try_join!(feed, drain, listen, exit) };
        let Ok(ended) = tokio::time::timeout(timeout, Box::pin(all)).await else {
            let message = format!("`{name}` did not finish in {} s", timeout.as_secs());
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        };
        let kind = match ended?.3 {
            Status::Code(0) => return Ok(()),
            Status::Code(127) => io::ErrorKind::NotFound,
            _ => io::ErrorKind::InvalidData,
        };
        let said = String::from_utf8_lossy(&said);
        let is_reason = |line: &&str| line.starts_with("fatal:") || line.starts_with("error:");
        let reason = said.lines().find(is_reason).unwrap_or(said.trim());
        Err(io::Error::new(kind, format!("`{name}` failed: {reason}")))
    }

    async fn spawn(&self, argv: &[&str]) -> io::Result<Running> {
        let places = [
            ("GIT_DIR", &self.directory),
            ("GIT_WORK_TREE", &self.top),
            ("GIT_INDEX_FILE", &self.index),
        ];
        let places = places.map(|(name, path)| format!("{name}={}", path.display()));
        let variables = VARIABLES.map(str::to_owned).into_iter().chain(places);
        let running = match &self.link {
            Some(link) => {
                let spawn = Spawn {
                    argv: argv.iter().map(|word| (*word).to_owned()).collect(),
                    env: variables.chain(IN_MACHINE.map(str::to_owned)).collect(),
                    cwd: self.top.to_string_lossy().into_owned(),
                    ..Spawn::default()
                };
                link.spawn(&spawn).await.map(Running::in_machine)
            }
            None => Running::on_host(argv, variables, &self.top),
        };
        running.map_err(|error| {
            if error.kind() == io::ErrorKind::NotFound {
                io::Error::new(io::ErrorKind::NotFound, "the machine has no git")
            } else {
                error
            }
        })
    }
}

impl Running {
    fn in_machine(
        Process {
            stdio,
            stderr,
            exit,
        }: Process,
    ) -> Self {
        Self {
            stdin: Box::pin(stdio.clone()),
            stdout: Box::pin(stdio),
            stderr: Box::pin(stderr),
            exit: Box::pin(async move { exit.wait().await }),
        }
    }

    fn on_host(
        argv: &[&str],
        variables: impl Iterator<Item = String>,
        folder: &Path,
    ) -> io::Result<Self> {
        let mut command = tokio::process::Command::new(argv[0]);
        command.args(&argv[1..]).current_dir(folder);
        // The runner may itself have been started by git, with its repository in these.
        let inherited = std::env::vars_os().map(|(name, _)| name);
        for name in inherited.filter(|name| name.as_encoded_bytes().starts_with(b"GIT_")) {
            command.env_remove(name);
        }
        for variable in variables {
            command.envs(variable.split_once('='));
        }
        // Editors kill our group, and a git that is killed leaves its locks behind.
        command.process_group(0);
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let exit = async move {
            let has_succeeded = child.wait().await?.success();
            Ok(Status::Code((!has_succeeded).into()))
        };
        Ok(Self {
            stdin: Box::pin(stdin),
            stdout: Box::pin(stdout),
            stderr: Box::pin(stderr),
            exit: Box::pin(exit),
        })
    }
}
