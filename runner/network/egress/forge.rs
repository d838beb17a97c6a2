//! The git repositories that a machine fetches from, and the person's credentials for them.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::base::host::Host;
use crate::base::task::lock;
use crate::config::registries::Credential;

/// How long a credential helper has. It may have to unlock a keychain.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPOSITORIES: usize = 10_000;

/// The repositories that servers have confirmed, and the credential for each.
#[derive(Default)]
pub struct Forges {
    /// Each address at which a server has answered as git does, and the credential that it took.
    repositories: Mutex<HashMap<String, Option<Credential>>>,
    /// Held while a helper runs, so that only one does, however many requests a machine makes.
    asking: tokio::sync::Mutex<()>,
}

/// Returns a repository's address without `.git`, which LFS adds to one that has none.
fn without_git_suffix(address: &str) -> &str {
    address.strip_suffix(".git").unwrap_or(address)
}

impl Forges {
    /// Notes that there is a repository at `address`, and the credential that it took.
    pub fn confirm(&self, address: &str, credential: Option<Credential>) {
        let mut repositories = lock(&self.repositories);
        if repositories.len() >= MAX_REPOSITORIES {
            repositories.clear();
        }
        repositories.insert(without_git_suffix(address).to_owned(), credential);
    }

    pub fn is_confirmed(&self, address: &str) -> bool {
        lock(&self.repositories).contains_key(without_git_suffix(address))
    }

    pub fn credential(&self, address: &str) -> Option<Credential> {
        lock(&self.repositories)
            .get(without_git_suffix(address))
            .cloned()
            .flatten()
    }

    /// Returns what the person's credential helper has for a repository. Nobody is prompted.
    pub async fn ask_helper(&self, address: &str, host: &Host) -> Option<Credential> {
        // The machine chooses the scheme, and must not send a password over the network in clear.
        if !address.starts_with("https://") && !host.is_loopback() {
            return None;
        }
        let _alone = self.asking.lock().await;
        let mut git = credential_fill().spawn().ok()?;
        let question = format!("url={address}\n\n");
        let mut stdin = git.stdin.take()?;
        stdin.write_all(question.as_bytes()).await.ok()?;
        drop(stdin);

        let finished = tokio::time::timeout(HELPER_TIMEOUT, git.wait_with_output()).await;
        let Ok(Ok(output)) = finished else {
            return None;
        };
        let answer = String::from_utf8(output.stdout).ok()?;
        let field = |name: &str| answer.lines().find_map(|line| line.strip_prefix(name));
        Some(Credential::basic(field("username=")?, field("password=")?))
    }
}

/// Returns a `git credential fill` that cannot prompt.
fn credential_fill() -> tokio::process::Command {
    let mut git = tokio::process::Command::new("git");
    git.args(["-c", "credential.interactive=false", "credential", "fill"]);
    // It runs outside any repository, so that only the person's own settings name the helper.
    git.current_dir("/").env_remove("GIT_DIR");
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", "")]);
    git.stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    git
}
