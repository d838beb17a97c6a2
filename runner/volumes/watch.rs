//! Hears of the changes to the person's folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use notify::{RecursiveMode, Watcher};
use tokio::sync::Notify;

use crate::base::task::lock;
use crate::link::Report;

#[cfg(target_os = "linux")]
pub type FolderWatcher = inotify::Inotify;
#[cfg(not(target_os = "linux"))]
pub type FolderWatcher = Recursive;

#[cfg(target_os = "linux")]
mod inotify {
    use std::fs::File;
    use std::io;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use tokio::net::unix::pipe::Receiver;

    use crate::link::{Report, Watches};
    use crate::workspace::fs::lease;

    /// Watches folder by folder, so that dependency folders cost no watches.
    pub struct Inotify {
        watches: Watches,
        /// It is only asked when the descriptor can be read, which it tells as it would of a pipe.
        readiness: Option<Receiver>,
        has_rung: bool,
        is_exact: bool,
    }

    fn add_watch(inotify: &File, path: &Path, mask: u32) -> io::Result<i32> {
        let flags = WatchFlags::from_bits_retain(mask);
        Ok(inotify::add_watch(inotify, path, flags)?)
    }

    impl Inotify {
        pub fn new(top: &Path) -> Self {
            let opened = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            let file = opened.ok().map(File::from);
            let register = |file: &File| Receiver::from_file_unchecked(file.try_clone().ok()?).ok();
            let readiness = file.as_ref().and_then(register);
            Self {
                watches: Watches::new(file.filter(|_| readiness.is_some()), add_watch),
                readiness,
                has_rung: false,
                is_exact: lease::is_on_local_disk(top),
            }
        }

        /// Says whether a report has every change that was made before it was taken.
        pub fn is_exact(&self) -> bool {
            self.is_exact
        }

        pub fn watch_folders(&mut self, folders: &[PathBuf]) {
            for folder in folders {
                self.watches.watch_folder(folder);
            }
        }

        pub fn watch_git_directory(&mut self, directory: &Path) {
            self.watches.watch_git_directory(directory);
        }

        pub fn take_report(&mut self) -> Report {
            self.has_rung = false;
            self.watches.take_report()
        }

        /// Waits until there may be something to report. It can be cancelled.
        pub async fn changed(&mut self) {
            if self.has_rung {
                return;
            }
            let Some(readiness) = &self.readiness else {
                return std::future::pending().await;
            };
            let _ = readiness.readable().await;
            // The next report takes all that is waiting, so only a later event counts.
            let _ = readiness.try_io(|| io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()));
            self.has_rung = true;
        }
    }
}

/// Watches whole trees, as macOS does. Its events come a moment late.
#[cfg_attr(target_os = "linux", allow(dead_code, reason = "Linux has inotify"))]
pub struct Recursive {
    watcher: Option<notify::RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    lacks_watches: bool,
    report: Arc<Mutex<Report>>,
    bell: Arc<Notify>,
}

#[cfg_attr(target_os = "linux", allow(dead_code, reason = "Linux has inotify"))]
impl Recursive {
    pub fn new(top: &Path) -> Self {
        let report = Arc::<Mutex<Report>>::default();
        let bell = Arc::<Notify>::default();
        let heard = report.clone();
        let rung = bell.clone();
        let listen = move |event: notify::Result<notify::Event>| {
            note(&mut lock(&heard), event);
            rung.notify_one();
        };
        let mut recursive = Self {
            watcher: notify::recommended_watcher(listen).ok(),
            watched: BTreeSet::new(),
            lacks_watches: false,
            report,
            bell,
        };
        recursive.watch_git_directory(top);
        recursive
    }

    #[expect(clippy::unused_self, reason = "inotify's answer depends on the disk")]
    pub fn is_exact(&self) -> bool {
        false
    }

    #[expect(clippy::unused_self, reason = "the watch on the top has them all")]
    pub fn watch_folders(&mut self, _folders: &[PathBuf]) {}

    pub fn watch_git_directory(&mut self, directory: &Path) {
        if !directory.ancestors().any(|top| self.watched.contains(top)) {
            let watcher = self.watcher.as_mut();
            let watched = watcher.map(|watcher| watcher.watch(directory, RecursiveMode::Recursive));
            self.lacks_watches |= !matches!(watched, Some(Ok(())));
            self.watched.insert(directory.to_owned());
        }
    }

    pub fn take_report(&mut self) -> Report {
        Report {
            lacks_watches: self.lacks_watches,
            ..std::mem::take(&mut lock(&self.report))
        }
    }

    pub async fn changed(&mut self) {
        if *lock(&self.report) == Report::default() {
            self.bell.notified().await;
        }
    }
}

fn note(report: &mut Report, event: notify::Result<notify::Event>) {
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
        report.has_gap = true;
        return;
    };
    for path in event.paths.iter().filter(|_| !event.kind.is_access()) {
        let mut around = path.ancestors();
        if let Some(directory) = around.find(|folder| folder.ends_with(".git")) {
            report.git_directories.insert(directory.to_owned());
            // Only the coming or going of a `.git` is a change to the folder that has it.
            if directory != path {
                continue;
            }
        }
        report.folders.extend(path.parent().map(Path::to_owned));
        report.trees.insert(path.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_recursive_watch_tells_files_from_git() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for folder in ["source", ".git"] {
            std::fs::create_dir(top.join(folder)).unwrap();
        }
        let mut watcher = Recursive::new(&top);
        std::fs::write(top.join("source/file"), "").unwrap();
        std::fs::write(top.join(".git/HEAD"), "").unwrap();
        let mut folders = BTreeSet::new();
        loop {
            watcher.changed().await;
            let report = watcher.take_report();
            folders.extend(report.folders);
            if report.git_directories.contains(&top.join(".git")) {
                break;
            }
        }
        assert!(folders.contains(&top.join("source")));
        assert!(!folders.contains(&top.join(".git")));
    }
}
