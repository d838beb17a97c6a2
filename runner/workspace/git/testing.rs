//! A repository that a test makes with the real git.

use std::path::PathBuf;
use std::process::Command;

use super::{Carried, Repository, View};
use crate::workspace::fs::RelPath;

/// A temporary folder, with the person's repository in `own`.
pub struct Sandbox {
    pub root: PathBuf,
    _temporary: tempfile::TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let sandbox = Self {
            root: temporary.path().canonicalize().unwrap(),
            _temporary: temporary,
        };
        std::fs::create_dir(sandbox.top()).unwrap();
        sandbox
    }

    pub fn top(&self) -> PathBuf {
        self.root.join("own")
    }

    /// Runs a script in `own`, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.top());
        shell
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("EMAIL", "test@example.test")
            .env("GIT_AUTHOR_NAME", "Test")
            .env("GIT_COMMITTER_NAME", "Test");
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns the repository as the copy of an untrusted folder has it.
    pub fn carried(&self) -> Carried {
        let top = self.top();
        Carried {
            repository: Repository {
                common: top.join(".git"),
                own: top.join(".git"),
                top,
            },
            view: View {
                user: self.root.join("user"),
                is_trusted: false,
                is_copy: true,
                excluded: Vec::new(),
            },
            hash_length: 20,
            prefix: RelPath::default(),
        }
    }
}
