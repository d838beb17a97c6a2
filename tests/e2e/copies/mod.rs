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

use crate::support::{Background, Editor, Host, Ran, Run, read, write};

/// Lines that are far enough apart for an edit to each to be a hunk of its own.
fn spaced(lines: &[&str]) -> String {
    lines.join(&format!("\n{}", ".\n".repeat(8))) + "\n"
}

/// A prompt on which the scripted agent runs a shell command, and says what it printed.
fn saying(command: &str) -> String {
    format!("await say(sh({}))", json!(command))
}

/// The scripted agent, and a repository that is not trusted.
struct Stranger {
    host: Host,
    folder: PathBuf,
}

impl Stranger {
    fn new(files: &[(&str, &str)]) -> Self {
        let host = Host::with_agent(&json!({}));
        let folder = host.folder("stranger");
        for (path, text) in files {
            write(folder.join(path), text);
        }
        host.git(&folder, &["init", "--quiet", "--initial-branch=main"]);
        host.git(&folder, &["add", "."]);
        host.git(
            &folder,
            &["commit", "--quiet", "--allow-empty", "--message=first"],
        );
        write(
            host.user.join(".gitconfig"),
            "[user]\nname = Host User\nemail = user@example.test\n",
        );
        Self { host, folder }
    }

    fn session(&self, flags: &[&str]) -> (Editor, String) {
        let mut editor = self.host.up(&[&["mine"], flags].concat());
        let session = editor.open(&self.folder);
        (editor, session)
    }

    /// One turn in a machine of its own, whose changes are kept for later.
    fn sh(&self, command: &str) -> String {
        let (mut editor, session) = self.session(&[]);
        let printed = editor.sh(&session, command);
        editor.close().ok();
        printed
    }

    fn run(&self, args: &[&str]) -> Ran {
        self.host.runner(args).current_dir(&self.folder).run()
    }

    fn start(&self, args: &[&str]) -> Background {
        Background::start(self.host.runner(args).current_dir(&self.folder))
    }

    fn path(&self, below: impl AsRef<Path>) -> PathBuf {
        self.folder.join(below)
    }

    /// `status path` for each change.
    fn changes(&self) -> Vec<String> {
        let patches = self.run(&["diff", "mine", "--json"]).json();
        let line = |it: &Value| {
            format!(
                "{} {}",
                it["status"].as_str().unwrap(),
                it["path"].as_str().unwrap()
            )
        };
        patches.as_array().unwrap().iter().map(line).collect()
    }

    fn git(&self, args: &[&str]) -> String {
        self.host.git(&self.folder, args)
    }

    /// One turn of `run`, which runs a shell command and says what it printed.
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

    fn status(&self) -> String {
        self.host.git(&self.folder, &["status", "--short"])
    }
}
