//! Logs an agent's stderr, and keeps the last of it to explain a failure.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::base::secret;
use crate::base::task::{self, Task, lock};
use crate::config::record::Agent;

/// A longer line is logged in pieces.
const MAX_LINE: u64 = 1 << 20;

/// The last of an agent's stderr.
pub struct Tail {
    text: Arc<Mutex<String>>,
    reader: Task,
}

impl Tail {
    /// Starts logging `stderr`, and keeps as much of its end as the agent's record says.
    pub fn follow(stderr: Pin<Box<dyn AsyncRead + Send>>, agent: &Agent, is_logged: bool) -> Self {
        let text = Arc::<Mutex<String>>::default();
        let kept = text.clone();
        let id = agent.id.clone();
        let limit = agent.stderr_bytes as usize;
        let reader = task::spawn(async move {
            let mut stderr = BufReader::new(stderr);
            let mut line = Vec::new();
            while let Ok(1..) = (&mut stderr)
                .take(MAX_LINE)
                .read_until(b'\n', &mut line)
                .await
            {
                let raw = String::from_utf8_lossy(&line);
                // It is masked before it is cut, or the cut could leave half a secret.
                let masked = secret::mask(&console::strip_ansi_codes(&raw));
                log(&id, masked.trim_end(), is_logged);

                let mut kept = lock(&kept);
                kept.push_str(&masked);
                let excess = kept.ceil_char_boundary(kept.len().saturating_sub(limit));
                kept.drain(..excess);
                line.clear();
            }
        });
        Self { text, reader }
    }

    /// Waits up to `limit` for the stderr of a process that is ending, and returns its end.
    pub async fn finish(self, limit: Duration) -> String {
        let _ = tokio::time::timeout(limit, self.reader).await;
        lock(&self.text).trim_end().to_owned()
    }
}

/// Logs a line that an agent printed and that is not ACP.
pub fn log(id: &str, line: &str, is_logged: bool) {
    if is_logged {
        tracing::info!("{id}: {line}");
    } else {
        tracing::debug!("{id}: {line}");
    }
}
