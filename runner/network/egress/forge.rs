//! The git repositories that a machine fetches from, and the person's credentials for them.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::base::host::Host;
use crate::base::task::lock;
use crate::config::registries::Credential;

/// A helper may have to unlock a keychain.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPOSITORIES: usize = 10_000;

#[derive(Default)]
pub struct Forges {
    /// Each address at which a server has answered as git does, and the credential that it took.
    repositories: Mutex<HashMap<String, Option<Credential>>>,
    /// One helper at a time, however many requests a machine makes.
    asking: tokio::sync::Mutex<()>,
}

/// LFS adds `.git` to an address that has none.
fn name(address: &str) -> &str {
    address.strip_suffix(".git").unwrap_or(address)
}

impl Forges {
    pub fn confirm(&self, address: &str, credential: Option<Credential>) {
        let mut repositories = lock(&self.repositories);
        if repositories.len() >= MAX_REPOSITORIES {
            repositories.clear();
        }
        repositories.insert(name(address).to_owned(), credential);
    }

    pub fn is_confirmed(&self, address: &str) -> bool {
        lock(&self.repositories).contains_key(name(address))
    }

    pub fn credential(&self, address: &str) -> Option<Credential> {
        lock(&self.repositories)
            .get(name(address))
            .cloned()
            .flatten()
    }

    /// What the person's credential helper has for a repository. Nobody is prompted.
    pub async fn ask_helper(&self, address: &str, host: &Host) -> Option<Credential> {
        // The machine chooses the scheme, and must not send a password over the network in clear.
        if !address.starts_with("https://") && !host.is_loopback() {
            return None;
        }
        let _alone = self.asking.lock().await;
        let mut git = tokio::process::Command::new("git");
        // Outside any repository, so that only the person's own settings name the helper.
        git.args(["-c", "credential.interactive=false", "credential", "fill"])
            .current_dir("/");
        git.env_remove("GIT_DIR")
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", "")]);
        git.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        let mut git = git.spawn().ok()?;
        git.stdin
            .take()?
            .write_all(format!("url={address}\n\n").as_bytes())
            .await
            .ok()?;
        let output = tokio::time::timeout(HELPER_TIMEOUT, git.wait_with_output())
            .await
            .ok()?
            .ok()?;
        let answer = String::from_utf8(output.stdout).ok()?;
        let field = |name: &str| answer.lines().find_map(|line| line.strip_prefix(name));
        Some(Credential::basic(field("username=")?, field("password=")?))
    }
}
