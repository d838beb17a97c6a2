//! `pr [TASK]`

use serde::{Deserialize, Serialize};

use super::guess::{TargetArgs, Wanted};
use super::{branch, diff, output};
use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::{digest, text};
use crate::config::trust::Trust;
use crate::forge::gh::{Body, Create, Project};
use crate::forge::{Advertised, Force, Kind, Outgoing, Plan, Remotes, Update, report};
use crate::volumes::{Branched, Handle};
use crate::workspace::git::refs::BRANCHES;
use crate::workspace::store::record::{self, Durability};

const FILE: &str = "pull-request.json";
/// A default copy's branch is named after this many words of its subject.
const BRANCH_NAME_WORDS: usize = 6;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    options: Options,
}

#[derive(Default, clap::Args)]
pub struct Options {
    /// The branch to make [default: AGENT/TASK]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// The branch to merge into [default: the one on which the work began]
    #[arg(long, value_name = "NAME")]
    base: Option<String>,
    /// The remote to push to [default: origin]
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// The pull request's title [default: the prompt's first line]
    #[arg(long)]
    title: Option<String>,
    /// Open it as a draft
    #[arg(long)]
    draft: bool,
    /// Push even if that changes CI, or publishes commits of your own
    #[arg(long)]
    yes: bool,
}

/// What an earlier `pr` made of a copy.
#[derive(Default, Serialize, Deserialize)]
struct Published {
    version: Version1,
    branch: String,
    remote: String,
    /// The commit of the copy's work that the branch was last given.
    commit: String,
    /// The digest of the body that was written. One that has been edited since is left alone.
    body: Option<String>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let place = self.target.place(home, Wanted::Changes)?;
        place.wait_for_run(home).await?;
        Box::pin(self.options.publish(&place.copy(home).await?)).await
    }
}

impl Options {
    /// Makes a branch of the copy's work, pushes it, and opens or updates its pull request.
    pub async fn publish(&self, copy: &Handle) -> Result<()> {
        copy.require_copy("work to make a pull request of")?;
        let _turn = copy.take_turn().await?;
        let home = copy.home();
        let file = copy.stored.path(FILE);
        let earlier: Option<Published> = record::read_json(&file).context(|| "cannot go on")?;
        let mut published = earlier
            .filter(|earlier| {
                self.branch
                    .as_ref()
                    .is_none_or(|name| *name == earlier.branch)
            })
            .unwrap_or_default();
        let save = |published: &Published| {
            record::write_json(&file, published, Durability::Synced)
                .context(|| format!("cannot write {}", file.display()))
        };

        let is_trusted = Trust::read(home)?.covers(copy.top());
        let mut remotes = Remotes::around(copy.top(), home, is_trusted)?;
        remotes.may_prompt = output::is_interactive();
        let last_remote = Some(&*published.remote).filter(|name| !name.is_empty());
        let remote = remotes.choose(self.remote.as_deref().or(last_remote))?;
        remotes.resolve(&remote, true)?;

        let changes = copy.changes(None).await?;
        diff::require_seen(copy, &changes, "pushed")?;
        let turns = copy.turns().context(|| "cannot read the log")?;
        let subject = copy
            .opening_turn(&turns)
            .and_then(|turn| report::subject(&turn.prompt));
        let subject = subject.unwrap_or_else(|| format!("Work of {}", copy.record()));
        let mut last = None;
        if published.commit.is_empty() {
            published.branch = self
                .branch
                .clone()
                .unwrap_or_else(|| branch_name(copy, &subject));
        } else {
            last = Some(published.commit.clone());
        }
        let made = Box::pin(branch::make(copy, &published.branch, last, &changes)).await?;
        published.commit.clone_from(&made.work);
        published.remote.clone_from(&remote.name);
        save(&published)?;

        let outgoing = Outgoing::create(remotes, remote, &home.cache)?;
        let listed = outgoing.list().await?;
        let remarks = self
            .push(&outgoing, &listed, &published.branch, &made)
            .await?;
        let project = match Project::find(&outgoing.remotes, &outgoing.remote).await {
            Ok(project) => project,
            Err(failure) => {
                print_link(&remarks, &failure);
                return Ok(());
            }
        };

        // A default copy's earlier turns may be about anything.
        let first = copy.opening_turn(&turns).map_or(0, |turn| turn.number);
        let body =
            report::pull_request(&turns[turns.partition_point(|turn| turn.number < first)..]);
        let create = Create {
            title: Some(self.title.clone().unwrap_or(subject)),
            body: Body {
                text: Some(body),
                file: None,
            },
            base: self.base.clone().or_else(|| first_branch(copy, &listed)),
            head: Some(published.branch.clone()),
            draft: self.draft,
            ..Create::default()
        };
        let url = self.open_or_edit(&project, create, &mut published).await?;
        output::print(text::one_line(&url));
        save(&published)
    }

