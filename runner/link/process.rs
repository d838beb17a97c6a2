//! A process in a machine.

use std::{fmt, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::stream::Stream;
use super::wire::Frame;

/// How much of each of a helper's outputs is kept.
const OUTPUT_LIMIT: u64 = 1 << 20;
/// A longer line is returned in pieces.
const LINE_LIMIT: usize = 64 << 10;
/// The bits of a wait status that hold the signal.
const SIGNAL_MASK: u8 = 0x7f;
/// A shell adds this to the number of a signal to make an exit code.
const SIGNAL_EXIT_BASE: u8 = 128;

/// A process that runs in a machine.
pub struct Process {
    /// Writes go to its stdin, and reads come from its stdout.
    pub stdio: Stream,
    pub stderr: Stream,
    pub exit: Exit,
}

/// A handle with which to wait for a process's end.
pub struct Exit(Stream);

/// How a process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Code(u8),
    Signal(u8),
}

/// How a process ended, and the start of what it printed.
pub struct Output {
    pub status: Status,
    pub stdout: String,
    pub stderr: String,
}

/// Packs a size into one number, for the `terminal` of a [`super::Spawn`].
pub fn terminal_size(rows: u16, columns: u16) -> u32 {
    u32::from(rows.max(1)) << 16 | u32::from(columns.max(1))
}

impl Process {
    pub(super) fn new(stdio: Stream, stderr: Stream) -> Self {
        Self {
            exit: Exit(stdio.clone()),
            stdio,
            stderr,
        }
    }

    /// Sets the size of its terminal to one from [`terminal_size`].
    pub fn resize(&self, size: u32) {
        self.stdio.send(Frame::Resize(size));
    }

    /// Waits for the next line that it prints. If it ends first, the error has its own words.
    pub async fn next_line(&self) -> io::Result<String> {
        let mut output = self.stdio.clone();
        let mut line = Vec::new();
        while line.len() < LINE_LIMIT {
            match output.read_u8().await {
                Ok(b'\n') => break,
                Ok(byte) => line.push(byte),
                Err(_) => {
                    let stderr = collect(self.stderr.clone()).await?;
                    return Err(io::Error::other(stderr.trim()));
                }
            }
        }
        Ok(String::from_utf8_lossy(&line).into())
    }

    /// Closes its stdin and waits for it to end.
    pub async fn output(mut self) -> io::Result<Output> {
        self.stdio.shutdown().await?;
        let (stdout, stderr, status) =
            tokio::try_join!(collect(self.stdio), collect(self.stderr), self.exit.wait())?;
        Ok(Output {
            status,
            stdout,
            stderr,
        })
    }
}

/// Reads a stream to its end, and returns the first [`OUTPUT_LIMIT`] bytes as text.
pub(super) async fn collect(mut stream: Stream) -> io::Result<String> {
    let mut kept = Vec::new();
    (&mut stream)
        .take(OUTPUT_LIMIT)
        .read_to_end(&mut kept)
        .await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(String::from_utf8_lossy(&kept).into())
}

impl Output {
    /// Returns its stdout if it succeeded, or else an error with its stderr.
    pub fn checked(self) -> io::Result<String> {
        if self.status == Status::Code(0) {
            return Ok(self.stdout);
        }
        Err(io::Error::other(format!(
            "it {}: {}",
            self.status,
            self.stderr.trim()
        )))
    }
}

impl Exit {
    pub async fn wait(&self) -> io::Result<Status> {
        let [_, _, code, signal] = self.0.exit().await?.to_be_bytes();
        Ok(match signal & SIGNAL_MASK {
            0 => Status::Code(code),
            signal => Status::Signal(signal),
        })
    }
}

impl Status {
    /// Returns the exit code that a shell would report.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => SIGNAL_EXIT_BASE + signal,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(out, "exited with code {code}"),
            Self::Signal(signal) => write!(out, "was killed by signal {signal}"),
        }
    }
}
