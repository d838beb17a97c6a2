//! A proxy on the engine's socket that stalls a runner at an exact byte, and a runner to watch.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};

use rustix::process::{Pid, Signal, kill_process};

use super::Stranger;
use crate::support::{Daemon, Editor, read, wait_until};

pub struct Tap {
    address: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    /// How many more bytes may go to the engine. `None` is no limit.
    allowance: Option<usize>,
    streams: Vec<UnixStream>,
}

impl Tap {
    pub fn new(it: &Stranger) -> Self {
        let engine = std::env::var("DOCKER_HOST").expect("`./x test` names the engine");
        let engine = engine.strip_prefix("unix://").expect("the engine has a socket").to_owned();
        let socket = it.host.root.join("tap");
        let (listener, shared) = (UnixListener::bind(&socket).unwrap(), Arc::default());
        let tap = Self { address: format!("unix://{}", socket.display()), shared };
        let shared = tap.shared.clone();
        std::thread::spawn(move || {
            for runner in listener.incoming().map_while(Result::ok) {
                let (engine, shared) = (UnixStream::connect(&engine).unwrap(), shared.clone());
                let ends = || [&runner, &engine].map(|end| end.try_clone().unwrap());
                shared.0.lock().unwrap().streams.extend(ends());
                let [mut to, mut from] = ends();
                std::thread::spawn(move || {
                    drop(std::io::copy(&mut from, &mut to));
                    drop(to.shutdown(Shutdown::Write));
                    std::io::copy(&mut from, &mut std::io::sink())
                });
                std::thread::spawn(move || {
                    drop(meter(&runner, &engine, &shared));
                    engine.shutdown(Shutdown::Write)
                });
            }
        });
        tap
    }

    pub fn runner(&self, it: &Stranger, args: &[&str]) -> Command {
        let mut command = it.host.runner(args);
        command.current_dir(&it.folder).env("DOCKER_HOST", &self.address);
        command
    }

    pub fn session(&self, it: &Stranger) -> (Editor, String) {
        let mut editor = Editor::launch(&mut self.runner(it, &["up", "mine", "--no-ask"]));
        editor.initialize().unwrap();
        let session = editor.open(&it.folder);
        (editor, session)
    }

    pub fn stall_after(&self, bytes: usize) {
        self.shared.0.lock().unwrap().allowance = Some(bytes);
    }

    pub fn is_stalled(&self) -> bool {
        self.shared.0.lock().unwrap().allowance == Some(0)
    }

    /// Sends a prompt that does nothing, and returns its id once `bytes` of its turn have gone.
    pub fn stall_a_turn(&self, editor: &mut Editor, session: &str, bytes: usize) -> u64 {
        self.stall_after(bytes);
        let turn = editor.send_prompt(session, &" ".repeat(bytes));
        wait_until("the turn has stalled", || self.is_stalled());
        turn
    }

    pub fn release(&self) {
        self.shared.0.lock().unwrap().allowance = None;
        self.shared.1.notify_all();
    }

    /// Ends every connection, so that what was held back never arrives.
    pub fn cut(&self) {
        for stream in self.shared.0.lock().unwrap().streams.drain(..) {
            drop(stream.shutdown(Shutdown::Write));
        }
        self.release();
    }
}

fn meter(
    mut from: &UnixStream,
    mut to: &UnixStream,
    (state, released): &(Mutex<State>, Condvar),
) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = from.read(&mut buffer)? {
        let mut rest = &buffer[..count];
        while !rest.is_empty() {
            let state = state.lock().unwrap();
            let mut state = released.wait_while(state, |it| it.allowance == Some(0)).unwrap();
            let count = state.allowance.map_or(rest.len(), |left| left.min(rest.len()));
            state.allowance = state.allowance.map(|left| left - count);
            drop(state);
            to.write_all(rest.split_off(..count).unwrap())?;
        }
    }
    Ok(())
}

/// A command that runs while the test goes on.
pub struct Background {
    daemon: Daemon,
    output: tempfile::NamedTempFile,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let [stdout, stderr] = [(); 2].map(|()| output.as_file().try_clone().unwrap());
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
        Self { daemon: Daemon(child), output }
    }

    pub fn of(it: &Stranger, args: &[&str]) -> Self {
        Self::start(it.host.runner(args).current_dir(&it.folder))
    }

    pub fn pid(&self) -> u32 {
        self.daemon.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.daemon.0), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.daemon.0.try_wait().unwrap().is_some()
    }

    pub fn printed(&self) -> String {
        read(self.output.path())
    }

    #[track_caller]
    pub fn wait_for(&mut self, words: &str) {
        wait_until(words, || self.has_ended() || self.printed().contains(words));
        crate::support::assert_holds(self.printed(), &[words]);
    }

    #[track_caller]
    pub fn ends_with(&mut self, code: i32) {
        wait_until("the command has ended", || self.has_ended());
        assert_eq!(self.daemon.0.wait().unwrap().code(), Some(code), "{}", self.printed());
    }
}
