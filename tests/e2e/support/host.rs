//! One test's own home folder, runner home and projects.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{Editor, Ran, Run, digest, fixture, merged, write};

const CONTAINERS: [&str; 3] = ["ps", "--all", "{{.ID}}"];
const VOLUMES: [&str; 3] = ["volume", "ls", "{{.Name}}"];
const TOOLS: &str = "acp-runner-tools-";

pub struct Host {
    pub root: PathBuf,
    /// The person's home folder.
    pub user: PathBuf,
    /// `ACP_RUNNER_HOME`.
    pub home: PathBuf,
    /// A trusted folder, in which commands start.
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
        Self::within(tempfile::tempdir().unwrap(), binary)
    }

    pub fn within(scratch: tempfile::TempDir, binary: PathBuf) -> Self {
        let root = scratch.path().canonicalize().unwrap();
        let [user, home, project] = ["user", "runner", "project"].map(|name| root.join(name));
        let host = Self {
            root,
            user,
            home,
            project,
            env: HashMap::new(),
            binary,
            _scratch: scratch,
        };
        std::fs::create_dir(&host.user).unwrap();
        host.trusted_folder("project");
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
        write(
            self.home.join(format!("agents/{id}.json")),
            record.to_string(),
        );
    }

    /// A new folder that is not trusted.
    pub fn folder(&self, name: &str) -> PathBuf {
        let path = self.root.join(name);
        std::fs::create_dir_all(&path).unwrap();
        path
    }

    pub fn trusted_folder(&self, name: &str) -> PathBuf {
        let path = self.folder(name);
        self.runner([OsStr::new("trust"), path.as_ref()]).run().ok();
        path
    }

    /// Puts a new runner home at the same path, as a computer with the same user would have.
    /// Returns where the earlier one is kept.
    pub fn become_another_computer(&self, name: &str) -> PathBuf {
        let kept = self.root.join(name);
        std::fs::rename(&self.home, &kept).unwrap();
        self.scripted_agent(&json!({}));
        self.trusted_folder("project");
        kept
    }

    pub fn swap_home(&self, other: &Path) {
        let aside = self.root.join("aside");
        for (from, to) in [(&*self.home, &*aside), (other, &self.home), (&aside, other)] {
            std::fs::rename(from, to).unwrap();
        }
    }

    pub fn secret(&self, name: &str, value: &str) {
        self.runner(["vault", "set", name]).run_with(value).ok();
    }

    /// Any program, in the project, with this host's files and none of the developer's keys.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let is_personal = |name: &str| {
            ["_KEY", "_TOKEN", "_MODEL", "_BASE_URL"]
                .iter()
                .any(|end| name.ends_with(end))
                || ["XDG_", "GIT_"].iter().any(|start| name.starts_with(start))
        };
        for (name, _) in std::env::vars().filter(|(name, _)| is_personal(name)) {
            command.env_remove(name);
        }
        command
            .current_dir(&self.project)
            .env("HOME", &self.user)
            .env("ACP_RUNNER_HOME", &self.home)
            .env("ACP_RUNNER_VAULT", "file")
            // Parts still come from the developer's own registry.
            .env(
                "npm_config_userconfig",
                std::env::home_dir().unwrap().join(".npmrc"),
            )
            .envs(&self.env);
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
        self.program("git")
            .current_dir(folder)
            .args(identity)
            .args(args)
            .run()
            .ok()
    }

    /// The ids of this runner home's containers, running or not.
    pub fn containers(&self) -> Vec<String> {
        self.listed(CONTAINERS).unwrap()
    }

    /// Without the empty ones that claim parts, and the store of tools.
    pub fn volumes(&self) -> Vec<String> {
        let mut names = self.listed(VOLUMES).unwrap();
        names.retain(|name| !name.starts_with("acp-runner-claim-") && !name.starts_with(TOOLS));
        names
    }

    pub fn tool_store(&self) -> Option<String> {
        self.listed(VOLUMES)
            .unwrap()
            .into_iter()
            .find(|name| name.starts_with(TOOLS))
    }

    /// Lists the images that keep what this runner home's machines have installed.
    pub fn systems(&self) -> Vec<String> {
        let listed = self.docker(&["images", "--quiet", "--filter=label=acp-runner.role=system"]);
        let is_ours = |image: &&str| {
            let format = r#"--format={{index .Config.Labels "acp-runner.home"}}"#;
            self.is_ours(&self.docker(&["inspect", format, image]).stdout)
        };
        listed
            .stdout
            .lines()
            .filter(is_ours)
            .map(str::to_owned)
            .collect()
    }

    pub fn docker(&self, args: &[&str]) -> Ran {
        Command::new("docker").envs(&self.env).args(args).run()
    }

    /// Whether `owner` is of any runner home that has been at this path. A test may have given the
    /// home to another user halfway.
    fn is_ours(&self, owner: &str) -> bool {
        let uids = [rustix::process::getuid().as_raw()].into_iter();
        uids.chain(self.home.metadata().map(|it| it.uid()))
            .any(|uid| {
                let path = self.home.as_os_str().as_encoded_bytes();
                owner.starts_with(&digest::short([path, &uid.to_be_bytes()]))
            })
    }

    fn listed(&self, [command, option, field]: [&str; 3]) -> Result<Vec<String>, String> {
        let format = format!(r#"--format={{{{.Label "acp-runner.home"}}}} {field}"#);
        let listed = self.docker(&[command, option, "--filter=label=acp-runner.home", &format]);
        let lines = listed
            .stdout
            .lines()
            .filter_map(|line| line.split_once(' '));
        let ours = lines.filter(|(owner, _)| self.is_ours(owner));
        let names = ours.map(|(_, name)| name.to_owned()).collect();
        if listed.code == Some(0) {
            Ok(names)
        } else {
            Err(listed.stderr)
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        for (kind, remove) in [(CONTAINERS, ["rm", "--force"]), (VOLUMES, ["volume", "rm"])] {
            let left = self.listed(kind).unwrap_or_default();
            if !left.is_empty() {
                self.docker(
                    &remove
                        .into_iter()
                        .chain(left.iter().map(String::as_str))
                        .collect::<Vec<_>>(),
                );
            }
        }
        if self.home.join("systems").exists() {
            for image in self.systems() {
                self.docker(&["rmi", "--force", &image]);
            }
        }
    }
}