    /// Pushes the branch, and returns what the remote said.
    async fn push(
        &self,
        outgoing: &Outgoing,
        listed: &Advertised,
        branch: &str,
        made: &Branched,
    ) -> Result<String> {
        let update = Update {
            name: format!("{BRANCHES}{branch}"),
            new: Some(made.tip.clone()),
            force: Force::Never,
        };
        let plan = outgoing.plan(&[update], listed).await?;
        if plan.refs[0].kind == Kind::Behind {
            let remote = text::shell_word(&outgoing.remote.name);
            let branch = text::shell_word(branch);
            let message = format!("{branch} has commits at {remote} that yours lacks");
            return Err(Failure::new(message).with_hint(format!(
                "merge them into your branch with `git pull {remote} {branch}` there, and run \
                 this again; or name a new branch with --branch"
            )));
        }

        let has_own_commits = match &made.base {
            Some(base) => !outgoing
                .is_published(base, listed)
                .await
                .context(|| "cannot push")?,
            None => false,
        };
        self.require_consent(&plan, has_own_commits)?;
        outgoing
            .push_lfs(&outgoing.lfs_contents(&plan, listed).await?, listed)
            .await?;
        let pushed = outgoing.push(&plan).await?;
        if let Some(reason) = pushed.failures.values().next() {
            let message = format!("the push was refused: {reason}\n{}", pushed.remarks);
            return Err(Failure::new(message.trim_end()).with_hint("your branch has the work"));
        }

        let state = if plan.changes().next().is_some() {
            "pushed to"
        } else {
            "up to date at"
        };
        output::note(&format!(
            "{branch} is {state} {}",
            text::one_line(&plan.address)
        ));
        Ok(pushed.remarks)
    }

    /// Asks before a push that does more than the person may think.
    fn require_consent(&self, plan: &Plan, has_own_commits: bool) -> Result<()> {
        let Some(planned) = plan.changes().next() else {
            return Ok(());
        };
        if self.yes {
            return Ok(());
        }
        let surprise = if !planned.ci_files.is_empty() {
            "changes CI"
        } else if has_own_commits {
            "publishes commits of yours too"
        } else if planned.is_default {
            "goes to the default branch"
        } else {
            return Ok(());
        };
        output::note(&plan.describe());
        if output::is_interactive() && output::confirm(&format!("This {surprise}. Push?")) {
            return Ok(());
        }
        Err(
            Failure::new(format!("nothing was pushed, as the push {surprise}"))
                .with_hint("your branch has the work, and --yes pushes it"),
        )
    }

    /// Opens the pull request, or updates the one that is open. Returns its address.
    async fn open_or_edit(
        &self,
        project: &Project,
        create: Create,
        published: &mut Published,
    ) -> Result<String> {
        let body = create.body.text.clone().unwrap_or_default();
        let digest_of = |body: &str| Some(digest::short([body.trim()]));
        let Some(open) = project.find_open(&published.branch).await? else {
            let printed = project.carry_out(&create.into()).await?;
            published.body = digest_of(&body);
            return Ok(printed.checked("the pull request was not opened")?.text());
        };

        let now = digest_of(open.body.as_deref().unwrap_or_default());
        let is_unedited = now == published.body;
        let replaces_body = is_unedited && now != digest_of(&body);
        if replaces_body {
            project
                .edit(open.number, self.title.as_deref(), Some(&body))
                .await?;
            published.body = digest_of(&body);
        } else if self.title.is_some() {
            project
                .edit(open.number, self.title.as_deref(), None)
                .await?;
        }
        Ok(open.html_url)
    }
}

/// Returns `AGENT/TASK`, or for a default copy the agent and the first words of `subject`.
fn branch_name(copy: &Handle, subject: &str) -> String {
    let words = subject.split(|letter: char| !letter.is_ascii_alphanumeric());
    let words: Vec<_> = words
        .filter(|word| !word.is_empty())
        .take(BRANCH_NAME_WORDS)
        .collect();
    let of_subject = if words.is_empty() {
        "work".into()
    } else {
        words.join("-").to_lowercase()
    };
    format!("{}/{}", copy.record(), copy.task().unwrap_or(&of_subject))
}

/// Returns the branch on which the work began, if the remote has it.
fn first_branch(copy: &Handle, listed: &Advertised) -> Option<String> {
    let name = copy.stored.read_state().ok()?.origin.checkout?.branch?;
    let short = name.strip_prefix(BRANCHES)?;
    if !listed.refs.contains_key(&name) {
        return None;
    }
    Some(short.to_owned())
}

/// Prints the link with which the forge answered the push, at which its pull request is opened. If
/// there is none, it says why the runner could not open that.
fn print_link(remarks: &str, why_not: &Failure) {
    let mut words = remarks.split_whitespace();
    match words.find(|word| word.starts_with("https://") || word.starts_with("http://")) {
        Some(link) => {
            output::note("open the pull request, or see it, at");
            output::print(link);
        }
        None => output::note(&format!(
            "open the pull request at your forge, as {why_not}"
        )),
    }
}
