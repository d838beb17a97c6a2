//! `serve`: an Agent Host Protocol host.

mod client;
mod config;
mod questions;
mod real;
mod records;
mod sessions;
mod socket;
mod tools;
mod turns;

use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Daemon, Host, Run, first_line};
pub use client::{AhpClient, SESSION, said};

/// A running `serve`. Dropping it kills the process.
pub struct Serve {
    pub url: String,
    child: Daemon,
}

impl Serve {
    pub fn start(host: &Host, flags: &[&str]) -> Self {
        Self::launch(host.runner(["serve", "--port", "0"]).args(flags))
    }

    /// Starts a host whose first line of output is its URL.
    fn launch(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).start();
        let url = first_line(&mut child);
        Self {
            url,
            child: Daemon(child),
        }
    }

    pub fn client(&self, id: &str) -> AhpClient {
        AhpClient::connect(&self.url, id)
    }

    /// Stops it with SIGTERM, and asserts that it ends well.
    pub fn stop(mut self) {
        kill_process(Pid::from_child(&self.child.0), Signal::TERM).unwrap();
        assert!(self.child.0.wait().unwrap().success());
    }
}

/// A `serve`, and a client with a session of the scripted agent. The host comes last, so that it is
/// dropped last.
struct ServedSession {
    client: AhpClient,
    serve: Serve,
    host: Host,
}

impl ServedSession {
    fn new(config: &Value) -> Self {
        Self::on(Host::with_agent(config), &json!({}))
    }

    /// Serves `host`, with `session` laid over the request that creates the session.
    fn on(host: Host, session: &Value) -> Self {
        let serve = Serve::start(&host, &[]);
        let mut client = serve.client("editor");
        client.create("mine", session);
        Self {
            client,
            serve,
            host,
        }
    }

    /// Stops `serve` and starts it again. The new client watches no session yet.
    fn restart(self) -> Self {
        let Self { serve, host, .. } = self;
        serve.stop();
        let serve = Serve::start(&host, &[]);
        Self {
            client: serve.client("editor"),
            serve,
            host,
        }
    }
}
