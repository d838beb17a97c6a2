//! A proxy on the engine's socket that stalls a runner at an exact byte or step.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};

use super::{Background, Editor, Host, wait_until};

pub struct Tap {
    address: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    /// How many more bytes may go to the engine. `None` is no limit.
    allowance: Option<usize>,
    /// How many of the runner's writes have been seen, and at which of them to stall.
    steps: usize,
    last_step: Option<usize>,
    streams: Vec<UnixStream>,
}

impl Tap {
    pub fn new(host: &Host) -> Self {
        let engine = std::env::var("DOCKER_HOST").expect("`./x test` names the engine");
        let engine = engine
            .strip_prefix("unix://")
            .expect("the engine has a socket")
            .to_owned();
        let socket = host.root.join("tap");
        let listener = UnixListener::bind(&socket).unwrap();
        let shared = Arc::default();
        let tap = Self {
            address: format!("unix://{}", socket.display()),
            shared,
        };
        let shared = tap.shared.clone();
        std::thread::spawn(move || {
            for runner in listener.incoming().map_while(Result::ok) {
                let engine = UnixStream::connect(&engine).unwrap();
                let shared = shared.clone();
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

    pub fn runner(&self, host: &Host, folder: &Path, args: &[&str]) -> Command {
        let mut command = host.runner(args);
        command
            .current_dir(folder)
            .env("DOCKER_HOST", &self.address);
        command
    }

    pub fn session(&self, host: &Host, folder: &Path) -> (Editor, String) {
        let mut editor =
            Editor::launch(&mut self.runner(host, folder, &["up", "mine", "--no-ask"]));
        editor.initialize().unwrap();
        let session = editor.open(folder);
        (editor, session)
    }

    /// How many writes to the engine there have been since this was last asked.
    pub fn take_steps(&self) -> usize {
        std::mem::take(&mut self.shared.0.lock().unwrap().steps)
    }

    /// Kills `command` as it makes this write, which then reaches the engine if the number is odd.
    /// Returns false if it ended first.
    pub fn kill_at_step(&self, command: &mut Command, step: usize) -> bool {
        self.take_steps();
        self.shared.0.lock().unwrap().last_step = Some(step);
        let mut running = Background::start(command);
        wait_until("the runner is at that step", || {
            self.is_stalled() || running.has_ended()
        });
        let was_killed = self.is_stalled();
        drop(running);
        self.shared.0.lock().unwrap().last_step = None;
        if step % 2 == 1 {
            self.release()
        } else {
            self.cut()
        }
        was_killed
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
        {
            let mut state = state.lock().unwrap();
            if state.last_step == Some(state.steps) {
                state.allowance = Some(0);
            }
            state.steps += 1;
        }
        while !rest.is_empty() {
            let state = state.lock().unwrap();
            let mut state = released
                .wait_while(state, |it| it.allowance == Some(0))
                .unwrap();
            let count = state
                .allowance
                .map_or(rest.len(), |left| left.min(rest.len()));
            state.allowance = state.allowance.map(|left| left - count);
            drop(state);
            to.write_all(rest.split_off(..count).unwrap())?;
        }
    }
    Ok(())
}
