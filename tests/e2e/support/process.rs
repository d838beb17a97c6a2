//! Runs commands, and checks how they ended.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::RwLock;

use serde_json::Value;

use super::{assert_holds, read, wait_until};

const KIB: usize = 1 << 10;
/// How the names of the variables that a test inherits from its own build begin.
const CARGO_VARIABLES: [&str; 5] = [
    // This has clippy compile, whose settings are in the checkout alone.
    "RUSTC_WORKSPACE_WRAPPER",
    "CARGO_PKG_",
    "CARGO_MANIFEST_",
    "OUT_DIR",
    "LD_LIBRARY_PATH",
];

/// Is shared while a child is started, and held alone while a file is written.
///
/// A child has all that the tests have open until it runs its program. The runner would take a file
/// for one that is still being written, and the kernel would refuse to run it.
pub(super) static STARTING: RwLock<()> = RwLock::new(());

/// A command that has ended. Nothing about it is checked until a test calls one of its methods.
#[derive(Debug)]
pub struct Ran {
    /// The exit code, or `None` if a signal ended the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Lets a [`Command`] be started, or run to its end with its output captured.
pub trait Run {
    /// Starts the command. Tests call this in place of [`Command::spawn`].
    fn start(&mut self) -> Child;

    /// Runs the command with `input` on its stdin.
    fn run_with(&mut self, input: impl AsRef<[u8]>) -> Ran;

    /// Runs the command with an empty stdin.
    fn run(&mut self) -> Ran {
        self.run_with("")
    }
}

impl Run for Command {
    fn start(&mut self) -> Child {
        let started = {
            let _starting = STARTING.read().unwrap();
            self.spawn()
        };
        started.unwrap()
    }

    fn run_with(&mut self, input: impl AsRef<[u8]>) -> Ran {
        let piped = self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = piped.start();
        let mut stdin = child.stdin.take().unwrap();
        let input = input.as_ref().to_vec();
        // The child may print before it has read all of its input.
        std::thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(
            self.code,
            Some(0),
            "stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// Asserts success, and parses stdout as JSON.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts failure, with each of the pieces on stderr.
    #[track_caller]
    pub fn fails_with(self, pieces: &[&str]) -> Self {
        assert_ne!(
            self.code,
            Some(0),
            "stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        assert_holds(&self.stderr, pieces);
        self
    }
}

/// Runs the Docker CLI, to see the engine without relying on the runner.
pub fn docker<S: AsRef<std::ffi::OsStr>>(args: impl IntoIterator<Item = S>) -> Ran {
    Command::new("docker").args(args).run()
}

/// Returns a command without the variables of the test's own build. They would make build
/// scripts run again, and another Rust load this one's libraries.
pub fn outside_cargo(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars() {
        if CARGO_VARIABLES.iter().any(|start| name.starts_with(start)) {
            command.env_remove(name);
        }
    }
    command
}

/// A child process that is killed when this is dropped.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

/// Waits for the first line of a child's piped stdout, and then closes that pipe.
pub fn first_line(child: &mut Child) -> String {
    let stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.lines().next().unwrap().unwrap()
}

/// Returns a figure of a process's memory, such as `VmRSS`, in bytes. Off Linux, every figure is
/// the resident size.
pub fn memory_of(pid: u32, figure: &str) -> usize {
    if !cfg!(target_os = "linux") {
        let ran = Command::new("ps")
            .args(["-orss=", "-p", &pid.to_string()])
            .run();
        return ran.ok().trim().parse::<usize>().unwrap() * KIB;
    }

    // Linux lets `spawn` return a moment before the child stops sharing this process's memory.
    let program_of = |process: &str| std::fs::read_link(format!("/proc/{process}/exe")).ok();
    wait_until("the process runs its own program", || {
        program_of(&pid.to_string()) != program_of("self")
    });

    let status = read(format!("/proc/{pid}/status"));
    let line = status.lines().find(|line| line.starts_with(figure));
    let kibibytes = line.unwrap().split_whitespace().nth(1).unwrap();
    kibibytes.parse::<usize>().unwrap() * KIB
}
