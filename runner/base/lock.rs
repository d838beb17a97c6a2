//! Locks between runners. Each names its holder, so that whoever has to wait can say for whom.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::{disk, text};

/// A wait that is shorter than this is not worth a word.
const REPORT_AFTER: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// How much of a lock's file is read to name its holder.
const MAX_HOLDER_BYTES: usize = 512;
/// How many arguments name a holder. A prompt may follow them.
const NAMING_ARGUMENTS: usize = 2;

tokio::task_local! {
    static LISTENER: Listener;
}

/// A callback that is told of each long wait, in Markdown.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// Returns the listener of this task, so that a thread that works for it can have the same.
pub fn listener() -> Option<Listener> {
    LISTENER.try_with(Arc::clone).ok()
}

/// Runs `work`, whose waits are told to `listener` as Markdown. Other waits go to the log.
pub async fn with_listener<T>(
    listener: impl Fn(&str) + Send + Sync + 'static,
    work: impl Future<Output = T>,
) -> T {
    LISTENER.scope(Arc::new(listener), work).await
}

/// Waits for the lock that guards `path`, which a person knows as `what`. Safe to cancel.
pub async fn wait(path: &Path, what: &str) -> Result<File> {
    Attempt::new(path, what)?.wait().await
}

/// Blocks until it has the lock that guards `path`, which ends with the file or with the process.
pub fn block(path: &Path) -> Result<File> {
    let what = text::quoted(path.display());
    let mut attempt = Attempt::new(path, &what)?;
    while !attempt.try_lock()? {
        std::thread::sleep(RETRY_INTERVAL);
    }
    Ok(attempt.file)
}

