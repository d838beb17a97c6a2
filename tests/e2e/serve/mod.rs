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

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Daemon, Host};
pub use client::{SESSION, Watcher, said};

pub struct Serve {
    pub url: String,
    child: Daemon,
}

impl Serve {
    pub fn start(host: &Host, flags: &[&str]) -> Self {
        Self::launch(host.runner(["serve", "--port", "0"]).args(flags))
    }

    fn launch(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self {
            url,
            child: Daemon(child),
        }
    }

    pub fn client(&self, id: &str) -> Watcher {
        Watcher::connect(&self.url, id)
    }

    pub fn stop(mut self) {
        kill_process(Pid::from_child(&self.child.0), Signal::TERM).unwrap();
        assert!(self.child.0.wait().unwrap().success());
    }
}

/// A client with a session of the scripted agent's. The host comes last, so that it is dropped
/// last.
struct Stage {
    client: Watcher,
    serve: Serve,
    host: Host,
}

impl Stage {
    fn new(config: &Value) -> Self {
        Self::on(Host::with_agent(config), &json!({}))
    }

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
