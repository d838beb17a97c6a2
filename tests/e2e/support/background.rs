//! A command that runs while the test goes on.

use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::{Daemon, Run, assert_holds, read, wait_until};

/// A running command. It is killed when this is dropped.
pub struct Background {
    daemon: Daemon,
    output: tempfile::NamedTempFile,
}

impl Background {
    /// Starts the command with no input. Its stdout and stderr go to one file.
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let stdout = output.as_file().try_clone().unwrap();
        let stderr = output.as_file().try_clone().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            .start();
        Self {
            daemon: Daemon(child),
            output,
        }
    }

    pub fn pid(&self) -> u32 {
        self.daemon.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.daemon.0), signal).unwrap();
    }

    /// Stops it, and returns once it stands still or has ended. A signal alone takes effect later.
    pub fn suspend(&self) {
        self.signal(Signal::STOP);
        let process = WaitId::Pid(Pid::from_child(&self.daemon.0));
        let states = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(process, states).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.daemon.0.try_wait().unwrap().is_some()
    }

    /// Returns all that it has printed so far, on stdout and stderr.
    pub fn printed(&self) -> String {
        read(self.output.path())
    }

    /// Waits until it has printed `words`. Panics if it ends without them.
    #[track_caller]
    pub fn wait_for(&mut self, words: &str) {
        wait_until(words, || self.has_ended() || self.printed().contains(words));
        assert_holds(self.printed(), &[words]);
    }

    /// Waits for it to end, and asserts its exit code.
    #[track_caller]
    pub fn ends_with(&mut self, code: i32) {
        wait_until("the command has ended", || self.has_ended());
        let status = self.daemon.0.wait().unwrap();
        assert_eq!(status.code(), Some(code), "{}", self.printed());
    }
}
