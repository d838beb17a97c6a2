//! Sends what is printed through the pager that git would use.

use std::io::{IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::base::data_file::DataFile;
use crate::base::home::Home;
use crate::config::trust::Trust;
use crate::workspace::git::{Config, Repository};

/// Git's own default: `less` keeps colours, and leaves at once if all fits on the screen.
const LESS_OPTIONS: &str = "FRX";

/// A running pager. Until it is dropped, standard output is the pager's input.
pub struct Pager {
    child: Child,
    terminal: OwnedFd,
    /// Ctrl-C is the pager's, and must not end us under it.
    _interrupt: Option<Signal>,
}

impl Pager {
    /// Starts the pager, if the output is a terminal. An untrusted `folder` does not choose it.
    pub fn start(home: &Home, folder: &Path) -> Option<Self> {
        let stdout = std::io::stdout();
        if !stdout.is_terminal() {
            return None;
        }
        let command = command(home, folder)?;
        // The library decides on colours once, and must do so while it sees the terminal.
        console::set_colors_enabled(console::colors_enabled());
        let terminal = stdout.as_fd().try_clone_to_owned().ok()?;

        let mut pager = Command::new("sh");
        pager.args(["-c", &command]).stdin(Stdio::piped());
        if std::env::var_os("LESS").is_none() {
            pager.env("LESS", LESS_OPTIONS);
        }
        let mut child = pager.spawn().ok()?;
        rustix::stdio::dup2_stdout(child.stdin.take()?).ok()?;
        Some(Self {
            child,
            terminal,
            _interrupt: signal(SignalKind::interrupt()).ok(),
        })
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        let _ = std::io::stdout().flush();
        let _ = rustix::stdio::dup2_stdout(&self.terminal);
        let _ = self.child.wait();
    }
}

/// Returns the pager's shell command, or `None` if the person wants no pager.
fn command(home: &Home, folder: &Path) -> Option<String> {
    let trust = Trust::read(home).ok()?;
    let repository = Repository::around(folder, &home.user, &trust)
        .ok()
        .flatten();
    let repository = repository.filter(|repository| trust.covers(&repository.top));
    let config = Config::read(&home.user, repository.as_ref(), true).unwrap_or_default();
    let named = std::env::var("GIT_PAGER")
        .ok()
        .or(config.get("core.pager").map(str::to_owned))
        .or(std::env::var("PAGER").ok())
        .unwrap_or_else(|| "if command -v less >/dev/null; then exec less; else cat; fi".into());
    if named.is_empty() || named == "cat" {
        return None;
    }
    Some(named)
}
