//! The runner on a real terminal: a tmux server of the test's own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{Host, PATIENCE, Run};

/// Says how the runner ended and whether it left the terminal as it was, then holds the screen.
const WRAPPER: &str = r#"trap : INT; before=$(stty -g); "$@"; code=$?
[ "$(stty -g)" = "$before" ] && echo "[exit $code]" || echo "[exit $code, terminal changed]"
exec cat"#;

pub struct Tmux {
    socket: PathBuf,
}

impl Tmux {
    pub fn start(host: &Host, args: &[&str]) -> Self {
        let socket = host.root.join(format!("tmux-{}", fastrand::u32(..)));
        let mut tmux = host.program("tmux");
        tmux.env("LANG", "C.UTF-8")
            .env_remove("NO_COLOR")
            .env_remove("TMUX");
        tmux.arg("-S").arg(&socket).args(["-u", "-f", "/dev/null"]);
        tmux.args([
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "50",
            "sh",
            "-c",
            WRAPPER,
            "sh",
        ]);
        tmux.arg(&host.binary).args(args).run().ok();
        Self { socket }
    }

    pub fn command(&self, args: &[&str]) -> String {
        Command::new("tmux")
            .arg("-S")
            .arg(&self.socket)
            .args(args)
            .run()
            .ok()
    }

    /// With what has scrolled off, and wrapped lines joined.
    pub fn screen(&self) -> String {
        self.command(&["capture-pane", "-p", "-J", "-S", "-"])
    }

    pub fn coloured_screen(&self) -> String {
        self.command(&["capture-pane", "-p", "-e", "-J", "-S", "-"])
    }

    /// Keys by tmux's names, such as `C-c` or `Up`.
    pub fn press(&self, keys: &[&str]) {
        self.command(&[&["send-keys"], keys].concat());
    }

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

    #[track_caller]
    pub fn at_prompt(&self) -> String {
        self.wait("the prompt", |screen| screen.trim_end().ends_with("\n>"))
    }

    /// The first of these texts to show within ten seconds, for input that may need repeating.
    pub fn shows_soon<'a>(&self, texts: &[&'a str]) -> Option<&'a str> {
        (0..200).find_map(|_| {
            std::thread::sleep(Duration::from_millis(50));
            let screen = self.screen();
            texts.iter().copied().find(|text| screen.contains(text))
        })
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        self.wait(text, |screen| screen.contains(text))
    }

    #[track_caller]
    fn wait(&self, what: &str, matches: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.screen();
            if matches(&screen) {
                return screen;
            }
            let may_come = Instant::now() < deadline && !screen.contains("[exit ");
            assert!(may_come, "expected {what} on:\n{}", screen.trim_end());
            std::thread::sleep(Duration::from_millis(100));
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
