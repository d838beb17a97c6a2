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
const QUIET: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

tokio::task_local! {
    static LISTENER: Listener;
}

/// Hears of waits, as Markdown.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// Returns the listener of this task, so that a thread that works for it can have the same.
pub fn listener() -> Option<Listener> {
    LISTENER.try_with(Arc::clone).ok()
}

/// Runs `work`, whose waits are told to `listener` as Markdown. Other waits go to the log.
pub async fn telling<T>(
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
    while !attempt.succeeds()? {
        std::thread::sleep(RETRY);
    }
    Ok(attempt.file)
}

/// As [`block`], but any number can hold it, and together they keep the other kinds out.
pub fn share(path: &Path) -> Result<File> {
    let Attempt { file, .. } = Attempt::new(path, "")?;
    file.lock_shared()
        .context(|| format!("cannot lock {}", path.display()))?;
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
        for (path, is_shared) in Self::steps(home, folder)? {
            files.push(
                Attempt {
                    is_shared,
                    ..Attempt::new(&path, &what)?
                }
                .wait()
                .await?,
            );
        }
        Ok(Self { _files: files })
    }

    /// Takes the lock unless someone writes into `folder`.
    pub fn try_now(home: &Home, folder: &Path) -> Result<Option<Self>> {
        let mut files = Vec::new();
        for (path, is_shared) in Self::steps(home, folder)? {
            let mut attempt = Attempt {
                is_shared,
                ..Attempt::new(&path, "")?
            };
            if !attempt.succeeds()? {
                return Ok(None);
            }
            files.push(attempt.file);
        }
        Ok(Some(Self { _files: files }))
    }

    /// Lists the locks to take, each with whether it is shared. All writers take them from the
    /// root down, so no two wait for each other.
    fn steps(home: &Home, folder: &Path) -> Result<Vec<(PathBuf, bool)>> {
        let cannot = || format!("cannot lock {}", folder.display());
        let mut steps = Vec::new();
        for step in folder.canonicalize().context(cannot)?.ancestors() {
            let about = step.metadata().context(cannot)?;
            let path = home
                .data
                .join("locks")
                .join(format!("{}-{}", about.dev(), about.ino()));
            // A folder can be mounted below itself.
            if steps.iter().all(|(known, _)| *known != path) {
                let is_above = !steps.is_empty();
                steps.push((path, is_above));
            }
        }
        steps.reverse();
        Ok(steps)
    }
}

struct Attempt<'a> {
    path: &'a Path,
    what: &'a str,
    file: File,
    is_shared: bool,
    began: Instant,
    /// The holder who was last named.
    told: String,
}

impl<'a> Attempt<'a> {
    fn new(path: &'a Path, what: &'a str) -> Result<Self> {
        let open = || -> io::Result<File> {
            path.parent().map_or(Ok(()), disk::make_folder)?;
            let mut options = OpenOptions::new();
            options
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600);
            options.open(path.with_added_extension("lock"))
        };
        let file = open().context(|| format!("cannot lock {}", path.display()))?;
        Ok(Self {
            path,
            what,
            file,
            is_shared: false,
            began: Instant::now(),
            told: String::new(),
        })
    }

    async fn wait(mut self) -> Result<File> {
        while !self.succeeds()? {
            tokio::time::sleep(RETRY).await;
        }
        Ok(self.file)
    }

    fn succeeds(&mut self) -> Result<bool> {
        match if self.is_shared {
            self.file.try_lock_shared()
        } else {
            self.file.try_lock()
        } {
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
            Some(format!(
                "{} (pid {})",
                text::quoted(command),
                pid.parse::<u32>().ok()?
            ))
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