/// Blocks until it has a shared lock on `path`. Any number can hold one, and together they keep an
/// exclusive lock out.
pub fn share(path: &Path) -> Result<File> {
    let Attempt { file, .. } = Attempt::new(path, "")?;
    file.lock_shared()
        .context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

/// Takes the lock that guards `path`, or returns `None` if another has it.
pub fn try_now(path: &Path) -> Result<Option<File>> {
    let mut attempt = Attempt::new(path, "")?;
    if attempt.try_lock()? {
        Ok(Some(attempt.file))
    } else {
        Ok(None)
    }
}

/// Returns whether someone has locked this very file. It creates none.
pub fn is_held(file: &Path) -> bool {
    let Ok(file) = File::open(file) else {
        return false;
    };
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// The right to write into a folder of the person's, and into all below it.
///
/// It is the folder's own lock and a share in that of each folder above, so a writer in a subfolder
/// waits too. The locks are named by inode, which every spelling of a folder has in common, and
/// are kept where no machine can take them.
#[derive(Debug)]
pub struct FolderLock {
    _files: Vec<File>,
}

impl FolderLock {
    /// Waits until nobody else writes into `folder`. Safe to cancel.
    pub async fn wait(home: &Home, folder: &Path) -> Result<Self> {
        let what = format!("the folder {}", text::quoted(folder.display()));
        let mut files = Vec::new();
        for (path, is_shared) in Self::locks(home, folder)? {
            let attempt = Attempt {
                is_shared,
                ..Attempt::new(&path, &what)?
            };
            files.push(attempt.wait().await?);
        }
        Ok(Self { _files: files })
    }

    /// Takes the lock unless someone writes into `folder`.
    pub fn try_now(home: &Home, folder: &Path) -> Result<Option<Self>> {
        let mut files = Vec::new();
        for (path, is_shared) in Self::locks(home, folder)? {
            let mut attempt = Attempt {
                is_shared,
                ..Attempt::new(&path, "")?
            };
            if !attempt.try_lock()? {
                return Ok(None);
            }
            files.push(attempt.file);
        }
        Ok(Some(Self { _files: files }))
    }

    /// Lists the locks to take, each with whether it is shared. All writers take them from the
    /// root down, so no two wait for each other.
    fn locks(home: &Home, folder: &Path) -> Result<Vec<(PathBuf, bool)>> {
        let cannot = || format!("cannot lock {}", folder.display());
        let mut locks = Vec::new();
        for ancestor in folder.canonicalize().context(cannot)?.ancestors() {
            let metadata = ancestor.metadata().context(cannot)?;
            let name = format!("{}-{}", metadata.dev(), metadata.ino());
            let path = home.data.join("locks").join(name);
            // A folder can be mounted below itself.
            if locks.iter().all(|(known, _)| *known != path) {
                let is_above = !locks.is_empty();
                locks.push((path, is_above));
            }
        }
        locks.reverse();
        Ok(locks)
    }
}

/// A lock's open file, and the state of the wait for it.
struct Attempt<'a> {
    path: &'a Path,
    what: &'a str,
    file: File,
    is_shared: bool,
    began: Instant,
    /// The holder who was last named.
    reported_holder: String,
}

impl<'a> Attempt<'a> {
    fn new(path: &'a Path, what: &'a str) -> Result<Self> {
        let open = || -> io::Result<File> {
            if let Some(folder) = path.parent() {
                disk::make_folder(folder)?;
            }
            let mut options = OpenOptions::new();
            options
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(disk::FILE_MODE);
            options.open(path.with_added_extension("lock"))
        };
        let file = open().context(|| format!("cannot lock {}", path.display()))?;
        Ok(Self {
            path,
            what,
            file,
            is_shared: false,
            began: Instant::now(),
            reported_holder: String::new(),
        })
    }

    async fn wait(mut self) -> Result<File> {
        while !self.try_lock()? {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        Ok(self.file)
    }

    /// Tries once, and returns whether it now has the lock.
    fn try_lock(&mut self) -> Result<bool> {
        let outcome = if self.is_shared {
            self.file.try_lock_shared()
        } else {
            self.file.try_lock()
        };
        match outcome {
            Ok(()) => {
                // A full disk costs the name, and not the lock.
                let _ = self.file.write_all_at(this_process().as_bytes(), 0);
                Ok(true)
            }
            Err(TryLockError::WouldBlock) => {
                if self.began.elapsed() > REPORT_AFTER {
                    self.report_wait();
                }
                Ok(false)
            }
            Err(error) => Err(error).context(|| format!("cannot lock {}", self.path.display())),
        }
    }

    /// Says who has the lock, unless that has been said already.
    fn report_wait(&mut self) {
        let holder = self.holder().unwrap_or_else(|| "another process".into());
        if holder == self.reported_holder {
            return;
        }
        let message = format!("waiting for {}, which is in use by {holder}", self.what);
        if LISTENER.try_with(|listener| listener(&message)).is_err() {
            tracing::info!("{message}");
        }
        self.reported_holder = holder;
    }

    /// Returns the command and the pid that the holder has written into the lock's file.
    fn holder(&self) -> Option<String> {
        let mut bytes = [0; MAX_HOLDER_BYTES];
        let count = self.file.read_at(&mut bytes, 0).ok()?;
        let written = String::from_utf8_lossy(&bytes[..count]);
        let (pid, command) = written.lines().next()?.split_once(' ')?;
        let pid: u32 = pid.parse().ok()?;
        Some(format!("{} (pid {pid})", text::quoted(command)))
    }
}

/// Returns the line that names this process in a lock's file.
fn this_process() -> String {
    let words = std::env::args_os().skip(1).take(NAMING_ARGUMENTS);
    let words: Vec<_> = words
        .map(|word| text::one_line(&word.to_string_lossy()))
        .collect();
    format!("{} acp-runner {}\n", std::process::id(), words.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folders_lock_keeps_out_writers_above_below_and_by_another_name_but_not_beside() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        let home = Home::under(&at("home"), at("user"));
        for folder in ["top/own/below", "top/beside"] {
            std::fs::create_dir_all(at(folder)).unwrap();
        }
        std::os::unix::fs::symlink(at("top/own/below"), at("link")).unwrap();
        let is_free = |path| FolderLock::try_now(&home, &at(path)).unwrap().is_some();

        let _held = FolderLock::try_now(&home, &at("top/own")).unwrap().unwrap();
        for path in [
            "top",
            "top/own",
            "top/own/below",
            "top/beside/../own/",
            "link",
        ] {
            assert!(!is_free(path), "{path}");
        }
        assert!(is_free("top/beside"));
        std::fs::rename(at("top/own"), at("renamed")).unwrap();
        assert!(!is_free("renamed"));
    }
}
