//! Follows changes to a machine's files, through `guest watch`.

use std::io;
use std::path::PathBuf;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::process::Process;
use super::watches::{BELL, Report, join_paths};
use super::wire::{join_fields, push_field};

/// Half a million folders are reported in less.
const MAX_ANSWER: u32 = 256 << 20;

/// A connection to the helper that watches a machine's files.
pub struct Watcher {
    process: Process,
    /// Whether the guest has said that there is something to report.
    has_changes: bool,
}

impl Watcher {
    pub(super) fn new(process: Process) -> Self {
        Self {
            process,
            has_changes: false,
        }
    }

    /// Watches each folder's own entries.
    pub async fn watch_folders(&mut self, folders: &[PathBuf]) -> io::Result<()> {
        self.ask("folders", folders).await.map(drop)
    }

    pub async fn watch_git_directories(&mut self, directories: &[PathBuf]) -> io::Result<()> {
        self.ask("git", directories).await.map(drop)
    }

    /// Returns what has changed since the last report.
    pub async fn take_report(&mut self) -> io::Result<Report> {
        let answer = self.ask("report", &[]).await?;
        self.has_changes = false;
        Report::decode(&answer).map_err(|_| malformed())
    }

    /// Waits until there is something to report, or the guest has gone. It can be cancelled.
    pub async fn changed(&mut self) {
        if !self.has_changes {
            let _ = self.process.stdio.read_u8().await;
            self.has_changes = true;
        }
    }

    /// Sends a request and returns its answer. It notes any bell that comes before that.
    async fn ask(&mut self, verb: &str, paths: &[PathBuf]) -> io::Result<Vec<u8>> {
        let mut request = Vec::new();
        let fields = [verb.as_bytes(), &join_paths(paths)];
        push_field(&mut request, &join_fields(&fields));
        let mut stdio = self.process.stdio.clone();
        let exchange = async {
            stdio.write_all(&request).await?;
            while stdio.read_u8().await? == BELL {
                self.has_changes = true;
            }
            let size = stdio.read_u32().await?;
            if size > MAX_ANSWER {
                return Err(malformed());
            }
            let mut answer = Vec::new();
            stdio.take(size.into()).read_to_end(&mut answer).await?;
            Ok(answer)
        };
        self.process.stdio.unless_silent(exchange).await
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.process.stdio.abandon();
    }
}

fn malformed() -> io::Error {
    io::Error::other("its report of changes is malformed")
}
