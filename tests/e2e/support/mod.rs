//! What the tests share: a runner home of their own, a recording editor and the scripted model.

mod background;
#[path = "../../../runner/base/digest.rs"]
pub mod digest;
mod editor;
mod engine;
mod host;
mod internet;
#[path = "../../../runner/fronts/check/model/mod.rs"]
mod model;
mod person;
mod process;
mod real;
pub mod registry;
mod release;
mod tap;
mod tmux;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use background::Background;
pub use editor::Editor;
pub use engine::OwnEngine;
pub use host::Host;
pub use internet::{Authority, LIAR, listen};
pub use model::{Model, Step};
pub use process::{Daemon, Ran, Run, docker, outside_cargo};
pub use real::{RealAgent, call};
pub use release::released;
use serde_json::Value;
pub use tap::Tap;
pub use tmux::Tmux;

/// Only ends a test that hangs. A part may have to be built first, on a busy computer.
pub const PATIENCE: Duration = Duration::from_mins(5);

/// For the servers that tests start.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub fn model() -> Model {
    RUNTIME.block_on(Model::start(axum::Router::new())).unwrap()
}

/// Serves `routes` on loopback until the tests end, and returns the port.
pub fn serve(routes: axum::Router) -> u16 {
    let listener = RUNTIME
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async { axum::serve(listener, routes).await });
    port
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The runner under test.
pub fn binary() -> PathBuf {
    let chosen = std::env::var_os("ACP_RUNNER_TEST_BINARY").filter(|path| !path.is_empty());
    chosen.map_or(env!("CARGO_BIN_EXE_acp-runner").into(), |path| {
        std::path::absolute(path).unwrap()
    })
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

/// A path among the tools that `./x test` installs.
pub fn tool(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .with_file_name("tools")
        .join(name);
    assert!(
        path.exists(),
        "{} is missing; run the tests with `./x test`",
        path.display()
    );
    path
}

pub fn node() -> PathBuf {
    tool("node/bin/node")
}

/// Writes a file, and the folders above it.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// A figure of a process's memory, such as `VmRSS`, in bytes. Off Linux, every figure is the
/// resident size.
pub fn memory_of(pid: u32, figure: &str) -> usize {
    if !cfg!(target_os = "linux") {
        let size = std::process::Command::new("ps")
            .args(["-orss=", "-p", &pid.to_string()])
            .run();
        return size.ok().trim().parse::<usize>().unwrap() << 10;
    }
    // Linux lets `spawn` return a moment before the child stops sharing this process's memory.
    let program_of = |process: &str| std::fs::read_link(format!("/proc/{process}/exe")).ok();
    wait_until("the process runs its own program", || {
        program_of(&pid.to_string()) != program_of("self")
    });
    let status = read(format!("/proc/{pid}/status"));
    let line = status
        .lines()
        .find(|line| line.starts_with(figure))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<usize>()
        .unwrap()
        << 10
}

/// Lays `over` on `under`, object by object.
pub fn merged(mut under: Value, over: &Value) -> Value {
    let (Some(fields), Some(more)) = (under.as_object_mut(), over.as_object()) else {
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
