//! The runner on a real terminal: a tmux server of the test's own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{Host, Run, WAIT_TIMEOUT};

const COLUMNS: &str = "100";
const ROWS: &str = "50";
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often [`Tmux::shows_soon`] checks the screen, and the pause before each check.
const SHORT_WAIT_CHECKS: usize = 200;
const SHORT_WAIT_INTERVAL: Duration = Duration::from_millis(50);

/// Says how the runner ended and whether it left the terminal as it was, then holds the screen.
const WRAPPER: &str = r#"trap : INT; before=$(stty -g); "$@"; code=$?
[ "$(stty -g)" = "$before" ] && echo "[exit $code]" || echo "[exit $code, terminal changed]"
exec cat"#;

/// A terminal in which the runner runs. Dropping it closes the terminal.
///
/// When the runner ends, the screen shows `[exit CODE]`, or `[exit CODE, terminal changed]`.
pub struct Tmux {
    socket: PathBuf,
}

impl Tmux {
    /// Starts the runner with these arguments, in the host's project.
    pub fn start(host: &Host, args: &[&str]) -> Self {
        let socket = host.root.join(format!("tmux-{}", fastrand::u32(..)));
        let mut tmux = host.program("tmux");
        tmux.env("LANG", "C.UTF-8")
            .env_remove("NO_COLOR")
            .env_remove("TMUX");
        tmux.arg("-S").arg(&socket).args(["-u", "-f", "/dev/null"]);
        tmux.args(["new-session", "-d", "-x", COLUMNS, "-y", ROWS]);
        tmux.args(["sh", "-c", WRAPPER, "sh"]);
        tmux.arg(&host.binary).args(args).run().ok();
        Self { socket }
    }

    /// Runs a command of tmux's own, such as `resize-window`, and returns what it printed.
    pub fn command(&self, args: &[&str]) -> String {
        Command::new("tmux")
            .arg("-S")
            .arg(&self.socket)
            .args(args)
            .run()
            .ok()
    }

    /// Returns the text on the screen, with what has scrolled off, and with wrapped lines joined.
    pub fn screen(&self) -> String {
        self.command(&["capture-pane", "-p", "-J", "-S", "-"])
    }

    /// Returns the screen with the escape sequences of its colours.
    pub fn coloured_screen(&self) -> String {
        self.command(&["capture-pane", "-p", "-e", "-J", "-S", "-"])
    }

    /// Presses keys by tmux's names, such as `C-c` or `Up`.
    pub fn press(&self, keys: &[&str]) {
        self.command(&[&["send-keys"], keys].concat());
    }

    /// Types a line, and presses Enter.
    pub fn enter(&self, line: &str) {
        self.command(&["send-keys", "-l", "--", line]);
        self.press(&["Enter"]);
    }

    /// Waits for the chat's empty prompt, and sends a message. Returns once it has been taken.
    #[track_caller]
    pub fn say(&self, message: &str) {
        let before = self.at_prompt();
        self.enter(message);
        self.wait("the message", |screen| screen != before);
    }

    /// Waits for the chat's empty prompt, and returns the screen.
    #[track_caller]
    pub fn at_prompt(&self) -> String {
        self.wait("the prompt", |screen| screen.trim_end().ends_with("\n>"))
    }

    /// Returns the first of these texts to show within about ten seconds. It is for input that may
    /// need repeating.
    pub fn shows_soon<'a>(&self, texts: &[&'a str]) -> Option<&'a str> {
        for _ in 0..SHORT_WAIT_CHECKS {
            std::thread::sleep(SHORT_WAIT_INTERVAL);
            let screen = self.screen();
            if let Some(text) = texts.iter().copied().find(|text| screen.contains(text)) {
                return Some(text);
            }
        }
        None
    }

    /// Waits until `text` is on the screen, and returns the screen. Panics if the runner ends
    /// first.
    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        self.wait(text, |screen| screen.contains(text))
    }

    /// Waits until the screen has all of these texts at once. A frame is drawn in pieces.
    #[track_caller]
    pub fn shows_all(&self, texts: &[&str]) {
        self.wait(&texts.join(", "), |screen| {
            texts.iter().all(|text| screen.contains(text))
        });
    }

    /// Waits for a screen that `matches`, and returns it.
    #[track_caller]
    fn wait(&self, what: &str, matches: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            let screen = self.screen();
            if matches(&screen) {
                return screen;
            }
            let may_come = Instant::now() < deadline && !screen.contains("[exit ");
            assert!(may_come, "expected {what} on:\n{}", screen.trim_end());
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        Command::new("tmux")
            .arg("-S")
            .arg(&self.socket)
            .arg("kill-server")
            .run();
    }
}
