//! The person's own `gh`, for one repository.
//!
//! A machine's command line is parsed into a [`Request`], from which another is written. So no
//! argument of its own reaches `gh`.

mod request;

use std::fmt;
use std::path::Path;

pub use request::{Body, Comment, Create, Request, SUPPORTED};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::address::SshAddress;
use super::program::{self, Printed};
use super::remote::{Remote, Remotes};
use crate::base::failure::{Context, Failure, Result};
use crate::base::text::quoted;

/// The remotes that `gh` takes for the project's own, the likeliest first.
const USUAL_BASES: [&str; 3] = ["upstream", "github", "origin"];
/// `gh` gives these tokens to any host that it is pointed at.
const ENTERPRISE_TOKENS: [&str; 2] = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];
/// These would print the requests, or draw for a terminal.
const NOISY: [&str; 4] = ["GH_DEBUG", "DEBUG", "GH_FORCE_TTY", "CLICOLOR_FORCE"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    pub host: String,
    pub owner: String,
    pub name: String,
}

/// Where a folder's pull requests go.
#[derive(Debug, Clone)]
pub struct Project {
    pub base: Repository,
    /// Who has the repository that branches are pushed to. It may be a fork.
    pub head_owner: String,
}

#[derive(Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub html_url: String,
    pub body: Option<String>,
}

impl Repository {
    async fn of(remotes: &Remotes, remote: &Remote) -> Result<Self> {
        let address = remotes.resolve(remote, false)?.address();
        let found = if let Some(ssh) = SshAddress::parse(&address) {
            Self::at(&real_host(ssh.host()).await, &ssh.path)
        } else {
            let url = Url::parse(&address).ok();
            url.and_then(|url| Self::at(url.host_str()?, url.path()))
        };
        found.ok_or_else(|| Failure::new(format!("{} is no GitHub address", quoted(address))))
    }

    fn at(host: &str, path: &str) -> Option<Self> {
        let (owner, name) = path.trim_matches('/').split_once('/')?;
        let name = name.strip_suffix(".git").unwrap_or(name);
        let is_plain = |word: &str| {
            let is_allowed =
                |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
            word.chars().all(is_allowed) && !word.trim_matches('.').is_empty()
        };
        [host, owner, name].into_iter().all(is_plain).then(|| Self {
            // GitHub serves SSH on port 443 under this name.
            host: host.to_lowercase().replace("ssh.github.com", "github.com"),
            owner: owner.into(),
            name: name.into(),
        })
    }

    /// Says whether `[[https://]HOST/]OWNER/NAME` is this repository.
    pub fn is_named(&self, given: &str) -> bool {
        let given = given
            .trim_start_matches("https://")
            .trim_end_matches(".git");
        let short = format!("{}/{}", self.owner, self.name);
        given.eq_ignore_ascii_case(&short) || given.eq_ignore_ascii_case(&self.to_string())
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}/{}", self.host, self.owner, self.name)
    }
}

/// Returns the host for which `name` may be an alias in the person's SSH settings.
async fn real_host(name: &str) -> String {
    let mut ssh = program::command("ssh", Path::new("/"), false);
    ssh.args(["-G", "--", name]);
    let settings = program::run(ssh, b"").await.unwrap_or_default().text();
    let real = settings
        .lines()
        .find_map(|line| line.strip_prefix("hostname "));
    real.unwrap_or(name).to_owned()
}

impl Project {
    /// Finds the project of branches that go to `pushed`. It fails unless the person's `gh` is
    /// signed in there, and reaches no network.
    pub async fn find(remotes: &Remotes, pushed: &Remote) -> Result<Self> {
        let named = |name: &str| remotes.for_fetching().find(|remote| remote.name == name);
        let chosen = remotes.for_fetching().find(|remote| {
            remotes.config.get_in("remote", &remote.name, "gh-resolved") == Some("base")
        });
        let head = named(&pushed.name).unwrap_or_else(|| pushed.clone());
        let base = chosen.or_else(|| USUAL_BASES.into_iter().find_map(named));
        let head = Repository::of(remotes, &head).await?;
        let base = match base {
            Some(base) => Repository::of(remotes, &base).await.ok(),
            None => None,
        };
        let project = Self {
            head_owner: head.owner.clone(),
            base: base.filter(|base| base.host == head.host).unwrap_or(head),
        };
        let host = &project.base.host;
        let token = project
            .run(&["auth", "token", "--hostname", host], b"")
            .await?;
        if token.code != 0 {
            let message = format!("`gh` on this computer is not signed in to {host}");
            return Err(Failure::new(message).with_hint("run `gh auth login` there"));
        }
        Ok(project)
    }

    /// Returns the name by which the project knows a pushed branch.
    pub fn head(&self, branch: &str) -> String {
        if self.head_owner.eq_ignore_ascii_case(&self.base.owner) {
            branch.to_owned()
        } else {
            format!("{}:{branch}", self.head_owner)
        }
    }

    /// Carries out a request whose branch and text have been filled in.
    pub async fn carry_out(&self, request: &Request) -> Result<Printed> {
        let arguments = request.arguments(self)?;
        self.run(&arguments, request.body().unwrap_or_default().as_bytes())
            .await
    }

    pub async fn find_open(&self, branch: &str) -> Result<Option<PullRequest>> {
        let head = format!("head={}:{branch}", self.head_owner);
        let listed = self
            .api("pulls", &["--method=GET", "--raw-field", &head], b"")
            .await?;
        let all: Vec<_> = serde_json::from_slice(&listed).context(|| "cannot read gh's answer")?;
        Ok(all.into_iter().next())
    }

    /// Changes those fields of a pull request that are given.
    pub async fn edit(&self, number: u64, title: Option<&str>, body: Option<&str>) -> Result<()> {
        let mut fields = json!({});
        for (name, value) in [("title", title), ("body", body)] {
            if let Some(value) = value {
                fields[name] = value.into();
            }
        }
        let path = format!("pulls/{number}");
        let input = fields.to_string();
        self.api(&path, &["--method=PATCH", "--input=-"], input.as_bytes())
            .await
            .map(drop)
    }

    async fn api(&self, path: &str, flags: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let Repository { host, owner, name } = &self.base;
        let path = format!("repos/{owner}/{name}/{path}");
        let arguments = [&["api", &path, "--hostname", host], flags].concat();
        Ok(self
            .run(&arguments, input)
            .await?
            .checked("`gh` failed")?
            .stdout)
    }

    async fn run(&self, arguments: &[impl AsRef<str>], input: &[u8]) -> Result<Printed> {
        // Outside any repository, since `gh` runs git, which obeys a repository's settings.
        let mut gh = program::command("gh", Path::new("/"), false);
        gh.args(arguments.iter().map(AsRef::as_ref));
        gh.envs([("GH_PROMPT_DISABLED", "1"), ("GH_NO_UPDATE_NOTIFIER", "1")]);
        let is_persons_host = std::env::var("GH_HOST").is_ok_and(|host| host == self.base.host);
        let withheld = ENTERPRISE_TOKENS.into_iter().filter(|_| !is_persons_host);
        for name in withheld.chain(NOISY) {
            gh.env_remove(name);
        }
        program::run(gh, input).await
    }
}
