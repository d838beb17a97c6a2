//! A proxy on the engine's socket that stalls a runner at an exact byte or step.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::{Background, Editor, Host, engine_socket, wait_until};

const BUFFER_BYTES: usize = 64 << 10;

/// A proxy in front of the shared engine. It affects only the runners that it has started.
pub struct Tap {
    address: String,
    valve: Arc<Valve>,
}

/// What a tap shares with the threads of its connections.
#[derive(Default)]
struct Valve {
    traffic: Mutex<Traffic>,
    /// Is notified when a stall ends.
    released: Condvar,
}

#[derive(Default)]
struct Traffic {
    /// How many more bytes may go to the engine. `None` is no limit.
    allowance: Option<usize>,
    /// How many of the runner's writes have been seen.
    steps: usize,
    /// The write at which to stall, counted from 0.
    last_step: Option<usize>,
    /// Both ends of every connection, for [`Tap::cut`].
    streams: Vec<UnixStream>,
}

impl Tap {
    /// Listens on a socket in the host's root, and lets everything pass for now.
    pub fn new(host: &Host) -> Self {
        let engine = engine_socket();
        let socket = host.root.join("tap");
        let listener = UnixListener::bind(&socket).unwrap();
        let valve = Arc::<Valve>::default();
        let tap = Self {
            address: format!("unix://{}", socket.display()),
            valve: valve.clone(),
        };
        std::thread::spawn(move || {
            for runner in listener.incoming().map_while(Result::ok) {
                let engine = UnixStream::connect(&engine).unwrap();
                relay(runner, engine, valve.clone());
            }
        });
        tap
    }

    /// Returns a command for the runner in `folder`, which reaches the engine through this tap.
    pub fn runner(&self, host: &Host, folder: &Path, args: &[&str]) -> Command {
        let mut command = host.runner(args);
        command
            .current_dir(folder)
            .env("DOCKER_HOST", &self.address);
        command
    }

    /// Opens a session of the scripted agent through this tap, with `--no-ask`.
    pub fn session(&self, host: &Host, folder: &Path) -> (Editor, String) {
        let mut editor =
            Editor::launch(&mut self.runner(host, folder, &["up", "mine", "--no-ask"]));
        editor.initialize().unwrap();
        let session = editor.open(folder);
        (editor, session)
    }

    /// Returns how many writes to the engine there have been since this was last called.
    pub fn take_steps(&self) -> usize {
        std::mem::take(&mut self.valve.traffic().steps)
    }

    /// Kills `command` as it makes this write, which then reaches the engine if the number is odd.
    /// Returns false if it ended first.
    pub fn kill_at_step(&self, command: &mut Command, step: usize) -> bool {
        self.take_steps();
        self.valve.traffic().last_step = Some(step);
        let mut running = Background::start(command);
        wait_until("the runner is at that step", || {
            self.is_stalled() || running.has_ended()
        });
        let was_killed = self.is_stalled();
        drop(running);
        self.valve.traffic().last_step = None;
        if step % 2 == 1 {
            self.release()
        } else {
            self.cut()
        }
        was_killed
    }

    /// Lets this many more bytes go to the engine, and holds back the rest.
    pub fn stall_after(&self, bytes: usize) {
        self.valve.traffic().allowance = Some(bytes);
    }

    /// Returns whether no more bytes may go to the engine.
    pub fn is_stalled(&self) -> bool {
        self.valve.traffic().allowance == Some(0)
    }

    /// Sends a prompt that does nothing, and returns its id once `bytes` of its turn have gone.
    pub fn stall_a_turn(&self, editor: &mut Editor, session: &str, bytes: usize) -> u64 {
        self.stall_after(bytes);
        let turn = editor.send_prompt(session, &" ".repeat(bytes));
        wait_until("the turn has stalled", || self.is_stalled());
        turn
    }

    /// Ends a stall, so that what was held back arrives.
    pub fn release(&self) {
        self.valve.traffic().allowance = None;
        self.valve.released.notify_all();
    }

    /// Ends every connection, so that what was held back never arrives.
    pub fn cut(&self) {
        for stream in self.valve.traffic().streams.drain(..) {
            drop(stream.shutdown(Shutdown::Write));
        }
        self.release();
    }
}

/// Starts a thread for each direction of one connection. Only what the runner sends is metered.
fn relay(runner: UnixStream, engine: UnixStream, valve: Arc<Valve>) {
    let ends = [runner.try_clone().unwrap(), engine.try_clone().unwrap()];
    valve.traffic().streams.extend(ends);

    let mut to_runner = runner.try_clone().unwrap();
    let mut from_engine = engine.try_clone().unwrap();
    std::thread::spawn(move || {
        drop(std::io::copy(&mut from_engine, &mut to_runner));
        drop(to_runner.shutdown(Shutdown::Write));
        std::io::copy(&mut from_engine, &mut std::io::sink())
    });
    std::thread::spawn(move || {
        drop(valve.meter(&runner, &engine));
        engine.shutdown(Shutdown::Write)
    });
}

impl Valve {
    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap()
    }

    /// Copies from the runner to the engine, as far as the allowance lets it.
    fn meter(&self, mut from: &UnixStream, mut to: &UnixStream) -> std::io::Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let length @ 1.. = from.read(&mut buffer)? {
            self.count_step();
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let allowed = self.take_allowance(rest.len());
                to.write_all(&rest[..allowed])?;
                rest = &rest[allowed..];
            }
        }
        Ok(())
    }

    /// Counts one write of the runner's, and begins a stall if it is the chosen one.
    fn count_step(&self) {
        let mut traffic = self.traffic();
        if traffic.last_step == Some(traffic.steps) {
            traffic.allowance = Some(0);
        }
        traffic.steps += 1;
    }

    /// Waits out any stall, and returns how many of the `wanted` bytes may go now.
    fn take_allowance(&self, wanted: usize) -> usize {
        let is_stalled = |traffic: &mut Traffic| traffic.allowance == Some(0);
        let mut traffic = self
            .released
            .wait_while(self.traffic(), is_stalled)
            .unwrap();
        let Some(left) = traffic.allowance else {
            return wanted;
        };
        let allowed = left.min(wanted);
        traffic.allowance = Some(left - allowed);
        allowed
    }
}
