//! A repository's remotes, and the settings with which the person's git reaches them.

use std::io;
use std::path::Path;

use tokio::process::Command;

use super::address::{SshAddress, is_https_or_ssh};
use super::program;
use crate::base::data_file::DataFile;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::{Home, resolve_existing};
use crate::base::text::{self, quoted};
use crate::config::trust::Trust;
use crate::workspace::git::settings::{self, without_credentials};
use crate::workspace::git::{Config, ConfigEntry, Repository};

/// The sections and keys that say how a remote is reached, and as whom.
const TRANSPORT_SECTIONS: [&str; 5] = ["credential", "http", "url", "ssh", "protocol"];
const TRANSPORT_KEYS: [&str; 5] = [
    "core.sshcommand",
    "core.askpass",
    "lfs.url",
    "lfs.pushurl",
    "lfs.*.access",
];
/// The keys of a remote's own that do.
const REMOTE_KEYS: [&str; 3] = ["proxy", "lfsurl", "lfspushurl"];
/// Where nothing can be fetched in this many seconds, HTTPS may still work.
const SSH_CONNECT_TIMEOUT: &str = "-oConnectTimeout=10";

/// The person's repository, as far as its remotes go.
#[derive(Clone)]
pub struct Remotes {
    pub repository: Repository,
    pub config: Config,
    /// An untrusted repository chooses the addresses, and no other setting.
    pub is_trusted: bool,
    /// Whether git and `ssh` may ask for a password on the terminal.
    pub may_prompt: bool,
    /// The settings that git would lack anywhere but in this repository, as keys and values.
    own_settings: Vec<(String, String)>,
}

/// One address of a remote.
#[derive(Clone)]
pub struct Remote {
    pub name: String,
    /// As the settings have it. It may hold a credential.
    url: String,
    is_push_url: bool,
}

impl Remotes {
    /// Reads those of the repository that `folder` is in. It blocks.
    pub fn around(folder: &Path, home: &Home, is_trusted: bool) -> Result<Self> {
        let trust = Trust::read(home)?;
        let user = resolve_existing(&home.user);
        let found = Repository::around(folder, &user, &trust);
        let repository = found
            .and_then(|found| found.ok_or("it is in no repository"))
            .map_err(|why| Failure::new(format!("{} has no remote: {why}", folder.display())))?;
        if repository
            .alternates(&trust)
            .iter()
            .any(|(_, is_trusted)| !is_trusted)
        {
            let message = "the repository borrows objects from one that is not trusted";
            return Err(Failure::new(message).with_hint("`git repack -a -d` gives it its own"));
        }
        let read = || {
            let config = Config::read(&user, Some(&repository), is_trusted)?;
            let general = Config::read(&user, None, false)?;
            io::Result::Ok((own_settings(&config, &general, is_trusted), config))
        };
        let (own_settings, config) = read().context(|| "cannot read your git settings")?;
        Ok(Self {
            repository,
            config,
            is_trusted,
            may_prompt: false,
            own_settings,
        })
    }

    pub fn for_fetching(&self) -> impl Iterator<Item = Remote> {
        let urls = self
            .config
            .entries
            .iter()
            .filter(|entry| entry.is("remote.*.url"));
        urls.map(|entry| self.remote(entry))
    }

    pub fn for_pushing(&self) -> impl Iterator<Item = Remote> {
        self.config.push_urls().map(|entry| self.remote(entry))
    }

    fn remote(&self, entry: &ConfigEntry) -> Remote {
        Remote {
            name: entry.subsection.clone().unwrap_or_default(),
            url: settings::absolute_address(&entry.value, &self.repository.top),
            is_push_url: entry.name == "pushurl",
        }
    }

    /// Returns the remote of this name, or else the one to which a new branch would go.
    pub fn choose(&self, name: Option<&str>) -> Result<Remote> {
        let mut all: Vec<_> = self.for_pushing().collect();
        let only = Some(&all[..]).filter(|all| all.len() == 1);
        let wanted = name
            .or(self.config.get("remote.pushdefault"))
            .or(only.map(|all| &*all[0].name))
            .unwrap_or("origin");
        if let Some(position) = all.iter().position(|remote| remote.name == wanted) {
            return Ok(all.swap_remove(position));
        }
        let hint = if all.is_empty() {
            "add one with `git remote add origin ADDRESS`".to_owned()
        } else {
            let names = all.iter().map(|remote| quoted(&remote.name)).collect();
            format!("it has {}", text::some_of(names))
        };
        Err(
            Failure::new(format!("the repository has no remote {}", quoted(wanted)))
                .with_hint(hint),
        )
    }

