//! The host's side of `git-remote-acp-runner`, which speaks git's protocol for remote helpers.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use url::Url;

use super::access::Forge;
use super::jobs::Retry;
use super::push::Push;
use crate::base::failure::{Context, Failure, Result};
use crate::base::host::Destination;
use crate::base::{task, text};
use crate::forge::{Advertised, Force, Outgoing, Printed, Pushed, Remotes, Update};
use crate::link::services::DECLINED;
use crate::machine::services::caller::Caller;
use crate::workspace::git::{Git, refs};

/// One push may move this many refs.
const MAX_REFS: usize = 1000;
/// The most bytes that are read from git. The commands of that many refs are far shorter.
const MAX_INPUT: u64 = 4 << 20;
const SHA256_BYTES: usize = 32;

/// What git has said so far.
#[derive(Default)]
struct Conversation {
    listed: Advertised,
    /// Whether that is the remote's own answer.
    is_listed_by_remote: bool,
    is_dry_run: bool,
    /// The ids at which `--force-with-lease` expects the refs.
    leases: BTreeSet<String>,
    /// Each as `[+]SOURCE:NAME`.
    refspecs: Vec<String>,
}

/// Returns whether the machine pushes by itself, with a credential that it was given. It does where
/// nobody can be asked and its forge is allowed in full.
pub fn is_pushed_directly(forge: &Forge, address: &str) -> bool {
    let url = Url::parse(address)
        .ok()
        .filter(|url| url.scheme().starts_with("http"));
    let destination = url.as_ref().and_then(Destination::of_url);
    let is_open = destination.is_some_and(|to| forge.machine.egress.is_open_in_full(&to));
    is_open && !forge.machine.person.can_confirm()
}

/// Answers git's commands for one push, and returns the helper's exit code.
pub async fn remote_helper(
    forge: &Arc<Forge>,
    caller: &mut Caller,
    directory: &str,
    git_directory: &str,
    remote_name: &str,
    address: &str,
) -> Result<u8> {
    if is_pushed_directly(forge, address) {
        return Ok(DECLINED);
    }
    let push = Push {
        forge: forge.clone(),
        outgoing: prepare(forge, directory, remote_name, address).await?,
        git: Git::new(
            &forge.machine.link,
            Path::new(git_directory),
            Path::new(directory),
        ),
    };
    let lost = || "the conversation with git broke off";
    let mut lines = caller
        .take_input()
        .await
        .context(lost)?
        .take(MAX_INPUT)
        .lines();
    let mut conversation = Conversation::default();
    while let Some(line) = lines.next_line().await.context(lost)? {
        let answer = match line.split_once(' ').unwrap_or((&line, "")) {
            ("capabilities", _) => "push\noption\nobject-format\n\n".to_owned(),
            ("option", option) => conversation.set_option(option)?.to_owned(),
            ("list", _) => conversation.list(&push, remote_name).await?,
            ("push", refspec) => {
                conversation.refspecs.push(refspec.to_owned());
                continue;
            }
            ("", _) if !conversation.refspecs.is_empty() => {
                let printed = conversation.push(push, caller).await?;
                caller.relay(&printed).await.context(lost)?;
                // Git says goodbye, and must find somebody to say it to.
                lines.next_line().await.context(lost)?;
                break;
            }
            _ => break,
        };
        caller.print(answer.as_bytes()).await.context(lost)?;
    }
    Ok(0)
}

/// Finds the person's remote with this address, and makes the scratch repository for the push.
async fn prepare(forge: &Forge, directory: &str, name: &str, address: &str) -> Result<Outgoing> {
    forge.require_writing()?;
    let find = |remotes: &Remotes| {
        let same_address = remotes
            .for_pushing()
            .filter(|remote| remote.address() == address);
        same_address.max_by_key(|remote| remote.name == name)
    };
    let (remotes, remote) = forge.own_remote(directory, find).await?;
    let cache = forge.machine.launcher.home().cache.clone();
    let outgoing = task::blocking(move || Outgoing::create(remotes, remote, &cache)).await?;
    // The person's git would run the hooks there, which the agent may have written.
    let resolved = outgoing.resolved.address();
    let path = resolved.strip_prefix("file://").unwrap_or(&resolved);
    if path.starts_with('/') && forge.machine.folders.holds(path) {
        return Err(Failure::new(
            "that remote is inside the machine's own folders",
        ));
    }
    Ok(outgoing)
}

