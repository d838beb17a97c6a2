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

pub struct Tail {
    text: Arc<Mutex<String>>,
    reader: Task,
}

impl Tail {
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
                // Masked before it is cut, or the cut could leave half a secret.
                let said =
                    secret::mask(&console::strip_ansi_codes(&String::from_utf8_lossy(&line)));
                log(&id, said.trim_end(), is_logged);
                let mut kept = lock(&kept);
                kept.push_str(&said);
                let excess = kept.ceil_char_boundary(kept.len().saturating_sub(limit));
                kept.drain(..excess);
                line.clear();
            }
        });
        Self { text, reader }
    }

    /// Waits up to `patience` for the last words of a process that is ending.
    pub async fn finish(self, patience: Duration) -> String {
        let _ = tokio::time::timeout(patience, self.reader).await;
        lock(&self.text).trim_end().to_owned()
    }
}

/// A line that an agent printed and that is not ACP.
pub fn log(id: &str, line: &str, is_logged: bool) {
    if is_logged {
        tracing::info!("{id}: {line}");
    } else {
        tracing::debug!("{id}: {line}");
    }
}
