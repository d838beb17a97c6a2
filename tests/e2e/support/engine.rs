//! An engine of a test's own, for those that need other settings or stop it.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Host, RUNTIME, Run, docker, merged, read, wait_until, write};

/// Returns the path of the socket of the engine that the tests share.
pub fn engine_socket() -> String {
    let address = std::env::var("DOCKER_HOST").expect("`./x test` names the engine");
    let path = address.strip_prefix("unix://");
    path.expect("the engine has a socket").to_owned()
}

/// A container engine that only one test uses. It is stopped when this is dropped.
pub struct OwnEngine {
    /// The folder that has the engine's socket, data and log.
    pub folder: tempfile::TempDir,
    address: String,
    command: Command,
    daemon: Option<Child>,
}

impl OwnEngine {
    /// Starts an empty Docker. `settings` are as in `daemon.json`.
    pub fn docker(settings: &Value) -> Self {
        Self::docker_under(tempfile::tempdir().unwrap(), &[], settings)
    }

    /// Starts Docker by way of `wrapper`, a command that chooses which Docker runs and who runs it.
    /// Its `HOME` is `folder`.
    pub fn docker_under(folder: tempfile::TempDir, wrapper: &[&str], settings: &Value) -> Self {
        let root = folder.path();
        let mut settings = merged(json!({ "hosts": [] }), settings);
        let addresses = settings["hosts"].as_array_mut().unwrap();
        addresses.push(format!("unix://{}/socket", root.display()).into());
        write(root.join("daemon.json"), settings.to_string());

        let mut command = Command::new("env");
        command.args(wrapper).arg("dockerd").current_dir("/");
        command.env("HOME", root).env("XDG_RUNTIME_DIR", root);
        for (flag, name) in [
            ("config-file", "daemon.json"),
            ("data-root", "data"),
            ("exec-root", "exec"),
            ("pidfile", "pid"),
        ] {
            command.arg(format!("--{flag}={}", root.join(name).display()));
        }
        command.args(["--bridge=none", "--iptables=false", "--ip-forward=false"]);
        Self::launch(folder, command)
    }

    /// Starts any engine. `command` must serve Docker's API at `socket` in the folder.
    pub fn launch(folder: tempfile::TempDir, command: Command) -> Self {
        let address = format!("unix://{}/socket", folder.path().display());
        Self::launch_at(address, folder, command)
    }

    /// Starts any engine. `command` must serve Docker's API at `address`.
    pub fn launch_at(address: String, folder: tempfile::TempDir, mut command: Command) -> Self {
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let mut engine = Self {
            folder,
            address,
            command,
            daemon: None,
        };
        engine.start();
        engine
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// Returns the value for `DOCKER_HOST`.
    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// Starts the engine, and waits until it answers. A test calls it only after a stop.
    pub fn start(&mut self) {
        let mut daemon = self.command.start();
        let address = self.address();
        wait_until("the engine answers", || {
            assert!(
                daemon.try_wait().unwrap().is_none(),
                "{}",
                read(self.folder.path().join("log"))
            );
            docker(["--host", &address, "ps"]).code == Some(0)
        });
        self.daemon = Some(daemon);
    }

    /// Stops the engine with SIGTERM, and waits for it. Its data stays.
    pub fn stop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let server = self.server().unwrap_or_else(|| Pid::from_child(&daemon));
            kill_process(server, Signal::TERM).unwrap();
            daemon.wait().unwrap();
        }
    }

    /// Returns the process that listens at the socket. Rootless Podman serves from a child, which a
    /// signal to the parent would leave running.
    fn server(&self) -> Option<Pid> {
        let connecting = tokio::net::UnixStream::connect(self.socket());
        let stream = RUNTIME.block_on(connecting).ok()?;
        Pid::from_raw(stream.peer_cred().ok()?.pid()?)
    }

    /// Points `host` at this engine, and brings these parts over from the usual one.
    pub fn serve(&self, host: &mut Host, parts: &[&str]) {
        let bundle = host.root.join("parts.tar");
        host.runner(["parts", "build"])
            .args(parts)
            .arg("--output")
            .arg(&bundle)
            .run()
            .ok();
        host.env.insert("DOCKER_HOST", self.address());
        host.runner(["parts", "import"]).arg(&bundle).run().ok();
        std::fs::remove_file(bundle).unwrap();
    }

    /// Unmounts what the engine has left mounted in its folder, the latest first.
    fn unmount_leftovers(&self) {
        let mounts = std::fs::read_to_string("/proc/mounts").unwrap_or_default();
        for line in mounts.lines().rev() {
            if let Some(target) = line.split(' ').nth(1)
                && Path::new(target).starts_with(self.folder.path())
            {
                Command::new("umount").args(["--lazy", target]).run();
            }
        }
    }

    /// Kills the process that rootless Podman leaves to hold its namespaces.
    fn kill_pause_process(&self) {
        if let Ok(text) = std::fs::read_to_string(self.folder.path().join("tmpdir/pause.pid")) {
            let pid = Pid::from_raw(text.trim().parse().unwrap()).unwrap();
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

impl Drop for OwnEngine {
    fn drop(&mut self) {
        self.stop();
        self.unmount_leftovers();
        self.kill_pause_process();
    }
}