impl Conversation {
    /// Takes one of git's options, and returns the answer.
    fn set_option(&mut self, option: &str) -> Result<&'static str> {
        match option.split_once(' ').unwrap_or((option, "")) {
            ("push-option", _) => {
                return Err(Failure::new(
                    "push options are refused: a forge takes them as commands",
                ));
            }
            ("dry-run", value) => self.is_dry_run = value == "true",
            ("cas", lease) => {
                let id = lease.trim_end_matches('"').rsplit(':').next();
                self.leases.extend(id.map(str::to_owned));
            }
            ("verbosity" | "progress" | "force-if-includes" | "object-format", _) => {}
            _ => return Ok("unsupported\n"),
        }
        Ok("ok\n")
    }

    /// Returns the remote's refs, as git reads them.
    ///
    /// An untrusted folder's address is not called before the person has seen it. Until then, what
    /// the machine has last fetched stands in.
    async fn list(&mut self, push: &Push, remote_name: &str) -> Result<String> {
        self.is_listed_by_remote = push.may_list();
        self.listed = if self.is_listed_by_remote {
            push.outgoing.list().await?
        } else {
            let own = push
                .git
                .refs()
                .await
                .context(|| "cannot read the machine's refs")?;
            Advertised::as_fetched(&own, remote_name)
        };
        let is_sha256 = push.outgoing.remotes.config.hash_length() == SHA256_BYTES;
        let algorithm = if is_sha256 { "sha256" } else { "sha1" };
        let mut listing = format!(":object-format {algorithm}\n");
        for (name, id) in &self.listed.refs {
            let _ = writeln!(listing, "{id} {name}");
        }
        Ok(listing + "\n")
    }

    /// Carries out the push, and returns the status of each ref as git reads it.
    async fn push(self, push: Push, caller: &Caller) -> Result<Printed> {
        if self.refspecs.len() > MAX_REFS {
            return Err(Failure::new(format!(
                "one push may move {MAX_REFS} refs at most"
            )));
        }
        let mut updates = Vec::new();
        for refspec in &self.refspecs {
            let update = self.update(&push.git, refspec).await;
            updates.push(update.context(|| format!("cannot push {}", text::quoted(refspec)))?);
        }
        let names: Vec<_> = updates.iter().map(|update| update.name.clone()).collect();
        let outcome = if let Some(obstacle) = updates.iter().find_map(Update::obstacle) {
            Err(Failure::new(obstacle))
        } else if self.is_dry_run {
            Ok(Push::report(&updates, &Pushed::default()))
        } else {
            let forge = push.forge.clone();
            let key = format!("push {} {updates:?}", push.outgoing.remote.address());
            let work = push.carry_out(updates, self.listed, self.is_listed_by_remote);
            forge
                .jobs
                .join(key, Retry::RunsAgain, caller, Box::pin(work))
                .await
        };
        Ok(outcome.unwrap_or_else(|failure| rejection(&names, &failure)))
    }

    /// Reads a refspec as the update that it asks for.
    async fn update(&self, git: &Git, refspec: &str) -> io::Result<Update> {
        let (source, name) = refspec.rsplit_once(':').ok_or(io::ErrorKind::InvalidData)?;
        let new = match source.trim_start_matches('+') {
            "" => None,
            source => Some(git.text(&["rev-parse", "--verify", source]).await?),
        };
        if new.as_ref().is_some_and(|id| !refs::is_id(id)) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let leased = self
            .listed
            .refs
            .get(name)
            .filter(|id| self.leases.contains(*id));
        Ok(Update {
            name: name.to_owned(),
            new,
            force: match leased {
                _ if source.starts_with('+') => Force::Always,
                Some(id) => Force::Over(id.clone()),
                None => Force::Never,
            },
        })
    }
}

/// Reports that each of these refs was refused.
///
/// Git prints a reason of one line beside each ref, so a longer one comes before those.
fn rejection(names: &[String], failure: &Failure) -> Printed {
    let report = failure.report();
    let reason = text::one_line(report.lines().next().unwrap_or_default());
    let lines: String = names
        .iter()
        .flat_map(|name| ["error ", name, " ", &reason, "\n"])
        .collect();
    Printed {
        code: 0,
        stdout: (lines + "\n").into(),
        stderr: if report.contains('\n') {
            format!("acp-runner: {report}\n")
        } else {
            String::new()
        },
    }
}
