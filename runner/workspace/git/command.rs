//! Runs git in a machine, for the runner's own purposes. What it prints is not trusted.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::link::{Link, Process, Spawn, Status};

/// An index of two million files is listed in less.
const MAX_OUTPUT: u64 = 512 << 20;
/// The time limit of a command that only reads or moves refs and index entries.
const TIMEOUT: Duration = Duration::from_mins(1);
/// The time limit of a command that packs or unpacks objects.
const TRANSFER_TIMEOUT: Duration = Duration::from_mins(30);
/// Hooks, helpers and downloads are for the agent's own commands, and would slow or fail ours.
const VARIABLES: [&str; 12] = [
    "HOME=/nonexistent",
    "LC_ALL=C",
    "GIT_CONFIG_NOSYSTEM=1",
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

/// One repository in one machine. Where the machine has no git, an error's kind is `NotFound`;
/// where git refuses, it is `InvalidData`.
#[derive(Clone)]
pub struct Git {
    pub link: Link,
    pub directory: PathBuf,
    pub top: PathBuf,
    index: PathBuf,
}

impl Git {
    pub fn new(link: &Link, directory: &Path, top: &Path) -> Self {
        let (directory, top) = (directory.to_owned(), top.to_owned());
        Self {
            link: link.clone(),
            index: directory.join("index"),
            directory,
            top,
        }
    }

    /// The same repository, with another index in its git directory.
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

    /// As [`Git::text`], for a command whose refusal is an answer.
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
        let Process {
            stdio,
            mut stderr,
            exit,
        } = self.spawn(argv).await?;
        let (mut stdin, mut stdout, mut said) = (stdio.clone(), stdio.take(limit + 1), Vec::new());
        let feed = async {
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
        let all = async { tokio::try_join!(feed, drain, listen, exit.wait()) };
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

    async fn spawn(&self, argv: &[&str]) -> io::Result<Process> {
        let places = [
            ("GIT_DIR", &self.directory),
            ("GIT_WORK_TREE", &self.top),
            ("GIT_INDEX_FILE", &self.index),
        ];
        let places = places.map(|(name, path)| format!("{name}={}", path.display()));
        let spawn = Spawn {
            argv: argv.iter().map(|word| (*word).to_owned()).collect(),
            env: VARIABLES
                .map(str::to_owned)
                .into_iter()
                .chain(places)
                .collect(),
            cwd: self.top.to_string_lossy().into_owned(),
            ..Spawn::default()
        };
        self.link.spawn(&spawn).await.map_err(|error| {
            if error.kind() == io::ErrorKind::NotFound {
                io::Error::new(io::ErrorKind::NotFound, "the machine has no git")
            } else {
                error
            }
        })
    }
}
