//! What the end-to-end tests and the benchmarks share. Read this first to write a test.
//!
//! Most tests make a [`Host`], open a session of the *scripted agent*, and look at both sides:
//!
//! ```ignore
//! let host = Host::with_agent(&json!({}));
//! let (mut editor, session) = host.session(&[]);
//! editor.sh(&session, "echo new > a");
//! assert_eq!(read(host.project.join("a")), "new\n");
//! editor.close().ok();
//! ```
//!
//! The scripted agent is `tests/fixtures/agent.mjs`, under the id `mine`. It runs each prompt as
//! JavaScript in its machine, and the record's variable `SETUP` once at its start.
//!
//! | To | Use |
//! |---|---|
//! | Run a command and check how it ended | [`Host::run`], [`Ran`] |
//! | Run a command while the test goes on | [`Background`] |
//! | Be an editor | [`Host::session`], [`Host::up`], [`Editor`] |
//! | Be a person at a terminal | [`Tmux`] |
//! | Run a real agent on a scripted model | [`RealAgent`], [`model()`], [`Step`] |
//! | Stand in for a host on the internet | [`serve`], [`Host::behind_proxy`] |
//! | Stall or kill a runner at an exact point | [`Tap`] |
//! | Stop an engine, or give it other settings | [`OwnEngine`] |
//! | Run an earlier release | [`released`] |
//!
//! Tests run side by side on one engine, and clean up in `Drop`. So declare a [`Host`] before the
//! editors and terminals that use it. Wait for a condition with [`wait_until`], and not for a time.

mod background;
#[path = "../../../runner/base/digest.rs"]
pub mod digest;
mod editor;
mod engine;
mod files;
mod host;
mod internet;
#[path = "../../../runner/fronts/check/model/mod.rs"]
mod model;
mod person;
mod ports;
mod process;
mod real;
pub mod registry;
mod release;
mod tap;
mod tmux;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use background::Background;
pub use editor::Editor;
pub use engine::{OwnEngine, engine_socket};
pub use files::{binary, fixture, mode_of, node, read, tool, write, write_files, write_script};
pub use host::Host;
pub use internet::{Authority, LIAR, read_request_head};
pub use model::{Model, Step};
pub use ports::{free_port, listen, serve, serve_text, take_port, wait_for_port};
pub use process::{Daemon, Ran, Run, docker, first_line, memory_of, outside_cargo};
pub use real::{RealAgent, call};
pub use release::released;
use serde_json::Value;
pub use tap::Tap;
pub use tmux::Tmux;

/// The longest that any wait lasts. It only ends a test that hangs, and it is long because a part
/// may have to be built first, on a busy computer.
pub const WAIT_TIMEOUT: Duration = Duration::from_mins(5);
/// The pause between two checks of a condition.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The runtime of the tests' servers and clients. The tests themselves are not async.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Starts a scripted model on loopback, for a [`RealAgent`]. It stops when it is dropped.
pub fn model() -> Model {
    RUNTIME.block_on(Model::start(axum::Router::new())).unwrap()
}

/// Counts the agents that ship.
pub fn shipped_agents() -> usize {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/seeds");
    std::fs::read_dir(folder).unwrap().count()
}

/// Polls `condition` until it holds. After [`WAIT_TIMEOUT`] it panics, and names `what`.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Returns `under` with `over` laid on it. Objects are merged, and any other value is replaced.
pub fn merged(mut under: Value, over: &Value) -> Value {
    let Some(fields) = under.as_object_mut() else {
        return over.clone();
    };
    let Some(more) = over.as_object() else {
        return over.clone();
    };
    for (name, value) in more {
        let field = fields.entry(name).or_insert(Value::Null);
        *field = merged(field.take(), value);
    }
    under
}

/// Asserts that `text`, as it prints, holds each of the pieces.
#[track_caller]
pub fn assert_holds(text: impl std::fmt::Display, pieces: &[&str]) {
    let text = text.to_string();
    for piece in pieces {
        assert!(text.contains(piece), "expected `{piece}` in:\n{text}");
    }
}

/// Iterates over a JSON array. Panics if `list` is anything else.
#[track_caller]
pub fn elements(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().unwrap().iter()
}

/// Returns what follows the first `start` in `text`, up to the next `end` if there is one.
#[track_caller]
pub fn text_between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let Some((_, rest)) = text.split_once(start) else {
        panic!("expected `{start}` in:\n{text}");
    };
    rest.split(end).next().unwrap()
}
