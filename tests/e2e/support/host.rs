//! One test's own home folder, runner home and projects.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{Editor, Ran, Run, digest, fixture, merged, write};

pub struct Host {
    pub root: PathBuf,
    /// The person's home folder.
    pub user: PathBuf,
    /// `ACP_RUNNER_HOME`.
    pub home: PathBuf,
    /// A vouched folder, in which commands start.
    pub project: PathBuf,
    /// For every program, such as another engine's address.
    pub env: HashMap<&'static str, String>,
    /// The runner that later commands run: the one just built, or `ACP_RUNNER_TEST_BINARY`.
    pub binary: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Host {
    pub fn new() -> Self {
        Self::running(super::binary())
    }

    pub fn running(binary: PathBuf) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let [user, home, project] = ["user", "runner", "project"].map(|name| root.join(name));
        let host =
            Self { root, user, home, project, env: HashMap::new(), binary, _scratch: scratch };
        std::fs::create_dir(&host.user).unwrap();
        host.vouched_folder("project");
        host
    }

    /// A host that has the scripted agent as `mine`, with `config` laid over its own.
    pub fn with_agent(config: &Value) -> Self {
        let host = Self::new();
        host.scripted_agent(config);
        host
    }

    pub fn scripted_agent(&self, config: &Value) {
        let copy = json!({ "source": fixture("agent.mjs"), "target": "/opt/mine/agent.mjs" });
        let own = json!({
            "command": "node",
            "args": ["/opt/mine/agent.mjs"],
            "machine": { "part": "node", "copy": [copy] },
        });
        self.record("mine", &merged(own, config));
    }

    pub fn record(&self, id: &str, config: &Value) {
        let record = json!({ "id": id, "engine": "acp", "owner": "host", "config": config });
        write(self.home.join(format!("agents/{id}.json")), record.to_string());
    }

    /// A new folder that nobody has vouched for.
    pub fn folder(&self, name: &str) -> PathBuf {
        let path = self.root.join(name);
        std::fs::create_dir_all(&path).unwrap();
        path
    }

    pub fn vouched_folder(&self, name: &str) -> PathBuf {
        let path = self.folder(name);
        self.runner([OsStr::new("trust"), path.as_ref()]).run().ok();
        path
    }

    pub fn secret(&self, name: &str, value: &str) {
        self.runner(["vault", "set", name]).run_with(value).ok();
    }

    /// Any program, in the project, with this host's files and none of the developer's keys.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let is_personal = |name: &str| {
            ["_KEY", "_TOKEN", "_MODEL"].iter().any(|end| name.ends_with(end))
                || ["XDG_", "GIT_"].iter().any(|start| name.starts_with(start))
        };
        for (name, _) in std::env::vars().filter(|(name, _)| is_personal(name)) {
            command.env_remove(name);
        }
        command
            .current_dir(&self.project)
            .envs(&self.env)
            .env("HOME", &self.user)
            .env("ACP_RUNNER_HOME", &self.home)
            .env("ACP_RUNNER_VAULT", "file")
            // Parts still come from the developer's own registry.
            .env("npm_config_userconfig", std::env::home_dir().unwrap().join(".npmrc"));
        command
    }

    pub fn runner<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Command {
        let mut command = self.program(&self.binary);
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.runner(args).run()
    }

    /// `up` with these arguments, after `initialize`.
    pub fn up(&self, args: &[&str]) -> Editor {
        let mut editor = Editor::launch(self.runner(["up"]).args(args));
        editor.initialize().unwrap();
        editor
    }

    /// The scripted agent, with a session in the project.
    pub fn session(&self, flags: &[&str]) -> (Editor, String) {
        let mut editor = self.up(&[&["mine"], flags].concat());
        let session = editor.open(&self.project);
        (editor, session)
    }

    /// What a shell command prints in a new machine of the scripted agent's.
    pub fn sh(&self, command: &str) -> String {
        let (mut editor, session) = self.session(&[]);
        let printed = editor.sh(&session, command);
        editor.close().ok();
        printed
    }

    pub fn git(&self, folder: &Path, args: &[&str]) -> String {
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.test"];
        self.program("git").current_dir(folder).args(identity).args(args).run().ok()
    }

    /// The ids of this runner home's containers, running or not.
    pub fn containers(&self) -> Vec<String> {
        self.listed(&["ps", "--all"]).ok().lines().map(str::to_owned).collect()
    }

    /// Without the empty ones that claim parts.
    pub fn volumes(&self) -> Vec<String> {
        let names = self.listed(&["volume", "ls"]).ok();
        names
            .lines()
            .filter(|name| !name.starts_with("acp-runner-claim-"))
            .map(str::to_owned)
            .collect()
    }

    pub fn docker(&self, args: &[&str]) -> Ran {
        Command::new("docker").envs(&self.env).args(args).run()
    }

    fn listed(&self, command: &[&str]) -> Ran {
        let uid = std::os::unix::fs::MetadataExt::uid(&self.home.metadata().unwrap()).to_be_bytes();
        let id = digest::short([self.home.as_os_str().as_encoded_bytes(), &uid]);
        self.docker(
            &[command, &["--quiet", "--filter", &format!("label=acp-runner.home={id}")]].concat(),
        )
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let kinds: [(&[&str], &[&str]); 2] =
            [(&["ps", "--all"], &["rm", "--force"]), (&["volume", "ls"], &["volume", "rm"])];
        for (list, remove) in kinds {
            let left = self.listed(list).stdout;
            if !left.is_empty() {
                self.docker(&remove.iter().copied().chain(left.lines()).collect::<Vec<_>>());
            }
        }
    }
}
