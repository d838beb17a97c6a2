//! Locks between runners. Each names its holder, so that whoever has to wait can say for whom.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::base::failure::{Context, Result};
use crate::base::{disk, text};

/// A wait that is shorter than this is not worth a word.
const QUIET: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

tokio::task_local! {
    static LISTENER: Box<dyn Fn(&str) + Send + Sync>;
}

/// Runs `work`, whose waits are told to `listener` as Markdown. Other waits go to the log.
pub async fn telling<T>(
    listener: impl Fn(&str) + Send + Sync + 'static,
    work: impl Future<Output = T>,
) -> T {
    LISTENER.scope(Box::new(listener), work).await
}

/// Waits for the lock that guards `path`, which a person knows as `what`. Safe to cancel.
pub async fn wait(path: &Path, what: &str) -> Result<File> {
    let mut attempt = Attempt::new(path, what)?;
    while !attempt.succeeds()? {
        tokio::time::sleep(RETRY).await;
    }
    Ok(attempt.file)
}

/// Blocks until it has the lock that guards `path`, which ends with the file or with the process.
pub fn block(path: &Path) -> Result<File> {
    let what = text::quoted(path.display());
    let mut attempt = Attempt::new(path, &what)?;
    while !attempt.succeeds()? {
        std::thread::sleep(RETRY);
    }
    Ok(attempt.file)
}

/// As [`block`], but any number can hold it, and together they keep the other kinds out.
pub fn share(path: &Path) -> Result<File> {
    let Attempt { file, .. } = Attempt::new(path, "")?;
    file.lock_shared().context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

/// `None` if another has the lock.
pub fn try_now(path: &Path) -> Result<Option<File>> {
    let mut attempt = Attempt::new(path, "")?;
    Ok(attempt.succeeds()?.then_some(attempt.file))
}

/// Whether someone has locked this very file. It makes none.
pub fn is_held(file: &Path) -> bool {
    File::open(file).is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

struct Attempt<'a> {
    path: &'a Path,
    what: &'a str,
    file: File,
    began: Instant,
    /// The holder who was last named.
    told: String,
}

impl<'a> Attempt<'a> {
    fn new(path: &'a Path, what: &'a str) -> Result<Self> {
        let open = || -> io::Result<File> {
            path.parent().map_or(Ok(()), disk::make_folder)?;
            let mut options = OpenOptions::new();
            options.read(true).write(true).create(true).truncate(false).mode(0o600);
            options.open(path.with_added_extension("lock"))
        };
        let file = open().context(|| format!("cannot lock {}", path.display()))?;
        Ok(Self { path, what, file, began: Instant::now(), told: String::new() })
    }

    fn succeeds(&mut self) -> Result<bool> {
        match self.file.try_lock() {
            Ok(()) => {
                // A full disk costs the name, and not the lock.
                let _ = self.file.write_all_at(this_process().as_bytes(), 0);
                Ok(true)
            }
            Err(TryLockError::WouldBlock) => {
                if self.began.elapsed() > QUIET {
                    self.tell();
                }
                Ok(false)
            }
            Err(error) => Err(error).context(|| format!("cannot lock {}", self.path.display())),
        }
    }

    fn tell(&mut self) {
        let mut bytes = [0; 512];
        let count = self.file.read_at(&mut bytes, 0).unwrap_or_default();
        let written = String::from_utf8_lossy(&bytes[..count]);
        let holder = written.lines().next().and_then(|line| {
            let (pid, command) = line.split_once(' ')?;
            Some(format!("{} (pid {})", text::quoted(command), pid.parse::<u32>().ok()?))
        });
        let holder = holder.unwrap_or_else(|| "another process".into());
        if holder != self.told {
            let words = format!("waiting for {}, which is in use by {holder}", self.what);
            if LISTENER.try_with(|listener| listener(&words)).is_err() {
                tracing::info!("{words}");
            }
            self.told = holder;
        }
    }
}

/// Only the first two arguments, since a prompt may follow them.
fn this_process() -> String {
    let words = std::env::args_os().skip(1).take(2);
    let words: Vec<_> = words.map(|word| text::one_line(&word.to_string_lossy())).collect();
    format!("{} acp-runner {}\n", std::process::id(), words.join(" "))
}