    /// Returns a `git` for the repository in `folder`, which knows `remote` as `origin` and has
    /// the settings `more` too. They go in the environment, since they may hold a credential.
    pub(super) fn git(&self, folder: &Path, remote: &Remote, more: &[(&str, &str)]) -> Command {
        let mut settings: Vec<_> = self.own_settings.clone();
        settings.push(("remote.origin.url".into(), remote.url.clone()));
        if remote.is_push_url {
            settings.push(("remote.origin.pushurl".into(), remote.url.clone()));
        }
        for key in REMOTE_KEYS.into_iter().filter(|_| self.is_trusted) {
            let value = self.config.get_in("remote", &remote.name, key);
            settings.extend(value.map(|value| (format!("remote.origin.{key}"), value.into())));
        }
        settings.extend(more.iter().map(|&(key, value)| (key.into(), value.into())));

        let mut git = program::command("git", folder, self.may_prompt);
        let inherited = std::env::var("GIT_CONFIG_COUNT").ok();
        let first: usize = inherited.and_then(|count| count.parse().ok()).unwrap_or(0);
        git.env("GIT_CONFIG_COUNT", (first + settings.len()).to_string());
        for (index, (key, value)) in (first..).zip(settings) {
            git.env(format!("GIT_CONFIG_KEY_{index}"), key);
            git.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        if !self.is_trusted {
            git.env("GIT_ALLOW_PROTOCOL", "https:ssh");
        }
        git
    }

    /// Returns the address that git uses for `remote`, after the person's `insteadOf` rules.
    pub fn resolve(&self, remote: &Remote, is_for_push: bool) -> Result<Remote> {
        let rewrite = |key: &str| {
            let is_obeyed = |is_local: bool| self.is_trusted || !is_local;
            let rules = self.config.entries.iter().filter(|rule| {
                rule.is(key) && is_obeyed(rule.is_local) && remote.url.starts_with(&rule.value)
            });
            let longest = rules.rev().max_by_key(|rule| rule.value.len())?;
            let rest = &remote.url[longest.value.len()..];
            Some(format!("{}{rest}", longest.subsection.as_deref()?))
        };
        let for_push =
            rewrite("url.*.pushinsteadof").filter(|_| is_for_push && !remote.is_push_url);
        let url = for_push.or_else(|| rewrite("url.*.insteadof"));
        let resolved = Remote {
            url: url.unwrap_or_else(|| remote.url.clone()),
            ..remote.clone()
        };
        if self.is_trusted || is_https_or_ssh(&resolved.url) {
            return Ok(resolved);
        }
        let message = format!(
            "the folder is not trusted, and its remote {} is neither HTTPS nor SSH",
            quoted(resolved.address())
        );
        Err(Failure::new(message).with_hint("if it is yours, run `acp-runner trust` there"))
    }

    /// Returns the command with which the person's git would begin a fetch from `address`.
    pub fn upload_pack(&self, address: &SshAddress) -> Command {
        let configured = self
            .config
            .entries
            .iter()
            .rfind(|entry| entry.is("core.sshcommand") && (self.is_trusted || !entry.is_local));
        let ssh = std::env::var("GIT_SSH_COMMAND")
            .ok()
            .or(configured.map(|entry| entry.value.clone()))
            .or_else(|| Some(text::shell_word(&std::env::var("GIT_SSH").ok()?)))
            .unwrap_or_else(|| "ssh".into());
        let mut command = program::command("sh", Path::new("/"), self.may_prompt);
        command.args(["-c", &format!(r#"exec env {ssh} "$@""#), "ssh"]);
        command.args([SSH_CONNECT_TIMEOUT, "-oSendEnv=GIT_PROTOCOL"]);
        command.args(address.port.map(|port| format!("-p{port}")));
        command.arg(&address.destination);
        command.arg(format!("git-upload-pack '{}'", address.path));
        command.env("GIT_PROTOCOL", "version=2");
        command
    }
}

impl Remote {
    /// Returns its address with no credential, as a machine has it.
    pub fn address(&self) -> String {
        without_credentials(&self.url)
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }
}

/// Lists the transport settings that `config` has and `general` lacks. They are the repository's
/// own, and those that the person's files include for it alone.
fn own_settings(config: &Config, general: &Config, is_trusted: bool) -> Vec<(String, String)> {
    let own = config.entries.iter().filter(|entry| {
        let is_transport = TRANSPORT_SECTIONS.contains(&&*entry.section)
            || TRANSPORT_KEYS.iter().any(|key| entry.is(key));
        is_transport && (is_trusted || !entry.is_local) && !general.entries.contains(entry)
    });
    own.map(|entry| (entry.key(), entry.value.clone()))
        .collect()
}
