//! Private copies: what goes in, what flows in later, and how work comes back.

mod apply;
mod branch;
mod commands;
mod contents;
mod detached;
mod held;
mod history;
mod included;
mod left_out;
mod merges;
mod owners;
mod partial;
mod patches;
mod prune;
mod review;
mod shapes;
mod spelling;
mod subfolder;
mod submodules;
mod sync;
pub mod tasks;
mod turns;
mod undo;
mod update;
mod writers;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub use shapes::CaselessDisk;

use crate::git::{IDENTITY, as_person_in};
use crate::support::{Background, Editor, Host, Ran, elements, read, write, write_files};

/// Joins lines with enough between them for an edit to each to be a hunk of its own.
fn spaced(lines: &[&str]) -> String {
    lines.join(&format!("\n{}", ".\n".repeat(8))) + "\n"
}

/// Returns a prompt on which the scripted agent runs a shell command, and says what it printed.
fn saying(command: &str) -> String {
    format!("await say(sh({}))", json!(command))
}

/// A host with the scripted agent, and a stranger's repository, which is not trusted. The methods
/// act in that folder.
struct Stranger {
    host: Host,
    folder: PathBuf,
}

impl Stranger {
    /// Makes the repository, with these files in its one commit.
    fn new(files: &[(&str, &str)]) -> Self {
        let host = Host::with_agent(&json!({}));
        let folder = host.folder("stranger");
        write_files(&folder, files);
        host.git(&folder, &["init", "--quiet", "--initial-branch=main"]);
        host.git(&folder, &["add", "."]);
        host.git(
            &folder,
            &["commit", "--quiet", "--allow-empty", "--message=first"],
        );
        write(host.user.join(".gitconfig"), IDENTITY);
        Self { host, folder }
    }

    fn session(&self, flags: &[&str]) -> (Editor, String) {
        self.host.session_in(&self.folder, flags)
    }

    /// Takes one turn in a machine of its own, as an editor that keeps the changes for later.
    /// Returns what the command printed.
    fn sh(&self, command: &str) -> String {
        self.host.sh_in(&self.folder, command)
    }

    /// Runs a command in the person's shell. Asserts success, and returns what it printed.
    fn as_person(&self, command: &str) -> String {
        as_person_in(&self.host, &self.folder, command)
    }

    fn run(&self, args: &[&str]) -> Ran {
        self.host.run_in(&self.folder, args)
    }

    /// Starts the runner, and does not wait for it.
    fn start(&self, args: &[&str]) -> Background {
        Background::start(self.host.runner(args).current_dir(&self.folder))
    }

    fn path(&self, below: impl AsRef<Path>) -> PathBuf {
        self.folder.join(below)
    }

    /// Lists each change in the default copy as `status path`.
    fn changes(&self) -> Vec<String> {
        let patches = self.run(&["diff", "mine", "--json"]).json();
        let line = |patch: &Value| {
            format!(
                "{} {}",
                patch["status"].as_str().unwrap(),
                patch["path"].as_str().unwrap()
            )
        };
        elements(&patches).map(line).collect()
    }

    fn git(&self, args: &[&str]) -> String {
        self.host.git(&self.folder, args)
    }

    /// Takes one turn with `run`, in which the agent runs a shell command. Returns what it said.
    fn turn(&self, flags: &[&str], command: &str) -> String {
        self.run(&[&["run", "mine", &saying(command)], flags].concat())
            .ok()
    }

    /// Returns the folder in the runner's home that has this folder's history.
    fn history(&self) -> PathBuf {
        let histories = self.host.home.join("histories").read_dir().unwrap();
        let is_own = |history: &PathBuf| {
            let anchor: Value = read(history.join("folder.json")).parse().unwrap();
            anchor["path"] == json!(self.folder)
        };
        histories
            .map(|entry| entry.unwrap().path())
            .find(is_own)
            .unwrap()
    }

    /// Lists the files of this name that the history has of its workspaces.
    fn stored(&self, name: &str) -> Vec<PathBuf> {
        let workspaces = self.history().join("workspaces").read_dir().unwrap();
        workspaces
            .map(|entry| entry.unwrap().path().join(name))
            .collect()
    }

    /// Lists the volumes of its copies.
    fn copies(&self) -> Vec<String> {
        let mut volumes = self.host.volumes();
        volumes.retain(|name| name.contains("-copy-"));
        volumes
    }

    /// Has the person take `step`, and asserts that `inspect` then prints the same on both sides.
    #[track_caller]
    fn assert_copy_follows(&self, editor: &mut Editor, session: &str, step: &str, inspect: &str) {
        self.as_person(step);
        let in_copy = editor.sh(session, inspect);
        assert_eq!(in_copy, self.as_person(inspect), "{step}");
    }

    /// Returns the person's `git status --short`.
    fn status(&self) -> String {
        self.host.git(&self.folder, &["status", "--short"])
    }
}
