//! One test's own home folder, runner home and projects.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{Editor, Ran, Run, digest, fixture, merged, read, write};

/// How the names of the variables that hold a developer's own keys and models end.
const PERSONAL_SUFFIXES: [&str; 4] = ["_KEY", "_TOKEN", "_MODEL", "_BASE_URL"];
/// How the names of the variables that lead to a developer's own settings begin.
const PERSONAL_PREFIXES: [&str; 2] = ["XDG_", "GIT_"];
const TOOL_STORE_PREFIX: &str = "acp-runner-tools-";
const CLAIM_PREFIX: &str = "acp-runner-claim-";

/// A kind of object in the engine, as the Docker CLI lists and removes it.
struct Resource {
    list: [&'static str; 2],
    /// The template that prints an object's id or name.
    field: &'static str,
    remove: [&'static str; 2],
}

const CONTAINERS: Resource = Resource {
    list: ["ps", "--all"],
    field: "{{.ID}}",
    remove: ["rm", "--force"],
};
const VOLUMES: Resource = Resource {
    list: ["volume", "ls"],
    field: "{{.Name}}",
    remove: ["volume", "rm"],
};

/// One test's own computer: a temporary folder with a home folder, a runner home and a project.
///
/// Dropping it removes that folder, and the containers, volumes and kept systems of its runner
/// home.
pub struct Host {
    /// The temporary folder that holds all the others.
    pub root: PathBuf,
    /// The person's home folder.
    pub user: PathBuf,
    /// The runner home, which is `ACP_RUNNER_HOME`.
    pub home: PathBuf,
    /// A trusted folder, in which commands start.
    pub project: PathBuf,
    /// Variables for every later command, such as another engine's address.
    pub env: HashMap<&'static str, String>,
    /// The runner that later commands run: the one just built, or `ACP_RUNNER_TEST_BINARY`.
    pub binary: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Host {
    /// Makes a host with an empty, trusted project and no records.
    pub fn new() -> Self {
        Self::running(super::binary())
    }

    /// Makes a host whose commands run `binary`, such as a [released](super::released) one.
    pub fn running(binary: PathBuf) -> Self {
        Self::within(tempfile::tempdir().unwrap(), binary)
    }

    /// Makes a host in `scratch`, for a test that needs a certain path.
    pub fn within(scratch: tempfile::TempDir, binary: PathBuf) -> Self {
        let root = scratch.path().canonicalize().unwrap();
        let host = Self {
            user: root.join("user"),
            home: root.join("runner"),
            project: root.join("project"),
            root,
            env: HashMap::new(),
            binary,
            _scratch: scratch,
        };
        std::fs::create_dir(&host.user).unwrap();
        host.trusted_folder("project");
        host
    }

    /// Makes a host that has the scripted agent, as [`Host::scripted_agent`] writes it.
    pub fn with_agent(config: &Value) -> Self {
        let host = Self::new();
        host.scripted_agent(config);
        host
    }

    /// Writes the record `mine` for the scripted agent, with `config` laid over its own.
    pub fn scripted_agent(&self, config: &Value) {
        let copy = json!({ "source": fixture("agent.mjs"), "target": "/opt/mine/agent.mjs" });
        let own = json!({
            "command": "node",
            "args": ["/opt/mine/agent.mjs"],
            "machine": { "part": "node", "copy": [copy] },
        });
        self.record("mine", &merged(own, config));
    }

    /// Writes an agent's record straight into the runner home, so nothing checks it yet.
    pub fn record(&self, id: &str, config: &Value) {
        let record = json!({ "id": id, "engine": "acp", "owner": "host", "config": config });
        write(
            self.home.join(format!("agents/{id}.json")),
            record.to_string(),
        );
    }

    /// Replaces the runner's `config.json`.
    pub fn write_config(&self, settings: &Value) {
        write(self.home.join("config.json"), settings.to_string());
    }

    /// Returns the proxy's log of hosts, a line of JSON for each. The test must have made only one.
    pub fn egress_log(&self) -> String {
        let mut logs = self.home.join("logs").read_dir().unwrap();
        read(logs.next().unwrap().unwrap().path())
    }

    /// Returns the folder `name` below the root, and makes it if need be. It does not trust it.
    pub fn folder(&self, name: &str) -> PathBuf {
        let path = self.root.join(name);
        std::fs::create_dir_all(&path).unwrap();
        path
    }

    /// Returns a folder as [`Host::folder`] does, after `trust` has been run on it.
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

    /// Exchanges the runner home with the one that is kept at `other`.
    pub fn swap_home(&self, other: &Path) {
        let aside = self.root.join("aside");
        std::fs::rename(&self.home, &aside).unwrap();
        std::fs::rename(other, &self.home).unwrap();
        std::fs::rename(&aside, other).unwrap();
    }

    /// Stores a secret in the vault.
    pub fn secret(&self, name: &str, value: &str) {
        self.runner(["vault", "set", name]).run_with(value).ok();
    }

    /// Returns a command for any program. It starts in the project, with this host's files and none
    /// of the developer's keys.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars() {
            if is_personal(&name) {
                command.env_remove(name);
            }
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

    /// Returns a command for the runner, to which a test can add variables or input.
    pub fn runner<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Command {
        let mut command = self.program(&self.binary);
        command.args(args);
        command
    }

    /// Runs the runner to its end in the project.
    pub fn run(&self, args: &[&str]) -> Ran {
        self.runner(args).run()
    }

    /// Runs the runner to its end in `folder`.
    pub fn run_in(&self, folder: &Path, args: &[&str]) -> Ran {
        self.runner(args).current_dir(folder).run()
    }

    /// Starts `up` with these arguments, and returns its editor once `initialize` is answered.
    pub fn up(&self, args: &[&str]) -> Editor {
        let mut editor = Editor::launch(self.runner(["up"]).args(args));
        editor.initialize().unwrap();
        editor
    }

    /// Opens a session of the scripted agent in the project, with `flags` for `up`. Returns the
    /// editor and the session's id.
    pub fn session(&self, flags: &[&str]) -> (Editor, String) {
        self.session_in(&self.project, flags)
    }

    /// Opens a session of the scripted agent in `folder`. Returns the editor and the session's id.
    pub fn session_in(&self, folder: &Path, flags: &[&str]) -> (Editor, String) {
        let mut editor = self.up(&[&["mine"], flags].concat());
        let session = editor.open(folder);
        (editor, session)
    }

    /// Runs a shell command in a new machine of the scripted agent, and closes that. Returns what
    /// [`Editor::sh`] does.
    pub fn sh(&self, command: &str) -> String {
        self.sh_in(&self.project, command)
    }

    /// Does as [`Host::sh`] does, in `folder`.
    pub fn sh_in(&self, folder: &Path, command: &str) -> String {
        let (mut editor, session) = self.session_in(folder, &[]);
        let printed = editor.sh(&session, command);
        editor.close().ok();
        printed
    }

    /// Runs the host's git in `folder` as the user Test. Asserts success, and returns stdout.
    pub fn git(&self, folder: &Path, args: &[&str]) -> String {
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.test"];
        self.program("git")
            .current_dir(folder)
            .args(identity)
            .args(args)
            .run()
            .ok()
    }

    /// Lists the ids of this runner home's containers, running or not.
    pub fn containers(&self) -> Vec<String> {
        self.list(&CONTAINERS).unwrap()
    }

    /// Lists this runner home's volumes, except its store of tools and its claims on parts.
    pub fn volumes(&self) -> Vec<String> {
        let mut names = self.list(&VOLUMES).unwrap();
        names
            .retain(|name| !name.starts_with(CLAIM_PREFIX) && !name.starts_with(TOOL_STORE_PREFIX));
        names
    }

    /// Returns the first of [`Host::volumes`] whose name holds `piece`, such as `-state-`.
    #[track_caller]
    pub fn volume_with(&self, piece: &str) -> String {
        let mut names = self.volumes().into_iter();
        names.find(|name| name.contains(piece)).unwrap()
    }

    /// Returns the volume that is this runner home's store of tools, if it has one.
    pub fn tool_store(&self) -> Option<String> {
        self.list(&VOLUMES)
            .unwrap()
            .into_iter()
            .find(|name| name.starts_with(TOOL_STORE_PREFIX))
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

    /// Lists the engine's base images, with a `repository:tag` on each line.
    pub fn base_images(&self) -> String {
        let format = "--format={{.Repository}}:{{.Tag}}";
        self.docker(&["images", format, "acp-runner/base"]).ok()
    }

    /// Runs the Docker CLI on this host's engine.
    pub fn docker(&self, args: &[&str]) -> Ran {
        Command::new("docker").envs(&self.env).args(args).run()
    }

    /// Returns whether `owner` is the id of any runner home that has been at this path. A test may
    /// have given the home to another user halfway.
    fn is_ours(&self, owner: &str) -> bool {
        let mut uids = vec![rustix::process::getuid().as_raw()];
        if let Ok(home) = self.home.metadata() {
            uids.push(home.uid());
        }
        let path = self.home.as_os_str().as_encoded_bytes();
        uids.iter()
            .any(|uid| owner.starts_with(&digest::short([path, &uid.to_be_bytes()])))
    }

    /// Lists this runner home's objects of one kind, or returns Docker's error.
    fn list(&self, resource: &Resource) -> Result<Vec<String>, String> {
        let Resource { list, field, .. } = resource;
        let format = format!(r#"--format={{{{.Label "acp-runner.home"}}}} {field}"#);
        let mut args = list.to_vec();
        args.extend(["--filter=label=acp-runner.home", &format]);
        let listed = self.docker(&args);
        if listed.code != Some(0) {
            return Err(listed.stderr);
        }

        let mut names = Vec::new();
        for line in listed.stdout.lines() {
            if let Some((owner, name)) = line.split_once(' ')
                && self.is_ours(owner)
            {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    /// Removes this runner home's objects of one kind. An engine that has stopped is no error.
    fn remove_all(&self, resource: &Resource) {
        let left = self.list(resource).unwrap_or_default();
        if !left.is_empty() {
            let mut args = resource.remove.to_vec();
            args.extend(left.iter().map(String::as_str));
            self.docker(&args);
        }
    }
}

fn is_personal(variable: &str) -> bool {
    PERSONAL_SUFFIXES.iter().any(|end| variable.ends_with(end))
        || PERSONAL_PREFIXES
            .iter()
            .any(|start| variable.starts_with(start))
}

impl Drop for Host {
    fn drop(&mut self) {
        self.remove_all(&CONTAINERS);
        self.remove_all(&VOLUMES);
        if self.home.join("systems").exists() {
            for image in self.systems() {
                self.docker(&["rmi", "--force", &image]);
            }
        }
    }
}
