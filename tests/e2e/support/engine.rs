//! An engine of a test's own, for those that need other settings or stop it.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{Host, RUNTIME, Run, docker, wait_until};

pub struct OwnEngine {
    pub folder: tempfile::TempDir,
    address: String,
    command: Command,
    daemon: Option<Child>,
}

impl OwnEngine {
    /// `settings` are as in `daemon.json`.
    pub fn docker(settings: &serde_json::Value) -> Self {
        Self::docker_under(tempfile::tempdir().unwrap(), &[], settings)
    }

    /// `wrapper` chooses which Docker runs, and who runs it. Its `HOME` is the folder.
    pub fn docker_under(
        folder: tempfile::TempDir,
        wrapper: &[&str],
        settings: &serde_json::Value,
    ) -> Self {
        let mut command = Command::new("env");
        command.args(wrapper).arg("dockerd").current_dir("/");
        command
            .env("HOME", folder.path())
            .env("XDG_RUNTIME_DIR", folder.path());
        let mut settings = super::merged(serde_json::json!({ "hosts": [] }), settings);
        settings["hosts"]
            .as_array_mut()
            .unwrap()
            .push(format!("unix://{}/socket", folder.path().display()).into());
        super::write(folder.path().join("daemon.json"), settings.to_string());
        let places = [
            ("config-file", "daemon.json"),
            ("data-root", "data"),
            ("exec-root", "exec"),
            ("pidfile", "pid"),
        ];
        command.args(
            places.map(|(flag, name)| format!("--{flag}={}", folder.path().join(name).display())),
        );

        command.args(["--bridge=none", "--iptables=false", "--ip-forward=false"]);
        Self::launch(folder, command)
    }

    /// `command` must serve Docker's API at `socket` in the folder.
    pub fn launch(folder: tempfile::TempDir, command: Command) -> Self {
        let address = format!("unix://{}/socket", folder.path().display());
        Self::launch_at(address, folder, command)
    }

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

    pub fn address(&self) -> String {
        self.address.clone()
    }

    pub fn start(&mut self) {
        let mut daemon = self.command.spawn().unwrap();
        let address = self.address();
        wait_until("the engine answers", || {
            assert!(
                daemon.try_wait().unwrap().is_none(),
                "{}",
                super::read(self.folder.path().join("log"))
            );
            docker(["--host", &address, "ps"]).code == Some(0)
        });
        self.daemon = Some(daemon);
    }

    pub fn stop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let server = self.server().unwrap_or_else(|| Pid::from_child(&daemon));
            kill_process(server, Signal::TERM).unwrap();
            daemon.wait().unwrap();
        }
    }

    /// Rootless Podman serves from a child, which a signal to the parent would leave running.
    fn server(&self) -> Option<Pid> {
        let stream = RUNTIME
            .block_on(tokio::net::UnixStream::connect(self.socket()))
            .ok()?;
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
}

impl Drop for OwnEngine {
    fn drop(&mut self) {
        self.stop();
        // Engines leave a few things mounted.
        let mounts = std::fs::read_to_string("/proc/mounts").unwrap_or_default();
        let targets = mounts
            .lines()
            .rev()
            .filter_map(|line| line.split(' ').nth(1));
        for target in
            targets.filter(|target| std::path::Path::new(target).starts_with(self.folder.path()))
        {
            Command::new("umount").args(["--lazy", target]).run();
        }
        // Rootless Podman leaves a process that holds its namespaces.
        if let Ok(pid) = std::fs::read_to_string(self.folder.path().join("tmpdir/pause.pid")) {
            let _ = kill_process(
                Pid::from_raw(pid.trim().parse().unwrap()).unwrap(),
                Signal::KILL,
            );
        }
    }
}
